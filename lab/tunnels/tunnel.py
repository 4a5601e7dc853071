"""Every kind of tunnel starts, proves what it runs, and says which work is its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from analysis.formats.crowd import CrowdRecord, Dropout, Storm
from analysis.formats.result import Disturbance, End, Observed
from analysis.judgements import line_limits
from lab.errors import MeasurementFailed, quote
from lab.machines import counters
from lab.machines.channel import poll_until, wait_until
from lab.machines.machine import Netns, Process
from lab.programs import echo
from lab.programs.echo import Echoes
from lab.programs.logins import Visitors
from lab.progress import Progress
from lab.topology.crowd import CROWD_NICENESS
from lab.topology.line import FragmentsDropped
from lab.topology.nodes import Node, Topology
from scenarios.scenario import Scenario
from tracing.tally import Tally

_START_SECONDS = 15
_MOST_LOGS = 4  # in a message
_LOOK_EVERY_SECONDS = 0.01  # at many processes, whose every line would be news


@dataclass(frozen=True)
class Entrance:
    """Where traffic enters the tunnel at a node."""

    netns: Netns | None  # None is the machine's own
    device: str
    address: str
    port: int | None = None  # the only one that is open, where the others are not
    merges_datagrams: bool = False  # the device may count several as one packet


@dataclass(frozen=True)
class Subject:
    """The work at one node that is the tunnel's own."""

    pids: tuple[int, ...]  # empty for a tunnel in the kernel
    cores: tuple[int, ...]  # those that it may use
    kernel_work: str | None = None  # a pattern of the kernel's functions that work for it


