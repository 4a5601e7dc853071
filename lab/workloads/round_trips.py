"""Echo requests through the tunnel, which time its round trip idle and under load.

They come from the first client, which stands for all.
"""

import statistics
from collections.abc import Mapping

from analysis.formats.result import Slice
from lab.machines.machine import Machine, Process
from lab.programs import echo
from lab.workloads.workload import Poll, Testbed, Workload

_EVERY_SECONDS = 0.1


def idle_round_trip_ms(testbed: Testbed) -> float:
    tunnel, client = testbed.tunnel, testbed.topology.clients[0]
    seconds = 0.8 * tunnel.startup_timeout_seconds / testbed.topology.timeout_scale
    with tunnel.start_echoes(client, client.machine.now_ns(), seconds, 0.002, replies=9) as process:
        tunnel.wait_for(lambda: process.ended, "The tunnel did not answer")
        if not (times := echo.round_trips_ms(process.stdout)):
            raise tunnel.failure("The tunnel stopped answering")
    return statistics.median(times)


class RoundTrips(Workload):
    _echoes: Process

    def start(self, poll: Poll) -> None:
        """It sends only within windows."""

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        tunnel, client = self._testbed.tunnel, self._testbed.topology.clients[0]
        process = tunnel.start_echoes(
            client, starts_ns[client.machine], seconds, _EVERY_SECONDS, replies=100_000
        )
        self._echoes = self.enter_context(process)

    def close_window(self, cut: Slice) -> None:
        with self._echoes:
            self._echoes.wait(5)
            if times := echo.round_trips_ms(self._echoes.stdout):
                cut.round_trip_ms = statistics.median(times)
