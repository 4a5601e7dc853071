"""Reads the directives of a running OpenVPN, from its command line and its config files.

Inline keys are skipped. The files may have changed since it started, so only the wording of a fix
relies on them, and no cause does.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from lab.machines.machine import Machine
from scenarios.configs.lines import Directive, directive_of, split_directives
from scenarios.errors import InvalidInput
from scenarios.text import printable
from scenarios.user_files import MAX_BYTES, text_of

_MOST_FILES = 10


def parse_command_line(words: Sequence[str]) -> list[Directive]:
    """Returns the directives in the words after the program's name."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append([word])
        elif groups:
            groups[-1].append(word)
        else:
            groups.append(["config", word])
    return [directive_of(group, None, 0) for group in groups]


def file_of(machine: Machine, pid: int, path: str, limit: int = MAX_BYTES) -> bytes | None:
    """Reads a file by the name that the process has for it. After `chroot`, a name that it was
    started with is one of the machine's."""
    if not path.startswith("/"):
        return machine.get(f"/proc/{pid}/cwd/{path}", limit=limit)
    return machine.get(f"/proc/{pid}/root{path}", limit=limit) or machine.get(path, limit=limit)


def _directives_in(machine: Machine, pid: int, path: str) -> list[Directive] | None:
    if (data := file_of(machine, pid, path)) is not None:
        with suppress(InvalidInput):
            return list(split_directives(text_of(data, path).split("\n"), None))
    return None


class RunningConfig(NamedTuple):
    directives: tuple[Directive, ...]  # in the order in which OpenVPN read them
    path: str | None
    # A file may be gone, or have a relative path that `--daemon` or `chroot` has left behind.
    is_whole: bool


def read_config(machine: Machine, pid: int) -> RunningConfig:
    paths: list[str] = []
    unread: list[str] = []

    def with_files(directives: Sequence[Directive]) -> Iterator[Directive]:
        for found in directives:
            if found.name != "config":
                yield found
                continue
            paths.append(found.first)
            inside = (
                _directives_in(machine, pid, found.first) if len(paths) <= _MOST_FILES else None
            )
            if inside is None:
                unread.append(found.first)
            yield from with_files(inside or ())

    directives: tuple[Directive, ...] = ()
    with suppress(InvalidInput):
        words = machine.text(f"/proc/{pid}/cmdline").split("\0")[1:]
        directives = tuple(with_files(parse_command_line(words)))
    if not paths:
        return RunningConfig(directives, None, bool(directives))
    folder = machine.attempt(["readlink", f"/proc/{pid}/cwd"]).stdout.rstrip("\n")
    return RunningConfig(directives, printable(str(PurePosixPath(folder, paths[0]))), not unread)
