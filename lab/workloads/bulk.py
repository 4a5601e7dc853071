"""Sends bulk transfers with iperf3, as fast as the tunnel takes them or at each client's rate."""

import signal
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from analysis.formats.result import Slice
from lab.controller.local import Command
from lab.errors import MeasurementFailed
from lab.machines import counters, ports
from lab.machines.machine import Process
from lab.programs import congestion, iperf3
from lab.topology.crowd import CROWD_NICENESS
from lab.topology.nodes import Node
from lab.tunnels import tls_polling
from lab.workloads import iperf3_pair
from lab.workloads.datagram_flow import DatagramFlow
from lab.workloads.iperf3_pair import Pair
from lab.workloads.workload import Poll, RunningFlow, Spans, Testbed, Workload
from scenarios.scenario import Scenario, peer_of

_DATAGRAMS_AS_PROOF = 4  # A UDP flow counts as running once this many have arrived.
_FLOWS_AT_ONCE = 10  # With many clients, this many flows start together.

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _PlannedFlow:
    """A flow that has not started yet. Its logs are saved under `name`."""

    client: Node
    source: Node
    sink: Node
    port: int
    name: str


def _poll_each(
    poll: Poll, items: Sequence[_Item], happened: Callable[[_Item], bool], problem: str
) -> None:
    """Waits until `happened` has been true for every item."""
    waiting = list(items)

    def all_have() -> bool:
        waiting[:] = [item for item in waiting if not happened(item)]
        return not waiting

    poll(all_have, problem)


