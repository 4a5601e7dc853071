"""Defines the parts of a result that describe the line, the sockets and the voice call."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count

Engine = Literal["tbf", "netem", "relay"]

# These are the causes that can limit the traffic when no CPU does.
LimitReason = Literal[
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
    """The line's packet counts in one direction, from the handshake on.

    A count is null if the engine that emulates the line does not keep it.
    """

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
    """Adds up the packet counts of several trials. A count that any trial lacks is unknown."""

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
    """The state of a process's busiest socket at the end of a window.

    All fields but the buffer sizes apply only to TCP.
    """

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
    """The congestion control of the TCP inside the tunnel and of the tunnel's own TCP.

    The names are read from the running sockets, and are null where there is no TCP.
    """

    inner: str | None
    outer: str | None


class CallQuality(Model):
    """The round-trip times and the loss of packets that are paced like a voice call's.

    The times are null if no packet came back.
    """

    packets: Count
    p50_ms: Amount | None
    p99_ms: Amount | None = Field(description="Under 100 packets, the longest")
    jitter_ms: Amount | None = Field(description="The mean change from one to the next")
    loss_percent: Amount = Field(description="There and back")


class Call(Model):
    idle: CallQuality
    loaded: CallQuality


class CallTimes(Model):
    """The round-trip time of each packet of the call in ms, or null if it was lost.

    The packets were sent at even intervals.
    """

    idle: list[Amount | None]
    loaded: list[Amount | None]
