"""An Endpoint is a place on a machine where one end of a tunnel runs."""

from dataclasses import dataclass

from analysis.formats.result import Guest
from lab.machines.machine import Machine, Netns
from lab.topology import link
from scenarios.scenario import Role


@dataclass(frozen=True)
class Placement:
    openvpn: int  # OpenVPN has one thread
    iperf3: int


@dataclass(frozen=True)
class Endpoint:
    machine: Machine
    netns: Netns  # where the tun device and iperf3 are
    address: str  # on the link
    cores: Placement
    openvpn: str = "openvpn"  # the program
    mask_openssl: bool = False  # hide AES from OpenSSL, since the CPU itself shows it
    device: str = link.DEVICE  # the link's interface
    port: int = 1194
    outside: bool = False  # the link is the machine's own, so OpenVPN runs outside `netns`
    bare_link_mbps: float | None = None
    guest: Guest | None = None


Ends = dict[Role, Endpoint]
