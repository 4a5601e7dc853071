"""Keeps an OpenVPN tunnel busy between its windows, and proves that it never rested.

An end goes on polling its TLS session only while it sends a packet in every second of its
calendar. Each end gets packets of its own to send, so no delay or loss on the link can end that.
"""

import math
import re
from contextlib import ExitStack

from lab.errors import MeasurementFailed
from lab.machines.machine import SUPERVISOR, Process
from lab.topology.crowd import CROWD_NICENESS
from lab.topology.nodes import Node, Topology
from lab.tunnels.polling import POLLING_SECONDS
from scenarios.scenario import Scenario

TRICKLE_SECONDS = 0.25  # between two packets to the same peer


def longest_rest_seconds(report: str, last_control: float) -> int | None:
    """Returns the longest pause in the supervisor's report that could end the polling. That began
    anew with the handshake's last control packet, so what came earlier does not count."""
    pauses = (
        int(seen) - max(int(began), math.floor(last_control))
        for began, seen in re.findall(r"(?m)^(\d{1,15}) (\d{1,15})\n", report)
    )
    return max((seconds for seconds in pauses if seconds >= POLLING_SECONDS), default=None)


class Trickles(ExitStack):
    def __init__(self, scenario: Scenario, topology: Topology, device: str) -> None:
        super().__init__()
        self._topology, self._over_tcp = topology, scenario.proto == "tcp"
        self._processes: dict[Node, Process] = {}
        # An OpenVPN that waits for its TCP socket or for a login script reads nothing meanwhile.
        # A user's does the same, so there the lab answers only for its own packets.
        has_a_line = topology.line or topology.measured_mbps
        waits = scenario.logins_block or (self._over_tcp and has_a_line)
        self._device = "-" if waits else device

    def start(self, node: Node) -> None:
        """It may start before the node's OpenVPN does. A second call does nothing."""
        if node in self._processes:
            return
        topology = self._topology
        command: list[str | int] = [SUPERVISOR, "trickle", round(TRICKLE_SECONDS * 1e9)]
        # Nagle's algorithm would hold a call's next packet behind one that nobody answers.
        command.append("request" if self._over_tcp and node.role == "client" else "reply")
        command.append("-" if topology.is_one_of_many(node) else self._device)
        command += map(topology.inner_address, topology.peers_of(node))
        # For many clients it would take a part of the server's core.
        cores = [node.cores.traffic] if len(topology.clients) > 1 else []
        nice = CROWD_NICENESS if topology.is_one_of_many(node) else -20
        self._processes[node] = node.machine.spawn(command, node.netns, cores, nice=nice)
        self.callback(self._processes[node].abandon)

    def check(self) -> None:
        for process in self._processes.values():
            if process.ended:
                raise MeasurementFailed(f"The traffic that keeps the tunnel busy {process.fate()}.")

    def rest_seconds(self, node: Node, last_control: float) -> int | None:
        """Many clients only load the server, so a rest of theirs changes no figure that counts."""
        if node not in self._processes or self._topology.is_one_of_many(node):
            return None
        return longest_rest_seconds(self._processes[node].stdout, last_control)
