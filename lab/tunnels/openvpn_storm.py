"""Restarts the servers, and times the storm of logins with which all clients come back."""

import signal
from collections.abc import Mapping

from analysis.formats.crowd import Storm
from analysis.statistics.percentiles import median_and_p99
from lab.machines.channel import poll_until
from lab.machines.machine import Process
from lab.programs import openvpn_log
from lab.topology.nodes import Node
from lab.tunnels.openvpn_ends import OpenVpnEnds

_LONGEST_STORM_SECONDS = 120
_EXIT_SECONDS = 30


class LoginStorm:
    def __init__(self, ends: OpenVpnEnds, over_tcp: bool) -> None:
        self._ends, self._over_tcp = ends, over_tcp
        self._topology, self._processes = ends.topology, ends.processes
        self.logs_before_restart: dict[Node, str] = {}  # what each server logged before its restart

    def measure(self) -> Storm:
        """Restarts the servers, waits for the clients to log in again, and returns the figures.

        Each login's span, from its first try to its end, is read from what the client logged after
        the restart. The storm's length is None unless all came back.
        """
        running = self._processes.by_node
        clients = {
            node: running[node] for node in self._topology.clients if not running[node].ended
        }
        offsets = {node: len(process.output.stdout) for node, process in clients.items()}
        self._restart_servers()
        before = self._ends.server_cpu_seconds()
        # A UDP client would notice only at its keepalive timeout, and then restart as on SIGUSR1.
        for process in () if self._over_tcp else clients.values():
            process.signal(signal.SIGUSR1)
        _await_logins(clients, offsets)
        cpu_seconds = self._ends.server_cpu_seconds() - before

        logs = {
            n: p.output.stdout[offsets[n] :].decode(errors="replace") for n, p in clients.items()
        }
        spans = {node: span for node, log in logs.items() if (span := openvpn_log.login_span(log))}
        # The clocks of two machines need not agree, so each machine's clients are timed separately.
        lengths = [
            max(done for _, done in own) - min(began for began, _ in own)
            for machine in {node.machine for node in spans}
            if (own := [span for node, span in spans.items() if node.machine is machine])
        ]
        p50_ms, p99_ms = median_and_p99([1000 * (done - began) for began, done in spans.values()])
        server_logs = map(self._processes.log, self._topology.servers)
        return Storm(
            clients=len(clients),
            completed=len(spans),
            seconds=max(lengths) if len(spans) == len(clients) else None,
            p50_ms=p50_ms,
            p99_ms=p99_ms,
            server_cpu_seconds=cpu_seconds,
            rate_limited=any(map(openvpn_log.limited_handshakes, server_logs)),
        )

    def _restart_servers(self) -> None:
        """Kills the servers, keeps their logs, starts new ones and finds their PIDs."""
        servers = self._topology.servers
        for server in servers:
            self._processes.by_node[server].signal(signal.SIGKILL)
        for server in servers:
            self._processes.by_node[server].result(_EXIT_SECONDS)
            self.logs_before_restart[server] = self._processes.log(server)
        self._ends.start_servers()
        for server in servers:
            self._ends.identify_process(server)


def _await_logins(clients: Mapping[Node, Process], offsets: Mapping[Node, int]) -> None:
    """Waits until each client has ended, or has logged a login after its offset in its log."""
    waiting = set(clients)

    def all_are_back() -> bool:
        waiting.difference_update(
            [
                node
                for node in waiting
                if clients[node].ended
                or clients[node].output.stdout.find(openvpn_log.LOGGED_IN, offsets[node]) >= 0
            ]
        )
        return not waiting

    poll_until(all_are_back, _LONGEST_STORM_SECONDS, 0.05)
