"""Says what each client of a scenario sends, where the lab's own generator sends it."""

import math

from scenarios.scenario import Scenario
from scenarios.user_kinds import (
    KINDS,
    REQUEST_BYTES,
    RESPONSE_BYTES,
    Datagrams,
    UserKind,
    deal_out,
    kind_named,
    parse_datagrams,
    parse_mix,
)


def users_of(scenario: Scenario) -> list[UserKind]:
    """Returns a kind for each client, or an empty list if another program sends the traffic."""
    if scenario.mix:
        names = deal_out(scenario.mix, scenario.clients)
        return [kind_named(name, scenario.client_mbps) for name in names]
    if scenario.datagrams:
        return [parse_datagrams(scenario.datagrams)] * scenario.clients
    if scenario.traffic == "requests":
        return [_requests(scenario)] * scenario.clients
    if scenario.traffic == "udp" and scenario.clients > 1:
        return [_one_size(scenario)] * scenario.clients
    return []


def _requests(scenario: Scenario) -> UserKind:
    up, down = (
        RESPONSE_BYTES if role in scenario.senders() else REQUEST_BYTES
        for role in ("client", "server")
    )
    if not scenario.client_mbps:
        return UserKind("requests", at_once=scenario.streams, exchange_bytes=(up, down))
    return UserKind(
        "requests",
        exchanges_per_second=scenario.client_mbps * 1e6 / 8 / RESPONSE_BYTES,
        exchange_bytes=(up, down),
        most_delay_ms=KINDS["browse"].most_delay_ms,
        most_loss_percent=0,
    )


def _one_size(scenario: Scenario) -> UserKind:
    assert scenario.packet_bytes
    rate = (scenario.client_mbps or math.inf) * 1e6 / 8 / scenario.packet_bytes
    up, down = (
        Datagrams(rate if role in scenario.senders() else 0, scenario.packet_bytes)
        for role in ("client", "server")
    )
    return UserKind("datagrams", up, down, most_loss_percent=1 if scenario.client_mbps else None)


def mean_mbps(scenario: Scenario) -> float:
    """Returns the payload that the average user of a mix offers, both ways together."""
    if not scenario.mix:
        return users_of(scenario)[0].mbps
    shares = parse_mix(scenario.mix)
    rates = (share * kind_named(name, scenario.client_mbps).mbps for name, share in shares.items())
    return sum(rates) / sum(shares.values())
