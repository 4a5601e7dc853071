"""Keeps a tunnel's processes, waits for them, and builds the error when one of them fails.

A node is the place where one client or server runs. The relay is the lab's process that emulates a
line. Every process is essential, except that a crowd's client may drop out once the tunnel is
ready.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

from analysis.judgements import line_limits
from lab.errors import MeasurementFailed, quote
from lab.machines.channel import poll_until, wait_until
from lab.machines.machine import Process
from lab.topology.line import FragmentsDropped
from lab.topology.nodes import Node, Topology
from scenarios.scenario import Scenario

_START_SECONDS = 15
_MOST_LOGS_IN_AN_ERROR = 4
_CROWD_POLL_SECONDS = 0.01


class TunnelProcesses(ExitStack):
    """Holds one process for each node, or none for a tunnel in the kernel. Closing kills them.

    Every wait ends early if a process that the tunnel needs has ended, and then reports that.
    """

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__()
        self._scenario, self._topology = scenario, topology
        self.by_node: dict[Node, Process] = {}
        # If a wrapper script started the real program as its child, this has the child's PID.
        self.real_pids: dict[Node, int] = {}
        self.is_ready = False  # True once a packet has come back through the tunnel
        self.further_checks: list[Callable[[], None]] = []  # `check` calls these last
        # Each lost packet of a handshake costs a time-out, which doubles with every retry.
        link = topology.link
        self.startup_timeout_seconds = topology.timeout_scale * (
            _START_SECONDS + 3 * link.loss_percent + 10 * link.round_trip_seconds
        )

    def add(self, node: Node, process: Process) -> None:
        self.by_node[node] = process
        # The kernel is slow to remove a tun device, so the lab does not wait for the exit.
        self.callback(process.abandon)

    def pid(self, node: Node) -> int:
        return self.real_pids.get(node, self.by_node[node].pid)

    def name(self, node: Node) -> str:
        """Returns a name for messages, such as "client's OpenVPN"."""
        return f"{node.id}'s {self._scenario.tunnel_row.title}"

    def log(self, node: Node) -> str:
        process = self.by_node.get(node)
        return process.stdout + process.stderr if process else ""

    def log_excerpt(self, node: Node) -> str:
        """Returns the lines of the node's log that an error should quote."""
        return quote(self.log(node), 4)

    def nodes_worth_logging(self) -> list[Node]:
        """Returns the servers, the first client, and every other client that has ended."""
        first = self._topology.clients[0]
        return [
            node
            for node, process in self.by_node.items()
            if node is first or process.ended or not self._topology.is_one_of_many(node)
        ]

    def dropouts(self) -> dict[Node, str]:
        """Returns the clients of a crowd that ended after the tunnel was ready, with the reason."""
        return {
            node: f"its {self._scenario.tunnel_row.title} {process.how_it_ended()}"
            for node, process in self.by_node.items()
            if process.ended and self._may_drop_out(node)
        }

    def _may_drop_out(self, node: Node) -> bool:
        return self.is_ready and self._topology.is_one_of_many(node)

    def _essential(self) -> dict[Node, Process]:
        """Returns the processes without which the measurement cannot go on."""
        return {n: process for n, process in self.by_node.items() if not self._may_drop_out(n)}

    def _relays(self) -> list[Process]:
        return [node.relay for node in self._topology.nodes if node.relay]

    @property
    def broken(self) -> bool:
        """Tells whether an essential process, or the link's relay, has ended."""
        return any(process.ended for process in (*self._essential().values(), *self._relays()))

    def check(self) -> None:
        """Raises MeasurementFailed if a machine is lost or an essential process has ended."""
        for machine in self._topology.machines:
            machine.check_connected()
        for relay in self._relays():
            if relay.ended:
                raise MeasurementFailed(f"The lab's relay {relay.how_it_ended()}.")
        # A process that was killed has a negative code and sorts first. Its peer only noticed.
        for node, process in sorted(self._essential().items(), key=lambda p: p[1].output.code or 0):
            if process.ended:
                raise MeasurementFailed(
                    f"The {self.name(node)} {process.how_it_ended()}. Its log says:"
                    f"{self.log_excerpt(node) or ' nothing.'}"
                )
        for further_check in self.further_checks:
            further_check()

    def wait_for(self, happened: Callable[[], object], problem: str) -> None:
        """Waits until `happened` is true. At the deadline it raises an error about `problem`."""
        in_time = wait_until(lambda: self.broken or happened(), self.startup_timeout_seconds)
        self.check()
        if not in_time:
            raise self.failure(f"{problem} within {self.startup_timeout_seconds:.0f} s")

    def wait_for_each(
        self, nodes: Iterable[Node], happened: Callable[[Node], object], problem: str
    ) -> None:
        """Waits until `happened` is true for all nodes. Each success restarts the deadline."""
        waiting = list(nodes)
        while waiting:
            waiting = self.wait_for_any(waiting, happened, problem)

    def wait_for_any(
        self, nodes: list[Node], happened: Callable[[Node], object], problem: str
    ) -> list[Node]:
        """Waits until `happened` is true for at least one node, and returns the other nodes."""
        waiting = list(nodes)

        def one_is_done() -> bool:
            waiting[:] = [node for node in waiting if not happened(node)]
            return len(waiting) < len(nodes)

        if len(self._topology.clients) == 1:
            self.wait_for(one_is_done, problem)
            return waiting
        # Many clients log so much that checking after each of their lines would take too long.
        seconds = self.startup_timeout_seconds
        in_time = poll_until(lambda: self.broken or one_is_done(), seconds, _CROWD_POLL_SECONDS)
        self.check()
        if not in_time:
            first = waiting[0]
            raise self.failure(
                f"{problem} within {seconds:.0f} s, at {first.id} and {len(waiting) - 1} more. "
                f"Its log says:{self.log_excerpt(first) or ' nothing'}"
            )
        return waiting

    def stopped(self) -> list[str]:
        """Returns the names of the essential processes that are stopped, as by SIGSTOP."""
        nodes = [node for node in self._essential() if node.machine.is_stopped(self.pid(node))]
        return [
            *(f"the {self.name(node)}" for node in nodes),
            *("the lab's relay" for relay in self._relays() if relay.machine.is_stopped(relay.pid)),
        ]

    def _stall_by_fragments(self) -> FragmentsDropped | None:
        """Returns the explanation for a stall, if the link has dropped IP fragments."""
        if not (self._topology.link.drops_fragments and self._topology.line):
            return None
        line = self._topology.line.record()
        if not (line.up.dropped_fragments or line.down.dropped_fragments):
            return None
        return FragmentsDropped(
            line_limits.stall_by_fragments(self._scenario, line, self.is_ready), line
        )

    def failure(self, problem: str) -> MeasurementFailed:
        """Returns the error to raise for `problem`, with its likely cause and the logs.

        If an essential process has ended, this raises the error about that instead.
        """
        self.check()
        if not self.stopped() and (finding := self._stall_by_fragments()):
            return finding
        for name in self.stopped():
            problem += f": {name} hangs, stopped by a signal"
        logs = "".join(
            f"\nThe {node.id}'s log says:{self.log_excerpt(node) or ' nothing.'}"
            for node in self.nodes_worth_logging()[:_MOST_LOGS_IN_AN_ERROR]
        )
        return MeasurementFailed(f"{problem}.{logs}")
