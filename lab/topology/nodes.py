"""A topology: the nodes that a tunnel joins, and the link between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from analysis.formats.result import Guest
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
    address: str  # on the link
    cores: Cores
    openvpn_program: str = INSTALLED  # This program on the machine is the scenario's build.
    mask_openssl: bool = False  # hide AES from OpenSSL, since the CPU itself shows it
    device: str = DEVICE  # the link's interface
    port: int = 1194  # free on the link, for TCP and UDP
    outside: bool = False  # the link is the machine's own, and so is not in `netns`
    bare_link_mbps: float | None = None
    guest: Guest | None = None
    relay: Process | None = None  # the line's, if it runs on this end's spare core
    traffic_cores: tuple[int, ...] = ()  # for a server's many flows; they may be the clients'

    @property
    def link_netns(self) -> Netns | None:
        return None if self.outside else self.netns


@dataclass(frozen=True)
class Topology:
    servers: tuple[Node, ...]
    clients: tuple[Node, ...]
    link: Link
    line: Line | None = None  # None where the link only carries
    # Counts its own packets and its peer's that each end's cores have received: see steering.py.
    packets_by_end: Callable[[], Mapping[Role, tuple[int, int]]] = dict
    not_steered: str | None = None  # why an end receives on its peer's cores, unasked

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
        """Of a real link, in its slower direction. None for a link that the lab made."""
        return min((n.bare_link_mbps for n in self.nodes if n.bare_link_mbps), default=None)

    def of_role(self, role: Role) -> tuple[Node, ...]:
        return self.clients if role == "client" else self.servers

    @cached_property
    def places(self) -> dict[Node, int]:
        """Of each node, among those of its role."""
        return {n: place for own in (self.clients, self.servers) for place, n in enumerate(own)}

    @cached_property
    def leaders(self) -> list[Node]:
        """The first node of each role on each machine. The others there run the same programs."""
        return list({(n.role, n.machine): n for n in reversed(self.nodes)}.values())[::-1]

    def is_one_of_many(self, node: Node) -> bool:
        """Such a client may drop out, and the measurement goes on."""
        return node.role == "client" and len(self.clients) > 1

    def inner_address(self, node: Node) -> str:
        """Inside the tunnel. Each server has a namespace of its own, so all have the same."""
        return str(INNER_NETWORK[2 + self.places[node] if node.role == "client" else 1])

    def server_of(self, client: Node) -> Node:
        return self.servers[self.places[client] % len(self.servers)]

    def peers_of(self, node: Node) -> list[Node]:
        if node.role == "client":
            return [self.server_of(node)]
        return list(self.clients[self.places[node] :: len(self.servers)])
