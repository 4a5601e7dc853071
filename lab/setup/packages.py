"""Installs the system packages that a command needs, or tells the user which are missing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab.controller import local
from lab.errors import Unsupported
from scenarios.text import shell_line

SCRIPT = Path(__file__).with_name("install-packages.sh")
# This file marks a Debian system. Having apt does not, because Fedora offers apt too.
DEBIAN_SIGN = "/etc/debian_version"

_may_install = True


def missing(*groups: str) -> list[str]:
    """Returns the packages that this machine lacks, of these groups in packages.txt."""
    return local.require("list missing packages", ["sh", SCRIPT, "--list", *groups]).split()


@contextmanager
def installing_nothing() -> Iterator[None]:
    """Makes `ensure` report missing packages and not install them. The commands that look at a
    running server use this."""
    global _may_install
    _may_install = False
    try:
        yield
    finally:
        _may_install = True


def how_to_install(lacking: list[str], has_apt: bool, has_dnf: bool) -> str:
    if not (has_apt or has_dnf):
        return "Install them with the system's package manager."
    manager = ["apt-get", "install", "--no-install-recommends"] if has_apt else ["dnf", "install"]
    return f"To install them, run:\n    {shell_line(['sudo', *manager, *lacking])}"


@cache
def ensure(*groups: str) -> None:
    """Installs the missing packages of these groups in packages.txt. +NAME is a single package."""
    if not (lacking := missing(*groups)):
        return
    problem = f"These packages are missing: {', '.join(lacking)}."
    if not _may_install:
        fix = how_to_install(lacking, Path(DEBIAN_SIGN).exists(), bool(local.which("dnf")))
        raise Unsupported(f"{problem} This command installs nothing. {fix}")
    # The script keeps its own deadlines, and needs the terminal for sudo's prompt.
    if local.interactive(["sh", SCRIPT, *groups], None):
        raise Unsupported(f"{problem} Install them.")


def ensure_programs(wanted: Mapping[str, str]) -> None:
    """Installs the package of each program that is missing. `wanted` maps programs to packages."""
    if lacking := [package for program, package in wanted.items() if not local.which(program)]:
        ensure(*(f"+{package}" for package in lacking))
