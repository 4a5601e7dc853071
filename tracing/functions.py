"""The cost of each function, from stacks."""

import re
from collections import Counter
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field

from tracing import stacks
from tracing.classification import rules
from tracing.classification.late_samples import charged_to_callers
from tracing.numbers import Amount, Share
from tracing.stacks import Frames, Stacks

# A profile lists a function that reaches either share. The folded stacks hold the rest.
_LEAST_SELF_SHARE = 0.002
_LEAST_TOTAL_SHARE = 0.01


class Function(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    name: str = Field(description="Or its address in the file, if it has no name")
    file: str
    inferred: bool = Field(description="Whether the name is worked out from its code")
    self_share: Share = Field(description="Of the end's samples, those in its own code")
    total_share: Share = Field(
        description="With all that it calls, but not the interrupts that landed there"
    )
    self_per_packet: Amount | None = None
    total_per_packet: Amount | None = None

    @property
    def frame(self) -> str:
        """As it stands in stacks."""
        return stacks.frame(f"{stacks.INFERRED if self.inferred else ''}{self.name}", self.file)


@lru_cache(maxsize=1 << 16)
def is_interrupt(frame: str) -> bool:
    function, origin = stacks.split_frame(frame)
    return origin.startswith(stacks.KERNEL) and bool(re.fullmatch(rules.INTERRUPT_ENTRY, function))


def charged(frames: Frames) -> Frames:
    """The frames whose work a sample is. An interrupt is not that of the code that it stops."""
    for depth in range(len(frames) - 1, 0, -1):
        if is_interrupt(frames[depth]):
            return frames[depth:]
    return frames[1:]


def is_named(function: str) -> bool:
    return function != stacks.UNKNOWN and not function.startswith("0x")


def list_functions(found: Stacks, cost_per_packet: float | None) -> list[Function]:
    """The costliest first, by their own code."""
    own: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for (_, frames), count in charged_to_callers(found).items():
        own[frames[-1]] += count
        for frame in set(charged(frames)):
            total[frame] += count
    samples, functions = found.total(), []
    for frame in sorted(total, key=lambda frame: (-own[frame], -total[frame], frame)):
        name, file = stacks.split_frame(frame)
        self_share, total_share = own[frame] / samples, total[frame] / samples
        if name and (self_share >= _LEAST_SELF_SHARE or total_share >= _LEAST_TOTAL_SHARE):
            functions.append(
                Function(
                    name=name.removeprefix(stacks.INFERRED),
                    file=file,
                    inferred=name.startswith(stacks.INFERRED),
                    self_share=self_share,
                    total_share=total_share,
                    self_per_packet=cost_per_packet and self_share * cost_per_packet,
                    total_per_packet=cost_per_packet and total_share * cost_per_packet,
                )
            )
    return functions


def named_share(found: Stacks) -> float | None:
    """Each frame of each sample counts once, if it is the program's or the crypto library's."""
    counts: Counter[str] = Counter()
    for (_, frames), count in found.items():
        for frame in frames:
            counts[frame] += count
    program, named, counted = stacks.program_file(found), 0, 0
    for frame, count in counts.items():
        function, file = stacks.split_frame(frame)
        if file == program or re.fullmatch(rules.CRYPTO_LIBRARIES, file):
            counted += count
            if is_named(function):
                named += count
    return named / counted if counted else None
