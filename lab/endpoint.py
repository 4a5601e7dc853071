"""An Endpoint is a place on a machine where one end of a tunnel runs."""

from dataclasses import dataclass, field

from analysis.result import Guest
from lab.machine import Machine, Netns
from scenarios.scenario import Role


@dataclass(frozen=True)
class Placement:
    openvpn: int  # OpenVPN has one thread
    iperf3: int


@dataclass(frozen=True)
class Endpoint:
    machine: Machine
    netns: Netns | None  # where OpenVPN's socket is; None for the machine's own
    device: str  # the link's interface there
    address: str
    cores: Placement
    openvpn: str  # the program
    mask_openssl: bool  # hide AES from OpenSSL, since the CPU itself shows it
    port: int = 1194
    guest: Guest | None = None
    env: dict[str, str] = field(default_factory=dict, hash=False)


Ends = dict[Role, Endpoint]
