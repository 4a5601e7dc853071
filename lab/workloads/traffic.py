"""Finds the workloads that a scenario wants, and drives them together.

`timeout_scale` is the factor by which timeouts grow on a slow machine, such as an emulated one.
"""

import math
import pkgutil
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from importlib import import_module

from analysis.formats.result import Slice, Trial
from lab import workloads
from lab.errors import MeasurementFailed
from lab.machines.channel import poll_until
from lab.machines.machine import Machine
from lab.topology.nodes import Node
from lab.workloads.call import CallWorkload
from lab.workloads.payload import PayloadWorkload
from lab.workloads.workload import RunningFlow, Spans, Testbed, Workload
from scenarios.scenario import Scenario

_POLL_SECONDS = 0.003
_SPARE_SECONDS, _SPARE_SECONDS_PER_CLIENT = 60, 0.5
_SPARE_SECONDS_FOR_WARMING_UP = 120  # On a long line, each variant's TCP may start slowly.


def wanted_workloads(scenario: Scenario) -> list[type[Workload]]:
    """Returns the workloads in the order in which they start. Those that carry payload come last,
    so that the others can first measure the idle tunnel."""
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    modules = (import_module(f"{workloads.__name__}.{name}") for name in names)
    kinds = [module.WORKLOAD for module in modules if hasattr(module, "WORKLOAD")]
    wanted = (kind for kind in kinds if kind.is_wanted(scenario))
    return sorted(wanted, key=lambda kind: issubclass(kind, PayloadWorkload))


class Traffic(ExitStack):
    """All the workloads of one tunnel. Its methods are those of `Workload`, applied to each.

    If nothing else ends the traffic, it ends by itself somewhat after `lifetime_seconds`.
    """

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        """Creates the workloads, but does not start them. Their lifetime gets a reserve, which is
        longer with many clients and on a delayed or real link."""
        super().__init__()
        self.testbed = testbed
        spare_seconds = _SPARE_SECONDS + _SPARE_SECONDS_PER_CLIENT * len(testbed.topology.clients)
        if testbed.topology.link.delay_ms or testbed.topology.measured_mbps:
            spare_seconds += _SPARE_SECONDS_FOR_WARMING_UP
        lifetime_seconds += spare_seconds * testbed.topology.timeout_scale
        self._workloads = [
            self.enter_context(kind(testbed, lifetime_seconds))
            for kind in wanted_workloads(testbed.scenario)
        ]
        # A namespace's counters are read through a process in it. With many clients any flow may
        # end, and a host behind the server has its own. So the server's gets an idle process.
        self.anchors = {
            server: self.enter_context(
                server.machine.spawn(["sleep", math.ceil(lifetime_seconds)], server.netns)
            ).pid
            for server in testbed.topology.servers
            if len(testbed.topology.clients) > 1 or server.host
        }

    @property
    def call(self) -> CallWorkload:
        return next(each for each in self._workloads if isinstance(each, CallWorkload))

    @property
    def flows(self) -> list[RunningFlow]:
        return [flow for workload in self._workloads for flow in workload.flows]

    def start(self) -> None:
        for workload in self._workloads:
            workload.start(self._poll)

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        for workload in self._workloads:
            workload.open_window(starts_ns, seconds)

    def close_window(self, window_slice: Slice) -> None:
        for workload in self._workloads:
            workload.close_window(window_slice)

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

    def add_to_trial(self, trial: Trial) -> None:
        for workload in self._workloads:
            workload.add_to_trial(trial)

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
        """Returns whether someone has stopped a process of the tunnel or of a workload."""
        return bool(self.testbed.tunnel.processes.stopped()) or any(
            w.stopped() for w in self._workloads
        )

    def failure(self, problem: str) -> MeasurementFailed:
        """Returns the error for a problem, with whatever is known of its cause."""
        self.check()
        for workload in self._workloads:
            for name in workload.stopped():
                problem += f": {name} hangs, stopped by a signal"
        return self.testbed.tunnel.processes.failure(problem)

    def _poll(self, happened: Callable[[], object], problem: str) -> None:
        """Waits until `happened()` is true. It raises the cause if a needed process ends meanwhile,
        and an error about `problem` if it takes too long."""
        topology = self.testbed.topology
        seconds = self.testbed.tunnel.processes.startup_timeout_seconds
        if topology.link.drops_fragments and not topology.link.loss_percent:
            seconds /= 4  # Here a stall is to be expected, and no retransmission will end it.
        # Streams are opened one after another.
        seconds += 3 * self.testbed.scenario.streams * topology.link.loaded_round_trip_seconds
        every_seconds = _POLL_SECONDS * topology.timeout_scale
        in_time = poll_until(lambda: self.broken or happened(), seconds, every_seconds)
        self.check()
        if not in_time:
            raise self.failure(problem)
