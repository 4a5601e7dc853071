"""What a result holds of its line, of the sockets on it, and of a call over it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count

Engine = Literal["tbf", "netem", "relay"]

# What holds the traffic back, where that is not a CPU.
Cause = Literal[
    "rate",
    "acknowledgements",
    "socket-buffer",
    "tun-queue",
    "loss",
    "reordering",
    "replay-window",
    "tcp-in-tcp",
    "congestion-window",
    "fragments",
    "relay",
    "clients",
    "offered",
    "login-hook",
]


class LineCounts(Model):
    """Packets in one direction, from the handshake on. Null where the engine does not count."""

    offered: Count
    delivered: Count
    delayed: Count
    reordered: Count | None = None
    dropped_by_queue: Count
    dropped_by_chance: Count
    dropped_fragments: Count = 0
    late: Count | None = Field(default=None, description="Delivered over 2 ms after their time")
    dropped_by_relay: Count = Field(default=0, description="Because the relay could not keep up")


class LineRecord(Model):
    engine: Engine
    seeds: list[Count] = Field(description="The relay's, for each trial")
    up: LineCounts
    down: LineCounts

    def sent_by(self, role: str) -> LineCounts:
        return self.up if role == "client" else self.down


def add_lines(records: Sequence[LineRecord]) -> LineRecord:
    def added(parts: Sequence[LineCounts]) -> LineCounts:
        columns = {
            name: [getattr(part, name) for part in parts] for name in LineCounts.model_fields
        }
        return LineCounts.model_validate(
            {name: None if None in counts else sum(counts) for name, counts in columns.items()}
        )

    return LineRecord(
        engine=records[-1].engine,
        seeds=[seed for record in records for seed in record.seeds],
        up=added([record.up for record in records]),
        down=added([record.down for record in records]),
    )


class SocketState(Model):
    """A process's busiest socket at the end of a window. All but its buffers are TCP's alone."""

    send_buffer_bytes: Count = Field(description="As the kernel counts: twice what was asked for")
    receive_buffer_bytes: Count
    congestion: str | None = None
    segments_sent: Count = Field(default=0, description="In the window")
    window_bytes: Count = Field(default=0, description="The congestion window")
    round_trip_ms: Amount = 0


class EndSockets(Model):
    outer: SocketState | None = Field(default=None, description="The tunnel's")
    sending: SocketState | None = Field(default=None, description="iperf3's, if it sends here")
    receiving: SocketState | None = None
    speeding_up: bool = Field(
        default=False, description="The longest warm-up ended before its TCP had met any limit"
    )


class Congestion(Model):
    """Read from the running sockets. Null where there is no TCP."""

    inner: str | None
    outer: str | None


class CallQuality(Model):
    """Round trips of packets like a voice call's. The times are null if none came back."""

    packets: Count
    p50_ms: Amount | None
    p99_ms: Amount | None = Field(description="Under 100 packets, the longest")
    jitter_ms: Amount | None = Field(description="The mean change from one to the next")
    loss_percent: Amount = Field(description="There and back")


class Call(Model):
    idle: CallQuality
    loaded: CallQuality


class CallTimes(Model):
    """Each packet's round trip in ms, or null if it was lost. They are evenly spaced."""

    idle: list[Amount | None]
    loaded: list[Amount | None]
