"""Lists the ports that are open in a network namespace."""

import re

from lab.controller.suspension import awake_seconds
from lab.machines.machine import Machine, Process

# Patterns for socket states in /proc/net/tcp and udp: 0A is listening, 01 is established, and 07 is
# an unconnected UDP socket. Connections that have ended are in other states.
_LISTENING, _ANY_USE = "0A", "0[17A]"


def _in_state(machine: Machine, pid: int | str, tables: tuple[str, ...], state: str) -> set[int]:
    text = "\n".join(machine.text(f"/proc/{pid}/net/{table}") for table in tables)
    return {int(port, 16) for port in re.findall(rf"\d: \w+:([0-9A-F]{{4}}) \S+ {state} ", text)}


def in_use(machine: Machine) -> set[int]:
    """Returns the TCP and UDP ports in use in the machine's own network namespace."""
    return _in_state(machine, "self", ("tcp", "tcp6", "udp", "udp6"), _ANY_USE)


def listening(process: Process) -> set[int]:
    """Returns the TCP ports that are listening in the network namespace of the process."""
    return _in_state(process.machine, process.pid, ("tcp", "tcp6"), _LISTENING)


def await_listening(process: Process, port: int, seconds: float) -> bool:
    """Waits for a TCP port to listen. Returns False if the process ends or the time runs out."""
    deadline = awake_seconds() + seconds
    while port not in listening(process):
        if process.wait(0.02) or awake_seconds() > deadline:
            return False
    return True
