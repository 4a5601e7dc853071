"""Predicts a tunnel's speed with another cipher. docs/ciphers.md has the model and its error.

A `Cost` gives the time or the instructions that a cipher needs for one packet, as a benchmark
measured it outside any tunnel. `before` is that of the measured tunnel's cipher, and `after` that
of the other cipher. An end's `load` is its counters, summed over the trials.
"""

import math
from collections.abc import Callable

from analysis.formats.result import Result
from analysis.formats.speed import Operation, Prediction
from analysis.judgements.bottleneck import busy_share
from scenarios.ciphers import is_aead
from scenarios.scenario import ROLES, peer_of

ACK_BYTES = 52  # These are the IPv4 and TCP headers, with timestamps.
# With CBC, OpenVPN 2.6's mssfix leaves this much more room, for HMAC-SHA256, the IV and padding.
_CBC_EXTRA_BYTES = 37

# A function that returns the cost of one packet of a given size, from the per-packet benchmark.
Cost = Callable[[Operation, int], float]


def data_bytes(result: Result) -> int:
    """Returns the size of a full packet inside the tunnel."""
    return (result.trials[-1].slice.mss_bytes or 1400) + ACK_BYTES


def _crypto_costs(result: Result, cost: Cost) -> list[float]:
    """Returns each end's crypto cost for the packets of all trials, according to the benchmark."""
    size, costs = data_bytes(result), []
    for role in ROLES:
        own, peer = (result.known_ends[r].load for r in (role, peer_of(role)))
        assert own and peer
        sent, received = (
            peer.payload_bytes / (size - ACK_BYTES),
            own.payload_bytes / (size - ACK_BYTES),
        )
        # Every packet that carried no payload is taken to be a TCP acknowledgement.
        acks = max(own.tun_packets - sent - received, 0)
        costs.append(
            sent * cost("encrypt", size)
            + received * cost("decrypt", size)
            + acks * cost("decrypt" if sent else "encrypt", ACK_BYTES)
        )
    return costs


def _tiny_packet_cost(cost: Cost) -> float:
    return cost("encrypt", ACK_BYTES) + cost("decrypt", ACK_BYTES)


def tunnel_ratio(result: Result, before: Cost, after: Cost) -> float:
    """Returns the factor by which the tunnel's speed changes if its crypto costs `after` instead of
    `before`.

    Every other part of a packet's cost stays as measured.

    Crypto costs more in a tunnel than in a benchmark loop, since system calls leave the caches
    cold. That excess is assumed to grow with the amount of code that a cipher runs, for which its
    cost for a tiny packet is the measure.
    """
    ends, added = [result.known_ends[role] for role in ROLES], []
    loads = [end.load for end in ends if end.load]
    excess_growth = _tiny_packet_cost(after) / _tiny_packet_cost(before) - 1
    for role, load, old, new in zip(
        ROLES, loads, _crypto_costs(result, before), _crypto_costs(result, after), strict=True
    ):
        found = (result.profiles[role].per_packet or {}).get("crypto", 0) * load.tun_packets
        added.append(max(new - old + max(found - old, 0) * excess_growth, -found))
    if result.figure and not result.is_throughput:
        spent = result.figure.median * sum(load.payload_bytes for load in loads)
        return spent / (spent + sum(added))
    busy = [busy_share(end) for end in ends]
    # An iperf3 on the same core is assumed to keep its share of the core, because it reads from a
    # slower tunnel in smaller parts.
    tunnel_ns = [
        (result.profiles[role].total_per_packet or math.inf) * load.tun_packets
        for role, load in zip(ROLES, loads, strict=True)
    ]
    # This is the share of a core that the busier end would need for the same throughput.
    needed = max(
        now * (1 + more / own) for now, more, own in zip(busy, added, tunnel_ns, strict=True)
    )
    return min(1, 1 / needed) if result.bottleneck == "link" else max(busy) / needed


def _payload_ratio(result: Result, cipher: str) -> float:
    """Returns the factor by which a packet's payload changes with the other cipher. mssfix keeps
    the outer packet's size fixed, so a cipher with more overhead carries less."""
    extra = [0 if is_aead(name) else _CBC_EXTRA_BYTES for name in (result.scenario.cipher, cipher)]
    gained = extra[0] - extra[1]
    return 1 + gained / (data_bytes(result) - ACK_BYTES)


def predict(
    result: Result, folder: str, cipher: str, cpu: str, before: Cost, after: Cost
) -> Prediction:
    """Scales the measured tunnel's figure and its interval to another cipher or CPU. `folder` holds
    the measured result.
    """
    figure, ratio, size = result.figure, tunnel_ratio(result, before, after), data_bytes(result)
    assert figure
    ratio *= _payload_ratio(result, cipher)
    scale = ratio if result.is_throughput else 1 / ratio
    return Prediction(
        cipher=cipher,
        cpu=cpu,
        predicted=(cipher, cpu) != (result.scenario.cipher, result.scenario.cpu),
        throughput_mbps=figure.median * scale if result.is_throughput else None,
        instructions_per_byte=None if result.is_throughput else figure.median * scale,
        low=figure.low and figure.low * scale,
        high=figure.high and figure.high * scale,
        tunnel_ratio=ratio,
        benchmark_ratio=before("encrypt", size) / after("encrypt", size),
        result=folder,
    )
