"""Counts the payload of a UDP flow. A UDP socket does not count what it receives.

The sink is the end that receives, and its entrance names the tunnel's device and address there.
"""

from dataclasses import dataclass
from typing import ClassVar

from lab.machines import counters
from lab.machines.counters import Snapshot
from lab.tunnels.tunnel import Entrance
from lab.workloads import call
from lab.workloads.workload import RunningFlow

_IPV4_UDP_HEADER_BYTES = 28


@dataclass(frozen=True, kw_only=True)
class DatagramFlow(RunningFlow):
    """Datagrams of one size. They are counted at the sink's tunnel device, less those that the
    socket dropped. The only other packets on that device are ICMP, mostly the call's."""

    is_tcp: ClassVar[bool] = False

    datagram_bytes: int
    entrance: Entrance  # This is the tunnel's entrance at the sink.

    @property
    def _devices_file(self) -> str:
        return f"/proc/{self.receiver_pid}/net/dev"

    @property
    def _snmp_file(self) -> str:
        name = "snmp6" if ":" in self.entrance.address else "snmp"
        return f"/proc/{self.receiver_pid}/net/{name}"

    def counter_names(self) -> list[str]:
        return [*super().counter_names(), self._devices_file, self._snmp_file]

    def payload_bytes(self, snapshot: Snapshot) -> int:
        """Returns how much payload had reached the receiver at this reading of the counters. It
        counts bytes if the device may merge several datagrams into one packet, and otherwise
        packets."""
        device = counters.parse_devices(snapshot.files[self._devices_file])[self.entrance.device]
        snmp = counters.parse_snmp(snapshot.files[self._snmp_file])
        echoes = snmp["IcmpInMsgs"] + snmp["Icmp6InMsgs"]
        dropped_bytes = snapshot.sockets[self.receiver_pid].drops * self.datagram_bytes
        # Some devices count their own framing among their bytes, so packets are the safer count.
        payload_bytes = (device.rx_packets - echoes) * self.datagram_bytes
        if self.entrance.merges_datagrams:
            headers = device.rx_packets * _IPV4_UDP_HEADER_BYTES
            by_bytes = device.rx_bytes - headers - echoes * call.PAYLOAD_BYTES
            payload_bytes = max(payload_bytes, by_bytes)
        return payload_bytes - dropped_bytes
