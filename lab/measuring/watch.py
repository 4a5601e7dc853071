"""Which counters a window reads at each node, and what they come to."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.line import EndSockets, SocketState
from analysis.formats.result import EndCounters
from lab.machines import counters
from lab.machines.counters import Snapshot, Transport
from lab.topology.nodes import Node
from lab.tunnels.tunnel import Entrance, TunnelWork
from lab.workloads.call import PAYLOAD_BYTES
from lab.workloads.workload import RunningFlow

_IPV4_UDP_HEADER_BYTES = 28
_OF_THE_LINK = (
    *("link_bytes_sent", "link_bytes_received", "link_packets_received"),
    *("link_drops", "ip_fragments"),
)
# A core that is full of other work does not hold interrupts up, so it counts only from this share.
_MOSTLY_INTERRUPTS = 0.5


@dataclass(frozen=True)
class Watched:
    """One node, with the tunnel's work and the flows there."""

    node: Node
    work: TunnelWork
    entrance: Entrance
    sent: tuple[RunningFlow, ...]
    received: tuple[RunningFlow, ...]
    in_a_crowd: bool = False  # there, reading everything in each epoch would take too long
    anchor_pid: int | None = None  # in its namespace, and sure to last
    counts_the_link: bool = True  # not where an earlier node shares its device
    link_cores: tuple[int, ...] = ()  # those that may take its link's interrupts

    @property
    def traffic_pids(self) -> tuple[int, ...]:
        return (*(f.sender_pid for f in self.sent), *(f.receiver_pid for f in self.received))

    @property
    def relay_pids(self) -> tuple[int, ...]:
        return (self.node.relay.pid,) if self.node.relay else ()

    @property
    def all_pids(self) -> tuple[int, ...]:
        """Of all that the lab runs here."""
        return (*self.work.pids, *self.traffic_pids, *self.relay_pids)

    @property
    def cores(self) -> set[int]:
        cores = set(self.work.cores)
        if not self.node.traffic_cores:
            cores.add(self.node.cores.traffic)
        return cores | {self.node.cores.spare} if self.node.relay else cores

    @property
    def _inner(self) -> str:
        return f"/proc/{self.anchor_pid or self.traffic_pids[0]}/net"

    @property
    def _outer(self) -> str:
        return f"/proc/{self.node.machine.supervisor_pid}/net" if self.node.outside else self._inner

    @property
    def _inner_snmp(self) -> str:
        return "snmp6" if ":" in self.entrance.address else "snmp"

    def each_epoch(self) -> list[str]:
        words = [f"sockets:{flow.receiver_pid}" for flow in self.received]
        if any(flow.datagram_bytes for flow in self.received):
            words += [f"{self._inner}/{name}" for name in ("dev", self._inner_snmp)]
        own = self.work.pids if self.node.role == "server" else ()
        return [f"time:{pid}" for pid in (own if self.in_a_crowd else self.all_pids)] + words

    def at_the_edges(self) -> list[str]:
        pids = (*self.work.pids, *(flow.sender_pid for flow in self.sent))
        files = [f"{self._outer}/{name}" for name in ("dev", "snmp", "snmp6")]
        times = [f"time:{pid}" for pid in self.all_pids]
        return [f"{self._inner}/dev", *files, *times, *(f"sockets:{pid}" for pid in pids)]

    def payload_so_far(self, flow: RunningFlow, snapshot: Snapshot) -> int:
        """The bytes that have reached the flow's sockets here."""
        sockets, files = snapshot.sockets[flow.receiver_pid], snapshot.files
        if not flow.datagram_bytes:
            return sockets.received_bytes
        # A UDP socket counts only its drops. All else on the device is ICMP: echoes, mostly.
        device = counters.parse_devices(files[f"{self._inner}/dev"])[self.entrance.device]
        snmp = counters.parse_snmp(files[f"{self._inner}/{self._inner_snmp}"])
        echoes, dropped = (
            snmp["IcmpInMsgs"] + snmp["Icmp6InMsgs"],
            sockets.drops * flow.datagram_bytes,
        )
        if self.entrance.merges_datagrams:
            headers = device.rx_packets * _IPV4_UDP_HEADER_BYTES
            return device.rx_bytes - headers - echoes * PAYLOAD_BYTES - dropped
        # Some devices count their own framing among their bytes, so packets are the safer count.
        return (device.rx_packets - echoes) * flow.datagram_bytes - dropped

    def _totals(self, snapshot: Snapshot) -> dict[str, float | None]:
        files, pids, relay = snapshot.files, self.work.pids, self.node.relay
        tun = counters.parse_devices(files[f"{self._inner}/dev"])[self.entrance.device]
        link = counters.parse_devices(files[f"{self._outer}/dev"])[self.node.device]
        snmp = counters.parse_snmp(files[f"{self._outer}/snmp"] + files[f"{self._outer}/snmp6"])
        own, times = [snapshot.sockets[pid] for pid in pids], [snapshot.times[pid] for pid in pids]
        waits = [time.waited_seconds for time in times if time.waited_seconds is not None]
        first_core = snapshot.cores[self.work.cores[0]]
        return {
            "seconds": snapshot.at_ns / 1e9,
            "payload_bytes": sum(self.payload_so_far(flow, snapshot) for flow in self.received),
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
        before, after = self._totals(first), self._totals(last)
        gained = EndCounters.model_validate(
            {
                name: None if value is None else value - (before[name] or 0)
                for name, value in after.items()
            }
        )
        if not self.counts_the_link:
            gained = gained.model_copy(update=dict.fromkeys(_OF_THE_LINK, 0))
        for core in (*self.work.cores, *self.link_cores):
            early, late = first.cores[core], last.cores[core]
            interrupted = late.interrupt_seconds - early.interrupt_seconds
            if core in self.work.cores or interrupted >= _MOSTLY_INTERRUPTS * gained.seconds:
                idle = late.idle_seconds - early.idle_seconds
                gained.core_busy_seconds[core] = max(gained.seconds - idle, 0)
        return gained

    def sockets(self, first: Snapshot, last: Snapshot) -> EndSockets:
        def state(pids: Sequence[int]) -> SocketState | None:
            if not pids or not all(pids[0] in shot.transports for shot in (first, last)):
                return None
            return _socket_state(first.transports[pids[0]], last.transports[pids[0]])

        return EndSockets(
            outer=state(self.work.pids),
            sending=state([flow.sender_pid for flow in self.sent if not flow.datagram_bytes]),
            receiving=state([f.receiver_pid for f in self.received if not f.datagram_bytes]),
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


def watch_arguments(on_machine: Sequence[Watched]) -> list[str]:
    """For the supervisor's `watch`."""
    cores = sorted(
        {core for watched in on_machine for core in (*watched.cores, *watched.link_cores)}
    )
    # The servers come first, so that no number of clients makes their counters late.
    ordered = sorted(on_machine, key=lambda watched: watched.node.role == "client")
    often = [f"cores:,{','.join(map(str, cores))},"]
    often += [word for watched in ordered for word in watched.each_epoch()]
    rarely = [word for watched in ordered for word in watched.at_the_edges()]
    return list(dict.fromkeys([*often, "--", *rarely]))
