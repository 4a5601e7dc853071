"""Sends bulk transfers with iperf3, as fast as the tunnel takes them or at each client's rate.

A flow is the payload from one node, its source, to another, its sink. It has one or more streams,
which are its connections. It is UDP if the scenario sets `packet_bytes`, and otherwise TCP.
`poll(happened, problem)` waits until `happened()` is true, and fails with the text `problem` if
that takes too long.
"""

import signal
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from analysis.formats.result import Slice
from lab.machines import counters, ports
from lab.machines.machine import Process
from lab.programs import iperf3
from lab.topology.nodes import Node
from lab.workloads import iperf3_pair
from lab.workloads.datagram_flow import DatagramFlow
from lab.workloads.iperf3_pair import Pair
from lab.workloads.payload import PayloadWorkload
from lab.workloads.workload import Poll, RunningFlow, Spans, Testbed
from scenarios.scenario import Scenario, peer_of
from scenarios.users import users_of

_DATAGRAMS_AS_PROOF = 4  # A UDP flow counts as running once this many have arrived.
_FLOWS_AT_ONCE = 10  # With many clients, this many flows start together.
# Starting very many flows can take longer than a receiver waits for a paused sender.
_LONGEST_PAUSE_SECONDS = iperf3.RECEIVE_TIMEOUT_SECONDS / 2

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _PlannedFlow:
    """A flow that has not started yet."""

    source: Node
    sink: Node
    port: int


def _poll_each(
    poll: Poll, items: Sequence[_Item], happened: Callable[[_Item], bool], problem: str
) -> None:
    """Waits until `happened` has been true for every item."""
    waiting = list(items)

    def all_have() -> bool:
        waiting[:] = [item for item in waiting if not happened(item)]
        return not waiting

    poll(all_have, problem)


