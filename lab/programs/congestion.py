"""TCP's congestion controls on a machine."""

from collections.abc import Iterable
from functools import cache

from lab.errors import Unsupported, quote
from lab.machines.machine import SUPERVISOR, Machine, Netns
from lab.programs import ip


@cache
def check(machine: Machine, name: str) -> None:
    """Asking a route for one loads its module, and is not held to the list that users may pick."""
    if ip.refusal(machine, "route", "add", "unreachable", "198.18.0.1", "congctl", name):
        offered = quote(machine.text("/proc/sys/net/ipv4/tcp_available_congestion_control"), 1)
        raise Unsupported(
            f"The kernel of {machine.name} has no congestion control {name}. It has loaded: "
            f"{', '.join(offered.split())}. Choose one of those, or `default`."
        )


def choose_by_route(
    machine: Machine, netns: Netns, device: str, peers: Iterable[str], name: str
) -> None:
    """Connections with these peers then use it from their first packet. A socket that changes to
    it later keeps the pacing that BBR turned on, if that is the machine's default."""
    routes = (f"route replace {peer} dev {device} congctl {name}" for peer in peers)
    ip.run_ip(machine, netns, f"choose the congestion control {name}", *routes)


def choose_for_process(machine: Machine, pid: int, name: str) -> None:
    """For a process in the machine's own namespace, whose routes must stay as they are."""
    if machine.text("/proc/sys/net/ipv4/tcp_congestion_control").strip() == name:
        return
    check(machine, name)
    machine.require(f"choose the congestion control {name}", [SUPERVISOR, "congestion", pid, name])
