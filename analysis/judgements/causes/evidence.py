"""Decides which causes the evidence shows, and says it in figures.

OpenVPN also drops packets whenever it cannot run. Those drops are evidence for the cause that holds
it up. A queue is a cause of its own only if it is very short, or if nothing else explains them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from analysis.formats.causes import CauseCode, Load, Stall
from analysis.judgements.causes.sampled import FRAGMENTING, SampledShares
from tracing.classification.rules import FIREWALL_RULES

_SATURATED_SHARE = 0.90
# TCP slows down after each loss, so a server that drops what it cannot read is idle now and then.
_NEARLY_SATURATED_SHARE = 0.80
# A full core ranks below any waste that takes more than this share, since the waste can be removed.
_HARM_OF_A_FULL_CORE = 0.1

_MIN_WAITING_SHARE = 0.3
_MIN_THROTTLED_PERIODS, _MIN_THROTTLED_WAITING_SHARE = 0.1, 0.05
_MIN_BLOCKED_SHARE, _MIN_STALL_SECONDS = 0.05, 0.5

# Linux gives a socket 212,992 bytes by default, and a tun device 500 packets.
_SMALL_BUFFER_BYTES, _SHORT_QUEUE_PACKETS = 100_000, 100
_MIN_LOSS_IF_SHORT, _MIN_LOSS, _FEWEST_DROPS = 0.0005, 0.02, 10
_MIN_FRAGMENTED_SHARE, _FEWEST_FRAGMENTED = 0.05, 50

_MIN_LOGGING_SHARE, _MIN_RULES_SHARE, _MIN_POLLING_SHARE = 0.02, 0.15, 0.04


@dataclass(frozen=True)
class Finding:
    code: CauseCode
    harm: float
    evidence: str


def _loss_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _losses(load: Load) -> str:
    if load.dropped_share < _MIN_LOSS_IF_SHORT:
        return ""
    return f" Meanwhile {_loss_text(load.dropped_share)} of all packets, in and out, were dropped."


def _stall_text(stall: Stall) -> str:
    name = f" `{stall.name}`" if stall.name else ""
    return {
        "script": f"it waited for the script{name}" if name else "it waited for a script",
        "file": f"it waited to write{name or ' a file'}",
        "socket": "it waited for the answer of a plug-in or another program",
        "stopped": "a signal or a debugger had stopped it",
        "other": f"it slept in the system call{name}",
    }[stall.kind]


def _blocked(load: Load) -> Finding | None:
    if load.blocked_share < _MIN_BLOCKED_SHARE and load.longest_stall_seconds < _MIN_STALL_SECONDS:
        return None
    text = f"OpenVPN moved no packets for {load.blocked_share:.0%} of the time"
    if load.longest_stall_seconds >= _MIN_STALL_SECONDS:
        text += f", and for {load.longest_stall_seconds:.1f} s in a row"
    # Every user notices a standstill, however little of the time it takes.
    harm = load.blocked_share + _HARM_OF_A_FULL_CORE
    return Finding("blocked", harm, f"{text}: {_stall_text(load.stalls[0])}.{_losses(load)}")


def _without_a_core(load: Load) -> Finding | None:
    waiting, quota = load.waiting_share or 0, load.quota
    text = f"OpenVPN ran {load.cpu_share:.0%} of the time, and waited for a core {waiting:.0%}"
    is_throttled = quota and quota.throttled_periods >= _MIN_THROTTLED_PERIODS * quota.periods > 0
    if quota and is_throttled and waiting >= _MIN_THROTTLED_WAITING_SHARE:
        used_up = (
            f"Its control group may use {quota.cores:.0%} of a core, and used that up in "
            f"{quota.throttled_periods:,} of {quota.periods:,} periods"
        )
        harm = waiting + _HARM_OF_A_FULL_CORE
        return Finding("cpu-quota", harm, f"{used_up}. {text}.{_losses(load)}")
    # Some waiting does no harm while there is time left to catch up.
    is_behind = load.cpu_share + waiting >= _SATURATED_SHARE or waiting >= 2 * load.cpu_share
    if waiting < _MIN_WAITING_SHARE or not is_behind:
        return None
    if (stolen := load.stolen_share or 0) >= _MIN_THROTTLED_WAITING_SHARE:
        text += f". The hypervisor took {stolen:.0%} of its cores' time"
    return Finding("cpu-contention", waiting, f"{text}.{_losses(load)}")


def _is_busy(load: Load, share: float) -> bool:
    """Tells whether OpenVPN had work for this share of the time. Brief waits count as work."""
    waiting = load.waiting_share or 0
    return load.busy_share + (waiting if waiting < _MIN_WAITING_SHARE else 0) >= share


def _has_small_buffer(load: Load) -> bool:
    return load.socket_buffer_bytes is not None and load.socket_buffer_bytes < _SMALL_BUFFER_BYTES


def _has_short_queue(load: Load) -> bool:
    return load.tun_queue_packets is not None and load.tun_queue_packets < _SHORT_QUEUE_PACKETS


def _full_core(load: Load) -> Finding | None:
    # A queue that is too short overflows at any load, so its drops say nothing about the core.
    drops = 0 if _has_small_buffer(load) else load.socket_drops or 0
    drops += 0 if _has_short_queue(load) else load.tun_drops or 0
    is_dropping = drops >= _MIN_LOSS_IF_SHORT * (drops + load.packets) > 0
    if not _is_busy(load, _NEARLY_SATURATED_SHARE if is_dropping else _SATURATED_SHARE):
        return None
    text = f"OpenVPN moves all packets in one thread, which ran {load.busy_share:.0%} of the time"
    if (waiting := load.waiting_share or 0) >= _MIN_THROTTLED_WAITING_SHARE:
        text += f" and waited for its core {waiting:.0%}"
    if load.busiest_core_share is not None:
        text = f"The busiest core that works for the tunnel was {load.busy_share:.0%} busy"
    if load.packets:
        text += f", at {load.mbps:,.0f} Mbit/s and {load.packets_per_second:,.0f} packets a second"
    return Finding("cpu", _HARM_OF_A_FULL_CORE, f"{text}.{_losses(load)}")


def _loss_of_its_own(drops: int | None, passed: int | None, short: bool, held_up: bool) -> float:
    """Returns the share of the packets that a queue dropped, or 0 if the queue is not at fault."""
    if not drops or drops < _FEWEST_DROPS or (held_up and not short):
        return 0
    loss = drops / (drops + (passed or 0))
    return loss if loss >= (_MIN_LOSS_IF_SHORT if short else _MIN_LOSS) else 0


def _harm_of(loss: float) -> float:
    """TCP's rate falls with the square root of the loss, so a little loss does much harm."""
    return _HARM_OF_A_FULL_CORE + math.sqrt(loss)


