"""Echo requests through the tunnel, which time its round trip idle and under load."""

import statistics
from collections.abc import Mapping

from analysis.formats.result import Slice
from lab.machines.machine import Machine, Process
from lab.programs import echo
from lab.workloads.workload import Poll, Testbed, Workload

_EVERY_SECONDS = 0.1


def _start(
    testbed: Testbed, start_ns: int, seconds: float, every_seconds: float, replies: int
) -> Process:
    """From the first client, which stands for all."""
    client, tunnel = testbed.topology.clients[0], testbed.tunnel
    return echo.start(
        client.machine,
        tunnel.entrance(client).netns,
        tunnel.entrance(testbed.topology.server_of(client)).address,
        start_ns=start_ns,
        seconds=seconds,
        every_seconds=every_seconds,
        replies=replies,
    )


def idle_round_trip_ms(testbed: Testbed) -> float:
    tunnel, now_ns = testbed.tunnel, testbed.topology.clients[0].machine.now_ns()
    seconds = 0.8 * tunnel.startup_timeout_seconds / testbed.topology.timeout_scale
    with _start(testbed, now_ns, seconds, 0.002, replies=9) as process:
        tunnel.wait_for(lambda: process.ended, "The tunnel did not answer")
        if not (times := echo.round_trips_ms(process.stdout)):
            raise tunnel.failure("The tunnel stopped answering")
    return statistics.median(times)


class RoundTrips(Workload):
    _echoes: Process

    def start(self, poll: Poll) -> None:
        """It sends only within windows."""

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        start_ns = starts_ns[self._testbed.topology.clients[0].machine]
        process = _start(self._testbed, start_ns, seconds, _EVERY_SECONDS, replies=100_000)
        self._echoes = self.enter_context(process)

    def close_window(self, cut: Slice) -> None:
        with self._echoes:
            self._echoes.wait(5)
            if times := echo.round_trips_ms(self._echoes.stdout):
                cut.round_trip_ms = statistics.median(times)
