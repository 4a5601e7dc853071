"""Round trips through a tunnel, by the supervisor's `echo`."""

from lab.machine import SUPERVISOR, Machine, Netns, Process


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


def round_trips_ms(output: str) -> list[float]:
    return [int(line) / 1e6 for line in output.split() if line.isdecimal() and len(line) < 19]
