"""Defines why an OpenVPN is slow: the evidence that the lab reads, and the causes that it finds."""

from typing import Literal

from pydantic import Field, computed_field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count, Positive, Share

CauseCode = Literal[
    "cpu",
    "cpu-contention",
    "cpu-quota",
    "socket-buffer",
    "tun-queue",
    "fragments",
    "blocked",
    "logging",
    "firewall",
    "tls-polling",
]

TITLES: dict[CauseCode, str] = {
    "cpu": "OpenVPN needs more CPU time than its core has",
    "cpu-contention": "other work keeps OpenVPN from the CPU",
    "cpu-quota": "a CPU quota stops OpenVPN",
    "socket-buffer": "OpenVPN's socket buffer overflows",
    "tun-queue": "the tun device's queue overflows",
    "fragments": "the tunnel's packets are split into IP fragments",
    "blocked": "OpenVPN stands still while it waits for something else",
    "logging": "OpenVPN spends its time on its log",
    "firewall": "the firewall's rules take OpenVPN's time",
    "tls-polling": "OpenVPN checks its TLS session on every packet",
}


class Stall(Model):
    """One thing that OpenVPN waited for, other than packets."""

    kind: Literal["script", "file", "socket", "stopped", "other"]
    name: str = Field(description="Of the script or the file, or else of the system call")
    share: Share = Field(description="Of the time")


class Quota(Model):
    cores: Positive = Field(description="The CPU time that its control group may use")
    periods: Count
    throttled_periods: Count


class Load(Model):
    """What one OpenVPN carried and lost, and how it spent the time. Null means unknown."""

    seconds: Positive
    cpu_share: Amount = Field(description="The part of a core that the tunnel took")
    busiest_core_share: Share | None = Field(
        default=None, description="With DCO: the busiest of the cores that worked for the tunnel"
    )
    waiting_share: Share | None = Field(
        default=None, description="The part of the time in which it had work, but no core"
    )
    stolen_share: Share | None = Field(default=None, description="Of its cores, by a hypervisor")
    stalls: list[Stall] = Field(default=[], description="The longest in all first")
    longest_stall_seconds: Amount = 0
    quota: Quota | None = None
    packets_in: Count | None = Field(default=None, description="From its peers, into the device")
    packets_out: Count | None = Field(default=None, description="From the device, to its peers")
    bytes_in: Count | None = None
    bytes_out: Count | None = None
    socket_drops: Count | None = Field(default=None, description="By its own UDP sockets")
    socket_buffer_bytes: Count | None = None
    tun_drops: Count | None = Field(default=None, description="Before it read them")
    tun_queue_packets: Count | None = None
    fragmented_out: Count | None = Field(default=None, description="Its packets that were split")
    fragmented_in: Count | None = Field(default=None, description="Those that arrived in pieces")

    @property
    def packets(self) -> int:
        return (self.packets_in or 0) + (self.packets_out or 0)

    @property
    def packets_per_second(self) -> float:
        return self.packets / self.seconds

    @property
    def mbps(self) -> float:
        return ((self.bytes_in or 0) + (self.bytes_out or 0)) * 8e-6 / self.seconds

    @property
    def busy_share(self) -> float:
        """Returns how full the core is that limits the tunnel."""
        own = self.cpu_share if self.busiest_core_share is None else self.busiest_core_share
        return min(own, 1)

    @property
    def blocked_share(self) -> float:
        return min(sum(stall.share for stall in self.stalls), 1)

    @property
    def dropped_share(self) -> float:
        dropped = (self.socket_drops or 0) + (self.tun_drops or 0)
        return dropped / max(dropped + self.packets, 1)


class Remedy(Model):
    advice: str
    config_lines: list[str] = Field(default=[], description="For the end of the server's config")
    commands: list[str] = Field(default=[], description="For a root shell on its machine")


class Cause(Remedy):
    code: CauseCode
    pid: int | None = None
    harm: Share = Field(description="Roughly the part of its capacity that this takes; for ranking")
    evidence: str

    @computed_field(description="The advice, the commands and the config lines")  # type: ignore[prop-decorator]
    @property
    def fix(self) -> str:
        return "\n".join([self.advice, *self.commands, *self.config_lines])

    @property
    def title(self) -> str:
        return TITLES[self.code]


class User(Model):
    name: str
    mbps: Amount = Field(description="Both ways together, with the tunnel's headers")
    share: Share
