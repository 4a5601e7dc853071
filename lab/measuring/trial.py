"""Measures trials. A trial is one new tunnel, measured in one window or in several.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
flow is the payload from one sending process, at its source, to one receiving process, at its sink.
A dropout is a client of a crowd that ended or carried nothing. The control is a fixed piece of
work, whose time shows the machine's own speed.
"""

import math
import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.line import CallTimes
from analysis.formats.result import End, Trial, Windows
from analysis.formats.trials import TrialRecord
from analysis.formats.turns import SystemCalls
from analysis.judgements.result.call import call_of
from analysis.judgements.result.cautions import FEWEST_ROUND_TRIPS
from analysis.judgements.result.totals import join_slices
from lab.measuring import sampling
from lab.measuring.control import control_ns
from lab.measuring.merged_packets import packet_size
from lab.measuring.meters import meter_for
from lab.measuring.reference import ReferenceBuild, ReferenceBuilds
from lab.measuring.symbol_downloads import SymbolDownloads
from lab.measuring.system_calls import CallCounter
from lab.measuring.timing import Timing, on_real_link
from lab.measuring.window import Window, watchlist
from lab.runners.session import Session
from lab.topology import offload
from lab.topology.crowd import spread
from lab.topology.link import Link
from lab.topology.nodes import Node, Topology
from lab.tunnels.tunnel import Tunnel
from lab.workloads.traffic import Traffic
from lab.workloads.workload import Testbed
from scenarios.scenario import ROLES, Role, Scenario
from tracing.tally import add_up

# A window that was too short is measured again for twice what it needed, if it needed at most this.
# The traffic's spare lifetime allows for that.
_LONGEST_RETRY_SECONDS = 15
# System calls are counted for about this many packets, unless that would take longer than this.
_COUNTED_PACKETS, _LONGEST_COUNTED_SECONDS = 600, 0.2


@dataclass(frozen=True)
class Order:
    """A request for one trial."""

    scenario: Scenario
    timing: Timing
    folder: Path  # This is the folder of the result that the trial belongs to.
    # A nightly trial is held against the machine's own speed. In lock-step, one of these builds
    # shows that speed in the same turns. Otherwise the control is timed around the trial.
    references: ReferenceBuilds | None = None
    downloads: SymbolDownloads | None = None


@contextmanager
def launched(
    session: Session,
    scenario: Scenario,
    files: dict[str, str],
    instead: ReferenceBuild | None = None,
) -> Iterator[Testbed]:
    """Sets up a topology and starts a tunnel on it, without waiting for the handshake. However it
    ends, the tunnel's configs and logs are left in `files`.

    `instead` is a build that runs in place of the scenario's own.
    """
    kind: type[Tunnel] = import_module(f"lab.tunnels.{scenario.tunnel.replace('-', '_')}").TUNNEL
    with ExitStack() as stack:
        given = stack.enter_context(session.runner(scenario).topology(scenario))
        if instead:
            nodes = [
                replace(n, openvpn_program=instead.program_at(n), source=None) for n in given.nodes
            ]
            given = Topology.of(nodes, given.link, given.line)
        # With DCO the kernel encrypts on the core that sends, so that must be a fast one.
        if scenario.dco == "on":
            given = offload.move_traffic_off_slower_cores(given)
        # This adds the nodes of a crowd, and makes each end receive on its own cores.
        topology = stack.enter_context(spread(given, scenario))
        tunnel = stack.enter_context(kind(scenario, topology))
        tunnel.progress = session.progress
        stack.callback(lambda: files.update(tunnel.files()))
        tunnel.start()
        yield Testbed(scenario, topology, tunnel)


def prepare_sampling(testbed: Testbed, downloads: SymbolDownloads | None = None) -> None:
    """Fetches and reads the symbols of the tunnel's programs, if they will be sampled.

    All nodes of a role on one machine run the same programs, so the first stands for them.
    """
    if testbed.scenario.trace == "on" or meter_for(testbed.scenario).always_samples:
        if downloads:
            testbed.tunnel.await_connected()  # Only then is a wrapper script's child known.
            for node in testbed.topology.first_nodes:
                for pid in testbed.tunnel.work_at(node).pids:
                    downloads.fetch(node.machine, pid)
        for node in testbed.topology.first_nodes:
            sampling.prepare(node.machine, testbed.tunnel.work_at(node).pids)


