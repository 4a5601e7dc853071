"""The kinds of tunnel. Each has a row here, and a module `lab/tunnels/NAME.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TunnelName = Literal["openvpn", "wireguard", "wireguard-go", "none"]
# A tunnel with "openvpn" runs OpenVPN, and one with "device" has a network device of its own.
TunnelFeature = Literal["openvpn", "device"]


@dataclass(frozen=True)
class TunnelRow:
    title: str
    # A key that `needs` any other feature means nothing to this tunnel.
    features: tuple[TunnelFeature, ...]
    # These defaults replace those in Scenario, which are OpenVPN's.
    defaults: Mapping[str, object] = field(default_factory=dict)
    # The tunnel needs these programs. The lab installs each one's Debian package on first use.
    packages: Mapping[str, str] = field(default_factory=dict)
    # A guest must load these kernel modules for the tunnel.
    modules: tuple[str, ...] = ()
    # A count of instructions leaves iperf3 out. This is False if the count then misses most of
    # the work for a packet.
    counted_whole: bool = True


# 1420 is what wg-quick chooses on a link of 1500 bytes.
_WIREGUARD_DEFAULTS = {"cipher": "CHACHA20-POLY1305", "tun_mtu": 1420}

TUNNELS: dict[TunnelName, TunnelRow] = {
    "openvpn": TunnelRow("OpenVPN", features=("openvpn", "device"), modules=("ovpn",)),
    "wireguard": TunnelRow(
        "WireGuard",
        features=("device",),
        defaults=_WIREGUARD_DEFAULTS,
        packages={"wg": "wireguard-tools"},
        modules=("wireguard",),
    ),
    "wireguard-go": TunnelRow(
        "wireguard-go",
        features=("device",),
        defaults=_WIREGUARD_DEFAULTS,
        packages={"wg": "wireguard-tools", "wireguard-go": "wireguard-go"},
    ),
    "none": TunnelRow(
        "the bare link", features=(), defaults={"cipher": "NONE"}, counted_whole=False
    ),
}
