"""One end's samples, counted. Tallies of several windows add up to one."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel

from tracing.stacks import Stacks


class Counts(BaseModel):
    """All of a tally but its stacks, which are stored as a folded file."""

    period_ns: int
    window_ns: int
    lost: int = 0
    bystanders: dict[int, Counter[str]] = {}  # by core; every sampled core is here
    unwinding: Counter[str] = Counter()  # `whole`, or the reason why not
    cipher_code: Counter[str] = Counter()  # samples in the cipher, by kind of instruction
    blind: str | None = None  # why categories cannot be told apart, if they cannot
    packets: float = 0  # through the tun device in this window
    instructions: float | None = None  # the stacks' own, without the sampler's interrupts
    sampler_cpu_ns: int = 0
    sampler_peak_bytes: int = 0


@dataclass
class Tally:
    counts: Counts
    stacks: Stacks = field(default_factory=Stacks)


def add_up(tallies: list[Tally]) -> Tally:
    total = Tally(Counts(period_ns=tallies[0].counts.period_ns, window_ns=0))
    for tally in tallies:
        part, whole = tally.counts, total.counts
        total.stacks.update(tally.stacks)
        whole.window_ns += part.window_ns
        whole.packets += part.packets
        whole.lost += part.lost
        for core, ticks in part.bystanders.items():
            whole.bystanders.setdefault(core, Counter()).update(ticks)
        whole.unwinding.update(part.unwinding)
        whole.cipher_code.update(part.cipher_code)
        whole.blind = whole.blind or part.blind
        if part.instructions is not None:
            whole.instructions = (whole.instructions or 0) + part.instructions
        whole.sampler_cpu_ns += part.sampler_cpu_ns
        whole.sampler_peak_bytes = max(whole.sampler_peak_bytes, part.sampler_peak_bytes)
    return total
