"""Writes and reads stacks as text, in the folded format of speedscope and flamegraph.pl.

A line is `cpu0;openvpn;main [openvpn];...;tcp_sendmsg [kernel] 12`: the core, the task that was
running, the frames from the root, and the number of samples.

A second file says when the samples were taken. It has a line for each time step: `3:1 17:2` means
one sample of the third folded stack and two of the seventeenth, and `-` means no samples.
"""

import re
from collections import Counter
from collections.abc import Sequence

from tracing.printable import printable

KERNEL = "kernel"
UNKNOWN = "unknown"
BROKEN = "broken stack"
INFERRED = "~"  # marks a name that was inferred from the code, without a symbol

Frames = tuple[str, ...]  # the task's name, then the frames from the root to the leaf
Stacks = Counter[tuple[int, Frames]]  # the number of samples, by core and frames

_COMPILER_SUFFIX = re.compile(r"(\.(isra|part|cold|constprop|lto_priv|localalias|llvm)(\.\d+)*)+$")
_OTHER_TASK_SUFFIX = " (kernel)"
_SEPARATORS = re.compile(r"[;\[\]]")
_LINE = re.compile(r"cpu(\d{1,5});(.+) (\d{1,15})")
_STEP_WORD = re.compile(r"([1-9]\d{0,8}):(\d{1,15})")


def frame(function: str, origin: str) -> str:
    """Returns the text `function [origin]`. Control characters and the folded format's own
    separators become underscores."""
    function, origin = (
        _SEPARATORS.sub("_", printable(name, "_")) for name in (function[:200], origin[:100])
    )
    return f"{function} [{origin}]"


def split_frame(text: str) -> tuple[str, str]:
    """Returns a frame's function and its origin, which is a file or the kernel. Both are empty for
    the task's name at the root of a stack."""
    function, bracket, origin = text.rpartition(" [")
    return (function, origin.removesuffix("]")) if bracket else ("", "")


def source_name(function: str) -> str:
    """Returns the name without the suffixes that compilers give to copies and parts of a
    function."""
    return _COMPILER_SUFFIX.sub("", function)


def other_task_root(task: str) -> str:
    """Returns the root for a stack that the kernel ran for the tunnel while another task was on the
    core, as happens with softirqs."""
    return f"{task}{_OTHER_TASK_SUFFIX}"


def ran_in_other_task(frames: Frames) -> bool:
    return frames[0].endswith(_OTHER_TASK_SUFFIX)


def to_folded(stacks: Stacks) -> str:
    return "".join(
        f"cpu{core};{';'.join(frames)} {count}\n"
        for (core, frames), count in sorted(stacks.items())
    )


def from_folded(text: str) -> Stacks:
    """Parses the folded format. Raises ValueError for a line that is not a stack."""
    stacks = Stacks()
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if not line.strip():
            continue
        if not (match := _LINE.fullmatch(line.strip())):
            raise ValueError(f"line {number} is not a folded stack")
        stacks[int(match[1]), tuple(match[2].split(";"))] += int(match[3])
    return stacks


def to_steps(stacks: Stacks, steps: Sequence[Stacks]) -> str:
    """Returns the text of the file of time steps. It numbers the stacks as `to_folded` orders
    them."""
    numbers = {stack: number for number, stack in enumerate(sorted(stacks), 1)}
    return "".join(
        (" ".join(f"{numbers[stack]}:{count}" for stack, count in step.items()) or "-") + "\n"
        for step in steps
    )


def from_steps(text: str, stacks: Stacks) -> list[Stacks]:
    """Parses the file of time steps. `stacks` must be in the order of the folded file."""
    known, left, steps = list(stacks), list(stacks.values()), []
    for number, line in enumerate(filter(str.strip, text.removeprefix("\ufeff").split("\n")), 1):
        steps.append(step := Stacks())
        for word in [] if line.strip() == "-" else line.split():
            if not (match := _STEP_WORD.fullmatch(word)) or int(match[1]) > len(known):
                raise ValueError(f"step {number} does not name folded stacks")
            step[known[int(match[1]) - 1]] += int(match[2])
            left[int(match[1]) - 1] -= int(match[2])
    if any(left):
        raise ValueError("its steps do not add up to the folded stacks beside it")
    return steps


def program_file(stacks: Stacks) -> str | None:
    """Returns the file name of the tunnel's program, which is where most whole stacks begin.
    A further thread's stacks begin in libc, so that is passed over."""
    files: Counter[str] = Counter()
    for (_, frames), count in stacks.items():
        if len(frames) > 1 and not ran_in_other_task(frames) and frames[1] != BROKEN:
            origins = (split_frame(frame)[1] for frame in frames[1:])
            files[next((o for o in origins if not o.startswith("libc.")), "")] += count
    return max(files, key=files.__getitem__, default=None)
