"""Makes the stacks of different builds comparable, whatever their files are called and wherever
their code lies.

A stack is the name of the running task, and then its frames from the root to the leaf. A frame is
the text `function [origin]`, where the origin is a file or the kernel. `Stacks` counts the samples
by core and stack. A name starts with `INFERRED` if it was guessed without a symbol. A frame's label
is the category of CPU time that it starts. `charged` drops the task's name, and any code that an
interrupt interrupted.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise

from tracing import stacks
from tracing.classification import classify
from tracing.classification.late_samples import without_irq_enable_frames
from tracing.functions import charged, is_named
from tracing.stacks import Frames, Stacks

UNNAMED = "unnamed"

# These frames are part of whatever calls them: the vDSO, the stubs that lead into a library, and
# the kernel's entry and exit, which all system calls share.
_SHARED_FRAMES = re.compile(
    r"plt \[.*|.* \[vdso\]|(~return from system call|entry_SYS\w+|do_syscall_64|x64_sys_call"
    r"|syscall_(enter|exit)_\w+|(do_)?el0t?_\w*(svc|sync)\w*|invoke_syscall|ret_fast_syscall"
    r"|vector_swi)[\w.]* \[kernel\]"
)
# A compiler can leave out at most this many frames in a row, by tail calls or by inlining.
_MOST_SKIPPED_FRAMES = 3

FunctionKey = tuple[str, bool]  # the name in the source, and whether it is in the kernel
KeyPath = tuple[FunctionKey, ...]  # the functions of a call path


@lru_cache(maxsize=1 << 16)
def key_of(frame: str) -> FunctionKey | None:
    """Returns the key that identifies a frame's function in any build, or None if the frame has no
    name."""
    function, file = stacks.split_frame(frame)
    if not function or not is_named(function):
        return None
    name = stacks.source_name(function.removeprefix(stacks.INFERRED))
    return name, file.startswith(stacks.KERNEL)


def call_path(frames: Frames) -> Frames:
    """Returns the functions that a sample is charged to, root first. The last one owns it.

    Code without a name is part of a caller in the same file. Otherwise it gets a frame `unnamed`,
    so that its time does not depend on whether its caller left a frame.
    """
    path: list[str] = []
    for frame in charged(without_irq_enable_frames(frames)):
        function, file = stacks.split_frame(frame)
        if not function or _SHARED_FRAMES.fullmatch(frame):
            continue
        if not key_of(frame):
            if path and stacks.split_frame(path[-1])[1] == file:
                continue
            # The variants' programs may have different file names.
            whose = file.partition(".")[0] if ".so" in file else "the program"
            frame = stacks.frame(
                f"{UNNAMED} code of {'the kernel' if file == stacks.KERNEL else whose}", file
            )
        # A function's cold part, or a preloaded wrapper of the same name, is the same function.
        if not path or key_of(path[-1]) != key_of(frame):
            path.append(frame)
    return tuple(path)


class CallGraph:
    """The calls that one variant's samples show, each as a caller and a callee."""

    def __init__(self, paths: Iterable[KeyPath]) -> None:
        self._calls = {call for path in paths for call in pairwise(path)}
        self._functions = {key for call in self._calls for key in call}

    def without_skipped_frames(self, path: KeyPath) -> KeyPath:
        """Takes a path of another variant, and drops the frames that this variant's compiler left
        out. So a function does not seem cheaper for having become a tail call.

        A frame was left out if this variant never shows it calling the next one, but shows that
        call coming straight from one of its callers.
        """
        kept: list[FunctionKey] = []
        for key in path:
            if kept and key in self._functions and (kept[-1], key) not in self._calls:
                for skipped in range(1, min(_MOST_SKIPPED_FRAMES + 1, len(kept))):
                    if (kept[-1 - skipped], key) in self._calls:
                        del kept[-skipped:]
                        break
            kept.append(key)
        return tuple(kept)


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
