"""Finds out how much memory a machine has available, and how much a process uses."""

import re
from pathlib import PurePosixPath

from lab.errors import Unsupported
from lab.machines.machine import Machine

_RESERVE_BYTES = 64 << 20


def _kilobytes(text: str, name: str) -> int | None:
    found = re.search(rf"(?m)^{name}:\s+(\d{{1,15}}) kB", text)
    return int(found[1]) << 10 if found else None


def available_bytes(machine: Machine) -> int:
    """Returns how much memory the lab may still use, less a reserve.

    That is the least of the kernel's MemAvailable and of what each cgroup above the lab still
    allows.
    """
    spare = [_kilobytes(machine.text("/proc/meminfo"), "MemAvailable") or 0]
    own = re.search(r"(?m)^0::(/.{0,1000})$", machine.text("/proc/self/cgroup"))
    group = PurePosixPath(own[1] if own else "/")
    for folder in (group, *group.parents):
        limit, stat = (machine.text(f"/sys/fs/cgroup{folder}/memory.{n}") for n in ("max", "stat"))
        if limit.isdecimal() and (used := re.search(r"(?m)^anon (\d{1,18})$", stat)):
            spare.append(int(limit[:19]) - int(used[1]))
    return max(min(spare) - _RESERVE_BYTES, 0)


class TooLittleMemory(Unsupported):
    """The machine has too little memory for the scenario, so nothing was started."""


def require(machine: Machine, needed_bytes: int, for_what: str) -> None:
    """Raises TooLittleMemory unless that much is available. `for_what` begins the message, as in
    "500 clients"."""
    if (spare := available_bytes(machine)) < needed_bytes:
        raise TooLittleMemory(
            f"{for_what} need about {needed_bytes >> 20:,} MiB of memory, and {machine.name} has "
            f"{spare >> 20:,} MiB to spare. Use fewer, or spread the clients over more machines "
            "with --runner ssh and --client-hosts."
        )


def own_bytes(machine: Machine, pid: int) -> int:
    """Returns a process's resident anonymous memory. Mapped files do not grow with its load."""
    return _kilobytes(machine.text(f"/proc/{pid}/status"), "RssAnon") or 0
