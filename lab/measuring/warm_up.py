"""Lengthens a warm-up until TCP has reached its full rate.

CUBIC leaves slow start at the first sign of a queue, which one burst in a tunnel can give. On a
long line it then takes many seconds to reach its rate, and a window would measure that rise.

The lead is the time for which traffic runs before it is measured. A flow is the payload from one
sending process, at its source, to one receiving process, at its sink.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from lab.machines import counters
from lab.topology.link import Link
from lab.workloads.traffic import Traffic
from lab.workloads.workload import RunningFlow, Testbed
from scenarios.scenario import Role

_MOST_ADDED_SECONDS = 20
# A lead that is shorter than either of these is no warm-up. It only resumes paused traffic.
_SHORTEST_LEAD_SECONDS, _FEWEST_LEAD_ROUND_TRIPS = 0.3, 20
_NEARLY_FULL = 0.85  # Payload at this share of a link's rate fills it, since the rest is headers.
_QUEUELESS_ROUND_TRIP = 1.25  # A round trip below this many times the line's own shows no queue.
_CLEAR_RISE, _READINGS_COMPARED = 1.05, 6


@dataclass(frozen=True)
class Reading:
    """The state of one flow's TCP."""

    at_seconds: float
    received_bytes: int
    retransmits: int
    window_bytes: int
    round_trip_seconds: float


def is_speeding_up(readings: Sequence[Reading], link: Link, sender: Role) -> bool:
    """Returns whether the flow is still getting faster, from three readings or more. A flow that
    has lost a packet has found its limit.

    So has one that fills the link, or whose congestion window (`window_bytes`) has stopped growing.
    """
    middle, last = readings[-2:]
    *earlier, later = (
        (b.received_bytes - a.received_bytes) / (b.at_seconds - a.at_seconds)
        for a, b in pairwise(readings[-_READINGS_COMPARED:])
    )
    is_full = (rate := link.bytes_per_second(sender)) and later >= _NEARLY_FULL * rate
    if last.retransmits or is_full or last.window_bytes <= middle.window_bytes:
        return False
    # Until a queue builds up, a larger window carries more. A TCP tunnel has a queue from the
    # start, so there the rate itself must show the rise.
    has_no_queue = last.round_trip_seconds < _QUEUELESS_ROUND_TRIP * link.round_trip_seconds
    return has_no_queue or later > _CLEAR_RISE * min(earlier)


def may_be_slow(testbed: Testbed, lead_seconds: float) -> bool:
    """Returns whether this is a warm-up after which TCP may not have reached its rate.

    That needs one client that sends TCP as fast as it can, on a lossless link that has a delay or
    is a real one. An emulated machine is never waited for.
    """
    scenario, topology = testbed.scenario, testbed.topology
    link = topology.link
    # BBR finds its rate within the usual warm-up.
    unpaced = scenario.sends_tcp and not scenario.has_users and scenario.congestion != "bbr"
    is_long = bool(link.delay_ms or topology.measured_mbps) and not link.loses_packets
    shortest = max(_SHORTEST_LEAD_SECONDS, _FEWEST_LEAD_ROUND_TRIPS * link.round_trip_seconds)
    return unpaced and is_long and lead_seconds >= shortest and not topology.is_emulated


def _read(flow: RunningFlow) -> Reading | None:
    """Reads the flow's TCP. Returns None if a process has ended, which the window then reports."""
    pid = flow.sender_pid
    shot = counters.read_once(flow.source.machine, [f"sockets:{pid}"])
    received = counters.sockets_of(flow.sink.machine, flow.receiver_pid)
    if not received or pid not in shot.transports:
        return None
    resent, socket = shot.sockets[pid].retransmits, shot.transports[pid]
    trip_seconds = socket.round_trip_us / 1e6
    return Reading(
        time.monotonic(), received.received_bytes, resent, socket.window_bytes, trip_seconds
    )


def await_full_speed(traffic: Traffic, lead_seconds: float) -> list[Role]:
    """Lets the traffic run for `lead_seconds` or more. Returns the ends whose TCP was still
    speeding up when the time ran out.

    It reads each flow three times in each lead, until none is speeding up. On a real link, the rate
    to reach is the one that was measured without a tunnel.
    """
    topology = traffic.testbed.topology
    link = Link(mbps, mbps) if (mbps := topology.measured_mbps) else topology.link
    deadline = time.monotonic() + lead_seconds + _MOST_ADDED_SECONDS
    rising: dict[RunningFlow, list[Reading]] = {flow: [] for flow in traffic.flows}
    while rising and time.monotonic() < deadline:
        time.sleep(lead_seconds / 3)
        for flow, readings in list(rising.items()):
            if reading := _read(flow):
                readings.append(reading)
            if not reading or (
                len(readings) >= 3 and not is_speeding_up(readings, link, flow.source.role)
            ):
                del rising[flow]
    return [flow.source.role for flow in rising]
