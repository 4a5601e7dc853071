"""Finds two machines' addresses on the real link between them, and measures the link's rate.

The inventory is the user's file of hosts, which may give each one's address.
"""

import ipaddress

from lab.errors import MeasurementFailed, quote
from lab.machines import ports
from lab.machines.machine import Machine
from lab.programs import ip, iperf3
from lab.topology.nodes import Node
from scenarios.errors import InvalidInput
from scenarios.inventory import Host

_SECONDS = 3


def address_of(host: Host, machine: Machine, toward: str | None) -> str | None:
    """Returns the machine's address on the link, or None if it is not known.

    That is the inventory's address, or else the one at which SSH reached the machine. For the local
    machine it is the source address of the route to `toward`.
    """
    found = host.address or machine.ssh_address
    if not found and toward:
        found = ip.source_address(machine, toward)
    try:
        return str(ipaddress.ip_address(found or ""))
    except ValueError:
        return None


def device_of(machine: Machine, address: str) -> str:
    if not (device := ip.device_with_address(machine, address)):
        raise InvalidInput(f"{machine.name} has no address {address}. Correct it in the inventory.")
    return device


def measure(source: Node, sink: Node, towards_server: bool) -> float:
    """Returns TCP's rate in Mbit/s from `source` to `sink`, without a tunnel.

    The server listens in both directions, so one open port is enough.

    The rate is the receiver's, over the last three quarters of the bytes, which leaves out slow
    start.
    """
    client, server = (source, sink) if towards_server else (sink, source)
    listen = iperf3.receiver(server.address, server.port, _SECONDS)
    connect = ["iperf3", "-c", server.address, "-B", client.address, "-p", str(server.port), "-J"]
    connect += ["-t", str(_SECONDS), "-i", "0.1", "--connect-timeout", "5000"]
    with server.machine.spawn(listen) as listener:
        if not ports.await_listening(listener, server.port, 10 * server.machine.timeout_scale):
            why = iperf3.parse_report(listener.stdout).error or ""
            raise MeasurementFailed(f"iperf3 does not listen on {server.machine.name}:{quote(why)}")
        if not towards_server:
            connect.append("-R")
        done = client.machine.attempt(connect, _SECONDS + 20)
        report = iperf3.parse_report(done.stdout)
        if towards_server and not report.error:
            report = iperf3.parse_report(listener.result(10).stdout)
    total = max(report.totals, default=0)
    if report.error or not (rate := report.mbps_between(total // 4, total)):
        raise MeasurementFailed(
            f"{client.machine.name} cannot reach TCP port {server.port} of {server.machine.name} "
            f"at {server.address}:{quote(report.error or 'no traffic came')}\n"
            "Open some ports for TCP and UDP there, and name them in the inventory."
        )
    return rate
