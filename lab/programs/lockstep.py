"""Runs the lock-step driver, and parses its output. lab/lockstep/main.c describes both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lab.errors import MeasurementFailed, quote
from lab.machines.machine import Machine, Netns
from scenarios.scenario import ROLES, Role

# The kernel kills an end that runs for this long without blocking.
PATIENCE_SECONDS = 0.5

_LARGEST_BURST = 32
_MOST_BYTES_IN_A_BURST = 48 << 10  # A socket's default buffer holds that, even in fragments.


@dataclass(frozen=True)
class DrivenEnd:
    netns: Netns
    address: str  # inside the tunnel
    pid: int


@dataclass(frozen=True)
class DrivenTunnel:
    packet_bytes: int
    direction: str
    ends: dict[Role, DrivenEnd]


@dataclass(frozen=True)
class Turn:
    at_ns: int
    packets: int
    elapsed_ns: int
    cpu_ns: dict[Role, int]


@dataclass
class TunnelTurns:
    """One tunnel's timed turns, and its totals, which include the bursts that were not timed."""

    turns: list[Turn] = field(default_factory=list)
    packets: int = 0
    cpu_ns: dict[Role, int] = field(default_factory=dict)


@dataclass(frozen=True)
class DriverRun:
    real_time: bool
    burst: int
    tunnels: list[TunnelTurns]


class PacketsLost(MeasurementFailed):
    def __init__(self, tunnel: int, missing: int, burst: int) -> None:
        super().__init__(f"{missing} of a burst of {burst} packets did not arrive intact")
        self.tunnel = tunnel  # This is its index among the driven tunnels.


def parse_run(text: str, count: int, burst: int) -> DriverRun:
    """Parses the driver's output for `count` tunnels. Raises PacketsLost if it reports that, and
    ValueError or LookupError if the output is malformed."""
    if lost := re.search(r"(?m)^lost (\d{1,2}) (\d{1,2})$", text):
        raise PacketsLost(range(count)[int(lost[1])], int(lost[2]), burst)
    policy, *lines = text.splitlines()
    tunnels = [TunnelTurns() for _ in range(count)]
    for kind, index, *words in map(str.split, lines):
        own, (*first, client_ns, server_ns) = tunnels[int(index)], map(int, words)
        cpu_ns: dict[Role, int] = {"client": client_ns, "server": server_ns}
        if min(*first, client_ns, server_ns) <= 0:
            raise ValueError("a turn took no time")
        if kind == "turn":
            at_ns, packets, elapsed_ns = first
            own.turns.append(Turn(at_ns, packets, elapsed_ns, cpu_ns))
        else:
            (own.packets,), own.cpu_ns = first, cpu_ns
    if not all(own.turns and own.packets for own in tunnels):
        raise ValueError("a tunnel is missing")
    return DriverRun(policy == "policy fifo", burst, tunnels)


def burst_of(packet_bytes: int) -> int:
    """Returns how many datagrams of this size are sent at a time."""
    return min(max(_MOST_BYTES_IN_A_BURST // packet_bytes, 1), _LARGEST_BURST)


def drive(
    machine: Machine,
    core: int,
    tunnels: Sequence[DrivenTunnel],
    seconds: float,
    fewest_rounds: int = 1,
) -> DriverRun:
    """Lets the tunnels take turns on the core, for `seconds` in all by the machine's clock."""
    burst = min(burst_of(tunnel.packet_bytes) for tunnel in tunnels)
    patience_ns = int(PATIENCE_SECONDS * machine.timeout_scale * 1e9)
    command: list[str | int] = [machine.tool("lockstep"), int(seconds * 1e9), fewest_rounds]
    command += [burst, patience_ns]
    for tunnel in tunnels:
        command += [tunnel.packet_bytes, tunnel.direction]
        for end in map(tunnel.ends.__getitem__, ROLES):
            command += [end.netns.path, end.address, end.pid]
    with machine.spawn(command, cores=[core]) as driver:
        done = driver.result(2 * seconds + 20)
        try:
            return parse_run(done.stdout, len(tunnels), burst)
        except (ValueError, LookupError):
            how = driver.how_it_ended()
            raise MeasurementFailed(f"The lock-step driver {how}:{quote(done.stderr)}") from None
