"""Expands a runner's topology to many clients and several servers.

On a link that the lab made, each node gets a namespace with a macvlan device on its side of that
link, so all share the line. On a real link they share their machine's address, as they would behind
a NAT router.

A node is the place where one client or server runs: a machine, a network namespace and cores.
`given` is the runner's topology, whose nodes hold the link's devices. Of a node's cores, `tunnel`
runs its tunnel process, `traffic` runs its traffic generator, and `every` lists all that it may
use.
"""

import ipaddress
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from lab.machines import memory
from lab.programs.ip import run_ip
from lab.topology.gateway import with_hosts
from lab.topology.kernel_line import most_segments
from lab.topology.nodes import Node, Topology
from lab.topology.steering import Steering
from scenarios.scenario import Role, Scenario

_DEVICE = "own0"
_NETWORKS = {4: ipaddress.ip_network("198.18.16.0/20"), 6: ipaddress.ip_network("2001:2:0:1::/64")}
_FIRST_ADDRESS: dict[Role, int] = {"server": 1, "client": 257}

# The memory for one client, including its namespace, its pair of iperf3 processes and a margin.
# `make bench ONLY=many-clients` checks it.
BYTES_PER_CLIENT = 8 << 20
# Hundreds of busy clients would otherwise delay the process that must read their counters on time.
CROWD_NICENESS = 19
# The scheduler gives the first client this many times the weight of all clients at that niceness.
_FIRST_CLIENTS_WEIGHT, _WEIGHT_PER_NICE_LEVEL = 8, 1.25


def niceness_of(node: Node, topology: Topology, scenario: Scenario) -> int:
    """Returns the nice value for a node's tunnel process and its pings.

    The first of many clients carries the call, so it must not wait for a core behind the others.
    But if its traffic has no fixed rate, a higher priority would give it more than its share.
    Its priority is bounded, so that the others still run if it alone could fill the core.
    """
    if not topology.is_one_of_many(node):
        return 0
    has_rate = scenario.client_mbps or scenario.traffic == "mix"
    if node is not topology.clients[0] or not has_rate:
        return CROWD_NICENESS
    levels = math.log(_FIRST_CLIENTS_WEIGHT * len(topology.clients), _WEIGHT_PER_NICE_LEVEL)
    return max(CROWD_NICENESS - round(levels), -20)


@contextmanager
def spread(given: Topology, scenario: Scenario) -> Iterator[Topology]:
    """Yields a topology with a node for every end, each receiving packets on its own core.

    `given` has one node for each machine, which is all that a scenario with one client needs.

    Steering moves the kernel's receive work to those cores. The topology also gets its packet
    counts, and the reason if it could not be set up.
    """
    with (
        _crowd(given, scenario) if scenario.clients > 1 else nullcontext(given) as alone,
        with_hosts(alone, scenario) as topology,
        Steering(given, topology, scenario) as steering,
    ):
        steering.start()
        yield replace(
            topology, packets_by_end=steering.packets_by_end, not_steered=steering.refusal
        )


@contextmanager
def _crowd(given: Topology, scenario: Scenario) -> Iterator[Topology]:
    """Yields a topology in which every client and server has a network namespace of its own."""
    for node in given.clients:
        count = len(range(0, scenario.clients, len(given.clients)))
        memory.require(node.machine, count * BYTES_PER_CLIENT, f"{count:,} clients")
    with ExitStack() as stack:
        nodes = [
            replace(node, netns=stack.enter_context(node.machine.netns()))
            for node in _placed(given, scenario)
        ]
        if given.servers[0].on_real_link:
            for node in nodes:
                run_ip(node.machine, node.netns, "prepare a namespace", "link set lo up")
            yield Topology.of(nodes, given.link, given.line)
            return
        nodes = [
            replace(node, device=_DEVICE, address=_address(node, scenario.ip)) for node in nodes
        ]
        topology = Topology.of(nodes, given.link, given.line)
        _attach_to_link(given, topology)
        yield topology


