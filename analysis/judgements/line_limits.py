"""Finds what limits the traffic when no CPU does, from counters, sockets and logs. docs/lines.md
has the order in which the causes are tried.

The outer socket is the tunnel's own. The `sending` and `receiving` sockets are iperf3's, inside the
tunnel. A socket's `congestion` is the name of its congestion control, so it is set only for TCP. An
end's `load` is its counters, summed over the trials.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from analysis.formats.line import LimitReason, LineRecord, SocketState
from analysis.formats.result import EndCounters, Result
from scenarios import directives
from scenarios.configs.sizes import largest_payload
from scenarios.scenario import Role, Scenario, peer_of

# A socket buffer counts as full when the data in flight is this share of its size. About half of a
# buffer is the kernel's overhead.
_FULL_BUFFER_SHARE = 0.35
_MIN_LOSS_SHARE = 0.0002  # Losing this share of the packets slows CUBIC down on any fast line.
_DEFAULT_REPLAY_WINDOW = 64
_CONGESTION_TITLES = {"cubic": "CUBIC", "bbr": "BBR", "reno": "Reno"}

Socket = Literal["outer", "sending", "receiving"]
BufferName = Literal["sndbuf", "rcvbuf"]
# These appear in the sysctls' names, as in wmem_max and rmem_max.
_SYSCTL_LETTERS = {"sndbuf": "w", "rcvbuf": "r"}


@dataclass(frozen=True)
class Reason:
    cause: LimitReason
    evidence: str


def congestion_title(name: str | None) -> str:
    return _CONGESTION_TITLES.get(name or "", name or "TCP")


def _size(count: float) -> str:
    return f"{count / 2**20:.1f} MB" if count >= 2**20 else f"{count / 2**10:.0f} KB"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 else f"{share:.2%}"


def _directive_value(scenario: Scenario, role: Role, name: str) -> int | None:
    """Returns the first argument of an end's directive, as a number.

    If the directive is given several times, the last one counts.
    """
    found = [line for line in scenario.end(role).directives if directives.name_of(line) == name]
    return int(found[-1].split()[1]) if found else None


class _Flow:
    """Examines the evidence for one direction of the payload."""

    def __init__(self, result: Result, sender: Role) -> None:
        self._result, self._scenario = result, result.scenario
        self._sender, self._receiver = sender, peer_of(sender)
        loads = {role: end.load for role, end in result.known_ends.items() if end.load}
        self._sent: EndCounters = loads[sender]
        self._received: EndCounters = loads[self._receiver]

    def _socket(self, role: Role, which: Socket) -> SocketState | None:
        """Returns a socket's state, in which each figure is the median over the trials."""
        found = (trial.slice.sockets.get(role) for trial in self._result.trials)
        states = [state for own in found if own and (state := getattr(own, which))]
        if not states:
            return None
        figures = SocketState.model_fields.keys() - {"congestion"}
        medians = {n: statistics.median_low(getattr(s, n) for s in states) for n in figures}
        return SocketState(congestion=states[-1].congestion, **medians)

    def _size_origin(self, role: Role, name: BufferName, outer: bool, tcp: bool) -> str:
        """Says which directive or sysctl decides the size of a socket buffer."""
        limits, letter = self._result.known_ends[role].machine.buffer_limits, _SYSCTL_LETTERS[name]
        if outer and (asked := _directive_value(self._scenario, role, name)):
            sysctl = f"net.core.{letter}mem_max"
            if asked > limits.get(sysctl, asked):
                return f"`{name} {asked}` was capped at {limits[sysctl]} by the sysctl {sysctl}"
            return f"set by `{name} {asked}`"
        if not tcp:
            return f"`{name}` raises it, up to the sysctl net.core.{letter}mem_max"
        sysctl = f"net.ipv4.tcp_{letter}mem"
        return f"the sysctl {sysctl} caps it at {_size(limits.get(sysctl, 0))}"

    def _cannot_grow(self, role: Role, name: BufferName, size: int, outer: bool) -> bool:
        """Tells whether a directive has fixed a TCP buffer's size, or it is near its sysctl cap."""
        limits = self._result.known_ends[role].machine.buffer_limits
        cap = limits.get(f"net.ipv4.tcp_{_SYSCTL_LETTERS[name]}mem")
        fixed = outer and _directive_value(self._scenario, role, name)
        return bool(fixed or (cap and size >= 0.9 * cap))

    def _tcp_buffer(self, outer: bool) -> Iterator[Reason]:
        """Yields a reason if a socket buffer limits the tunnel's TCP (`outer`) or iperf3's.

        TCP keeps all data in flight in the sender's buffer, and needs room for it in the
        receiver's. The kernel's own count of the time spent waiting for a buffer is not used,
        because it misses a program that polls.
        """
        sending = self._socket(self._sender, "outer" if outer else "sending")
        receiving = self._socket(self._receiver, "outer" if outer else "receiving")
        if not (sending and receiving and sending.congestion):
            return
        trip_seconds, streams = sending.round_trip_ms / 1000, 1 if outer else self._scenario.streams
        in_flight = self._received.payload_bytes / self._received.seconds * trip_seconds / streams
        buffers: list[tuple[Role, BufferName, str, int]] = [
            (self._sender, "sndbuf", "send", sending.send_buffer_bytes),
            (self._receiver, "rcvbuf", "receive", receiving.receive_buffer_bytes),
        ]
        full = [
            f"the {role}'s {kind} buffer is {_size(size)} with the kernel's overhead "
            f"({self._size_origin(role, name, outer, tcp=True)})"
            for role, name, kind, size in buffers
            if in_flight >= _FULL_BUFFER_SHARE * size and self._cannot_grow(role, name, size, outer)
        ]
        if not full:
            return
        rate = self._scenario.link_rate(self._sender)
        yield Reason(
            "socket-buffer",
            f"A socket buffer holds {'the tunnel' if outer else 'iperf3'}'s TCP to "
            f"{_size(in_flight)} in each round trip of {sending.round_trip_ms:.0f} ms, where the "
            f"bandwidth-delay product of {f'{rate:g}' if rate else 'each 100'} Mbit/s is "
            f"{_size((rate or 100) * 1e6 / 8 * trip_seconds)}: {', and '.join(full)}.",
        )

    def _window_text(self, socket: SocketState) -> str:
        return (
            f"{congestion_title(socket.congestion)}'s congestion window is "
            f"{_size(socket.window_bytes)} for a round trip of {socket.round_trip_ms:.0f} ms"
        )

    def _tcp_in_tcp(self) -> Iterator[Reason]:
        """Yields a reason if the tunnel's own TCP connection had to resend segments."""
        outer, inner = self._socket(self._sender, "outer"), self._socket(self._sender, "sending")
        if not (outer and outer.congestion and outer.segments_sent):
            return
        resent = self._sent.outer_retransmits / (outer.segments_sent * len(self._result.trials))
        if resent < _MIN_LOSS_SHARE:
            return
        text = (
            f"The tunnel's own TCP resent {_percent(resent)} of its segments, and all that was "
            f"behind each had to wait; {self._window_text(outer)}."
        )
        if inner:
            text += f" The TCP inside that TCP sees a round trip of {inner.round_trip_ms:.0f} ms"
            again = self._sent.retransmits
            text += f", and resent {again:,} segments too." if again else "."
        yield Reason("tcp-in-tcp" if inner else "loss", text)

    def _losses(self) -> list[tuple[float, LimitReason, str]]:
        """Returns each place where packets can go missing: the share lost, the cause and a text."""
        scenario, sent, received = self._scenario, self._sent, self._received
        packets = max(received.link_packets_received or 0, 1)
        length = _directive_value(scenario, self._sender, "txqueuelen")
        found: list[tuple[float, LimitReason, str]] = [
            (
                sent.tun_drops / packets,
                "tun-queue",
                f"the {self._sender}'s tun queue overflowed in bursts; "
                + (
                    f"`txqueuelen {length}` is too short" if length else "`txqueuelen` lengthens it"
                ),
            )
        ]
        if (outer := self._socket(self._receiver, "outer")) and not outer.congestion:
            text = (
                f"the {self._receiver}'s UDP socket buffer of {_size(outer.receive_buffer_bytes)} "
                "overflowed in bursts; "
                f"{self._size_origin(self._receiver, 'rcvbuf', True, tcp=False)}"
            )
            found.append((received.socket_drops / packets, "socket-buffer", text))
        # If the receiver's log shows a packet that was too old for the replay window, this is how
        # many packets behind it came.
        if behind := self._result.known_ends[self._receiver].replay_window_passed_by:
            written = received.tun_packets_in or 0
            window = (
                _directive_value(scenario, self._receiver, "replay-window")
                or _DEFAULT_REPLAY_WINDOW
            )
            text = (
                f"the {self._receiver} refused them as replays: they came up to {behind} packets "
                f"out of order, past its replay window of {window}; `replay-window` widens it"
            )
            found.append(
                ((packets - received.socket_drops - written) / packets, "replay-window", text)
            )
        if line := self._result.line:
            counts = line.sent_by(self._sender)
            offered = max(counts.offered, 1)
            found.append(
                (counts.dropped_by_chance / offered, "loss", "the link lost them by chance")
            )
            text = "the link dropped them as IP fragments"
            found.append((counts.dropped_fragments / offered, "fragments", text))
        return found

    def _loss(self) -> Iterator[Reason]:
        """Yields the largest source of loss if it is notable, or else reordering that TCP took for
        loss."""
        share, cause, where = max(self._losses())
        inner = self._socket(self._sender, "sending")
        if share >= _MIN_LOSS_SHARE and (not inner or self._sent.retransmits):
            text = f"{_percent(share)} of the packets were lost: {where}."
            if inner:
                text += f" After such loss, {self._window_text(inner)}."
            yield Reason(cause, text)
        elif inner and self._scenario.link_reorder_percent and self._sent.retransmits:
            yield Reason(
                "reordering",
                f"TCP took packets that came out of order for lost, and resent "
                f"{self._sent.retransmits:,}; {self._window_text(inner)}.",
            )

    def _congestion_window(self) -> Iterator[Reason]:
        """Yields a reason if the congestion window of iperf3's TCP is the limit.

        That is so only if the window explains the throughput, and is not merely filling a queue.
        """
        inner, mbps = self._socket(self._sender, "sending"), self._received.payload_bytes * 8e-6
        # A round trip far above twice the link's delay means that a queue is filling.
        if not inner or not 0 < inner.round_trip_ms < 1.5 * 2 * self._scenario.link_delay_ms:
            return
        allowed = self._scenario.streams * inner.window_bytes * 8e-3 / inner.round_trip_ms
        if allowed < 1.5 * mbps / self._received.seconds:
            text = f"{self._window_text(inner)}, which allows {allowed:.0f} Mbit/s."
            if (line := self._result.line) and line.sent_by(self._sender).dropped_by_queue:
                text += " It is cut whenever the link's queue overflows, and grows back slowly."
            yield Reason("congestion-window", text)

    def reasons(self) -> Iterator[Reason]:
        """Yields the possible limits, in the order in which they are tried. All but the first need
        a link that delays or loses packets.
        """
        yield from self._tcp_buffer(outer=True)
        if self._scenario.link_is_imperfect:
            yield from self._tcp_in_tcp()
            yield from self._loss()
            yield from self._tcp_buffer(outer=False)
            yield from self._congestion_window()


def what_holds_back(result: Result) -> Reason | None:
    """Returns the first reason for which the evidence holds, in any direction of the payload."""
    flows = (_Flow(result, sender) for sender in result.scenario.senders())
    return next((reason for flow in flows for reason in flow.reasons()), None)


def stall_by_fragments(scenario: Scenario, line: LineRecord, connected: bool) -> str:
    """Returns the error message for a tunnel that fails because the link drops IP fragments."""
    count = line.up.dropped_fragments + line.down.dropped_fragments
    what = "connects and passes small packets, and then stalls" if connected else "cannot connect"
    text = (
        f"The tunnel {what}: its full-sized packets do not fit the link's MTU of "
        f"{scenario.link_mtu}, so they are cut into IP fragments, and the link dropped all "
        f"{count:,} of those."
    )
    if not scenario.tunnel_uses("openvpn"):
        return f"{text} Lower --tun-mtu."
    if not connected:
        return f"{text} The handshake needs a larger MTU, or --proto tcp."
    option = "mssfix" if scenario.sends_tcp else "fragment"
    return f"{text} To mend it, add --openvpn-option '{option} {largest_payload(scenario)}'."
