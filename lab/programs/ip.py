"""iproute2's `ip`."""

import re

from lab.machines.machine import Machine, Netns


def run_ip(machine: Machine, netns: Netns | None, purpose: str, *commands: str) -> None:
    with machine.scratch_file("ip", "\n".join([*commands, ""]).encode()) as batch:
        machine.require(purpose, ["ip", "-batch", batch], netns)


def move_tun_device(machine: Machine, name: str, netns: Netns) -> None:
    """Out of the machine's own namespace."""
    run_ip(machine, None, "move the tun device", f"link set {name} netns {netns.path}")


def refusal(machine: Machine, *words: str) -> str | None:
    """Tries a command in a namespace that is then thrown away, and says why it failed."""
    with machine.netns() as netns:
        done = machine.attempt(["ip", *words], netns=netns)
    return (done.stderr or "(it said nothing)") if done.code else None


def kind_of(machine: Machine, netns: Netns | None, device: str) -> str | None:
    """As the kernel tells it: `tun`, `veth`, `wireguard`."""
    said = machine.attempt(["ip", "-details", "-json", "link", "show", device], netns=netns).stdout
    found = re.search(r'"info_kind": ?"([\w-]+)"', said)
    return found[1] if found else None
