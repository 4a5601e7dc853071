"""Round trips through a tunnel, by the supervisor's `echo`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.controller.local import Command
from lab.machines.machine import SUPERVISOR, Machine, Netns, Process

_MOST_PACKETS = 1_000_000


@dataclass(frozen=True)
class Echoes:
    start_ns: int
    seconds: float
    every_seconds: float
    replies: int = _MOST_PACKETS  # it ends early with this many
    payload_bytes: int = 12
    # How long to wait afterwards for those on their way: at least, and at most.
    linger_seconds: float = 0
    give_up_seconds: float = 0


def start(
    machine: Machine,
    netns: Netns | None,
    address: str,
    echoes: Echoes,
    cores: Sequence[int] = (),
    nice: int = 0,
) -> Process:
    end_ns = echoes.start_ns + int(echoes.seconds * 1e9)
    timing = echoes.start_ns, end_ns, int(echoes.every_seconds * 1e9), echoes.replies
    waits = int(echoes.linger_seconds * 1e9), int(echoes.give_up_seconds * 1e9)
    command: Command = [SUPERVISOR, "echo", address, *timing, echoes.payload_bytes, *waits]
    return machine.spawn(command, netns, cores, nice=nice)


def _answers(output: str) -> Iterator[tuple[int, float]]:
    """One at a time, since an hour's window has 180,000."""
    for line in re.finditer(r"(?m)^(\d{1,9}) (\d{1,19}) (\d{1,19})$", output):
        number, left, back = map(int, line.groups())
        yield number, max(back - left, 0) / 1e6


def answers(output: str) -> list[tuple[int, float]]:
    """Each request's number and round trip in ms, in the order in which they came back."""
    return list(_answers(output))


def round_trips_ms(output: str) -> list[float | None]:
    """For each request in turn; None for one that was lost. Empty if it did not end."""
    sent = re.search(r"(?m)^sent (\d{1,9})$", output)
    times: list[float | None] = [None] * (min(int(sent[1]), _MOST_PACKETS) if sent else 0)
    for number, time in _answers(output):
        if number < len(times):
            times[number] = time
    return times
