"""Puts a host behind each server, to which the server forwards, translates and filters.

All of it is in the lab's own namespaces. With NAT the host has no route to the clients, so traffic
can flow only if it was translated. iperf3's sender opens its connection, so the host reaches each
client through a forwarded address. Those packets are tracked and translated like any other.
"""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lab.errors import Unsupported, quote
from lab.machines.machine import SUPERVISOR, Netns
from lab.programs.ip import run_ip
from lab.topology.nodes import Node, Topology
from lab.topology.steering import core_mask
from scenarios.scenario import Scenario

SERVER_ADDRESS, HOST_ADDRESS = "198.18.2.1", "198.18.2.2"
# The host's address is on a bridge, whose functions mark the host's work in a sampled stack.
HOST_DEVICE = "host0"
_DEVICE = "lan0"
_FORWARDED = ipaddress.ip_network("198.18.32.0/20")
_HARDWARE_ADDRESSES = "02:02:00:00:00:01", "02:02:00:00:00:02"


def forwarded_address(client_index: int) -> str:
    return str(_FORWARDED[client_index + 1])


def ruleset(scenario: Scenario, client_addresses: Sequence[str]) -> str:
    """Returns the server's rules for nft. No packet comes from the filtered addresses."""
    chains = {}
    if scenario.destination == "nat":
        pairs = (f"{forwarded_address(n)} : {each}" for n, each in enumerate(client_addresses))
        chains["nat hook postrouting priority 100"] = [f'oifname "{_DEVICE}" masquerade']
        chains["nat hook prerouting priority -100"] = [
            f'iifname "{_DEVICE}" dnat to ip daddr map {{ {", ".join(pairs)} }}'
        ]
    if scenario.firewall_rules:
        chains["filter hook forward priority 0"] = [
            f"ip saddr 203.0.113.{n % 256} tcp dport {n + 1} drop"
            for n in range(scenario.firewall_rules)
        ]
    texts = (
        "\n".join([f"chain {kind.split()[2]} {{", f"type {kind};", *rules, "}"])
        for kind, rules in chains.items()
    )
    return "\n".join(["table ip ovpnlab {", *texts, "}", ""]) if chains else ""


def load_rules(server: Node, rules: str) -> None:
    with server.machine.scratch_file("rules", rules.encode()) as file:
        done = server.machine.attempt(["nft", "-f", file], 60, server.netns)
    if done.code:
        raise Unsupported(
            f"The kernel of {server.machine.name} refused the gateway's rules:"
            f"{quote(done.stderr, 3)}\nThey need nftables with NAT. Or use --destination server."
        )


def _host_cores(server: Node, topology: Topology) -> tuple[int, ...]:
    """Returns the cores for a server's host: any but the server's own, if its machine has such."""
    own = server.traffic_cores or (server.cores.traffic,)
    if set(own).isdisjoint(server.cores.of_tunnel):
        return own
    beside = (each for each in topology.clients if each.machine is server.machine)
    return next(((client.cores.traffic,) for client in beside), own)


def _steer(server: Node, netns: Netns, cores: Sequence[int]) -> None:
    command = [SUPERVISOR, "steer", _DEVICE, core_mask(cores)]
    if (done := server.machine.attempt(command, netns=netns)).code:
        raise Unsupported(
            f"{server.machine.name} cannot keep the host's work off the server's core:"
            f"{quote(done.stderr)}\nThat needs a kernel with RPS. Or use --destination server."
        )


def _connect(server: Node, host: Netns, cores: Sequence[int], mtu: int) -> None:
    """Joins the two by a veth pair that carries no packet of its own accord, not even ARP."""
    machine, (own, hosts) = server.machine, _HARDWARE_ADDRESSES
    run_ip(
        machine,
        server.netns,
        "make the link behind the server",
        f"link add {_DEVICE} address {own} mtu {mtu} type veth peer name {_DEVICE} mtu {mtu} "
        f"netns {host.path}",
        f"link set {_DEVICE} addrgenmode none",
        f"link set {_DEVICE} up",
        f"address add {SERVER_ADDRESS}/24 dev {_DEVICE}",
        f"neighbour add {HOST_ADDRESS} lladdr {hosts} dev {_DEVICE}",
    )
    run_ip(
        machine,
        host,
        "make the host behind the server, which needs the kernel's bridge",
        f"link add {HOST_DEVICE} address {hosts} mtu {mtu} type bridge mcast_snooping 0",
        *(f"link set {device} addrgenmode none" for device in (_DEVICE, HOST_DEVICE)),
        f"link set {_DEVICE} master {HOST_DEVICE} up",
        *(f"link set {device} up" for device in ("lo", HOST_DEVICE)),
        f"address add {HOST_ADDRESS}/24 dev {HOST_DEVICE}",
        f"neighbour add {SERVER_ADDRESS} lladdr {own} dev {HOST_DEVICE}",
    )
    machine.put("/proc/sys/net/ipv4/ip_forward", b"1", netns=server.netns)
    if set(cores) != {server.cores.tunnel}:
        _steer(server, server.netns, [server.cores.tunnel])
        _steer(server, host, cores)


@contextmanager
def with_hosts(topology: Topology, scenario: Scenario) -> Iterator[Topology]:
    """Yields the topology with a host behind each server, if the scenario has one. The routes and
    the rules depend on the tunnel's addresses, and `PayloadWorkload` adds them."""
    if scenario.destination == "server":
        yield topology
        return
    with ExitStack() as stack:
        servers = []
        for server in topology.servers:
            host, cores = stack.enter_context(server.machine.netns()), _host_cores(server, topology)
            _connect(server, host, cores, scenario.inner_mtu)
            elsewhere = cores if cores != (server.cores.traffic,) else server.traffic_cores
            servers.append(replace(server, host=host, traffic_cores=elsewhere))
        yield replace(topology, servers=tuple(servers))