class _RunningTrial(ExitStack):
    """The traffic and the windows of one tunnel."""

    def __init__(
        self,
        order: Order,
        testbed: Testbed,
        files: dict[str, str],
        lifetime_seconds: float,
        counts_calls: bool,
    ) -> None:
        super().__init__()
        self._counts_calls = counts_calls and order.scenario.trace == "on"
        self._calls: dict[Role, SystemCalls] = {}
        self._order, self._testbed = order, testbed
        self._timing = order.timing
        self._meter = meter_for(order.scenario)
        self._traffic = self.enter_context(Traffic(testbed, lifetime_seconds))
        self.callback(lambda: files.update(self._traffic.files()))
        self._controls: list[float] = []
        self._counted: list[Window] = []
        self._dropouts: dict[Node, str] = {}

    def begin(self) -> None:
        """Starts the traffic and measures the first window. If that is the only one, it ends."""
        scenario = self._order.scenario
        self._started_at, self._idle_ms = now(), self._traffic.call.time_idle()
        # Only a real link has a measured rate. Its timing could not be planned beforehand.
        if mbps := self._testbed.topology.measured_mbps:
            link = Link(mbps, mbps, delay_ms=self._idle_ms / 2)
            self._timing = on_real_link(self._timing, link, len(scenario.senders()))
        self._measure_control()
        self._traffic.start()
        window = self._measure(self._timing.warm_up_seconds)
        if seconds := self._longer_window_seconds(window):
            self._timing = replace(self._timing, slice_seconds=seconds)
            self._traffic.resume()
            window = self._measure(self._timing.warm_up_seconds)
        self._count(window)

    def _longer_window_seconds(self, window: Window) -> float | None:
        """Returns a longer length if the window held too few round trips, or else None.

        Windows are planned for the link that the lab knows of. Any other queue shows only now.

        The new length is twice what is needed, rounded up to a tenth of a second.
        """
        measured, scenario = window.slice, self._order.scenario
        if not scenario.sends_tcp or measured.is_disturbed or self._testbed.topology.is_emulated:
            return None
        needed = FEWEST_ROUND_TRIPS * (measured.round_trip_ms or 0) / 1000
        if needed <= self._timing.slice_seconds or needed > _LONGEST_RETRY_SECONDS:
            return None
        return math.ceil(20 * needed) / 10

    @property
    def wants_a_turn(self) -> bool:
        return len(self._counted) < self._timing.slices

    def take_turn(self) -> None:
        self._traffic.resume()
        self._count(self._measure(self._timing.resume_seconds))

    def _measure(self, lead_seconds: float) -> Window:
        seconds, trace = self._timing.slice_seconds, self._order.scenario.trace == "on"
        return self._meter.measure(self._traffic, lead_seconds, seconds, trace)

    def _count(self, window: Window) -> None:
        """Keeps the window, and then pauses the traffic until the next turn or ends it."""
        self._counted.append(window)
        if self.wants_a_turn:
            self._traffic.drain()
        else:
            self._count_system_calls(window)
            self._end()

    def _count_system_calls(self, last: Window) -> None:
        """Lets the traffic run once more, and counts the calls of each role that has one node.

        It is skipped if the packets are too rare, and in an emulator, where eBPF is slow to load.
        """
        topology = self._testbed.topology
        seconds = _COUNTED_PACKETS / max(last.slice.packets_per_second, 1)
        if not self._counts_calls or seconds > _LONGEST_COUNTED_SECONDS or topology.is_emulated:
            return
        alone = [w for w in watchlist(self._traffic) if len(topology.of_role(w.node.role)) == 1]
        if alone:
            self._traffic.resume()
            with CallCounter(alone, seconds) as counter:
                size = packet_size(self._order.scenario, last.slice.mss_bytes)
                counted = counter.calls(dict.fromkeys(topology.nodes, size))
            self._calls = {node.role: calls for node, calls in counted.items()}
            self._traffic.pause()

    def _measure_control(self) -> None:
        if self._order.references and self._order.scenario.meter.drifts:
            self._controls.append(control_ns(self._testbed.topology))

    def _end(self) -> None:
        """Ends the traffic. A client that carried nothing has dropped out, unless all did."""
        flows = [flow for flow in self._traffic.flows if not flow.may_be_silent]
        self._dropouts = self._traffic.dropouts()
        # A window's `spans` has each flow's count of bytes at its start and its end.
        silent = [
            flow
            for flow in flows
            if not any(last > first for first, last in (w.spans[flow] for w in self._counted))
        ]
        for flow in silent:
            if all(other in silent for other in flows if other.direction == flow.direction):
                problem = (
                    f"No traffic {flow.direction} reached the {flow.sink.id} while it was measured"
                )
                if self._order.scenario.logins_block:
                    problem += ", since its server did nothing but wait for logins"
                raise self._traffic.failure(problem)
            self._dropouts.setdefault(flow.client, f"it carried nothing {flow.direction}")
        windows = [(window.slice, window.spans) for window in self._counted]
        self._traffic.finish(windows, self._dropouts)
        self._measure_control()

    def record(self, interleaved: bool) -> TrialRecord:
        """Joins the windows into a trial, and checks that the tunnel ran as was asked."""
        tunnel, timing = self._testbed.tunnel, self._timing
        measured = join_slices([window.slice for window in self._counted])
        # iperf3's own figure is stored as a cross-check, if every flow has one.
        theirs = [flow.iperf3_mbps for flow in measured.flows if flow.iperf3_mbps is not None]
        trial = Trial(
            started_at=self._started_at,
            observed=tunnel.verify(),
            slice=measured,
            iperf3_mbps=sum(theirs) if len(theirs) == len(measured.flows) else None,
            idle_round_trip_ms=self._idle_ms,
            windows=Windows(
                warm_up_seconds=timing.warm_up_seconds,
                seconds=timing.slice_seconds,
                count=timing.slices,
                interleaved=interleaved,
            ),
            line=line.record() if (line := self._testbed.topology.line) else None,
            control_ns=statistics.fmean(self._controls) if self._controls else None,
            syscalls=self._calls,
        )
        ends, tallies = {}, {}
        for role in ROLES:
            node = self._testbed.topology.of_role(role)[0]
            if all(role in window.tallies for window in self._counted):
                tallies[role] = add_up([window.tallies[role] for window in self._counted])
                # A stack does not show whose packet was being received, so the link counts that.
                if packets := self._testbed.topology.packets_by_end().get(role):
                    counts = tallies[role].counts
                    counts.own_link_packets, counts.peers_link_packets = packets
                tunnel.check_samples(node, tallies[role])
            # If a window has no samples of this end, the result says why.
            reasons = (window.no_profile.get(role) for window in self._counted)
            no_profile = next(filter(None, reasons), None)
            ends[role] = describe(self._testbed, role).model_copy(update={"no_profile": no_profile})
        loaded = [time for window in self._counted for time in window.call_ms]
        call = CallTimes(idle=self._traffic.call.idle_ms, loaded=loaded)
        # A latency means nothing under the instruction clock.
        if measured.is_throughput:
            trial.call = call_of([call])
        self._traffic.add_to_trial(trial)
        tunnel.add_to_trial(trial, self._dropouts)
        return TrialRecord(trial, ends, tallies, call)


