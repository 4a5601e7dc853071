"""The kinds of user that the key `mix` names: what each sends, and what it needs.

docs/capacity.md gives the source of each figure.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace

from scenarios.errors import InvalidInput, nearest

REQUEST_BYTES, RESPONSE_BYTES = 500, 37_000
DOWNLOAD_MBPS = 5.0  # This is a download's rate unless `client_mbps` gives another.
SMALLEST_DATAGRAM_BYTES = 16


@dataclass(frozen=True)
class Datagrams:
    per_second: float = 0  # Infinity means as many as the sender can.
    payload_bytes: int = SMALLEST_DATAGRAM_BYTES

    @property
    def mbps(self) -> float:
        return self.per_second * self.payload_bytes * 8e-6


@dataclass(frozen=True)
class UserKind:
    name: str
    up: Datagrams = Datagrams()
    down: Datagrams = Datagrams()
    # An exchange opens a TCP connection, sends, receives, and closes it. Exchanges begin at random
    # times at this rate, or else `at_once` of them are always under way.
    exchanges_per_second: float = 0
    at_once: int = 0
    exchange_bytes: tuple[int, int] = (REQUEST_BYTES, RESPONSE_BYTES)
    stream_mbps: float = 0  # The response never ends, and comes at this rate.
    # A user is served if all of these hold. The delay is the 99th percentile.
    most_delay_ms: float | None = None
    most_loss_percent: float | None = None
    least_share_of_rate: float | None = None

    @property
    def mbps(self) -> float:
        """Returns the payload that it offers, both ways together."""
        exchanges = self.exchanges_per_second * sum(self.exchange_bytes) * 8e-6
        return self.up.mbps + self.down.mbps + exchanges + self.stream_mbps


_VOICE, _VIDEO = Datagrams(50, 172), Datagrams(136, 1100)
# The kinds are in the order in which an overloaded server is expected to fail them.
KINDS = {
    kind.name: kind
    for kind in (
        UserKind("call", _VOICE, _VOICE, most_delay_ms=150, most_loss_percent=1),
        UserKind("video", _VIDEO, _VIDEO, least_share_of_rate=0.95),
        UserKind("browse", exchanges_per_second=71 / 30, most_delay_ms=1000, most_loss_percent=0),
        UserKind("download", at_once=1, stream_mbps=DOWNLOAD_MBPS, least_share_of_rate=0.9),
        UserKind("idle"),
    )
}


def parse_mix(text: str) -> dict[str, float]:
    """Returns each kind's percentage. Raises InvalidInput unless they add up to 100."""
    shares: dict[str, float] = {}
    for part in filter(None, re.split(r"[,;+\s]+", re.sub(r"\s*[=:]\s*", "=", text.lower()))):
        if not (found := re.fullmatch(r"(\w+)=(\d{1,3}(?:\.\d{1,3})?)%?", part, re.ASCII)):
            raise InvalidInput(f"mix should be like call=20,browse=80, and {part[:40]!r} is not.")
        if (name := found[1]) not in KINDS:
            hint = nearest(name, KINDS) or f" There are {', '.join(KINDS)}."
            raise InvalidInput(f"mix has no kind of user {name[:40]!r}.{hint}")
        if name in shares:
            raise InvalidInput(f"mix names {name} twice. Keep one.")
        shares[name] = float(found[2])
    if abs((total := sum(shares.values())) - 100) > 1:
        raise InvalidInput(f"The percentages of mix add up to {total:g}. Make that 100.")
    if shares.get("idle", 0) >= total:
        raise InvalidInput("In this mix every user is idle, so there is nothing to measure.")
    return {name: shares[name] for name in KINDS if shares.get(name)}


def clean_mix(text: str) -> str:
    return ",".join(f"{name}={share:g}" for name, share in parse_mix(text).items())


def kind_named(name: str, download_mbps: float | None) -> UserKind:
    kind = KINDS[name]
    return replace(kind, stream_mbps=download_mbps) if kind.stream_mbps and download_mbps else kind


def deal_out(mix: str, count: int) -> list[str]:
    """Returns the kind of each of `count` users. Each goes to the kind that is furthest behind its
    share, except that every kind gets one user first."""
    shares, given = parse_mix(mix), Counter[str]()
    kinds = list(shares)[:count]
    given.update(kinds)
    for place in range(len(kinds) + 1, count + 1):
        behind = {name: share * place / 100 - given[name] for name, share in shares.items()}
        kinds.append(max(behind, key=behind.__getitem__))
        given[kinds[-1]] += 1
    return kinds


def parse_datagrams(text: str) -> UserKind:
    """Reads the key `datagrams`, such as 50x172/100x1200."""
    ways = (part.partition("x") for part in text.split("/"))
    up, down = (Datagrams(float(rate), int(size)) for rate, _, size in ways)
    return UserKind("datagrams", up, down, most_loss_percent=1)
