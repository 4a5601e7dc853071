"""Installs the system packages that the command in hand needs."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from lab import local
from lab.errors import Unsupported

SCRIPT = Path(__file__).with_name("install-packages.sh")


def missing(*groups: str) -> list[str]:
    return local.require("list missing packages", ["sh", SCRIPT, "--list", *groups]).split()


@cache
def ensure(*groups: str) -> None:
    # The script keeps its own deadlines, and needs the terminal for sudo's prompt.
    if (lacking := missing(*groups)) and local.interactive(["sh", SCRIPT, *groups], None):
        raise Unsupported(f"These packages are missing: {', '.join(lacking)}. Install them.")


def ensure_programs(wanted: Mapping[str, str]) -> None:
    """`wanted` gives each program's package."""
    if lacking := [package for program, package in wanted.items() if not local.which(program)]:
        ensure(*(f"+{package}" for package in lacking))