class BulkWorkload(Workload):
    """Each flow has an iperf3 pair of its own, whose client sends."""

    carries_payload = True

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__(testbed, lifetime_seconds)
        self._pairs: dict[RunningFlow, Pair] = {}
        self._processes: dict[str, Process] = {}
        self._clients: dict[str, Node] = {}  # This gives the client of each process's flow.
        self._dropouts: Collection[Node] = ()
        self._crowd = len(testbed.topology.clients) > 1
        self._prepare = cache(self._prepare_namespace)
        self._running = self._paused = False

    @staticmethod
    def is_wanted(scenario: Scenario) -> bool:
        return scenario.traffic in ("tcp", "udp")

    def start(self, poll: Poll) -> None:
        plans, at_once = self._plan_flows(), _FLOWS_AT_ONCE if self._crowd else 1
        self._paused = True
        for first in range(0, len(plans), at_once):
            # Behind a flow that fills the tunnel, connecting many streams takes many seconds.
            for flow in self.flows[-at_once:]:
                self._pairs[flow].sender.signal(signal.SIGSTOP)
            self._start_flows(plans[first : first + at_once], poll)
        self.resume()
        self._running = True

    def _plan_flows(self) -> list[_PlannedFlow]:
        topology, plans = self._testbed.topology, list[_PlannedFlow]()
        for client in topology.clients:
            ends = {"client": client, "server": topology.server_of(client)}
            for role in self._testbed.scenario.senders():
                name, sink = "up" if role == "client" else "down", ends[peer_of(role)]
                port = self._testbed.tunnel.entrance(sink).port or iperf3.PORT + len(plans)
                name = f"{client.id}-{name}" if self._crowd else name
                plans.append(_PlannedFlow(client, ends[role], sink, port, name))
        return plans

    def _start_flows(self, plans: Sequence[_PlannedFlow], poll: Poll) -> None:
        scenario, lifetime = self._testbed.scenario, self._lifetime_seconds
        where = {
            plan: (self._testbed.tunnel.entrance(plan.sink).address, plan.port) for plan in plans
        }
        receivers = {
            plan: self._spawn(plan, plan.sink, iperf3.receiver(*where[plan], lifetime, self._crowd))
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
            command = iperf3.sender(scenario, plan.source.role, *where[plan], lifetime)
            sender = self._spawn(plan, plan.source, command, nice)
            flow = self._flow_between(plan, sender, receiver)
            self.flows.append(flow)
            self._pairs[flow] = Pair(sender, receiver)
        problem = (
            f"iperf3 hangs: not all of its streams {flow.direction} reached the {flow.sink.id}"
        )
        _poll_each(poll, self.flows[-len(plans) :], self._connected, problem)
        if scenario.packet_bytes:
            enough = self._received(flow) + _DATAGRAMS_AS_PROOF * scenario.packet_bytes
            poll(lambda: self._received(flow) >= enough, problem)

    def _flow_between(self, plan: _PlannedFlow, sender: Process, receiver: Process) -> RunningFlow:
        scenario = self._testbed.scenario
        ends = "iperf3", plan.source, plan.sink, sender.pid, receiver.pid, scenario.streams
        gap_seconds = iperf3.paced_gap_seconds(scenario)
        if not scenario.packet_bytes:
            return RunningFlow(*ends, greeting_bytes=iperf3.GREETING_BYTES, gap_seconds=gap_seconds)
        return DatagramFlow(
            *ends,
            gap_seconds=gap_seconds,
            datagram_bytes=scenario.packet_bytes,
            entrance=self._testbed.tunnel.entrance(plan.sink),
        )

    def _prepare_namespace(self, node: Node) -> None:
        # Otherwise every pause would send TCP back to slow start.
        settings = {"tcp_slow_start_after_idle": 0}
        if unsent := iperf3.paced_block_bytes(self._testbed.scenario):
            settings["tcp_notsent_lowat"] = unsent  # Otherwise a paused sender would send on.
        # The settings of a machine's own namespace are left alone.
        if netns := self._testbed.tunnel.entrance(node).netns:
            for name, value in settings.items():
                node.machine.put(f"/proc/sys/net/ipv4/{name}", b"%d" % value, netns=netns)
        self._choose_congestion(node)

    def _choose_congestion(self, node: Node) -> None:
        scenario, tunnel = self._testbed.scenario, self._testbed.tunnel
        if scenario.traffic != "tcp" or scenario.congestion == "default":
            return
        congestion.check(node.machine, scenario.congestion)
        if netns := (own := tunnel.entrance(node)).netns:
            peers = (
                tunnel.entrance(each).address for each in self._testbed.topology.peers_of(node)
            )
            congestion.choose_by_route(node.machine, netns, own.device, peers, scenario.congestion)

    def _spawn(self, plan: _PlannedFlow, node: Node, command: Command, nice: int = 0) -> Process:
        self._prepare(node)
        cores = node.traffic_cores or (node.cores.traffic,)
        core = cores[self._testbed.topology.places[plan.client] % len(cores)]
        netns = self._testbed.tunnel.entrance(node).netns
        process = node.machine.spawn(
            command, netns, [core], nice=CROWD_NICENESS if self._crowd else nice
        )
        name = f"{plan.name}-{'sender' if node is plan.source else 'receiver'}"
        self._processes[name], self._clients[name] = self.enter_context(process), plan.client
        return process

    def _connected(self, flow: RunningFlow) -> bool:
        """Returns whether each TCP stream carries payload, or each UDP stream has its socket."""
        if not (sockets := counters.sockets_of(flow.sink.machine, flow.receiver_pid)):
            return False
        if not flow.is_tcp:
            return sockets.udp_sockets >= flow.streams
        # The control connection has received more than a greeting too.
        carrying = [count for count in sockets.streams if count > iperf3.GREETING_BYTES]
        return len(carrying) > flow.streams

    def _received(self, flow: RunningFlow) -> int:
        """Returns a rough count of the bytes that have arrived, to tell whether any still do."""
        machine = flow.sink.machine
        if flow.is_tcp:
            sockets = counters.sockets_of(machine, flow.receiver_pid)
            return sockets.received_bytes if sockets else 0
        devices = counters.parse_devices(machine.text(f"/proc/{flow.receiver_pid}/net/dev"))
        device = devices.get(self._testbed.tunnel.entrance(flow.sink).device)
        return device.rx_bytes if device else 0

    def pause(self) -> None:
        self._paused = True
        for pair in self._pairs.values():
            pair.sender.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._paused = False
        for pair in self._pairs.values():
            pair.sender.signal(signal.SIGCONT)

    def drain(self, poll: Poll) -> None:
        topology, seen = self._testbed.topology, [sum(map(self._received, self.flows))]
        quiet_seconds = 0.008 * topology.timeout_scale**0.5
        quiet_seconds += 1.25 * topology.link.loaded_round_trip_seconds
        quiet_seconds += 1.25 * iperf3.paced_gap_seconds(self._testbed.scenario)
        trickle_bytes = tls_polling.most_trickle_bytes(self._testbed.scenario, quiet_seconds)

        def drained() -> bool:
            time.sleep(quiet_seconds)
            seen.append(sum(map(self._received, self.flows)))
            return seen[-1] - seen[-2] <= trickle_bytes

        poll(drained, "The tunnel did not drain")

    def finish(self, windows: list[tuple[Slice, Spans]], dropouts: Collection[Node]) -> None:
        # A stopped sender cannot race the receiver to end the test.
        self.pause()
        self._dropouts = dropouts
        for place, (flow, pair) in enumerate(self._pairs.items()):
            if flow.client in dropouts:
                continue
            report = iperf3_pair.end(pair)
            first, last = windows[-1][1][flow]
            iperf3_pair.check_report(flow, report, last)
            # Pauses between windows blur iperf3's own intervals.
            if len(windows) == 1:
                counted = windows[0][0].flows[place]
                counted.iperf3_mbps = report.mbps_between(first, min(last, max(report.totals)))
                iperf3_pair.check_rate(flow, counted)

    def dropouts(self) -> dict[Node, str]:
        return {
            self._clients[name]: f"its iperf3 {process.how_it_ended()}"
            for name, process in self._processes.items()
            if process.ended and self._crowd
        }

    def _essential(self) -> dict[str, Process]:
        """Returns the processes that must not end. Once all flows run, one of many clients may."""
        return {} if self._crowd and self._running else self._processes

    @property
    def broken(self) -> bool:
        return any(process.ended for process in self._essential().values())

    def check(self) -> None:
        if ended := [(name, p) for name, p in self._essential().items() if p.ended]:
            endings = "".join(
                f"\nThe {n} {p.how_it_ended()}:{iperf3_pair.quote_error(p)}" for n, p in ended
            )
            raise MeasurementFailed(f"iperf3 ended before the measurement did.{endings}")

    def stopped(self) -> list[str]:
        return [
            f"iperf3's {name}"
            for name, process in self._essential().items()
            if not (self._paused and name.endswith("sender"))
            and process.machine.is_stopped(process.pid)
        ]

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
