"""Defines the tally, which holds one end's counted samples, and adds up those of several
windows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, model_validator

from tracing.numbers import Amount, Count, PositiveCount
from tracing.stacks import Stacks, ran_in_other_task


class Counts(BaseModel):
    """Holds everything in a tally except the stacks, which are stored in files of their own."""

    period_ns: PositiveCount
    window_ns: PositiveCount
    lost: Count = 0
    # These are the ticks that were not the tunnel's, by core and category. Every sampled core is
    # here.
    bystanders: dict[int, Counter[str]] = {}
    unwinding: Counter[str] = Counter()  # ticks by `whole`, or by the reason why the stack broke
    cipher_code: Counter[str] = Counter()  # samples in the cipher, by kind of instruction
    # These count the samples in each source line, by a function's frame and then by FILE:LINE.
    own_lines: dict[str, Counter[str]] = {}
    lines_with_callees: dict[str, Counter[str]] = {}
    blind: str | None = None  # why categories cannot be told apart, if they cannot
    packets: Amount = 0  # the packets through the tun device in this window
    # These count the link's packets that this end's cores received, for this end and for its peer.
    # Both are 0 if they were not counted.
    own_link_packets: Count = 0
    peers_link_packets: Count = 0
    # ticks of this end's processes that count for its peer, or for the host behind it
    handed_to_peer: Count = 0
    instructions: Amount | None = None  # the instructions of these stacks, without the sampler's
    untraced_ns: Amount | None = None  # what these packets cost in turns without the sampler
    kernel_ns: Amount | None = None  # the processes' CPU time, as the kernel counted it
    by_counter: Count = 0  # ticks on any core whose sample the cycle counter took
    # These are the ticks outside the idle task, on any core. The cycle counter can sample only
    # those.
    busy_ticks: Count = 0
    sampler_cpu_ns: Count = 0
    sampler_peak_bytes: Count = 0

    @classmethod
    def empty(cls, period_ns: int = 0) -> Self:
        return cls.model_construct(period_ns=period_ns, window_ns=0)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        tables = [*self.bystanders.values(), self.unwinding, self.cipher_code]
        tables += [*self.own_lines.values(), *self.lines_with_callees.values()]
        if not self.bystanders or any(not 0 <= n < 1 << 50 for t in tables for n in t.values()):
            raise ValueError("its cores are missing, or a count of samples is impossible")
        return self


@dataclass
class Tally:
    counts: Counts
    stacks: Stacks = field(default_factory=Stacks)
    # These are the same stacks, divided into equal time steps. The first releases stored none.
    steps: list[Stacks] = field(default_factory=list)

    def busy_seconds(self, core: int) -> float:
        """Returns how long a core was busy. It adds up the busy ticks, and does not subtract the
        idle ones from the window, because a sleeping core misses ticks."""
        others = self.counts.bystanders.get(core, Counter())
        own = sum(ticks for (where, _), ticks in self.stacks.items() if where == core)
        return (own + others.total() - others["idle"]) * self.counts.period_ns / 1e9

    @property
    def borrowed_ticks(self) -> int:
        """Returns the ticks that the kernel spent on the tunnel while another task was on the
        core."""
        return sum(ticks for (_, frames), ticks in self.stacks.items() if ran_in_other_task(frames))


def add_up(tallies: list[Tally]) -> Tally:
    """Returns one tally for several windows of the same end, with their time steps in sequence."""
    total = Tally(Counts.empty(tallies[0].counts.period_ns))
    for tally in tallies:
        part, whole = tally.counts, total.counts
        total.stacks.update(tally.stacks)
        total.steps += tally.steps
        whole.window_ns += part.window_ns
        whole.packets += part.packets
        whole.own_link_packets += part.own_link_packets
        whole.peers_link_packets += part.peers_link_packets
        whole.handed_to_peer += part.handed_to_peer
        whole.lost += part.lost
        for core, ticks in part.bystanders.items():
            whole.bystanders.setdefault(core, Counter()).update(ticks)
        whole.unwinding.update(part.unwinding)
        whole.cipher_code.update(part.cipher_code)
        for lines, more in (
            (whole.own_lines, part.own_lines),
            (whole.lines_with_callees, part.lines_with_callees),
        ):
            for frame, counted in more.items():
                lines.setdefault(frame, Counter()).update(counted)
        whole.blind = whole.blind or part.blind
        if part.instructions is not None:
            whole.instructions = (whole.instructions or 0) + part.instructions
        if part.untraced_ns is not None:
            whole.untraced_ns = (whole.untraced_ns or 0) + part.untraced_ns
        whole.by_counter += part.by_counter
        whole.busy_ticks += part.busy_ticks
        whole.sampler_cpu_ns += part.sampler_cpu_ns
        whole.sampler_peak_bytes = max(whole.sampler_peak_bytes, part.sampler_peak_bytes)
    # A matrix that an earlier release began has trials with another rate of samples.
    periods = sum(tally.counts.window_ns / tally.counts.period_ns for tally in tallies)
    total.counts.period_ns = round(total.counts.window_ns / periods)
    accounts = [tally.counts.kernel_ns for tally in tallies]
    if None not in accounts:
        total.counts.kernel_ns = sum(filter(None, accounts))
    return total
