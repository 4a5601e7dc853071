"""Chooses the counters that a window reads at each node, and works out how much they rose.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
snapshot is one reading of the kernel's counters, and an epoch is the time between two. A flow is
the payload from one sending process to one receiving process. The relay is the lab's process that
emulates a line. A node is on a real link if it uses its machine's own interface, and not one that
the lab made.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.line import EndSockets, SocketState
from analysis.formats.result import EndCounters
from lab.machines import counters
from lab.machines.counters import Snapshot, Transport
from lab.topology.nodes import Node
from lab.tunnels.tunnel import Entrance, TunnelWork
from lab.workloads.workload import RunningFlow

_LINK_COUNTERS = (
    *("link_bytes_sent", "link_bytes_received", "link_packets_received"),
    *("link_drops", "ip_fragments"),
)
# Interrupts take priority over other work. So a core that handles the link's interrupts can limit
# the tunnel only if they take at least this share of it.
_MOSTLY_INTERRUPTS = 0.5


@dataclass(frozen=True)
class WatchedNode:
    """One node, with the tunnel's work and the flows there."""

    node: Node
    work: TunnelWork  # This has the tunnel's processes and cores.
    entrance: Entrance  # This names the tunnel's device.
    sent: tuple[RunningFlow, ...]
    received: tuple[RunningFlow, ...]
    # There are many clients, so reading all of their counters in each epoch would take too long.
    in_a_crowd: bool = False
    anchor_pid: int | None = None  # This process is in the node's namespace, and will not end.
    counts_the_link: bool = True  # This is False if an earlier node shares the link's device.
    link_cores: tuple[int, ...] = ()  # These cores may take the link's interrupts.

    @property
    def traffic_pids(self) -> tuple[int, ...]:
        pids = (*(f.sender_pid for f in self.sent), *(f.receiver_pid for f in self.received))
        return tuple(dict.fromkeys(pids))

    @property
    def relay_pids(self) -> tuple[int, ...]:
        return (self.node.relay.pid,) if self.node.relay else ()

    @property
    def all_pids(self) -> tuple[int, ...]:
        """Returns the PIDs of all that the lab runs at this node."""
        return (*self.work.pids, *self.traffic_pids, *self.relay_pids)

    @property
    def cores(self) -> set[int]:
        """Returns the cores of the tunnel, the traffic generator and any relay. A crowd's server
        has its generators on other cores, `traffic_cores`, which are left out."""
        cores = set(self.work.cores)
        if not self.node.traffic_cores:
            cores.add(self.node.cores.traffic)
        return cores | {self.node.cores.spare} if self.node.relay else cores

    @property
    def _tunnel_net(self) -> str:
        """Returns the folder with the counters of the namespace that has the tunnel's device."""
        return f"/proc/{self.anchor_pid or self.traffic_pids[0]}/net"

    @property
    def devices_file(self) -> str:
        return f"{self._tunnel_net}/dev"

    @property
    def _link_net(self) -> str:
        """Returns the folder with the counters of the namespace that has the link's device."""
        return (
            f"/proc/{self.node.machine.supervisor_pid}/net"
            if self.node.on_real_link
            else self._tunnel_net
        )

    def names_for_each_epoch(self) -> list[str]:
        """Returns the counters that every snapshot has: CPU times, and the payload received. In a
        crowd, only the servers' tunnel processes have their times read so often."""
        names = [name for flow in self.received for name in flow.counter_names()]
        own = self.work.pids if self.node.role == "server" else ()
        return [f"time:{pid}" for pid in (own if self.in_a_crowd else self.all_pids)] + names

    def names_for_the_edges(self) -> list[str]:
        """Returns the counters that are read only at the start and at the end of a window."""
        pids = (*self.work.pids, *(flow.sender_pid for flow in self.sent))
        files = [f"{self._link_net}/{name}" for name in ("dev", "snmp", "snmp6")]
        times = [f"time:{pid}" for pid in self.all_pids]
        return [self.devices_file, *files, *times, *(f"sockets:{pid}" for pid in pids)]

    def _totals(self, snapshot: Snapshot) -> dict[str, float | None]:
        """Returns the counters' values at one snapshot, by the names of the fields of EndCounters.
        "Outer" means the tunnel's own sockets."""
        files, pids, relay = snapshot.files, self.work.pids, self.node.relay
        tun = counters.parse_devices(files[self.devices_file])[self.entrance.device]
        link = counters.parse_devices(files[f"{self._link_net}/dev"])[self.node.device]
        snmp = counters.parse_snmp(
            files[f"{self._link_net}/snmp"] + files[f"{self._link_net}/snmp6"]
        )
        own, times = [snapshot.sockets[pid] for pid in pids], [snapshot.times[pid] for pid in pids]
        waits = [time.waited_seconds for time in times if time.waited_seconds is not None]
        first_core = snapshot.cores[self.work.cores[0]]
        return {
            "seconds": snapshot.at_ns / 1e9,
            "payload_bytes": sum(flow.payload_bytes(snapshot) for flow in self.received),
            "tun_bytes_in": tun.rx_bytes,
            "tun_bytes_out": tun.tx_bytes,
            "tun_packets": tun.rx_packets + tun.tx_packets,
            "tun_packets_in": tun.rx_packets,
            "link_bytes_sent": link.tx_bytes,
            "link_bytes_received": link.rx_bytes,
            "link_packets_received": link.rx_packets,
            "tun_drops": tun.rx_drops + tun.tx_drops,
            "socket_drops": sum(sockets.drops for sockets in own),
            "link_drops": link.tx_drops + snmp["UdpSndbufErrors"] + snmp["Udp6SndbufErrors"],
            "ip_fragments": snmp["IpFragCreates"] + snmp["Ip6FragCreates"],
            "retransmits": sum(snapshot.sockets[flow.sender_pid].retransmits for flow in self.sent),
            "outer_retransmits": sum(sockets.retransmits for sockets in own),
            "openvpn_cpu_seconds": sum(time.seconds for time in times) if times else None,
            "openvpn_wait_seconds": sum(waits) if waits else None,
            "core_idle_seconds": first_core.idle_seconds,
            "steal_seconds": first_core.stolen_seconds,
            "relay_cpu_seconds": snapshot.times[relay.pid].seconds if relay else None,
        }

    def gained(self, first: Snapshot, last: Snapshot) -> EndCounters:
        """Returns how much each counter rose between the two snapshots.

        It adds how long each of the tunnel's cores was busy, and each core that was mostly handling
        the link's interrupts.
        """
        before, after = self._totals(first), self._totals(last)
        gained = EndCounters.model_validate(
            {
                name: None if value is None else value - (before[name] or 0)
                for name, value in after.items()
            }
        )
        if not self.counts_the_link:
            gained = gained.model_copy(update=dict.fromkeys(_LINK_COUNTERS, 0))
        for core in (*self.work.cores, *self.link_cores):
            early, late = first.cores[core], last.cores[core]
            interrupted = late.interrupt_seconds - early.interrupt_seconds
            if core in self.work.cores or interrupted >= _MOSTLY_INTERRUPTS * gained.seconds:
                idle = late.idle_seconds - early.idle_seconds
                gained.core_busy_seconds[core] = max(gained.seconds - idle, 0)
        return gained

    def sockets(self, first: Snapshot, last: Snapshot) -> EndSockets:
        """Returns the state of the tunnel's own (outer) socket, and of the traffic's sending and
        receiving TCP sockets. Each is that of the first such process, or None without one."""

        def state(pids: Sequence[int]) -> SocketState | None:
            if not pids or not all(pids[0] in shot.transports for shot in (first, last)):
                return None
            return _socket_state(first.transports[pids[0]], last.transports[pids[0]])

        return EndSockets(
            outer=state(self.work.pids),
            sending=state([flow.sender_pid for flow in self.sent if flow.is_tcp]),
            receiving=state([f.receiver_pid for f in self.received if f.is_tcp]),
        )


def _socket_state(before: Transport, after: Transport) -> SocketState:
    return SocketState(
        send_buffer_bytes=after.send_buffer_bytes,
        receive_buffer_bytes=after.receive_buffer_bytes,
        congestion=after.congestion,
        segments_sent=max(after.segments_sent - before.segments_sent, 0),
        window_bytes=after.window_bytes,
        round_trip_ms=after.round_trip_us / 1000,
    )


def counter_names(on_machine: Sequence[WatchedNode]) -> list[str]:
    """Returns the counters of one machine's nodes, as the supervisor's `watch` takes them.

    Those after `--` are read only at the start and the end of a window.
    """
    cores = sorted(
        {core for watched in on_machine for core in (*watched.cores, *watched.link_cores)}
    )
    # The servers come first, so that no number of clients makes their counters late.
    ordered = sorted(on_machine, key=lambda watched: watched.node.role == "client")
    often = [f"cores:,{','.join(map(str, cores))},"]
    often += [word for watched in ordered for word in watched.names_for_each_epoch()]
    rarely = [word for watched in ordered for word in watched.names_for_the_edges()]
    return list(dict.fromkeys([*often, "--", *rarely]))
