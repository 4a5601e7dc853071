"""Sends packets like a voice call's, and times their round trips on the idle and the loaded tunnel.

They are ICMP echo requests, so the server needs no program. Only the first client sends them.

`timeout_scale` is the factor by which timeouts grow on a slow machine, such as an emulated one.
"""

import statistics
from collections.abc import Mapping

from analysis.formats.result import Slice
from lab.machines.machine import Machine, Process
from lab.programs import echo
from lab.programs.echo import Echoes
from lab.topology.link import Link
from lab.workloads.workload import Poll, Testbed, Workload
from scenarios.scenario import ROLES, Scenario

# A packet holds 20 ms of G.711 audio and an RTP header.
PAYLOAD_BYTES = 172
_EVERY_SECONDS = 0.02

_BYTES_ON_THE_LINK = 280
_MOST_OF_A_LINK = 0.01  # The call takes no larger share, so that it does not lower the throughput.
# An emulated tunnel carries few packets, so a call at the full rate would show in its figures.
_EMULATED_EVERY_SECONDS = 0.1
_IDLE_PACKETS = 25
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.0007, 0.23
_GIVE_UP_SECONDS = 3


def _idle_every_seconds(link: Link) -> float:
    """Returns the time between idle packets. It is very short on a link that is not shaped."""
    rates = [rate for role in ROLES if (rate := link.bytes_per_second(role))]
    return _EVERY_SECONDS if link.delay_ms or link.loss_percent or rates else _QUICKEST_SECONDS


def idle_seconds(link: Link) -> float:
    return _IDLE_PACKETS * _idle_every_seconds(link)


class CallWorkload(Workload):
    _echoes: Process

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__(testbed, lifetime_seconds)
        self._client = testbed.topology.clients[0]
        self.idle_ms: list[float | None] = []
        self.last_window_ms: list[float | None] = []

    @staticmethod
    def is_wanted(scenario: Scenario) -> bool:
        """Every result has a latency, and the lab sizes its windows by that too."""
        return True

    def _send(self, start_ns: int, seconds: float, every_seconds: float) -> Process:
        """Starts sending. After the last packet it waits some round trips for late replies, and at
        least one if the link reorders packets."""
        topology = self._testbed.topology
        trip = topology.link.loaded_round_trip_seconds
        echoes = Echoes(
            start_ns,
            seconds,
            every_seconds,
            payload_bytes=PAYLOAD_BYTES,
            linger_seconds=trip if topology.link.reorder_percent else 0,
            give_up_seconds=_GIVE_UP_SECONDS * topology.timeout_scale**0.5 + 4 * trip,
        )
        return self.enter_context(self._testbed.tunnel.start_echoes(self._client, echoes))

    def time_idle(self) -> float:
        """Times packets before any other traffic, and returns the median round trip in ms."""
        topology, tunnel = self._testbed.topology, self._testbed.tunnel
        every_seconds = _idle_every_seconds(topology.link)
        if topology.is_emulated:
            every_seconds = _EVERY_SECONDS
        # By then the program has started, even on a slow machine.
        start_ns = self._client.machine.now_ns() + int(0.002 * topology.timeout_scale * 1e9)
        with self._send(start_ns, _IDLE_PACKETS * every_seconds, every_seconds) as process:
            tunnel.processes.wait_for(lambda: process.ended, "The tunnel did not answer")
            self.idle_ms = echo.round_trips_ms(process.stdout)
        if not (answered := [time for time in self.idle_ms if time is not None]):
            raise tunnel.processes.failure("The tunnel stopped answering")
        return statistics.median(answered)

    def start(self, poll: Poll) -> None:
        """Starts nothing, because the call sends only within windows."""

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        """Schedules the call's packets for the window. They are sent less often on an emulated
        machine or a slow link, so that they take little from the throughput."""
        topology = self._testbed.topology
        rates = [topology.link.bytes_per_second(role) for role in ROLES]
        rates.append(topology.measured_mbps and topology.measured_mbps * 1e6 / 8)
        every_seconds = max(
            _EMULATED_EVERY_SECONDS if topology.is_emulated else _EVERY_SECONDS,
            *(_BYTES_ON_THE_LINK / (_MOST_OF_A_LINK * rate) if rate else 0 for rate in rates),
        )
        every_seconds = min(every_seconds, _SLOWEST_SECONDS)
        self._echoes = self._send(starts_ns[self._client.machine], seconds, every_seconds)

    def close_window(self, window_slice: Slice) -> None:
        """Waits for the last replies, keeps the round trips, and gives the slice their median."""
        with self._echoes:
            self._echoes.wait(
                2 * _GIVE_UP_SECONDS + 5 * self._testbed.topology.link.loaded_round_trip_seconds
            )
            times = echo.round_trips_ms(self._echoes.stdout)
        self.last_window_ms = times
        if answered := [time for time in times if time is not None]:
            window_slice.round_trip_ms = statistics.median(answered)


WORKLOAD = CallWorkload
