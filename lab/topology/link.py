"""What a link between two ends is like."""

from dataclasses import dataclass

from scenarios.scenario import Scenario

DEVICE = "link0"  # of every link that the lab makes

_QUEUE_SECONDS = 0.02
_FEWEST_QUEUED_FRAMES = 32
_ETHERNET_HEADER_BYTES = 14


@dataclass(frozen=True)
class Link:
    """Each figure holds for each direction."""

    mbps: float | None = None
    delay_ms: float = 0
    loss_percent: float = 0
    mtu: int = 1500
    ip: int = 4

    @classmethod
    def of(cls, s: Scenario) -> "Link":
        return cls(s.link_mbps, s.link_delay_ms, s.link_loss_percent, s.link_mtu, s.ip)

    @property
    def frame_bytes(self) -> int:
        return self.mtu + _ETHERNET_HEADER_BYTES

    @property
    def bytes_per_second(self) -> float | None:
        return self.mbps and self.mbps * 1e6 / 8

    @property
    def queue_seconds(self) -> float:
        """How long the full queue in front of a limited rate takes to empty."""
        if not (rate := self.bytes_per_second):
            return 0
        return max(_QUEUE_SECONDS, _FEWEST_QUEUED_FRAMES * self.frame_bytes / rate)

    @property
    def round_trip_seconds(self) -> float:
        """While its queues are empty."""
        return 2 * self.delay_ms / 1000

    @property
    def loaded_round_trip_seconds(self) -> float:
        """While the queue in one direction is full."""
        return self.round_trip_seconds + self.queue_seconds
