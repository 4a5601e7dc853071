"""Links between namespaces, and their shaping. Only interfaces that the lab made come here."""

from collections.abc import Iterator
from contextlib import contextmanager

from lab.errors import Unsupported, quote
from lab.machines.machine import Machine, Netns
from scenarios.scenario import ROLES, Role, Scenario

DEVICE = "link0"

# From the ranges set aside for benchmarks (RFC 2544, RFC 5180).
_ADDRESSES = {
    4: {"server": "198.18.0.1", "client": "198.18.0.2"},
    6: {"server": "2001:2::1", "client": "2001:2::2"},
}
_QUEUE_SECONDS = 0.02
_ETHERNET_HEADER_BYTES = 14


def address_of(role: Role, scenario: Scenario) -> str:
    return _ADDRESSES[scenario.ip][role]


def run_ip(machine: Machine, netns: Netns | None, purpose: str, *commands: str) -> None:
    with machine.scratch_file("ip", "\n".join([*commands, ""]).encode()) as batch:
        machine.require(purpose, ["ip", "-batch", batch], netns)


def configure(machine: Machine, netns: Netns, role: Role, scenario: Scenario) -> None:
    prefix = "64 nodad" if scenario.ip == 6 else "24"
    run_ip(
        machine,
        netns,
        f"give the link an IPv{scenario.ip} address",
        "link set lo up",
        f"link set {DEVICE} mtu {scenario.link_mtu} up",
        f"address add {address_of(role, scenario)}/{prefix} dev {DEVICE}",
    )
    for kind, settings in queueing(scenario):
        done = machine.attempt(
            ["tc", "qdisc", "add", "dev", DEVICE, *settings.split()], netns=netns
        )
        if done.code:
            keys = "link_delay_ms and link_loss_percent" if kind == "netem" else "link_mbps"
            raise Unsupported(
                f"The kernel of {machine.name} has no {kind}, which {keys} need:"
                f"{quote(done.stderr)}\nLoad the sch_{kind} module, or use --runner qemu."
            )


def queueing(scenario: Scenario) -> list[tuple[str, str]]:
    """Each end shapes what it sends: first the rate with its short queue, then the wire."""
    steps = []
    frame = scenario.link_mtu + _ETHERNET_HEADER_BYTES
    rate = scenario.link_mbps and scenario.link_mbps * 1e6 / 8
    if scenario.link_delay_ms or scenario.link_loss_percent:
        # The limit holds what is in flight, which the default of 1000 packets would cap.
        settings = f"delay {scenario.link_delay_ms:f}ms loss {scenario.link_loss_percent:f}%"
        steps.append(("netem", f"root handle 1: netem {settings} limit 1000000"))
    if rate:
        burst, limit = max(3 * frame, rate / 250), max(32 * frame, rate * _QUEUE_SECONDS)
        place = "parent 1:1" if steps else "root"
        steps.append(
            ("tbf", f"{place} tbf rate {rate * 8:.0f}bit burst {burst:.0f} limit {limit:.0f}")
        )
    return steps


@contextmanager
def linked_namespaces(machine: Machine, scenario: Scenario) -> Iterator[dict[Role, Netns]]:
    with machine.netns() as client, machine.netns() as server:
        pair = f"link add {DEVICE} type veth peer name {DEVICE} netns {server.path}"
        machine.require("make a veth pair", ["ip", *pair.split()], client)
        spaces = dict(zip(ROLES, (client, server), strict=True))
        for role, netns in spaces.items():
            configure(machine, netns, role, scenario)
        yield spaces
