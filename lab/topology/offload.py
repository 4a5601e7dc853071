"""Keeps the traffic on fast cores under DCO, where the kernel encrypts on the core that sends."""

from dataclasses import replace

from lab.machines import core_choice, cpus
from lab.topology.cores import without_traffic_core
from lab.topology.nodes import Node, Topology


def _with_fast_traffic_core(node: Node) -> Node:
    """Returns the node with its traffic on the tunnel's core, if that is the faster. Cores of equal
    speed are of one kind, and a lower kind is faster."""
    kinds = core_choice.kinds_of(cpus.layout_of(node.machine))
    if kinds[node.cores.traffic] <= kinds[node.cores.tunnel]:
        return node
    return replace(node, cores=without_traffic_core(node.cores))


def move_traffic_off_slower_cores(topology: Topology) -> Topology:
    """Moves each iperf3 to the core of the idle OpenVPN, if its own core is of a slower kind."""
    clients, servers = (
        tuple(map(_with_fast_traffic_core, n)) for n in (topology.clients, topology.servers)
    )
    return replace(topology, clients=clients, servers=servers)
