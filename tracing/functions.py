"""Works out the cost of each function from stacks.

A stack is the name of the running task, and then its frames from the root to the leaf. A frame is
the text `function [origin]`, where the origin is a file or the kernel. `Stacks` counts the samples
by core and stack. A name starts with `INFERRED` if it was guessed from the code, without a symbol.
"""

import re
from collections import Counter
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field

from tracing import stacks
from tracing.classification import rules
from tracing.classification.late_samples import stacks_without_irq_enable_frames
from tracing.numbers import Amount, Share
from tracing.stacks import Frames, Stacks

# A profile lists a function that reaches either share. The folded stacks hold the rest.
_MIN_SELF_SHARE = 0.002
_MIN_TOTAL_SHARE = 0.01


class Function(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    name: str = Field(description="The function's name, or its address in the file if it has none")
    file: str
    inferred: bool = Field(
        description="Whether the name was inferred from the code, without a symbol"
    )
    self_share: Share = Field(
        description="The share of the end's samples in the function's own code"
    )
    total_share: Share = Field(
        description="The share in the function and all that it calls, without interrupts"
    )
    self_per_packet: Amount | None = None
    total_per_packet: Amount | None = None

    @property
    def frame(self) -> str:
        """Returns the text that stands for this function in a stack."""
        return stacks.frame(f"{stacks.INFERRED if self.inferred else ''}{self.name}", self.file)


@lru_cache(maxsize=1 << 16)
def is_interrupt(frame: str) -> bool:
    function, origin = stacks.split_frame(frame)
    return origin.startswith(stacks.KERNEL) and bool(re.fullmatch(rules.INTERRUPT_ENTRY, function))


def charged(frames: Frames) -> Frames:
    """Returns the frames that a sample is charged to: all but the task's name at the root.

    If the stack holds an interrupt, the frames of the interrupted code are left out too.
    """
    for depth in range(len(frames) - 1, 0, -1):
        if is_interrupt(frames[depth]):
            return frames[depth:]
    return frames[1:]


def is_named(function: str) -> bool:
    return function != stacks.UNKNOWN and not function.startswith("0x")


def list_functions(found: Stacks, cost_per_packet: float | None) -> list[Function]:
    """Returns the functions that are large enough to list, those with the most samples in their own
    code first."""
    own: Counter[str] = Counter()
    total: Counter[str] = Counter()
    # A sample that was delayed by disabled interrupts is charged to the code that disabled them,
    # and not to the function that enabled them again.
    for (_, frames), count in stacks_without_irq_enable_frames(found).items():
        own[frames[-1]] += count
        for frame in set(charged(frames)):
            total[frame] += count
    samples, functions = found.total(), []
    for frame in sorted(total, key=lambda frame: (-own[frame], -total[frame], frame)):
        name, file = stacks.split_frame(frame)
        self_share, total_share = own[frame] / samples, total[frame] / samples
        if name and (self_share >= _MIN_SELF_SHARE or total_share >= _MIN_TOTAL_SHARE):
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
    """Returns the share of the program's and the crypto library's frames that have a name. Each
    frame of each sample counts once."""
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
