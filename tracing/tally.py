"""One end's samples, counted. Tallies of several windows add up to one."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, model_validator

from tracing.numbers import Amount, Count, PositiveCount
from tracing.stacks import Stacks, is_borrowed


class Counts(BaseModel):
    """All of a tally but its stacks, which have files of their own."""

    period_ns: PositiveCount
    window_ns: PositiveCount
    lost: Count = 0
    bystanders: dict[int, Counter[str]] = {}  # by core; every sampled core is here
    unwinding: Counter[str] = Counter()  # `whole`, or the reason why not
    cipher_code: Counter[str] = Counter()  # samples in the cipher, by kind of instruction
    blind: str | None = None  # why categories cannot be told apart, if they cannot
    packets: Amount = 0  # through the tun device in this window
    # The link's packets that were received on this end's cores; both 0 if they were not counted.
    own_link_packets: Count = 0
    peers_link_packets: Count = 0
    handed_to_peer: Count = 0  # ticks of its processes that were the peer's, on a shared core
    instructions: Amount | None = None  # the stacks' own, without the sampler's interrupts
    kernel_ns: Amount | None = None  # the kernel's own account of the tunnel's processes
    by_counter: Count = 0  # ticks on any core whose sample the cycle counter took
    busy_ticks: Count = 0  # on any core, outside the idle task; only those can be the counter's
    sampler_cpu_ns: Count = 0
    sampler_peak_bytes: Count = 0

    @classmethod
    def empty(cls, period_ns: int = 0) -> Self:
        return cls.model_construct(period_ns=period_ns, window_ns=0)

    @model_validator(mode="after")
    def _has_its_cores(self) -> Self:
        tables = [*self.bystanders.values(), self.unwinding, self.cipher_code]
        if not self.bystanders or any(not 0 <= n < 1 << 50 for t in tables for n in t.values()):
            raise ValueError("its cores are missing, or a count of samples is impossible")
        return self


@dataclass
class Tally:
    counts: Counts
    stacks: Stacks = field(default_factory=Stacks)
    # The same stacks, over equal steps of the window. The first releases stored none.
    steps: list[Stacks] = field(default_factory=list)

    def busy_seconds(self, core: int) -> float:
        """Only ticks that were seen count: a core that sleeps misses some."""
        others = self.counts.bystanders.get(core, Counter())
        own = sum(ticks for (where, _), ticks in self.stacks.items() if where == core)
        return (own + others.total() - others["idle"]) * self.counts.period_ns / 1e9

    @property
    def borrowed_ticks(self) -> int:
        """Those that the kernel spent on the tunnel in other tasks."""
        return sum(ticks for (_, frames), ticks in self.stacks.items() if is_borrowed(frames))


def add_up(tallies: list[Tally]) -> Tally:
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
        whole.blind = whole.blind or part.blind
        if part.instructions is not None:
            whole.instructions = (whole.instructions or 0) + part.instructions
        whole.by_counter += part.by_counter
        whole.busy_ticks += part.busy_ticks
        whole.sampler_cpu_ns += part.sampler_cpu_ns
        whole.sampler_peak_bytes = max(whole.sampler_peak_bytes, part.sampler_peak_bytes)
    accounts = [tally.counts.kernel_ns for tally in tallies]
    if None not in accounts:
        total.counts.kernel_ns = sum(filter(None, accounts))
    return total
