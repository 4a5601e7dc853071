"""Makes the stacks of different builds comparable, whatever their files are called and wherever
their code lies."""

import re
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from itertools import groupby

from tracing import stacks
from tracing.classification import classify
from tracing.classification.late_samples import charged_to_caller
from tracing.functions import charged, is_named
from tracing.stacks import Frames, Stacks

UNNAMED = "unnamed"

# Nobody tunes these; what counts is who calls them.
_SERVANTS = re.compile(r"lib[cm][.-].*|ld-.*|vdso")

FunctionKey = tuple[str, bool]  # its plain name, and whether it is the kernel's


@lru_cache(maxsize=1 << 16)
def key_of(frame: str) -> FunctionKey | None:
    """None for a frame without a name."""
    function, file = stacks.split_frame(frame)
    if not function or not is_named(function):
        return None
    name = stacks.source_name(function.removeprefix(stacks.INFERRED))
    return name, file.startswith(stacks.KERNEL)


@lru_cache(maxsize=1 << 16)
def _can_own(frame: str) -> bool:
    key = key_of(frame)
    return bool(key and key[0] != "plt" and not _SERVANTS.fullmatch(stacks.split_frame(frame)[1]))


def owner_of(frames: Frames) -> str | None:
    """The frame whose own cost a sample is: the innermost that has a name and is not libc's."""
    return next(filter(_can_own, reversed(charged(charged_to_caller(frames)))), None)


def aligned(arms: Sequence[Stacks], same_files: Collection[str] = ()) -> list[Stacks]:
    """The same stacks, with one frame for one function in all arms. An address means something
    only in `same_files`, which are the same build in all; other frames without a name merge."""
    spellings: dict[tuple[FunctionKey, str], str] = {}
    programs = [stacks.program_file(arm) for arm in arms]
    shared = programs[0] if len(set(programs)) == 1 else None

    def respell(arm: Stacks, program: str | None) -> Stacks:
        @cache
        def frame(text: str, root: str) -> str:
            function, file = stacks.split_frame(text)
            if not function:
                return text
            shown = (shared or root) if file == program else file
            if key := key_of(text):
                mark = stacks.INFERRED if function.startswith(stacks.INFERRED) else ""
                # Two functions of one name in different libraries must keep their categories.
                label = classify.label_after(classify.ROOT_LABEL, text)
                return spellings.setdefault((key, label), stacks.frame(mark + key[0], shown))
            return stacks.frame(function if file in same_files else UNNAMED, shown)

        respelt = Stacks()
        for (core, frames), count in arm.items():
            # A function's cold part, or a preloaded stand-in for it, is one frame with it.
            merged = groupby(frame(text, frames[0]) for text in charged_to_caller(frames))
            respelt[core, tuple(text for text, _ in merged)] += count
        return respelt

    return [respell(arm, program) for arm, program in zip(arms, programs, strict=True)]
