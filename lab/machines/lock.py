"""Takes the lock that lets only one run use a machine. It is freed when the supervisor exits."""

import os
import re
import socket
import sys
import time
from collections.abc import Callable

from lab.controller.progress import Progress
from lab.errors import MeasurementFailed
from lab.machines.machine import OUTER_PROC, Machine

_LONGEST_WAIT_SECONDS = 4 * 3600


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 .,:_-]", "", text)[:200]


def owner_text() -> str:
    """Describes this run for the supervisor's command line, where a waiting run can read it."""
    command = sys.argv[1] if sys.argv[1:] and sys.argv[1].isalpha() else ""
    since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    who = f"PID {os.getpid()} of user {os.getuid()} on {socket.gethostname()}"
    return _plain(f"ovpnlab {command}, {who}, since {since}")


def _holder(machine: Machine) -> str:
    """Describes the run that holds the lock, from /proc/locks and that process's command line."""
    inode = machine.channel.number(machine.request("lock-inode"))
    pattern = rf"(?m)^\d+: FLOCK +\w+ +WRITE +([1-9]\d*) \w+:\w+:{inode} "
    # OUTER_PROC is /proc as it is outside the supervisor's PID namespace.
    if held := re.search(pattern, machine.text(f"{OUTER_PROC}/locks")):
        owner = machine.text(f"{OUTER_PROC}/{held[1]}/cmdline").rpartition("\0")[2]
        return _plain(owner) if owner.startswith("ovpnlab ") else f"PID {held[1]} there"
    return "one in another container"


def acquire(machine: Machine, progress: Progress, give_up: Callable[[], bool]) -> float:
    """Takes the lock, and returns how many seconds it had to wait for another run."""
    if machine.request("lock") == b"1":
        return 0
    began, holder = time.monotonic(), _holder(machine)
    with progress.step(f"Another run is using {machine.name} ({holder}); waiting for it to end."):
        while machine.request("lock") != b"1":
            if time.monotonic() - began > _LONGEST_WAIT_SECONDS or give_up():
                raise MeasurementFailed(
                    f"Another run still holds {machine.name} ({holder}). End it, or try later."
                )
            time.sleep(0.25)
    return time.monotonic() - began
