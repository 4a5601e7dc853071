"""Turns the counters that a window read, epoch by epoch, into a slice.

A snapshot is one reading of the kernel's counters, and an epoch is the time between two. A flow is
the payload from one sending process, at its source, to one receiving process, at its sink. A
`WatchedNode` is one client or server, with the tunnel's processes (`work`) and the flows there. In
a freeze, a process or a whole machine did not run. In a stall, no payload arrived.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from analysis.formats.result import Disturbance, EndCounters, Flow, Slice
from analysis.judgements.result.totals import add_nodes
from lab.errors import MeasurementFailed
from lab.machines import counters
from lab.machines.counters import Snapshot
from lab.machines.machine import Machine
from lab.measuring import disturbances
from lab.measuring.merged_packets import packet_size
from lab.measuring.watch import WatchedNode
from lab.topology.nodes import Node
from lab.workloads.workload import RunningFlow, Spans, Testbed
from scenarios.scenario import ROLES

_FREEZE_SECONDS = 0.24  # A standstill of two epochs disturbs the window.
_STALL_SECONDS = 0.95  # A standstill of this length fails it.
_MINOR_STALL_SHARE = 0.05  # A stall that is a smaller part of the window only disturbs it.
_READING_SECONDS = 0.001  # Reading one node's counters can take this long.
# On a link that loses packets, TCP's timeouts are part of the result, so a stall must be this many
# times longer to count.
_LOSSY_SCALE = 30


class Stalled(Exception):
    """The traffic stood still for so long that the window measures nothing else."""


class Epochs:
    """The snapshots of one window. An epoch is the time between two of them.

    Any method raises ValueError, LookupError or ArithmeticError if the counters are malformed.
    """

    def __init__(
        self,
        testbed: Testbed,
        watched: Sequence[WatchedNode],
        snapshots: Mapping[Machine, Sequence[Snapshot]],
        epoch_seconds: float,
    ) -> None:
        """Works out each flow's count of received bytes at every snapshot. In a crowd a client may
        end early, so its last counts are repeated in the later snapshots."""
        self._testbed, self._watched, self._snapshots = testbed, watched, snapshots
        self._epoch_seconds = epoch_seconds
        self._emulated = testbed.topology.is_emulated
        self._crowd = len(testbed.topology.clients) > 1
        if self._crowd:
            for each in watched:
                pids = each.all_pids if each.node.role == "client" else each.traffic_pids
                counters.carry_forward(snapshots[each.node.machine], pids)
        received = {
            flow: [flow.payload_bytes(shot) for shot in snapshots[each.node.machine]]
            for each in watched
            for flow in each.received
        }
        # The flows are kept in the order in which they started: by client, and up before down.
        indexes = testbed.topology.index_in_role
        order = sorted(received, key=lambda f: (indexes[f.client], f.direction == "down"))
        self._received = {flow: received[flow] for flow in order}

    def _summed_flows(self) -> dict[RunningFlow, list[int]]:
        """Returns the byte counts that must keep rising, for the checks that look for stalls.

        One of many flows may pause. So the flows in one direction between a server and a machine
        are added up, and listed under the first of them. Nothing is returned for a server that
        waits for login scripts, because it is meant to stand still.
        """
        scenario, topology = self._testbed.scenario, self._testbed.topology
        if scenario.logins_block and scenario.logins_per_second:
            return {}
        groups: dict[object, list[RunningFlow]] = {}
        for flow in (each for each in self._received if not each.may_be_silent):
            group = flow.direction, topology.server_of(flow.client), flow.client.machine
            groups.setdefault(group, []).append(flow)
        return {
            flows[0]: [sum(shot) for shot in zip(*(self._received[f] for f in flows), strict=True)]
            for flows in groups.values()
        }

    def _gained(self) -> dict[Node, EndCounters]:
        """Returns how much each node's counters rose. A client that dropped out has none."""
        gained = {}
        for each in self._watched:
            shots = self._snapshots[each.node.machine]
            try:
                gained[each.node] = each.gained(shots[0], shots[-1])
            except LookupError:
                if not self._testbed.topology.is_one_of_many(each.node):
                    raise
        return gained

    def spans(self) -> Spans:
        """Returns each flow's count of received bytes at the window's start and end."""
        return {flow: (counts[0], counts[-1]) for flow, counts in self._received.items()}

    def _mbps(self, flow: RunningFlow, first: int, last: int) -> float:
        shots, counts = self._snapshots[flow.sink.machine], self._received[flow]
        return max(counts[last] - counts[first], 0) * 8e3 / (shots[last].at_ns - shots[first].at_ns)

    def to_slice(self, steps: int) -> Slice:
        """Returns the window's figures: the throughput in all, for each flow and in each of `steps`
        equal parts; each end's counters and sockets; and the disturbances."""
        gained, topology = self._gained(), self._testbed.topology
        flows = [
            Flow(
                client=flow.client.id,
                server=topology.server_of(flow.client).id,
                direction=flow.direction,
                mbps=self._mbps(flow, 0, -1),
            )
            for flow in self._received
        ]
        ends = {role: add_nodes([gained[n] for n in gained if n.role == role]) for role in ROLES}
        first = next(iter(self._received))
        epochs = len(self._received[first]) - 1
        edges = range(0, epochs + 1, epochs // steps)
        mss = self._snapshots[first.source.machine][-1].sockets[first.sender_pid].mss_bytes
        if size := packet_size(self._testbed.scenario, mss):
            ends = {role: size.corrected(end) for role, end in ends.items()}
        return Slice(
            seconds=ends[first.sink.role].seconds,
            mbps=sum(flow.mbps for flow in flows),
            series_mbps=[
                sum(self._mbps(f, *step) for f in self._received) for step in pairwise(edges)
            ],
            round_trip_ms=None,
            mss_bytes=mss if first.is_tcp else None,
            ends=ends,
            flows=flows,
            sockets={
                each.node.role: each.sockets(
                    *(self._snapshots[each.node.machine][n] for n in (0, -1))
                )
                for each in reversed(self._watched)  # The first node of a role is kept.
                if each.node in topology.first_nodes
            },
            disturbances=self._all_disturbances(),
        )

    def _all_disturbances(self) -> list[Disturbance]:
        """Returns what disturbed the window.

        Under an emulator only a busy tunnel that has become idle counts. Nothing else changes a
        count of instructions, and an emulator's speed is uneven anyway.
        """
        found = [] if self._emulated else list(self._disturbances())
        # A rest is an idle time that made a busy tunnel fresh again. It is left out if an outside
        # cause, which may explain it, is already listed.
        rest = self._testbed.tunnel.state.unplanned_rest()
        return [*found, rest] if rest and not any(each.is_from_outside for each in found) else found

    def _longest_silence_seconds(self, least_seconds: float) -> float:
        """Returns how long a healthy flow may deliver nothing. TCP needs some round trips to repair
        a loss.

        A paced flow also leaves gaps between its packets. A lossy link and a slow machine get more
        time.
        """
        topology = self._testbed.topology
        seconds = least_seconds + 5 * topology.link.loaded_round_trip_seconds
        seconds += 2 * max(flow.gap_seconds for flow in self._received)
        if topology.link.loses_packets:
            seconds *= _LOSSY_SCALE
        return float(seconds * topology.timeout_scale**0.5)

    def _disturbances(self) -> Iterator[Disturbance]:
        """Yields the time that a hypervisor or other tasks took, the TCP connections that carried
        nothing, and the freezes and stalls. Of those that overlap, only the first is given."""
        freezes: list[Disturbance] = []
        for machine, shots in self._snapshots.items():
            lateness_seconds = _FREEZE_SECONDS + _READING_SECONDS * len(self._watched)
            freezes += disturbances.frozen_machine(
                machine.name, shots, self._epoch_seconds, lateness_seconds
            )
        title, stall_seconds = (
            self._testbed.scenario.tunnel_row.title,
            self._longest_silence_seconds(_FREEZE_SECONDS),
        )
        # A link that loses packets can leave an end with nothing to do.
        summed_flows = self._summed_flows()
        may_idle = self._testbed.topology.link.loses_packets or not summed_flows
        freeze_seconds = math.inf if may_idle else 2 * _FREEZE_SECONDS
        # Of a crowd, only the servers' times are read in every epoch.
        timed = [each for each in self._watched if each.node.role == "server" or not self._crowd]
        # The peer of a stopped end has nothing to do either, so the stopped one comes first.
        for each in sorted(timed, key=self._was_stopped, reverse=True):
            shots = self._snapshots[each.node.machine]
            # If the kernel does the tunnel's work, its process is idle anyway.
            if not each.work.kernel_work:
                freezes += disturbances.frozen_processes(each, shots, title, freeze_seconds)
            if not self._crowd:
                freezes += disturbances.stopped_traffic(each, shots)
            yield from disturbances.stolen_time(each, shots)
            neighbours = [other for other in timed if other.node.machine is each.node.machine]
            if self._has_own_cores(each):
                yield from disturbances.other_tasks(each, neighbours, shots)
        yield from self._other_tasks_beside_many_clients()
        for flow, counts in summed_flows.items():
            shots = self._snapshots[flow.sink.machine]
            freezes += disturbances.stalled_flow(flow, shots, counts, stall_seconds)
            if flow.is_tcp and not self._crowd:
                yield from disturbances.silent_streams(flow, shots[0], shots[-1])
        yield from disturbances.without_repeats(freezes)

    def _other_tasks_beside_many_clients(self) -> Iterator[Disturbance]:
        """Looks for other tasks on the clients' cores. It is skipped with `logins_per_second`: the
        CPU time of the clients that log in is not read, and would look like that of other tasks."""
        if not self._crowd or self._testbed.scenario.logins_per_second:
            return
        for machine, shots in self._snapshots.items():
            own = [each for each in self._watched if each.node.machine is machine]
            yield from disturbances.other_tasks_beside_a_crowd(own, shots)

    def _has_own_cores(self, watched: WatchedNode) -> bool:
        """Returns whether the lab reads the CPU time of all that it runs on the node's cores.

        It does not for the clients that only log in, nor for a server that shares its core with the
        traffic generators of a crowd.
        """
        node = watched.node
        if node.role == "client":
            return not self._testbed.scenario.logins_per_second
        return watched.cores.isdisjoint(node.traffic_cores)

    def _was_stopped(self, watched: WatchedNode) -> bool:
        shots = self._snapshots[watched.node.machine]
        return any(shot.times[pid].stopped for shot in shots for pid in watched.work.pids)

    def check_congestion(self, measured: Slice) -> None:
        """Raises MeasurementFailed if a socket uses another congestion control than was asked.

        It checks the traffic's sending socket, and the outer socket of a tunnel over TCP.
        """
        scenario, program = self._testbed.scenario, next(iter(self._received)).program
        for role, own in measured.sockets.items():
            for what, asked, socket in (
                (program, scenario.congestion, own.sending),
                ("tunnel", scenario.outer_congestion, own.outer),
            ):
                if socket and socket.congestion and asked not in ("default", socket.congestion):
                    raise MeasurementFailed(
                        f"The {role}'s {what} runs the congestion control {socket.congestion}, "
                        f"not {asked}."
                    )

    def check_flows(self, measured: Slice, hangs: Callable[[], bool]) -> None:
        """Raises Stalled if the traffic stood still, and MeasurementFailed if it missed the tunnel.

        A stall that ended only disturbs the window, if it is a small part of a long one or followed
        a short freeze. `hangs` tells whether someone has stopped one of the lab's processes.
        """
        allowed = self._longest_silence_seconds(_STALL_SECONDS)
        for flow, counts in self._summed_flows().items():
            shots = self._snapshots[flow.sink.machine]
            for first, last in disturbances.silences(counts):
                seconds = (shots[last].at_ns - shots[first].at_ns) / 1e9
                goes_on = last == len(counts) - 1
                begins = (shots[first].at_ns - shots[0].at_ns) / 1e9
                causes = [
                    freeze
                    for freeze in measured.disturbances
                    if freeze.seconds < allowed and disturbances.leads_to(freeze, begins)
                ]
                minor = seconds < _MINOR_STALL_SHARE * measured.seconds or any(
                    disturbances.explains(freeze, seconds) for freeze in causes
                )
                too_long = seconds >= allowed and (goes_on or self._emulated or not minor)
                if (
                    goes_on
                    and self._snapshots[flow.source.machine][-1].times[flow.sender_pid].stopped
                ):
                    raise Stalled(
                        f"{flow.program}'s sender {flow.direction} hangs, stopped by a signal"
                    )
                if too_long or (goes_on and hangs()):
                    cause = f", after {causes[0].evidence.rstrip('.')}" if causes else ""
                    raise Stalled(
                        f"The traffic {flow.direction} stalled for {seconds:.1f} s{cause}"
                    )
            # A stopped receiver's socket may go on taking payload until the window is over.
            if not self._crowd and shots[-1].times[flow.receiver_pid].stopped and hangs():
                raise Stalled(f"The traffic {flow.direction} was not read")
        for role, end in measured.ends.items():
            # TCP counts a stretch as received only when its last gap fills, up to a window later.
            if end.tun_bytes_in < end.payload_bytes - min(8 << 20, end.payload_bytes * 0.9):
                raise MeasurementFailed(
                    f"The traffic did not cross the {role}'s end of the tunnel: its receiver got "
                    f"{end.payload_bytes} bytes, but the device carried {end.tun_bytes_in}."
                )
