"""Installs the system packages that the command in hand needs, or says which they are."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab import local
from lab.errors import Unsupported

SCRIPT = Path(__file__).with_name("install-packages.sh")

_may_install = True


def missing(*groups: str) -> list[str]:
    return local.require("list missing packages", ["sh", SCRIPT, "--list", *groups]).split()


@contextmanager
def installing_nothing() -> Iterator[None]:
    """For a command that looks at a running server. In this block `ensure` only checks."""
    global _may_install
    _may_install = False
    try:
        yield
    finally:
        _may_install = True


def _how_to_install(lacking: list[str]) -> str:
    if Path("/etc/debian_version").exists():
        manager = ["apt-get", "install", "--no-install-recommends"]
    elif local.which("dnf"):
        manager = ["dnf", "install"]
    else:
        return "Install this system's equivalents of them."
    return f"`{shlex.join(['sudo', *manager, *lacking])}` installs them."


@cache
def ensure(*groups: str) -> None:
    if not (lacking := missing(*groups)):
        return
    problem = f"These packages are missing: {', '.join(lacking)}."
    if not _may_install:
        raise Unsupported(f"{problem} This command installs nothing. {_how_to_install(lacking)}")
    # The script keeps its own deadlines, and needs the terminal for sudo's prompt.
    if local.interactive(["sh", SCRIPT, *groups], None):
        raise Unsupported(f"{problem} Install them.")


def ensure_programs(wanted: Mapping[str, str]) -> None:
    """`wanted` gives each program's package."""
    if lacking := [package for program, package in wanted.items() if not local.which(program)]:
        ensure(*(f"+{package}" for package in lacking))
