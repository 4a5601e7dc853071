"""Lets further clients log in at a steady rate during each window. They send no traffic.

Such clients are called visitors. A login's span is the times, in ns, at which it began and ended.
"""

from collections.abc import Mapping

from analysis.formats.crowd import LoginTimes
from analysis.formats.result import Slice, Trial
from lab.errors import MeasurementFailed, quote
from lab.machines.machine import Machine, Process
from lab.programs import logins
from lab.programs.logins import Visitors, Visits
from lab.tunnels.openvpn import OpenVpnTunnel
from lab.workloads.workload import Poll, Testbed, Workload
from scenarios.scenario import Scenario

# This many clients log in before any traffic starts, to show what one login costs the server.
_IDLE_LOGINS, _IDLE_EVERY_SECONDS = 12, 0.03


class LoginWorkload(Workload):
    _running: Process

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        """Writes the visitors' configs. A login may take longer on a slow machine, with a slow auth
        script or on a long link, before it counts as failed."""
        super().__init__(testbed, lifetime_seconds)
        assert isinstance(testbed.tunnel, OpenVpnTunnel)  # Other tunnels refuse the login keys.
        self._tunnel = testbed.tunnel
        self._visitors = self._tunnel.config_files.visitors()
        self._give_up_seconds = (
            logins.GIVE_UP_SECONDS * testbed.topology.timeout_scale**0.5
            + testbed.scenario.login_delay_ms / 1000
            + 10 * testbed.topology.link.round_trip_seconds
        )
        self._started = 0
        self._window_ns = (0, 0)
        self._times_ms: list[float | None] = []
        self._seconds = self._server_cpu_ms = 0.0

    @staticmethod
    def is_wanted(scenario: Scenario) -> bool:
        """A delay without a rate still needs `start`, which turns the delay on for a storm."""
        return bool(scenario.logins_per_second or scenario.login_delay_ms)

    def _send(self, visitors: Visitors, start_ns: int, every_seconds: float, count: int) -> Process:
        visits = Visits(start_ns, every_seconds, count, self._give_up_seconds, self._started)
        self._started += count
        return self.enter_context(logins.start(visitors, visits))

    def _collect(self, process: Process, seconds: float) -> list[tuple[int, int] | None]:
        """Waits for the logins, and returns when each began and ended, or None if it failed."""
        with process:
            done = process.result(seconds + self._give_up_seconds + 5)
        if done.code:
            raise MeasurementFailed(f"The clients that log in failed:{quote(done.stderr)}")
        return logins.spans_ns(done.stdout)

    def start(self, poll: Poll) -> None:
        """Measures the server's CPU time for a login, on the idle tunnel. It then turns on the
        delay of the server's simulated auth script."""
        tunnel = self._tunnel
        if visitors := self._visitors:
            every_seconds = _IDLE_EVERY_SECONDS * self._testbed.topology.timeout_scale
            before, now_ns = tunnel.ends.server_cpu_seconds(), visitors.machine.now_ns()
            process = self._send(visitors, now_ns, every_seconds, _IDLE_LOGINS)
            spans = self._collect(process, every_seconds * _IDLE_LOGINS)
            if not (completed := len(list(filter(None, spans)))):
                raise tunnel.processes.failure("No further client could log in")
            self._server_cpu_ms = (tunnel.ends.server_cpu_seconds() - before) * 1000 / completed
        tunnel.config_files.delay_logins()

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        """Schedules logins at the scenario's rate, evenly spread over the window."""
        if visitors := self._visitors:
            rate = self._testbed.scenario.logins_per_second
            start_ns, count = starts_ns[visitors.machine], max(round(rate * seconds), 1)
            self._window_ns = start_ns, start_ns + int(seconds * 1e9)
            self._running = self._send(visitors, start_ns, seconds / count, count)

    def close_window(self, window_slice: Slice) -> None:
        """Keeps each login's time, and adds up the time over which they completed. That is the
        window's length, or more if the server fell behind."""
        if self._visitors:
            spans, (start_ns, end_ns) = self._collect(self._running, 0), self._window_ns
            self._times_ms += [span and (span[1] - span[0]) / 1e6 for span in spans]
            # If the server keeps up, the last login takes no longer than the first.
            done = sorted(span[1] for span in spans if span)
            every_ns = (end_ns - start_ns) / max(len(spans), 1)
            took_ns = done[-1] - done[0] + every_ns if done else 0
            self._seconds += max(end_ns - start_ns, took_ns) / 1e9

    def add_to_trial(self, trial: Trial) -> None:
        if self._seconds:
            trial.logins = LoginTimes(
                seconds=self._seconds, times_ms=self._times_ms, server_cpu_ms=self._server_cpu_ms
            )


WORKLOAD = LoginWorkload
