"""Defines a topology: the nodes that a tunnel joins, and the link between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from analysis.formats.result import Guest
from analysis.formats.source_build import SourceBuild
from lab.machines.machine import Machine, Netns, Process
from lab.programs.openvpn import INNER_NETWORK
from lab.topology.cores import Cores
from lab.topology.line import Line
from lab.topology.link import DEVICE, Link
from scenarios.builds import INSTALLED
from scenarios.scenario import Role


@dataclass(frozen=True, eq=False)
class Node:
    """A place on a machine where one end of a tunnel runs."""

    id: str
    role: Role
    machine: Machine
    netns: Netns  # where the tunnel's device and the test traffic are
    address: str  # its address on the link, outside the tunnel
    cores: Cores
    openvpn_program: str = INSTALLED  # the program on this machine that is the scenario's build
    source: SourceBuild | None = None  # what that program was made from, if the lab built it
    # The CPU shows AES instructions, so OpenSSL must be told to ignore them.
    hides_aes_from_openssl: bool = False
    device: str = DEVICE  # the link's interface
    port: int = 1194  # a port on the link that is free for both TCP and UDP
    # The link is a real interface in the machine's own namespace, not in `netns`.
    on_real_link: bool = False
    bare_link_mbps: float | None = None  # the rate at which it sent on a real link, with no tunnel
    guest: Guest | None = None
    relay: Process | None = None  # the line's relay, if it runs on this end's spare core
    # The cores on which a server runs its flows, if it has many clients or a host behind it. They
    # may be the clients' cores.
    traffic_cores: tuple[int, ...] = ()
    host: Netns | None = None  # the host behind a server that forwards

    @property
    def link_netns(self) -> Netns | None:
        return None if self.on_real_link else self.netns


@dataclass(frozen=True)
class Topology:
    servers: tuple[Node, ...]
    clients: tuple[Node, ...]
    link: Link
    line: Line | None = None  # None if the link adds no rate limit, delay or loss
    # Returns how many of its own packets, and how many of its peer's, each end's cores have
    # received. See steering.py.
    packets_by_end: Callable[[], Mapping[Role, tuple[int, int]]] = dict
    # Says why an end receives on its peer's cores, although the scenario asked for steering.
    not_steered: str | None = None

    @classmethod
    def of(cls, nodes: Sequence[Node], link: Link, line: Line | None = None) -> "Topology":
        servers, clients = (
            tuple(node for node in nodes if node.role == role) for role in ("server", "client")
        )
        return cls(servers, clients, link, line)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return self.clients + self.servers

    @cached_property
    def machines(self) -> list[Machine]:
        return list(dict.fromkeys(node.machine for node in self.nodes))

    @property
    def timeout_scale(self) -> float:
        return max(machine.timeout_scale for machine in self.machines)

    @property
    def is_emulated(self) -> bool:
        return any(machine.is_emulated for machine in self.machines)

    @property
    def measured_mbps(self) -> float | None:
        """Returns a real link's rate in its slower direction, or None if the lab made the link."""
        return min((n.bare_link_mbps for n in self.nodes if n.bare_link_mbps), default=None)

    def of_role(self, role: Role) -> tuple[Node, ...]:
        return self.clients if role == "client" else self.servers

    @cached_property
    def index_in_role(self) -> dict[Node, int]:
        """Returns each node's index among the nodes of its role."""
        return {n: index for own in (self.clients, self.servers) for index, n in enumerate(own)}

    @cached_property
    def first_nodes(self) -> list[Node]:
        """Returns the first node of each role on each machine. The others run the same programs."""
        return list({(n.role, n.machine): n for n in reversed(self.nodes)}.values())[::-1]

    def is_one_of_many(self, node: Node) -> bool:
        """Tells whether the node is one of several clients. A trial goes on if one drops out."""
        return node.role == "client" and len(self.clients) > 1

    def inner_address(self, node: Node) -> str:
        """Returns the node's address inside the tunnel.

        All servers have the same one, since each has a namespace of its own.
        """
        return str(INNER_NETWORK[2 + self.index_in_role[node] if node.role == "client" else 1])

    def server_of(self, client: Node) -> Node:
        return self.servers[self.index_in_role[client] % len(self.servers)]

    def peers_of(self, node: Node) -> list[Node]:
        if node.role == "client":
            return [self.server_of(node)]
        return list(self.clients[self.index_in_role[node] :: len(self.servers)])
