"""Checks and selects TCP congestion control algorithms on a machine."""

from functools import cache

from lab.errors import Unsupported, quote
from lab.machines.machine import SUPERVISOR, Machine
from lab.programs import ip


@cache
def check(machine: Machine, name: str) -> None:
    """Raises Unsupported if the kernel lacks this congestion control.

    It tries the name in a route, because that loads the module and is not limited by
    net.ipv4.tcp_allowed_congestion_control.
    """
    if ip.refusal(machine, "route", "add", "unreachable", "198.18.0.1", "congctl", name):
        offered = quote(machine.text("/proc/sys/net/ipv4/tcp_available_congestion_control"), 1)
        raise Unsupported(
            f"The kernel of {machine.name} has no congestion control {name}. It has loaded: "
            f"{', '.join(offered.split())}. Choose one of those, or `default`."
        )


def choose_for_process(machine: Machine, pid: int, name: str) -> None:
    """Sets the congestion control on the sockets of a running process.

    This is for a process in the machine's own namespace, whose routes must not change.
    """
    if machine.text("/proc/sys/net/ipv4/tcp_congestion_control").strip() == name:
        return
    check(machine, name)
    machine.require(f"choose the congestion control {name}", [SUPERVISOR, "congestion", pid, name])
