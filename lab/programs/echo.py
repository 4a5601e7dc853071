"""Times pings through a tunnel, with the supervisor's `echo` command."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.controller.local import Command
from lab.machines.machine import SUPERVISOR, Machine, Netns, Process

_MOST_PACKETS = 1_000_000


@dataclass(frozen=True)
class Echoes:
    """Says when and how often to send ICMP echo requests."""

    start_ns: int
    seconds: float
    every_seconds: float
    replies: int = _MOST_PACKETS  # the sender stops early after this many replies
    payload_bytes: int = 12
    # The shortest and the longest time to wait for outstanding replies after `seconds` are over.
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
    """Starts the sender. It prints each reply's sequence number with the times of sending and
    arrival, and at the end how many it sent."""
    end_ns = echoes.start_ns + int(echoes.seconds * 1e9)
    timing = echoes.start_ns, end_ns, int(echoes.every_seconds * 1e9), echoes.replies
    waits = int(echoes.linger_seconds * 1e9), int(echoes.give_up_seconds * 1e9)
    command: Command = [SUPERVISOR, "echo", address, *timing, echoes.payload_bytes, *waits]
    return machine.spawn(command, netns, cores, nice=nice)


def _answers(output: str) -> Iterator[tuple[int, float]]:
    """Yields the replies one at a time, since a window of an hour has 180,000."""
    for line in re.finditer(r"(?m)^(\d{1,9}) (\d{1,19}) (\d{1,19})$", output):
        number, left, back = map(int, line.groups())
        yield number, max(back - left, 0) / 1e6


def answers(output: str) -> list[tuple[int, float]]:
    """Returns each reply's sequence number and round-trip time in ms, in order of arrival."""
    return list(_answers(output))


def round_trips_ms(output: str) -> list[float | None]:
    """Returns each request's round-trip time, or None for a lost one, in the order of sending.

    The list is empty if the sender did not finish.
    """
    sent = re.search(r"(?m)^sent (\d{1,9})$", output)
    times: list[float | None] = [None] * (min(int(sent[1]), _MOST_PACKETS) if sent else 0)
    for number, time in _answers(output):
        if number < len(times):
            times[number] = time
    return times