class BulkWorkload(PayloadWorkload):
    """Each flow has an iperf3 pair of its own, whose client sends."""

    program = "iperf3"

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__(testbed, lifetime_seconds)
        self._pairs: dict[RunningFlow, Pair] = {}
        self._dropouts: Collection[Node] = ()

    @staticmethod
    def is_wanted(scenario: Scenario) -> bool:
        return scenario.traffic in ("tcp", "udp") and not users_of(scenario)

    def start(self, poll: Poll) -> None:
        """Starts the flows a few at a time, with the earlier ones paused, and then lets all send.
        From then on, a crowd's client may drop out without failing the trial."""
        plans, at_once = self._plan_flows(), _FLOWS_AT_ONCE if self._has_many_clients else 1
        self._paused, paused_at = True, time.monotonic()
        for first in range(0, len(plans), at_once):
            if time.monotonic() - paused_at > _LONGEST_PAUSE_SECONDS:
                self._let_each_flow_send(poll)
                paused_at = time.monotonic()
            # Behind a flow that fills the tunnel, connecting many streams takes many seconds.
            for flow in self.flows[-at_once:]:
                self._pairs[flow].sender.signal(signal.SIGSTOP)
            self._start_flows(plans[first : first + at_once], poll)
        self.resume()
        self._allows_dropouts = self._has_many_clients

    def _let_each_flow_send(self, poll: Poll) -> None:
        """Resumes the paused flows until each has delivered something, and pauses them again."""
        before = {flow: self.received_bytes(flow) for flow in self.flows}
        self.resume()
        _poll_each(
            poll,
            self.flows,
            lambda flow: self.received_bytes(flow) > before[flow],
            "iperf3 hangs: a paused flow did not resume",
        )
        self.pause()

    def _plan_flows(self) -> list[_PlannedFlow]:
        """Returns a flow for each client and direction. Each gets a port of its own, unless the
        tunnel prescribes one at the sink."""
        topology, plans = self._testbed.topology, list[_PlannedFlow]()
        for client in topology.clients:
            ends = {"client": client, "server": topology.server_of(client)}
            for role in self._testbed.scenario.senders():
                sink = ends[peer_of(role)]
                port = self._testbed.endpoint(sink).port or iperf3.PORT + len(plans)
                plans.append(_PlannedFlow(ends[role], sink, port))
        return plans

    def _start_flows(self, plans: Sequence[_PlannedFlow], poll: Poll) -> None:
        """Starts the receivers and, once they listen, the senders. Returns when every stream is
        connected, and with UDP when the last flow's first datagrams have arrived."""
        scenario, lifetime = self._testbed.scenario, self._lifetime_seconds
        where = {plan: (self._testbed.endpoint(plan.sink).address, plan.port) for plan in plans}
        receivers = {
            plan: self.spawn(
                "receiver",
                plan.source,
                plan.sink,
                iperf3.receiver(*where[plan], lifetime, self._has_many_clients),
            )
            for plan in plans
        }
        _poll_each(
            poll,
            plans,
            lambda plan: plan.port in ports.listening(receivers[plan]),
            "iperf3 hangs: it did not listen",
        )
        # A UDP flood takes all the CPU that it is given, so it gets only what the tunnel leaves.
        nice = 19 if scenario.packet_bytes else 0
        for plan, receiver in receivers.items():
            address = self._testbed.address_for_peer(plan.sink)
            command = iperf3.sender(scenario, plan.source.role, address, plan.port, lifetime)
            sender = self.spawn("sender", plan.source, plan.sink, command, nice)
            flow = self._flow_between(plan, sender, receiver)
            self.flows.append(flow)
            self._pairs[flow] = Pair(sender, receiver)
        problem = (
            f"iperf3 hangs: not all of its streams {flow.direction} reached the {flow.sink.id}"
        )
        _poll_each(poll, self.flows[-len(plans) :], self._connected, problem)
        if scenario.packet_bytes:
            enough = self.received_bytes(flow) + _DATAGRAMS_AS_PROOF * scenario.packet_bytes
            poll(lambda: self.received_bytes(flow) >= enough, problem)

    def _flow_between(self, plan: _PlannedFlow, sender: Process, receiver: Process) -> RunningFlow:
        """Returns the object that counts the flow's payload: at the sockets for TCP, and at the
        sink's tunnel device for UDP."""
        scenario = self._testbed.scenario
        ends = self.program, plan.source, plan.sink, sender.pid, receiver.pid, scenario.streams
        gap_seconds = iperf3.paced_gap_seconds(scenario)
        if not scenario.packet_bytes:
            return RunningFlow(*ends, greeting_bytes=iperf3.GREETING_BYTES, gap_seconds=gap_seconds)
        return DatagramFlow(
            *ends,
            gap_seconds=gap_seconds,
            datagram_bytes=scenario.packet_bytes,
            entrance=self._testbed.endpoint(plan.sink),
        )

    def _tcp_settings(self) -> dict[str, int]:
        settings = super()._tcp_settings()
        if unsent := iperf3.paced_block_bytes(self._testbed.scenario):
            settings["tcp_notsent_lowat"] = unsent  # Otherwise a paused sender would send on.
        return settings

    def _connected(self, flow: RunningFlow) -> bool:
        """Returns whether each TCP stream carries payload, or each UDP stream has its socket."""
        if not (sockets := counters.sockets_of(flow.sink.machine, flow.receiver_pid)):
            return False
        if not flow.is_tcp:
            return sockets.udp_sockets >= flow.streams
        # The control connection has received more than a greeting too.
        carrying = [count for count in sockets.streams if count > iperf3.GREETING_BYTES]
        return len(carrying) > flow.streams

    def finish(self, windows: list[tuple[Slice, Spans]], dropouts: Collection[Node]) -> None:
        """Ends each flow's iperf3s, and checks the lab's count against the receiver's report.

        Each of `windows` has its slice, and each flow's count of bytes at its start and end. If
        there is only one, iperf3's own rate over those bytes is stored in the slice. The clients
        that dropped out are skipped.
        """
        # A stopped sender cannot race the receiver to end the test.
        self.pause()
        self._dropouts = dropouts
        for index, (flow, pair) in enumerate(self._pairs.items()):
            if flow.client in dropouts:
                continue
            report = iperf3_pair.end(pair)
            first, last = windows[-1][1][flow]
            iperf3_pair.check_report(flow, report, last)
            # Pauses between windows blur iperf3's own intervals.
            if len(windows) == 1:
                counted = windows[0][0].flows[index]
                counted.iperf3_mbps = report.mbps_between(first, min(last, max(report.totals)))
                iperf3_pair.check_rate(flow, counted)

    def _quote_error(self, process: Process) -> str:
        return iperf3_pair.quote_error(process)

    def files(self) -> dict[str, str]:
        """Returns iperf3's output for the first client, and for each client that dropped out."""
        kept = {self._testbed.topology.clients[0], *self._dropouts}
        return {
            f"iperf3-{name}.{kind}": text
            for name, process in self._processes.items()
            for kind, text in (("json", process.stdout), ("log", process.stderr))
            if text and self._clients[name] in kept
        }


WORKLOAD = BulkWorkload
