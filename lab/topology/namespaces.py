"""Links between namespaces, and their shaping. Only interfaces that the lab made come here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lab.errors import Unsupported, quote
from lab.machines.machine import Machine, Netns
from lab.programs.ip import run_ip
from lab.topology import cores
from lab.topology.link import DEVICE, Link
from lab.topology.nodes import Node, Topology
from scenarios.scenario import ROLES, Role, Scenario

# From the ranges set aside for benchmarks (RFC 2544, RFC 5180).
_ADDRESSES = {
    4: {"server": "198.18.0.1", "client": "198.18.0.2"},
    6: {"server": "2001:2::1", "client": "2001:2::2"},
}


def address_of(role: Role, link: Link) -> str:
    return _ADDRESSES[link.ip][role]


def configure(machine: Machine, netns: Netns, address: str, link: Link) -> None:
    prefix = "64 nodad" if link.ip == 6 else "24"
    run_ip(
        machine,
        netns,
        f"give the link an IPv{link.ip} address",
        "link set lo up",
        f"link set {DEVICE} mtu {link.mtu} up",
        f"address add {address}/{prefix} dev {DEVICE}",
    )
    for kind, settings in _queueing(link):
        command = ["tc", "qdisc", "add", "dev", DEVICE, *settings.split()]
        if (done := machine.attempt(command, netns=netns)).code:
            keys = "link_delay_ms and link_loss_percent" if kind == "netem" else "link_mbps"
            raise Unsupported(
                f"The kernel of {machine.name} has no {kind}, which {keys} need:"
                f"{quote(done.stderr)}\nLoad the sch_{kind} module, or use --runner qemu."
            )


def _queueing(link: Link) -> list[tuple[str, str]]:
    """Each end shapes what it sends: first the rate with its short queue, then the wire."""
    steps = []
    if link.delay_ms or link.loss_percent:
        # The limit holds what is in flight, which the default of 1000 packets would cap.
        settings = f"delay {link.delay_ms:f}ms loss {link.loss_percent:f}%"
        steps.append(("netem", f"root handle 1: netem {settings} limit 1000000"))
    if rate := link.bytes_per_second:
        burst, limit = max(3 * link.frame_bytes, rate / 250), rate * link.queue_seconds
        place = "parent 1:1" if steps else "root"
        steps.append(
            ("tbf", f"{place} tbf rate {rate * 8:.0f}bit burst {burst:.0f} limit {limit:.0f}")
        )
    return steps


@contextmanager
def veth_pair(machine: Machine, link: Link) -> Iterator[dict[Role, Netns]]:
    with machine.netns() as client, machine.netns() as server:
        pair = f"link add {DEVICE} type veth peer name {DEVICE} netns {server.path}"
        machine.require("make a veth pair", ["ip", *pair.split()], client)
        spaces = dict(zip(ROLES, (client, server), strict=True))
        for role, netns in spaces.items():
            configure(machine, netns, address_of(role, link), link)
        yield spaces


@contextmanager
def on_one_machine(
    machine: Machine, scenario: Scenario, usable: Sequence[int]
) -> Iterator[Topology]:
    placements, link = cores.for_both_ends(usable), Link.of(scenario)
    with veth_pair(machine, link) as spaces:
        nodes = [
            Node(
                id=role,
                role=role,
                machine=machine,
                netns=spaces[role],
                address=address_of(role, link),
                cores=placements[role],
                openvpn=scenario.end(role).openvpn,
                mask_openssl=scenario.end(role).cpu != "host",
            )
            for role in ROLES
        ]
        yield Topology.of(nodes, link)
