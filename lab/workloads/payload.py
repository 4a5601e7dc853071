"""The base class of the workloads whose payload gives a result's throughput.

A flow is the payload from one node, its source, to another, its sink. A node is the place where one
client or server runs: a machine, a network namespace and cores. `testbed.endpoint(node)` gives the
namespace, device and address at which traffic begins and ends there.
"""

import signal
import time
from typing import ClassVar, Literal

from lab.controller.local import Command
from lab.errors import MeasurementFailed, quote
from lab.machines import counters
from lab.machines.machine import Process
from lab.programs import congestion, ip
from lab.topology import gateway
from lab.topology.crowd import CROWD_NICENESS
from lab.topology.nodes import Node
from lab.tunnels import tls_polling
from lab.workloads.workload import Poll, RunningFlow, Testbed, Workload


class PayloadWorkload(Workload):
    """Runs a sender and a receiver for each flow. It pauses them, and reports if they end.

    A subclass sets `program`, and implements `is_wanted` and `start`. There it starts each process
    with `spawn`, with the address from `address_for_peer`, and appends a `RunningFlow` to
    `flows`. Sockets are counted by PID, so one process must hold all of a flow's streams. A TCP
    sender must set `scenario.congestion` on its sockets, unless that is "default".
    """

    program: ClassVar[str]  # Messages call the sender and the receiver by this name.

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__(testbed, lifetime_seconds)
        self._processes: dict[str, Process] = {}
        self._senders: list[Process] = []
        self._clients: dict[str, Node] = {}  # This gives the client of each process's flow.
        self._prepared: set[Node] = set()
        self._has_many_clients = len(testbed.topology.clients) > 1
        self._paused = False
        # Until a subclass sets this, the end of any process fails the trial.
        self._allows_dropouts = False

    def spawn(
        self,
        part: Literal["sender", "receiver"],
        source: Node,
        sink: Node,
        command: Command,
        nice: int = 0,
    ) -> Process:
        """Starts one side of the flow from `source` to `sink`, in its namespace and on its core.

        A crowd's server spreads its flows over its `traffic_cores`. All of a crowd's flows get the
        lowest priority.
        """
        node = source if part == "sender" else sink
        client, name = (source, "up") if source.role == "client" else (sink, "down")
        if node not in self._prepared:
            self._prepare_namespace(node)
            self._prepared.add(node)
        cores = node.traffic_cores or (node.cores.traffic,)
        core = cores[self._testbed.topology.index_in_role[client] % len(cores)]
        netns = self._testbed.endpoint(node).netns
        nice = CROWD_NICENESS if self._has_many_clients else nice
        process = self.enter_context(node.machine.spawn(command, netns, [core], nice=nice))
        name = f"{client.id}-{name}-{part}" if self._has_many_clients else f"{name}-{part}"
        self._processes[name], self._clients[name] = process, client
        if part == "sender":
            self._senders.append(process)
        return process

    def _tcp_settings(self) -> dict[str, int]:
        """Returns the sysctls under net.ipv4 to set in each end's namespace."""
        return {"tcp_slow_start_after_idle": 0}  # Otherwise every pause would restart slow start.

    def _prepare_namespace(self, node: Node) -> None:
        """Sets the TCP sysctls, and the routes with the scenario's congestion control, in the
        namespace where the node's traffic runs. A server that forwards gets its rules."""
        testbed, scenario = self._testbed, self._testbed.scenario
        entrance, peers = testbed.endpoint(node), testbed.topology.peers_of(node)
        chooses_congestion = scenario.sends_tcp and scenario.congestion != "default"
        if chooses_congestion:
            congestion.check(node.machine, scenario.congestion)
        if not (netns := entrance.netns):
            return  # The settings of a machine's own namespace are left alone.
        for name, value in self._tcp_settings().items():
            node.machine.put(f"/proc/sys/net/ipv4/{name}", b"%d" % value, netns=netns)
        clients = [testbed.tunnel.entrance(each).address for each in testbed.topology.clients]
        if node.host and (rules := gateway.ruleset(scenario, clients)):
            gateway.load_rules(node, rules)
        way = f"dev {entrance.device}"
        if node.host:
            way = f"via {gateway.SERVER_ADDRESS} {way}"
        elif peers[0].host and not scenario.tunnel_uses("tun_mtu"):
            way = f"via {peers[0].address} {way}"
        # On a route, it holds from a connection's first packet. If BBR is the machine's default, a
        # socket that switched later would keep the pacing that BBR had turned on.
        way += f" congctl {scenario.congestion}" if chooses_congestion else ""
        if chooses_congestion or scenario.destination != "server":
            routes = (f"route replace {testbed.address_for_peer(each)} {way}" for each in peers)
            ip.run_ip(node.machine, netns, "route the traffic", *routes)

    def received_bytes(self, flow: RunningFlow) -> int:
        """Returns a rough count of the bytes that have arrived, to tell whether any still do."""
        machine = flow.sink.machine
        if flow.is_tcp:
            sockets = counters.sockets_of(machine, flow.receiver_pid)
            return sockets.received_bytes if sockets else 0
        devices = counters.parse_devices(machine.text(f"/proc/{flow.receiver_pid}/net/dev"))
        device = devices.get(self._testbed.endpoint(flow.sink).device)
        return device.rx_bytes if device else 0

    def pause(self) -> None:
        self._paused = True
        for sender in self._senders:
            sender.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._paused = False
        for sender in self._senders:
            sender.signal(signal.SIGCONT)

    def drain(self, poll: Poll) -> None:
        """Waits until no more payload arrives for somewhat over a round trip with a full queue,
        plus the gap between a paced flow's packets. The trickle of small packets that keeps a
        tunnel busy is allowed for."""
        topology, seen = self._testbed.topology, [sum(map(self.received_bytes, self.flows))]
        quiet_seconds = 0.008 * topology.timeout_scale**0.5
        quiet_seconds += 1.25 * topology.link.loaded_round_trip_seconds
        quiet_seconds += 1.25 * max(flow.gap_seconds for flow in self.flows)
        trickle_bytes = tls_polling.most_trickle_bytes(self._testbed.scenario, quiet_seconds)

        def drained() -> bool:
            time.sleep(quiet_seconds)
            seen.append(sum(map(self.received_bytes, self.flows)))
            return seen[-1] - seen[-2] <= trickle_bytes

        poll(drained, "The tunnel did not drain")

    def dropouts(self) -> dict[Node, str]:
        """Returns the clients of a crowd whose sender or receiver has ended, each with the
        reason."""
        return {
            self._clients[name]: f"its {self.program} {process.how_it_ended()}"
            for name, process in self._processes.items()
            if process.ended and self._has_many_clients
        }

    def _essential(self) -> dict[str, Process]:
        """Returns the processes whose end fails the trial."""
        return {} if self._allows_dropouts else self._processes

    @property
    def broken(self) -> bool:
        return any(process.ended for process in self._essential().values())

    def _quote_error(self, process: Process) -> str:
        return quote(process.stderr, 4)

    def check(self) -> None:
        if endings := "".join(
            f"\nThe {name} {process.how_it_ended()}:{self._quote_error(process)}"
            for name, process in self._essential().items()
            if process.ended
        ):
            raise MeasurementFailed(f"{self.program} ended before the measurement did.{endings}")

    def stopped(self) -> list[str]:
        """Returns the names of the needed processes that are stopped by a signal, except senders
        that the lab has paused itself."""
        return [
            f"{self.program}'s {name}"
            for name, process in self._essential().items()
            if not (self._paused and process in self._senders)
            and process.machine.is_stopped(process.pid)
        ]
