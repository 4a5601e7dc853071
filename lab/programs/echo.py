"""Round trips through a tunnel, by the supervisor's `echo`."""

import re

from lab.machines.machine import SUPERVISOR, Machine, Netns, Process


def start(
    machine: Machine,
    netns: Netns | None,
    address: str,
    *,
    start_ns: int,
    seconds: float,
    every_seconds: float,
    replies: int = 100_000,
) -> Process:
    end_ns, step_ns = start_ns + int(seconds * 1e9), int(every_seconds * 1e9)
    return machine.spawn([SUPERVISOR, "echo", address, start_ns, end_ns, step_ns, replies], netns)


def answered_ns(output: str) -> list[tuple[int, int]]:
    """When each request left, and when its answer came."""
    return [(int(a), int(b)) for a, b in re.findall(r"(?m)^(\d{1,19}) (\d{1,19})$", output)]


def round_trips_ms(output: str) -> list[float]:
    return [(back - left) / 1e6 for left, back in answered_ns(output)]
