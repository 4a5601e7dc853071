"""Counts the packets that a tun device carried, if a build reads or writes several as one.

With segmentation offload, the device counts such a batch as one packet with one set of headers.
"""

import math
from dataclasses import dataclass

from analysis.formats.result import EndCounters
from scenarios.scenario import Scenario

_TCP_HEADER_BYTES, _UDP_HEADER_BYTES = 52, 28


@dataclass(frozen=True)
class PacketSize:
    """The most payload that one of the traffic's packets holds."""

    payload_bytes: int
    is_tcp: bool

    def packets_in(self, counted_packets: int, counted_bytes: int) -> int:
        """Returns the device's own count, unless that many packets cannot hold the bytes."""
        headers = counted_packets * (_TCP_HEADER_BYTES if self.is_tcp else _UDP_HEADER_BYTES)
        return max(counted_packets, math.floor((counted_bytes - headers) / self.payload_bytes))

    def corrected(self, end: EndCounters) -> EndCounters:
        counted_in = end.tun_packets_in or 0
        packets_in = self.packets_in(counted_in, end.tun_bytes_in)
        packets_out = self.packets_in(end.tun_packets - counted_in, end.tun_bytes_out)
        update = {"tun_packets_in": packets_in, "tun_packets": packets_in + packets_out}
        return end.model_copy(update=update)


def packet_size(scenario: Scenario, mss_bytes: int | None) -> PacketSize | None:
    """Returns the size to count by, or None unless an OpenVPN process reads the device."""
    payload_bytes = scenario.packet_bytes or mss_bytes
    if not (payload_bytes and scenario.tunnel_uses("openvpn") and scenario.dco == "off"):
        return None
    return PacketSize(payload_bytes, scenario.sends_tcp)
