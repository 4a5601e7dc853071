"""Builds links between network namespaces. It configures only interfaces that the lab made.

The relay is the lab's process that emulates a line, by copying frames between two tap devices. A
place is a machine and a network namespace on it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from lab.machines.machine import Machine, Netns
from lab.programs import congestion
from lab.programs.ip import run_ip
from lab.topology import cores, kernel_line
from lab.topology.kernel_line import KernelLine, Place
from lab.topology.line import Line
from lab.topology.link import DEVICE, Link
from lab.topology.nodes import Node, Topology
from lab.topology.relay import RelayLine
from scenarios.scenario import ROLES, Role, Scenario, peer_of

# These addresses are from the ranges reserved for benchmarks (RFC 2544, RFC 5180).
_ADDRESSES = {
    4: {"server": "198.18.0.1", "client": "198.18.0.2"},
    6: {"server": "2001:2::1", "client": "2001:2::2"},
}


def address_of(role: Role, link: Link) -> str:
    return _ADDRESSES[link.ip][role]


def configure(machine: Machine, netns: Netns, address: str, link: Link, *more: str) -> None:
    """Brings the link's device up with its address. `more` holds further commands for `ip`."""
    prefix = "64 nodad" if link.ip == 6 else "24"
    run_ip(
        machine,
        netns,
        f"give the link an IPv{link.ip} address",
        "link set lo up",
        f"link set {DEVICE} mtu {link.mtu} up",
        f"address add {address}/{prefix} dev {DEVICE}",
        *more,
    )


def _hardware_address(role: Role, number: int) -> str:
    return f"02:00:00:{number >> 8:02x}:{number & 0xFF:02x}:{1 + ROLES.index(role):02x}"


def configure_pair(places: Mapping[Role, Place], link: Link, number: int = 0) -> None:
    """Configures both ends of a link, with fixed MAC addresses and static neighbour entries.

    Links that share a bridge must differ in `number`, which must be below 65,536.
    """
    for role, (machine, netns) in places.items():
        peer = address_of(peer_of(role), link)
        # Without a static entry, a lost ARP or neighbour request would stop traffic for a second.
        more = [
            f"link set {DEVICE} address {_hardware_address(role, number)}",
            f"neighbour add {peer} lladdr {_hardware_address(peer_of(role), number)} dev {DEVICE}",
        ]
        if link.congestion:
            congestion.check(machine, link.congestion)
            more.append(f"route add {peer} dev {DEVICE} congctl {link.congestion}")
        configure(machine, netns, address_of(role, link), link, *more)


def needs_relay(scenario: Scenario, machines: Iterable[Machine]) -> bool:
    """Tells whether the line must be the lab's relay instead of the kernel's qdiscs.

    Unless the scenario chooses, it must if a key asks for what only the relay can do, or if a
    kernel lacks a qdisc.
    """
    if scenario.link_engine != "auto":
        return scenario.link_engine == "relay"
    kinds = kernel_line.kinds_for(Link.of(scenario))
    lacking = (kernel_line.refusal(machine, kind) for machine in machines for kind in kinds)
    return bool(scenario.relay_keys) or any(lacking)


def role_with_relay(scenario: Scenario, machines: Iterable[Machine]) -> Role | None:
    """Returns the end at which the relay runs, or None if no relay is needed.

    The receiver is the busier end, so the relay runs at the sender. With many clients it runs at
    the clients, so that the server keeps its core to itself.
    """
    if not needs_relay(scenario, machines):
        return None
    return "client" if scenario.clients > 1 else scenario.senders()[0]


def shaped(places: Mapping[Role, Place], link: Link) -> Line | None:
    """Adds the qdiscs that the link needs and returns their line, or None if it needs none."""
    return KernelLine(link, places) if kernel_line.kinds_for(link) else None


@contextmanager
def _two_namespaces(machine: Machine) -> Iterator[dict[Role, Netns]]:
    with machine.netns() as client, machine.netns() as server:
        yield {"client": client, "server": server}


@contextmanager
def veth_pair(machine: Machine, link: Link) -> Iterator[dict[Role, Netns]]:
    """Yields two new namespaces joined by a veth pair that has addresses but no qdiscs yet."""
    with _two_namespaces(machine) as spaces:
        pair = f"link add {DEVICE} type veth peer name {DEVICE} netns {spaces['server'].path}"
        machine.require("make a veth pair", ["ip", *pair.split()], spaces["client"])
        configure_pair({role: (machine, netns) for role, netns in spaces.items()}, link)
        yield spaces


@contextmanager
def on_one_machine(
    machine: Machine, scenario: Scenario, usable: Sequence[int]
) -> Iterator[Topology]:
    """Yields a topology with both ends on one machine, joined by a veth pair or by the relay."""
    placements = cores.for_both_ends(usable[:1] if scenario.meter.shares_one_core else usable)
    link = Link.of(scenario)
    relay_role = role_with_relay(scenario, [machine])
    line: Line | None
    with ExitStack() as stack:
        if relay_role:
            spaces, core = (
                stack.enter_context(_two_namespaces(machine)),
                placements[relay_role].spare,
            )
            line = relay = stack.enter_context(
                RelayLine(machine, spaces, link, core, scenario.link_seed)
            )
            relay.await_ready()
            configure_pair({role: (machine, netns) for role, netns in spaces.items()}, link)
        else:
            spaces = stack.enter_context(veth_pair(machine, link))
            line = shaped({role: (machine, netns) for role, netns in spaces.items()}, link)
        nodes = [
            Node(
                id=role,
                role=role,
                machine=machine,
                netns=spaces[role],
                address=address_of(role, link),
                cores=placements[role],
                openvpn_program=scenario.end(role).build.text,
                hides_aes_from_openssl=scenario.end(role).cpu != "host",
                relay=line.relay if line and role == relay_role else None,
            )
            for role in ROLES
        ]
        yield Topology.of(nodes, link, line)