def _overflows(load: Load, held_up: bool) -> Iterator[Finding]:
    size = load.socket_buffer_bytes
    small = _has_small_buffer(load)
    if loss := _loss_of_its_own(load.socket_drops, load.packets_in, small, held_up):
        text = (
            f"{load.socket_drops:,} incoming packets ({_loss_text(loss)}) were dropped before "
            "OpenVPN read them."
        )
        text += f" Its socket buffer holds {size:,} bytes." if size else ""
        yield Finding("socket-buffer", _harm_of(loss), text)
    length = load.tun_queue_packets
    short = _has_short_queue(load)
    if loss := _loss_of_its_own(load.tun_drops, load.packets_out, short, held_up):
        text = (
            f"{load.tun_drops:,} outgoing packets ({_loss_text(loss)}) were dropped before "
            "OpenVPN read them."
        )
        text += f" The tun device's queue holds {length:,} packets." if length else ""
        yield Finding("tun-queue", _harm_of(loss), text)


def _fragments(load: Load, sampled: SampledShares) -> Finding | None:
    ways = (
        ("sent were split into IP fragments", load.fragmented_out, load.packets_out),
        ("received came as IP fragments", load.fragmented_in, load.packets_in),
    )
    shares = {
        text: min(count / packets, 1)
        for text, count, packets in ways
        if count and packets and count >= max(_FEWEST_FRAGMENTED, _MIN_FRAGMENTED_SHARE * packets)
    }
    if not shares:
        return None
    texts = [f"{share:.0%} of the packets that it {text}" for text, share in shares.items()]
    if splitting := sampled.at_least(FRAGMENTING) and sampled.share(FRAGMENTING):
        texts.append(f"sending them took {splitting:.0%} of its CPU time")
    # Each such packet crosses the network twice, and is lost if either piece is.
    harm = max(splitting, max(shares.values()) / 4)
    return Finding("fragments", harm, f"{', and '.join(texts)}.")


def _waste(load: Load, sampled: SampledShares) -> Iterator[Finding]:
    if sampled.at_least("logging") >= _MIN_LOGGING_SHARE:
        share = sampled.share("logging")
        text = f"Writing its log took {share:.0%} of OpenVPN's CPU time."
        yield Finding("logging", share + _HARM_OF_A_FULL_CORE, text)
    if sampled.at_least(FIREWALL_RULES) >= _MIN_RULES_SHARE:
        share = sampled.share(FIREWALL_RULES)
        text = f"Firewall rules took {share:.0%} of the CPU time that the tunnel's packets cost."
        yield Finding("firewall", share + _HARM_OF_A_FULL_CORE, text)
    # Most servers under steady traffic do this. It slows them only once their core is nearly full.
    is_polling = sampled.at_least("control-channel") >= _MIN_POLLING_SHARE and load.packets
    if is_polling and _is_busy(load, _NEARLY_SATURATED_SHARE):
        share = sampled.share("control-channel")
        text = (
            f"TLS took {share:.0%} of the time of a core that was {load.busy_share:.0%} busy. "
            "Under steady traffic OpenVPN 2.6 and 2.7 check their TLS session on every packet. "
            "Many logins at once would look the same."
        )
        yield Finding("tls-polling", share, text)


def findings(load: Load, sampled: SampledShares) -> list[Finding]:
    holding_up = list(filter(None, [_blocked(load), _without_a_core(load), _full_core(load)]))
    return [
        *holding_up,
        *_overflows(load, bool(holding_up)),
        *filter(None, [_fragments(load, sampled)]),
        *_waste(load, sampled),
    ]