def _placed(given: Topology, scenario: Scenario) -> list[Node]:
    """Returns a node for each client and server, with its cores assigned.

    Each server gets a core to itself, as far as there are enough. The clients and the traffic run
    on the cores that the servers leave.

    The clients are dealt out in turn to the client machines, and on each to its cores. Only the
    first keeps the relay, the process that emulates the line, so that it is counted once.
    """
    server = given.servers[0]
    taken = server.cores.every[: scenario.servers * scenario.cores_per_end]
    left = tuple(core for core in server.cores.every if core not in taken)
    pools = {}
    for node in given.clients:
        together = node.machine.boot_id == server.machine.boot_id
        pools[node] = tuple(dict.fromkeys(node.cores.every + (left if together else ())))
    beside = [
        pool for node, pool in pools.items() if node.machine.boot_id == server.machine.boot_id
    ]
    traffic = beside[0] if beside else left or taken

    nodes = []
    for index in range(scenario.clients):
        turn, host = divmod(index, len(given.clients))
        node = given.clients[host]
        core = pools[node][turn % len(pools[node])]
        cores = replace(node.cores, tunnel=core, traffic=core, further=())
        relay = None if index else node.relay
        nodes.append(replace(node, id=f"client-{index + 1}", cores=cores, relay=relay))
    for index in range(scenario.servers):
        nodes.append(
            replace(
                given.servers[index % len(given.servers)],
                id="server" if scenario.servers == 1 else f"server-{index + 1}",
                cores=replace(server.cores, tunnel=taken[index % len(taken)], traffic=traffic[0]),
                traffic_cores=traffic,
            )
        )
    return nodes


def _number(node: Node) -> int:
    """Returns the host part of the node's address on the link."""
    return _FIRST_ADDRESS[node.role] + int(node.id.partition("-")[2] or 1) - 1


def _address(node: Node, ip: int) -> str:
    return str(_NETWORKS[ip][_number(node)])


def _hardware_address(node: Node) -> str:
    """Returns a MAC address that differs between tunnels too, since guests share one bridge."""
    parts = node.netns.fd >> 8, node.netns.fd & 0xFF, _number(node) >> 8, _number(node) & 0xFF
    return "02:01:" + ":".join(f"{part & 0xFF:02x}" for part in parts)


def _attach_to_link(given: Topology, topology: Topology) -> None:
    """Gives each node a macvlan device on the link, an address, and static neighbour entries."""
    link, network = topology.link, _NETWORKS[topology.link.ip]
    for hub in given.nodes:
        devices = (
            f"link add link {hub.device} name {_DEVICE} address {_hardware_address(node)} "
            f"netns {node.netns.path} type macvlan"
            for node in topology.of_role(hub.role)
        )
        run_ip(hub.machine, hub.netns, "make macvlan devices, as many clients need", *devices)
    first = topology.clients[0]
    for node in topology.nodes:
        # The clients that only log in run in the first client's namespace, and reach every server.
        peers = {*topology.peers_of(node), *(topology.servers if node is first else ())}
        peers |= {first} if node.role == "server" else set()
        commands = ["link set lo up"]
        # An emulated line may need the kernel's GSO packets to be small.
        if segments := most_segments(link, node.role):
            commands.append(f"link set {_DEVICE} gso_max_segs {segments}")
        prefix = f"{network.prefixlen}{' nodad' if link.ip == 6 else ''}"
        commands += [f"link set {_DEVICE} up", f"address add {node.address}/{prefix} dev {_DEVICE}"]
        for peer in peers:
            # Static entries avoid the kernel's limit of 1,024 learned ones over all namespaces.
            commands.append(
                f"neighbour add {peer.address} lladdr {_hardware_address(peer)} dev {_DEVICE}"
            )
            if link.congestion:
                commands.append(f"route add {peer.address} dev {_DEVICE} congctl {link.congestion}")
        run_ip(node.machine, node.netns, "join the link", *commands)
