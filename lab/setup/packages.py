"""Installs the system packages that the command in hand needs, or says which they are."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab import local
from lab.errors import Unsupported
from scenarios.text import shell_line

SCRIPT = Path(__file__).with_name("install-packages.sh")
DEBIAN_SIGN = "/etc/debian_version"  # Fedora has an apt too, for making Debian's packages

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


def how_to_install(lacking: list[str], has_apt: bool, has_dnf: bool) -> str:
    if not (has_apt or has_dnf):
        return "Install them with the system's package manager."
    manager = ["apt-get", "install", "--no-install-recommends"] if has_apt else ["dnf", "install"]
    return f"To install them, run:\n    {shell_line(['sudo', *manager, *lacking])}"


@cache
def ensure(*groups: str) -> None:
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
    """`wanted` gives each program's package."""
    if lacking := [package for program, package in wanted.items() if not local.which(program)]:
        ensure(*(f"+{package}" for package in lacking))