def describe(testbed: Testbed, role: Role) -> End:
    """Describes a role by its first node, but with the cores and processes of all its nodes."""
    tunnel, nodes = testbed.tunnel, testbed.topology.of_role(role)
    end = tunnel.describe(nodes[0]).model_copy(update={"not_steered": testbed.topology.not_steered})
    if nodes[0].host and nodes[0].traffic_cores:
        end.iperf3_core = nodes[0].traffic_cores[0]
    cores = dict.fromkeys(core for node in nodes for core in tunnel.work_at(node).cores)
    machines = {node.machine for node in nodes}
    update = {"tunnel_cores": list(cores), "processes": len(nodes), "machines": len(machines)}
    return end.model_copy(update=update) if len(nodes) > 1 else end


def measure_trials(
    orders: Sequence[Order],
    testbeds: Sequence[Testbed],
    files: Sequence[dict[str, str]],
    counts_calls: bool = False,
) -> list[TrialRecord]:
    """Measures one trial on each tunnel. The tunnels must be ready. Several take turns in a random
    order and then in its reverse, so that a steady drift of the machine's speed favours none."""
    # Every tunnel's traffic lives while the others take their turns, with room for slow steps.
    lifetime_seconds = 3 * sum(order.timing.traffic_seconds for order in orders)
    with ExitStack() as stack:
        trials = [
            stack.enter_context(_RunningTrial(*parts, lifetime_seconds, counts_calls))
            for parts in zip(orders, testbeds, files, strict=True)
        ]
        turns = random.sample(trials, len(trials))
        for trial in turns:
            trial.begin()
        while turns := [trial for trial in reversed(turns) if trial.wants_a_turn]:
            for trial in turns:
                trial.take_turn()
        return [trial.record(interleaved=len(trials) > 1) for trial in trials]
