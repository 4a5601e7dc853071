"""Keeps the traffic on fast cores under DCO, where the kernel encrypts on the core that sends."""

from dataclasses import replace

from lab.machines import core_choice, cpus
from lab.topology.cores import without_traffic_core
from lab.topology.nodes import Node, Topology


def _placed(node: Node) -> Node:
    kinds = core_choice.kinds_of(cpus.layout_of(node.machine))
    if kinds[node.cores.traffic] <= kinds[node.cores.tunnel]:
        return node
    return replace(node, cores=without_traffic_core(node.cores))


def move_traffic_off_slower_cores(topology: Topology) -> Topology:
    """Moves each iperf3 to the core of the idle OpenVPN, if its own core is of a slower kind."""
    clients, servers = (tuple(map(_placed, n)) for n in (topology.clients, topology.servers))
    return replace(topology, clients=clients, servers=servers)
