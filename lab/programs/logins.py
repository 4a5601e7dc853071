"""Runs clients that log in and send no traffic, with the supervisor's `logins` command."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lab.machines.machine import SUPERVISOR, Machine, Netns, Process

GIVE_UP_SECONDS = 10


@dataclass(frozen=True)
class Visitors:
    """Describes the clients that only log in: where they run, and with which configs.

    There is one config for each login that may be in progress at the same time.
    """

    machine: Machine
    netns: Netns | None
    cores: Sequence[int]
    openvpn: str
    configs: Sequence[str]
    env: dict[str, str]
    first_port: int


@dataclass(frozen=True)
class Visits:
    """Says when the logins start, how often, and how many there are."""

    start_ns: int
    every_seconds: float
    count: int
    give_up_seconds: float
    first: int  # the index of the config for the first login


def first_port(proto: str) -> int:
    """Returns the local port for the first login, or 0 to let the kernel choose.

    A UDP server keeps a session after its client has gone, and refuses another name from the same
    port. So each login gets a new port, from below the kernel's ephemeral range.
    """
    return random.randrange(10_000, 20_000) if proto == "udp" else 0


def start(visitors: Visitors, visits: Visits) -> Process:
    """Starts the program that launches one OpenVPN client for each login, at a steady rate, and
    prints when each login began and ended."""
    give_up_ns = int(visits.give_up_seconds * 1e9)
    timing = visits.start_ns, int(visits.every_seconds * 1e9), visits.count, give_up_ns
    numbers = *timing, visits.first, visitors.first_port
    command = [SUPERVISOR, "logins", *map(str, numbers), visitors.openvpn]
    # It gets the highest priority, to start clients on time and read their logs without delay.
    return visitors.machine.spawn(
        [*command, *visitors.configs], visitors.netns, visitors.cores, visitors.env, nice=-20
    )


def spans_ns(output: str) -> list[tuple[int, int] | None]:
    """Returns the start and the end of each login, or None for a login that failed."""
    lines = re.findall(r"(?m)^(\d{1,19}) (\d{1,19})$", output)
    spans = [(int(began), int(done)) for began, done in lines]
    return [(began, done) if 0 < began <= done else None for began, done in spans]
