"""The interface that every kind of tunnel implements.

A node is the place where one client or server runs: a machine, a network namespace and cores.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from analysis.formats.result import Disturbance, End, Observed, Trial
from lab.controller.progress import Progress
from lab.machines.machine import Netns, Process
from lab.programs import echo
from lab.programs.echo import Echoes
from lab.topology.crowd import niceness_of
from lab.topology.nodes import Node, Topology
from lab.tunnels.processes import TunnelProcesses
from scenarios.scenario import Scenario
from tracing.tally import Tally


@dataclass(frozen=True)
class Entrance:
    """Says where traffic enters the tunnel at one node."""

    netns: Netns | None  # None means the machine's own namespace
    device: str
    address: str
    port: int | None = None  # set if a firewall may allow only this port
    merges_datagrams: bool = False  # the device may count several datagrams as one packet


@dataclass(frozen=True)
class TunnelWork:
    """Says which processes, cores and kernel functions do the tunnel's work at one node."""

    pids: tuple[int, ...]  # empty for a tunnel in the kernel
    cores: tuple[int, ...]  # the cores on which the work may run
    kernel_work: str | None = None  # a regular expression for the names of the kernel functions


class TunnelState:
    """Holds a tunnel in the scenario's `state`, busy or fresh.

    This base class serves the tunnels that behave the same in both states. OpenVPN does not, and
    tls_polling.py has its subclass.
    """

    def unplanned_rest(self) -> Disturbance | None:
        """Returns the evidence if a tunnel that should be busy has been idle for too long."""
        return None

    def needs_rest(self, tally: Tally) -> bool:
        """Tells whether the samples show that a tunnel that should be fresh has become busy."""
        return False

    def rest(self) -> None:
        """Waits until the tunnel is fresh again. The traffic must be paused."""


class Tunnel(ExitStack, ABC):
    """A subclass must implement the five abstract methods. The others have defaults.

    `start` does not wait for the handshake, so that several tunnels can start together.
    """

    processes_class = TunnelProcesses

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__()
        self._scenario, self._topology = scenario, topology
        self.processes = self.processes_class(scenario, topology)
        self.state = TunnelState()
        self.progress = Progress(quiet=True)

    def __exit__(self, *failure: Any) -> bool | None:
        """Kills the processes before it removes anything that they use."""
        self.push(self.processes)
        return super().__exit__(*failure)

    @abstractmethod
    def start(self) -> None:
        """Brings both ends up, and adds their processes to `self.processes`."""

    @abstractmethod
    def verify(self) -> Observed:
        """Returns what the ends run. Raises MeasurementFailed unless the scenario asked for it."""

    @abstractmethod
    def entrance(self, node: Node) -> Entrance:
        """Returns the device and the address that the workloads use at this node."""

    @abstractmethod
    def work_at(self, node: Node) -> TunnelWork:
        """Returns what to measure at this node. The PIDs are final after `await_connected`."""

    @abstractmethod
    def describe(self, node: Node) -> End:
        """Returns the node's machine and software, as a result stores them."""

    def await_connected(self) -> None:
        """Waits until the ends have connected and their processes are known."""
        self.await_ready()

    def await_quiet(self) -> None:
        """Waits until the handshake can no longer disturb another tunnel's measurement."""
        self.await_connected()

    def await_ready(self) -> None:
        """Waits until a ping from every client has come back through the tunnel.

        It then checks that the ends run what the scenario asked for. Later calls return at once.
        """
        if self.processes.is_ready:
            return
        with ExitStack() as stack:
            pings = {
                client: stack.enter_context(self._ping_until_answered(client))
                for client in self._topology.clients
            }
            self.processes.wait_for_each(
                pings,
                lambda client: echo.answers(pings[client].stdout),
                "No packet came back through the tunnel",
            )
        self.verify()
        self.processes.is_ready = True

    def _ping_until_answered(self, client: Node) -> Process:
        now_ns, every_seconds = client.machine.now_ns(), 0.02 * self._topology.timeout_scale
        echoes = Echoes(now_ns, self.processes.startup_timeout_seconds, every_seconds, replies=1)
        return self.start_echoes(client, echoes)

    def start_echoes(self, client: Node, echoes: Echoes) -> Process:
        """Starts sending ICMP echo requests through the tunnel, from a client to its server."""
        address = self.entrance(self._topology.server_of(client)).address
        # Unless they are pinned, the senders of many clients take a part of the server's core.
        cores = [client.cores.traffic] if self._topology.is_one_of_many(client) else []
        netns = self.entrance(client).netns
        nice = niceness_of(client, self._topology, self._scenario)
        return echo.start(client.machine, netns, address, echoes, cores, nice)

    def check_samples(self, node: Node, tally: Tally) -> None:
        """Raises MeasurementFailed if the CPU samples contradict what the scenario asked for."""

    def add_to_trial(self, trial: Trial, dropouts: Mapping[Node, str]) -> None:
        """Adds the figures that only this kind of tunnel has. It is a trial's last step."""

    def files(self) -> dict[str, str]:
        """Returns the texts to save with a trial, by file name. None may hold a secret key."""
        processes = self.processes
        return {f"{node.id}.log": processes.log(node) for node in processes.nodes_worth_logging()}
