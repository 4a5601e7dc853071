"""Connects many OpenVPN clients, and records the time and the server memory that this takes."""

import time
from collections.abc import Mapping

from analysis.formats.crowd import CrowdRecord, Dropout
from lab.controller.progress import Progress
from lab.machines import memory
from lab.machines.channel import poll_until
from lab.programs import openvpn_log
from lab.topology.nodes import Node
from lab.tunnels.openvpn_ends import OpenVpnEnds
from lab.tunnels.tls_polling import TlsPolling

# More handshakes at once would overflow the server's socket buffer, and each lost packet delays its
# client by 2 s.
_CONNECTING_AT_ONCE = 16
_CLIENTS_PER_PROGRESS_NOTE = 100
_EXIT_SECONDS = 30


class OpenVpnCrowd:
    def __init__(self, ends: OpenVpnEnds, polling: TlsPolling) -> None:
        self._ends, self._polling = ends, polling
        self._topology, self._processes = ends.topology, ends.processes
        self._connect_seconds = 0.0
        self._added_server_bytes = 0

    def connect(self, progress: Progress) -> None:
        """Starts the clients a few at a time, until all have logged in. The servers must run.

        `keep_busy` starts the trickle of packets that a busy tunnel needs at each end. The time
        taken and the servers' growth in memory are kept for `record`.
        """
        ends, processes, clients = self._ends, self._processes, self._topology.clients
        for server in self._topology.servers:
            ends.identify_process(server)
            self._polling.keep_busy(server)
        processes.callback(self._await_exits)
        bytes_without_clients = self._server_bytes()
        began, connecting, connected = time.monotonic(), list[Node](), 0
        while connected < len(clients):
            for client in clients[connected + len(connecting) : connected + _CONNECTING_AT_ONCE]:
                self._polling.keep_busy(client)
                ends.spawn(client)
                connecting.append(client)
            left = processes.wait_for_any(
                connecting,
                lambda client: openvpn_log.LOGGED_IN in processes.by_node[client].output.stdout,
                "The clients did not connect",
            )
            for client in (each for each in connecting if each not in left):
                ends.move_device_into_namespace(client)
                if (connected := connected + 1) % _CLIENTS_PER_PROGRESS_NOTE == 0:
                    progress.note(f"{connected:,} of {len(clients):,} clients are connected")
            connecting = left
        self._connect_seconds = time.monotonic() - began
        self._added_server_bytes = max(self._server_bytes() - bytes_without_clients, 0)

    def _await_exits(self) -> None:
        """Waits while the kernel removes the clients' devices, which would disturb other trials."""
        clients = [each for node, each in self._processes.by_node.items() if node.role == "client"]
        poll_until(lambda: all(process.ended for process in clients), _EXIT_SECONDS, 0.05)

    def _server_bytes(self) -> int:
        servers = self._topology.servers
        return sum(memory.own_bytes(node.machine, self._processes.pid(node)) for node in servers)

    def record(self, dropouts: Mapping[Node, str]) -> CrowdRecord:
        """Returns the crowd's figures for a trial. `dropouts` has the clients that ended or carried
        nothing, each with the reason."""
        clients = self._topology.clients
        return CrowdRecord(
            connect_seconds=self._connect_seconds,
            bytes_per_client=self._added_server_bytes / len(clients),
            renegotiations=sum(map(openvpn_log.renegotiations, map(self._processes.log, clients))),
            dropouts=[Dropout(client=node.id, reason=why) for node, why in dropouts.items()],
        )
