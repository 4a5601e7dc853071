"""Builds iperf3's command lines, and parses its JSON report.

A lifetime is the number of seconds after which a sender ends by itself. A stream is one connection,
and it is paced if the scenario gives each client a fixed rate, `client_mbps`.
"""

import json
import math
import re
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from lab.controller.local import Command
from lab.errors import Unsupported, quote
from lab.machines.machine import Machine
from scenarios.scenario import Role, Scenario

PORT = 5201
BLOCK_BYTES = 128 << 10
GREETING_BYTES = 38  # A stream's socket receives this much before any payload.
# From 3.10, a receiver that gets nothing for so long gives up.
RECEIVE_TIMEOUT_SECONDS = 120
_PACED_BLOCK_SECONDS = 0.1

# iperf3 reports this when the lab ends it. The lab always does, since -t takes whole seconds.
_ENDED_BY_US = re.compile(r"interrupt - the (server|client) has terminated")


@cache
def version(machine: Machine) -> str:
    """Returns iperf3's version. Raises Unsupported if it does not run, or is older than 3.9."""
    said = machine.attempt(["iperf3", "--version"])
    if not (found := re.match(r"iperf (3\.(\d+)\S*)", said.stdout)):
        raise Unsupported(
            f"iperf3 does not run on {machine.name}:{quote(said.stderr or said.stdout, 2)}\n"
            "Install it; `ovpnlab provision` does that."
        )
    if int(found[2]) < 9:
        raise Unsupported(f"iperf {found[1]} on {machine.name} is too old. Use 3.9 or later.")
    return found[1]


def _interval(lifetime: float, one_of_many: bool = False) -> str:
    """Returns the value for -i. iperf3 holds every interval in memory until it ends, and refuses
    one of over a minute."""
    return "0.1" if lifetime < 300 and not one_of_many else str(min(math.ceil(lifetime / 1200), 60))


def receiver(address: str, port: int, lifetime: float, one_of_many: bool = False) -> Command:
    interval = _interval(lifetime, one_of_many)
    return ["iperf3", "-s", "-1", "-J", "-B", address, "-p", port, "-i", interval]


def sender(scenario: Scenario, role: Role, address: str, port: int, lifetime: float) -> Command:
    """Returns the command for the iperf3 client, which sends from the end `role`.

    With `packet_bytes` it sends UDP, at the client's rate or else the link's. Otherwise it sends
    TCP. Under the instruction clock it avoids retransmissions, which would add to the count at
    random.
    """
    command: list[str | int] = ["iperf3", "-c", address, "-p", port, "-J"]
    command += ["-i", _interval(max(lifetime, 300))]
    command += ["-t", min(math.ceil(lifetime), 86400), "-P", scenario.streams]
    command += ["--connect-timeout", 60_000]
    if scenario.sends_tcp and scenario.congestion != "default":
        command += ["-C", scenario.congestion]
    small_window = not (scenario.link_delay_ms or scenario.packet_bytes)
    if scenario.meter.counts_instructions and small_window:
        command += ["-w", "64K"]  # This window overflows no queue.
    if scenario.packet_bytes:
        # Headers make the link's rate more than it can carry. 0 is "as fast as possible".
        rate = (scenario.client_mbps or scenario.link_rate(role) or 0) * 1e6 / scenario.streams
        command += ["-u", "-l", scenario.packet_bytes, "-b", round(rate)]
    elif scenario.client_mbps:
        # The kernel paces evenly and at no cost. iperf3's own pacing wakes every millisecond.
        command += ["--fq-rate", round(scenario.client_mbps * 1e6 / scenario.streams)]
        command += ["-l", paced_block_bytes(scenario)]
    return command


def paced_block_bytes(scenario: Scenario) -> int:
    """Returns how much a paced stream writes at a time, or 0 if the streams are not paced."""
    if not scenario.client_mbps:
        return 0
    block = scenario.client_mbps * 1e6 / 8 / scenario.streams * _PACED_BLOCK_SECONDS
    return min(max(round(block), 2 * scenario.tun_mtu), BLOCK_BYTES)


def paced_gap_seconds(scenario: Scenario) -> float:
    """Returns the time between a paced stream's segments, which the kernel sends in pairs."""
    if not scenario.client_mbps:
        return 0
    return 2 * scenario.tun_mtu * 8 * scenario.streams / (scenario.client_mbps * 1e6)


@dataclass(frozen=True)
class Transfer:
    error: str | None  # iperf3 exits 0 on many failures, so this is the only sign
    times: list[float]  # These are the ends of the intervals, in seconds.
    totals: list[int]  # These are the bytes that had been moved at each of those times.
    streams: int = 0  # This many streams moved anything.

    def mbps_between(self, first_byte: int, last_byte: int) -> float | None:
        """Returns the rate over a stretch of the transfer, by iperf3's own count and clock."""
        start, end = self._time_of(first_byte), self._time_of(last_byte)
        if start is None or end is None or end <= start:
            return None
        return (last_byte - first_byte) * 8 / (end - start) / 1e6

    def _time_of(self, byte: int) -> float | None:
        """Returns when this many bytes had been moved, by interpolating within an interval. It is
        None if the transfer never got so far."""
        time, total = 0.0, 0
        for next_time, next_total in zip(self.times, self.totals, strict=True):
            if next_total >= byte and next_total > total:
                return time + (next_time - time) * (byte - total) / (next_total - total)
            time, total = next_time, next_total
        return None


def parse_report(text: str) -> Transfer:
    """Parses the output of `iperf3 -J`. An unreadable one gives a Transfer with an error. The error
    that iperf3 reports when the lab interrupts it is ignored."""
    try:
        document, _ = json.JSONDecoder().raw_decode(text[text.index("{") :])
        sums = [interval["sum"] for interval in document.get("intervals", [])]
        error = str(document.get("error", ""))
        return Transfer(
            error=error if error and not _ENDED_BY_US.match(error) else None,
            times=[float(interval["end"]) for interval in sums],
            totals=list(accumulate(int(interval["bytes"]) for interval in sums)),
            streams=len(
                {
                    stream["socket"]
                    for interval in document.get("intervals", [])
                    for stream in interval["streams"]
                    if stream["bytes"]
                }
            ),
        )
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return Transfer("it wrote no readable report", [], [])
