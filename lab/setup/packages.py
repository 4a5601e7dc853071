"""Installs the system packages that the command in hand needs."""

import subprocess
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
    if (lacking := missing(*groups)) and subprocess.run(["sh", SCRIPT, *groups]).returncode:
        raise Unsupported(f"These packages are missing: {', '.join(lacking)}. Install them.")
