"""All the workloads of a scenario, driven as one."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack

from analysis.formats.result import Slice
from lab.errors import MeasurementFailed
from lab.machines.channel import poll_until
from lab.machines.machine import Machine
from lab.topology.nodes import Node
from lab.workloads.bulk import BulkWorkload
from lab.workloads.call import CallWorkload
from lab.workloads.logins import LoginWorkload
from lab.workloads.workload import RunningFlow, Spans, Testbed, Workload

WORKLOADS: tuple[type[Workload], ...] = (LoginWorkload, BulkWorkload, CallWorkload)

_POLL_SECONDS = 0.003
_SPARE_SECONDS, _SPARE_SECONDS_PER_CLIENT = 60, 0.5
_SPARE_SECONDS_FOR_WARMING_UP = 120  # the TCP of every variant may be slow to reach its rate


class Traffic(ExitStack):
    """It ends by itself somewhat after `lifetime_seconds`, should nothing else end it."""

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__()
        self.testbed = testbed
        spare_seconds = _SPARE_SECONDS + _SPARE_SECONDS_PER_CLIENT * len(testbed.topology.clients)
        if testbed.topology.link.delay_ms or testbed.topology.measured_mbps:
            spare_seconds += _SPARE_SECONDS_FOR_WARMING_UP
        lifetime_seconds += spare_seconds * testbed.topology.timeout_scale
        self._workloads = [
            self.enter_context(kind(testbed, lifetime_seconds)) for kind in WORKLOADS
        ]
        # A namespace's counters are read through a process in it, and any one flow may end.
        self.anchors = {
            server: self.enter_context(
                server.machine.spawn(["sleep", math.ceil(lifetime_seconds)], server.netns)
            ).pid
            for server in testbed.topology.servers
            if len(testbed.topology.clients) > 1
        }

    @property
    def call(self) -> CallWorkload:
        return next(each for each in self._workloads if isinstance(each, CallWorkload))

    @property
    def logins(self) -> LoginWorkload:
        return next(each for each in self._workloads if isinstance(each, LoginWorkload))

    @property
    def flows(self) -> list[RunningFlow]:
        return [flow for workload in self._workloads for flow in workload.flows]

    def start(self) -> None:
        for workload in self._workloads:
            workload.start(self._poll)

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        for workload in self._workloads:
            workload.open_window(starts_ns, seconds)

    def close_window(self, cut: Slice) -> None:
        for workload in self._workloads:
            workload.close_window(cut)

    def pause(self) -> None:
        for workload in self._workloads:
            workload.pause()

    def drain(self) -> None:
        for workload in self._workloads:
            workload.drain(self._poll)

    def resume(self) -> None:
        for workload in self._workloads:
            workload.resume()

    def dropouts(self) -> dict[Node, str]:
        found = {node: how for each in self._workloads for node, how in each.dropouts().items()}
        return found | self.testbed.tunnel.processes.dropouts()

    def finish(self, windows: list[tuple[Slice, Spans]], dropouts: Collection[Node]) -> None:
        self.check()
        for workload in self._workloads:
            workload.finish(windows, dropouts)

    def files(self) -> dict[str, str]:
        return {name: text for each in self._workloads for name, text in each.files().items()}

    @property
    def broken(self) -> bool:
        return self.testbed.tunnel.processes.broken or any(each.broken for each in self._workloads)

    def check(self) -> None:
        self.testbed.tunnel.processes.check()
        for workload in self._workloads:
            workload.check()

    def hangs(self) -> bool:
        return bool(self.testbed.tunnel.processes.stopped()) or any(
            w.stopped() for w in self._workloads
        )

    def failure(self, problem: str) -> MeasurementFailed:
        self.check()
        for workload in self._workloads:
            for name in workload.stopped():
                problem += f": {name} hangs, stopped by a signal"
        return self.testbed.tunnel.processes.failure(problem)

    def _poll(self, happened: Callable[[], object], problem: str) -> None:
        topology = self.testbed.topology
        # iperf3 opens its streams one after another.
        seconds = self.testbed.tunnel.processes.startup_timeout_seconds
        if topology.link.drops_fragments and not topology.link.loss_percent:
            seconds /= 4  # here a stall is an expected answer, and no time-out of TCP's ends it
        seconds += 3 * self.testbed.scenario.streams * topology.link.loaded_round_trip_seconds
        every_seconds = _POLL_SECONDS * topology.timeout_scale
        in_time = poll_until(lambda: self.broken or happened(), seconds, every_seconds)
        self.check()
        if not in_time:
            raise self.failure(problem)
