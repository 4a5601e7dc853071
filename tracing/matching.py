"""Makes the stacks of different builds comparable, whatever their files are called and wherever
their code lies.

A stack is the name of the running task, and then its frames from the root to the leaf. A frame is
the text `function [origin]`, where the origin is a file or the kernel. `Stacks` counts the samples
by core and stack. A name starts with `INFERRED` if it was guessed without a symbol. A frame's label
is the category of CPU time that it starts. `charged` drops the task's name, and any code that an
interrupt interrupted.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from itertools import groupby

from tracing import stacks
from tracing.classification import classify
from tracing.classification.late_samples import without_irq_enable_frames
from tracing.functions import charged, is_named
from tracing.stacks import Frames, Stacks

UNNAMED = "unnamed"

# Time in libc, libm, the loader and the vDSO is charged to the function that calls them.
_SYSTEM_LIBRARIES = re.compile(r"lib[cm][.-].*|ld-.*|vdso")

FunctionKey = tuple[str, bool]  # the name in the source, and whether it is in the kernel


@lru_cache(maxsize=1 << 16)
def key_of(frame: str) -> FunctionKey | None:
    """Returns the key that identifies a frame's function in any build, or None if the frame has no
    name."""
    function, file = stacks.split_frame(frame)
    if not function or not is_named(function):
        return None
    name = stacks.source_name(function.removeprefix(stacks.INFERRED))
    return name, file.startswith(stacks.KERNEL)


@lru_cache(maxsize=1 << 16)
def _can_be_owner(frame: str) -> bool:
    key = key_of(frame)
    return bool(
        key and key[0] != "plt" and not _SYSTEM_LIBRARIES.fullmatch(stacks.split_frame(frame)[1])
    )


def owner_of(frames: Frames) -> str | None:
    """Returns the frame whose own cost a sample counts as. That is the innermost frame that has a
    name and is neither in a system library nor a PLT stub."""
    return next(filter(_can_be_owner, reversed(charged(without_irq_enable_frames(frames)))), None)


def aligned(arms: Sequence[Stacks], same_files: Collection[str] = ()) -> list[Stacks]:
    """Returns the stacks of each variant, renamed so that a function has the same frame in all.

    `same_files` names the files that are the same build in every variant. Only there can a function
    without a name be matched by its address. In any other file, all such frames become `unnamed`.
    """
    shared_frames: dict[tuple[FunctionKey, str], str] = {}
    programs = [stacks.program_file(arm) for arm in arms]
    shared = programs[0] if len(set(programs)) == 1 else None

    def rename_frames(arm: Stacks, program: str | None) -> Stacks:
        @cache
        def frame(text: str, root: str) -> str:
            """Returns the frame as every variant spells it. If the variants' programs have
            different file names, the task's name (`root`) stands in for them."""
            function, file = stacks.split_frame(text)
            if not function:
                return text
            shown = (shared or root) if file == program else file
            if key := key_of(text):
                prefix = stacks.INFERRED if function.startswith(stacks.INFERRED) else ""
                # Two functions of one name in different libraries must keep their categories.
                label = classify.label_after(classify.ROOT_LABEL, text)
                return shared_frames.setdefault((key, label), stacks.frame(prefix + key[0], shown))
            return stacks.frame(function if file in same_files else UNNAMED, shown)

        renamed = Stacks()
        for (core, frames), count in arm.items():
            # Equal frames in a row become one. They come from a function's cold part, or from a
            # preloaded wrapper of the same name.
            merged = groupby(frame(text, frames[0]) for text in without_irq_enable_frames(frames))
            renamed[core, tuple(text for text, _ in merged)] += count
        return renamed

    return [rename_frames(arm, program) for arm, program in zip(arms, programs, strict=True)]
