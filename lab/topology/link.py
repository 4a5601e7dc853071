"""Describes the link between two ends: its rates, queue, delay, loss and MTU."""

from dataclasses import dataclass

from scenarios.scenario import ROLES, Role, Scenario

DEVICE = "link0"  # the interface name on every link that the lab makes

# On a slow link the default queue would hold only a frame or two, with which TCP hardly works.
_FEWEST_FRAMES_BY_DEFAULT = 32
_FEWEST_FRAMES = 2
_ETHERNET_HEADER_BYTES = 14


@dataclass(frozen=True)
class Link:
    """Holds a link's settings. Each direction has its own rate; the rest applies to both."""

    up_mbps: float | None = None
    down_mbps: float | None = None
    queue_ms: float | None = None  # None means the scenario key's default
    delay_ms: float = 0
    jitter_ms: float = 0
    loss_percent: float = 0
    reorder_percent: float = 0
    drops_fragments: bool = False
    mtu: int = 1500
    ip: int = 4
    congestion: str | None = None  # the congestion control of a tunnel that runs over TCP

    @classmethod
    def of(cls, s: Scenario) -> "Link":
        chooses_congestion = s.proto == "tcp" and s.outer_congestion != "default"
        return cls(
            up_mbps=s.link_rate("client"),
            down_mbps=s.link_rate("server"),
            queue_ms=None if s.link_queue_ms == Scenario.link_queue_ms else s.link_queue_ms,
            delay_ms=s.link_delay_ms,
            jitter_ms=s.link_jitter_ms,
            loss_percent=s.link_loss_percent,
            reorder_percent=s.link_reorder_percent,
            drops_fragments=s.link_fragments == "drop",
            mtu=s.link_mtu,
            ip=s.ip,
            congestion=s.outer_congestion if chooses_congestion else None,
        )

    @property
    def frame_bytes(self) -> int:
        return self.mtu + _ETHERNET_HEADER_BYTES

    @property
    def loses_packets(self) -> bool:
        """Tells whether packets get lost at random. A reordered one may be refused as a replay."""
        return bool(self.loss_percent or self.reorder_percent)

    def bytes_per_second(self, sender: Role) -> float | None:
        mbps = self.up_mbps if sender == "client" else self.down_mbps
        return mbps and mbps * 1e6 / 8

    def queue_seconds_of(self, sender: Role) -> float:
        """Returns how long the sender's full queue takes to drain, or 0 without a rate limit.

        The queue is never shorter than a few frames, however slow the link is.
        """
        if not (rate := self.bytes_per_second(sender)):
            return 0
        frames = _FEWEST_FRAMES if self.queue_ms else _FEWEST_FRAMES_BY_DEFAULT
        return max(
            (self.queue_ms or Scenario.link_queue_ms) / 1000, frames * self.frame_bytes / rate
        )

    @property
    def queue_seconds(self) -> float:
        """Returns the drain time of the slower queue, since ACKs can fill a queue too."""
        return max(map(self.queue_seconds_of, ROLES))

    @property
    def round_trip_seconds(self) -> float:
        """Returns the longest round-trip time while the queues are empty."""
        return 2 * (self.delay_ms + self.jitter_ms) / 1000

    @property
    def loaded_round_trip_seconds(self) -> float:
        """Returns the round-trip time while the queue in one direction is full."""
        return self.round_trip_seconds + self.queue_seconds