class Tunnel(ExitStack, ABC):
    """`start` returns early, so that several can start together. `await_connected` waits for the
    handshakes, and `await_ready` until it can be measured."""

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__()
        self.progress = Progress(quiet=True)
        self._scenario = scenario
        self._topology = topology
        self._processes: dict[Node, Process] = {}
        self._ready = False
        # Each lost packet of a handshake costs a doubling time-out.
        link = topology.link
        self.startup_timeout_seconds = topology.timeout_scale * (
            _START_SECONDS + 3 * link.loss_percent + 10 * link.round_trip_seconds
        )

    @abstractmethod
    def start(self) -> None:
        """Brings the ends up, and gives their processes to `_keep`."""

    @abstractmethod
    def observe(self) -> Observed:
        """What all ends run. Raises MeasurementFailed unless that is what was asked for."""

    @abstractmethod
    def entrance(self, node: Node) -> Entrance: ...

    @abstractmethod
    def subject(self, node: Node) -> Subject:
        """Its PIDs are final once the tunnel is ready."""

    @abstractmethod
    def _describe(self, node: Node) -> End: ...

    def describe(self, node: Node) -> End:
        return self._describe(node).model_copy(update={"not_steered": self._topology.not_steered})

    def keep_busy(self) -> None:
        """Right after `start`. A tunnel that would change by resting is then kept from it."""

    def unplanned_rest(self) -> Disturbance | None:
        """Returns the evidence, if a tunnel that should be busy has rested since its handshake."""

    def visitors(self) -> Visitors | None:
        """The clients that only log in, if the scenario has any."""

    def delay_logins(self) -> None:
        """From now on, each login takes as long as the scenario says."""

    def crowd_record(self, dropouts: list[Dropout]) -> CrowdRecord | None:
        """After the traffic, if it has several clients."""

    def storm(self) -> Storm | None:
        """Last of all, if the scenario asks for it."""

    def server_cpu_seconds(self) -> float:
        """So far, of all servers' processes."""
        return sum(
            counters.cpu_seconds_of(server.machine, pid)
            for server in self._topology.servers
            for pid in self.subject(server).pids
        )

    def dropouts(self) -> dict[Node, str]:
        """Those of many clients that have ended since it became ready, and how."""
        return {
            node: f"its {self._scenario.tunnel_row.title} {process.fate()}"
            for node, process in self._processes.items()
            if process.ended and self._may_drop_out(node)
        }

    def _may_drop_out(self, node: Node) -> bool:
        return self._ready and self._topology.is_one_of_many(node)

    def _notable(self) -> list[Node]:
        """Of many clients, the first stands for all that still run."""
        first = self._topology.clients[0]
        return [
            node
            for node, process in self._processes.items()
            if node is first or process.ended or not self._topology.is_one_of_many(node)
        ]

    def rest(self) -> None:
        """With no traffic in it, waits until the tunnel is as it was when it became ready."""

    def needs_rest(self, tally: Tally) -> bool:
        """Whether the samples show work that began by chance, and that `rest` would end."""
        return False

    def check_samples(self, node: Node, tally: Tally) -> None:
        """Raises MeasurementFailed if the samples disprove what was asked for. A stack does not
        show whose packet was being received, so this also gives the tally the link's counts."""
        if found := self._topology.packets_by_end().get(node.role):
            tally.counts.own_link_packets, tally.counts.peers_link_packets = found

    def files(self) -> dict[str, str]:
        """What is kept of it with a trial. No key."""
        return {f"{node.id}.log": self._log(node) for node in self._notable()}

    def await_connected(self) -> None:
        """After this its processes are known, and what they run."""
        self.await_ready()

    def await_quiet(self) -> None:
        """After this it disturbs no other tunnel's window."""
        self.await_connected()

    def await_ready(self) -> None:
        """Ready means that a packet came back through the tunnel; a log line can come sooner."""
        if self._ready:
            return
        self._prepare_first_packet()
        with ExitStack() as stack:
            probes = {
                each: stack.enter_context(self._probe(each)) for each in self._topology.clients
            }
            self._wait_for_each(
                probes,
                lambda client: echo.answers(probes[client].stdout),
                "No packet came back through the tunnel",
            )
        self.observe()
        self._ready = True

    def _prepare_first_packet(self) -> None:
        """Whatever must have happened before the first packet is sent."""

    def _probe(self, client: Node) -> Process:
        now_ns, every_seconds = client.machine.now_ns(), 0.02 * self._topology.timeout_scale
        echoes = Echoes(now_ns, self.startup_timeout_seconds, every_seconds, replies=1)
        return self.start_echoes(client, echoes)

    def start_echoes(self, client: Node, echoes: Echoes) -> Process:
        """Through the tunnel, from a client to its server."""
        address = self.entrance(self._topology.server_of(client)).address
        # Many would take a part of the server's core.
        cores = [client.cores.traffic] if self._topology.is_one_of_many(client) else []
        netns = self.entrance(client).netns
        return echo.start(client.machine, netns, address, echoes, cores, self._niceness(client))

    def _niceness(self, node: Node) -> int:
        """The client with the call must not queue for a core behind the others, as no user's
        machine does. Without a rate of its own, it would then take more than its share."""
        if not self._topology.is_one_of_many(node):
            return 0
        first = node is self._topology.clients[0]
        return -20 if first and self._scenario.client_mbps else CROWD_NICENESS

    def _keep(self, node: Node, process: Process) -> None:
        """The kernel is slow to remove a tun device, so nobody waits for the process to end."""
        self._processes[node] = process
        self.callback(process.abandon)

    def _log(self, node: Node) -> str:
        process = self._processes.get(node)
        return process.stdout + process.stderr if process else ""

    def _explain(self, node: Node) -> str:
        return quote(self._log(node), 4)

    def _pid(self, node: Node) -> int:
        return self._processes[node].pid

    def _name(self, node: Node) -> str:
        return f"{node.id}'s {self._scenario.tunnel_row.title}"

    @property
    def broken(self) -> bool:
        relays = [node.relay for node in self._topology.nodes if node.relay]
        return any(process.ended for process in (*self._essential().values(), *relays))

    def _essential(self) -> dict[Node, Process]:
        return {n: process for n, process in self._processes.items() if not self._may_drop_out(n)}

    def check(self) -> None:
        for machine in self._topology.machines:
            machine.check()
        for node in self._topology.nodes:
            if node.relay and node.relay.ended:
                raise MeasurementFailed(f"The lab's relay {node.relay.fate()}.")
        # The end that was killed is the cause; the other only noticed.
        for node, process in sorted(self._essential().items(), key=lambda p: p[1].output.code or 0):
            if process.ended:
                raise MeasurementFailed(
                    f"The {self._name(node)} {process.fate()}. Its log says:"
                    f"{self._explain(node) or ' nothing.'}"
                )

    def wait_for(self, happened: Callable[[], object], problem: str) -> None:
        in_time = wait_until(lambda: self.broken or happened(), self.startup_timeout_seconds)
        self.check()
        if not in_time:
            raise self.failure(f"{problem} within {self.startup_timeout_seconds:.0f} s")

    def _wait_for_each(
        self, nodes: Iterable[Node], happened: Callable[[Node], object], problem: str
    ) -> None:
        """Many may take long, so the time runs anew whenever it has happened to one."""
        waiting = list(nodes)
        while waiting:
            waiting = self._wait_for_any(waiting, happened, problem)

    def _wait_for_any(
        self, nodes: list[Node], happened: Callable[[Node], object], problem: str
    ) -> list[Node]:
        """Returns those to which it has not happened yet."""
        waiting = list(nodes)

        def some() -> bool:
            waiting[:] = [node for node in waiting if not happened(node)]
            return len(waiting) < len(nodes)

        if len(self._topology.clients) == 1:
            self.wait_for(some, problem)
            return waiting
        seconds = self.startup_timeout_seconds
        in_time = poll_until(lambda: self.broken or some(), seconds, _LOOK_EVERY_SECONDS)
        self.check()
        if not in_time:
            first = waiting[0]
            raise self.failure(
                f"{problem} within {seconds:.0f} s, at {first.id} and {len(waiting) - 1} more. "
                f"Its log says:{self._explain(first) or ' nothing'}"
            )
        return waiting

    def stopped(self) -> list[str]:
        """Its processes that a signal has stopped, by name."""
        nodes = [node for node in self._essential() if node.machine.is_stopped(self._pid(node))]
        relays = [node.relay for node in self._topology.nodes if node.relay]
        return [
            *(f"the {self._name(node)}" for node in nodes),
            *("the lab's relay" for relay in relays if relay.machine.is_stopped(relay.pid)),
        ]

    def _stalled_by_fragments(self) -> FragmentsDropped | None:
        if not (self._topology.link.drops_fragments and self._topology.line):
            return None
        line = self._topology.line.record()
        if not (line.up.dropped_fragments or line.down.dropped_fragments):
            return None
        return FragmentsDropped(
            line_limits.stall_by_fragments(self._scenario, line, self._ready), line
        )

    def failure(self, problem: str) -> MeasurementFailed:
        self.check()
        if not self.stopped() and (finding := self._stalled_by_fragments()):
            return finding
        for name in self.stopped():
            problem += f": {name} hangs, stopped by a signal"
        logs = "".join(
            f"\nThe {node.id}'s log says:{self._explain(node) or ' nothing.'}"
            for node in self._notable()[:_MOST_LOGS]
        )
        return MeasurementFailed(f"{problem}.{logs}")
