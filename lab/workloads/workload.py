"""The interface that every workload implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import ClassVar

from analysis.formats.result import Direction, Slice, Trial
from lab.machines.counters import Snapshot
from lab.machines.machine import Machine
from lab.topology import gateway
from lab.topology.nodes import Node, Topology
from lab.tunnels.tunnel import Entrance, Tunnel
from scenarios.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Testbed:
    """A scenario that has been set up: its nodes, and the tunnel between them."""

    scenario: Scenario
    topology: Topology
    tunnel: Tunnel

    def endpoint(self, node: Node) -> Entrance:
        """Returns where a node's traffic begins and ends: at the tunnel, or on a host behind it."""
        entrance = self.tunnel.entrance(node)
        if not node.host:
            return entrance
        own = node.host, gateway.HOST_DEVICE, gateway.HOST_ADDRESS
        return Entrance(*own, merges_datagrams=entrance.merges_datagrams)

    def address_for_peer(self, node: Node) -> str:
        """Returns the address at which the other end's traffic reaches a node's."""
        if node.role == "client" and self.scenario.destination == "nat":
            return gateway.forwarded_address(self.topology.index_in_role[node])
        return self.endpoint(node).address


@dataclass(frozen=True)
class RunningFlow:
    """Payload on its way from a process on one node to a process on another.

    This class counts the bytes that reach the receiver's TCP sockets. A flow that must be counted
    differently overrides `counter_names` and `payload_bytes`.
    """

    is_tcp: ClassVar[bool] = True

    program: str  # Messages call the sender and the receiver by this name.
    source: Node
    sink: Node
    sender_pid: int
    receiver_pid: int
    streams: int = 1
    greeting_bytes: int = 0  # Each stream receives this much before any payload.
    gap_seconds: float = 0  # A paced sender leaves this much time between its packets.
    may_be_silent: bool = False  # It sends at random times, so a window may have none of it.

    @property
    def direction(self) -> Direction:
        return "up" if self.source.role == "client" else "down"

    @property
    def client(self) -> Node:
        return self.source if self.source.role == "client" else self.sink

    def counter_names(self) -> list[str]:
        """Returns the counters that `payload_bytes` needs from the sink's machine."""
        return [f"sockets:{self.receiver_pid}"]

    def payload_bytes(self, snapshot: Snapshot) -> int:
        """Returns how much payload had reached the receiver when the snapshot was taken."""
        return snapshot.sockets[self.receiver_pid].received_bytes


# This gives the bytes that each flow had received at the start and at the end of a window.
Spans = Mapping[RunningFlow, tuple[int, int]]
# This waits until its first argument returns true. It raises MeasurementFailed with the given text
# if that takes too long, and with the cause if the tunnel or a workload breaks meanwhile.
Poll = Callable[[Callable[[], object], str], None]


class Workload(ExitStack, ABC):
    """A subclass must implement `is_wanted` and `start`. The other methods are optional.

    The lab finds it as `WORKLOAD` in a module of this folder. Every scenario has one
    `PayloadWorkload`, whose `flows` give the throughput. Other workloads run beside it.
    """

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        """The workload's processes should end by themselves after `lifetime_seconds`."""
        super().__init__()
        self._testbed = testbed
        self._lifetime_seconds = lifetime_seconds
        self.flows: list[RunningFlow] = []

    @staticmethod
    @abstractmethod
    def is_wanted(scenario: Scenario) -> bool:
        """Returns whether the scenario asks for this workload."""

    @abstractmethod
    def start(self, poll: Poll) -> None:
        """Starts the workload and fills `flows`. It returns once the traffic is seen to arrive."""

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        """Announces a window that begins at these times, by each machine's own clock."""

    def close_window(self, window_slice: Slice) -> None:
        """Collects the workload's figures for the window that has just ended."""

    def pause(self) -> None:
        """Stops sending, so that another tunnel can be measured."""

    def drain(self, poll: Poll) -> None:
        """Waits after `pause` until the queues are empty, so that they disturb no other tunnel."""

    def resume(self) -> None:
        """Starts sending again after `pause`."""

    def finish(self, windows: list[tuple[Slice, Spans]], dropouts: Collection[Node]) -> None:
        """Ends the workload, and checks the lab's counts against the workload's own."""

    def add_to_trial(self, trial: Trial) -> None:
        """Adds the figures that only this workload has."""

    def dropouts(self) -> dict[Node, str]:
        """Returns the clients whose traffic ended early, each with the reason."""
        return {}

    def files(self) -> dict[str, str]:
        """Returns the texts to save with a trial, by file name."""
        return {}

    @property
    def broken(self) -> bool:
        """Returns whether a process that it needs has ended. This must not ask any machine."""
        return False

    def check(self) -> None:
        """Raises MeasurementFailed, with the cause, if the workload is broken."""

    def stopped(self) -> list[str]:
        """Returns the names of its processes that someone else has stopped with a signal."""
        return []
