"""Is the line what was asked for, and does a result explain what it does to a tunnel?"""

import math
import statistics
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from bench.figure import Figure
from bench.rig import ovpnlab, quiet_session
from lab.measuring.trial import launched
from lab.programs import echo
from lab.programs.echo import Echoes
from lab.workloads.workload import Testbed
from scenarios.parse import parse_scenario

_BARE = "run --tunnel none --trace off"
_FRAME_PER_SEGMENT = 1514 / 1448
_MOST_LATE_MS = 0.5

# What a result must lay each to, and words that its sentence must hold.
_CASES = {
    "a TCP tunnel with 64 KB buffers at 40 ms": (
        ["--proto=tcp", "--link-delay-ms=20", "--openvpn-option=sndbuf 65536,rcvbuf 65536"],
        "socket-buffer",
        "bandwidth-delay product",
    ),
    "0.5% loss under CUBIC": (
        ["--link-mbps=100", "--link-delay-ms=20", "--link-loss-percent=0.5"],
        "loss",
        "CUBIC's congestion window",
    ),
    "0.5% loss under BBR": (
        ["--link-mbps=100", "--link-delay-ms=20", "--link-loss-percent=0.5", "--congestion=bbr"],
        "rate",
        "BBR keeps it full",
    ),
    "a slow uplink under a download": (
        ["--direction=down", "--link-up-mbps=1", "--link-down-mbps=100", "--link-delay-ms=10"],
        "acknowledgements",
        "uplink",
    ),
    "reordering past the replay window": (
        ["--link-mbps=100", "--link-delay-ms=20", "--link-reorder-percent=0.2"],
        "replay-window",
        "replay window of 64",
    ),
    "a 1400-byte path that drops fragments": (
        ["--link-mtu=1400", "--link-fragments=drop"],
        "fragments",
        "mssfix 1368",
    ),
}


def _relayed(flags: str) -> Any:
    return ovpnlab(f"{_BARE} --link-engine relay {flags}")


def _idle_ms(delay_ms: float, engine: str) -> float:
    """Straight through the line, with no traffic before or after."""
    with quiet_session() as session:
        scenario = parse_scenario(
            {"tunnel": "none", "link_delay_ms": delay_ms, "link_engine": engine}
        )
        with launched(session, scenario, {}) as testbed:
            return statistics.median(ms for _, ms in _echoes(testbed, 100, 0.02))


def _echoes(testbed: Testbed, count: int, every_seconds: float) -> list[tuple[int, float]]:
    client, wait = testbed.topology.clients[0], testbed.topology.link.round_trip_seconds + 0.05
    start_ns = client.machine.now_ns() + 20_000_000
    echoes = Echoes(
        start_ns, count * every_seconds, every_seconds, linger_seconds=wait, give_up_seconds=wait
    )
    with testbed.tunnel.start_echoes(client, echoes) as process:
        return echo.answers(process.result(60).stdout)


def _chances() -> Iterator[Figure]:
    keys = {"tunnel": "none", "link_delay_ms": 10, "link_jitter_ms": 8, "link_loss_percent": 2}
    with quiet_session() as session, launched(session, parse_scenario(keys), {}) as testbed:
        numbers = [number for number, _ in _echoes(testbed, 10_000, 0.0005)]
    late = sum(later < earlier for earlier, later in pairwise(numbers))
    yield Figure("packets out of order under jitter alone", late, at_most=0)
    sent, chance = max(numbers) + 1, 1 - 0.98**2
    reach = 100 * 1.96 * math.sqrt(chance * (1 - chance) / sent)
    lost = 100 * (1 - len(numbers) / sent)
    name = f"2% loss each way: % of {sent:,} echoes lost"
    yield Figure(name, lost, None, round(100 * chance - reach, 2), round(100 * chance + reach, 2))


def accuracy() -> Iterator[Figure]:
    bare = _idle_ms(0, "auto")
    for trip_ms in (2, 40, 600):
        error = _idle_ms(trip_ms / 2, "relay") - bare - trip_ms
        yield Figure(
            f"a round trip of {trip_ms} ms: added less asked, ms",
            error,
            None,
            -_MOST_LATE_MS,
            _MOST_LATE_MS,
        )
    for mbps in (2, 20, 100):
        result = _relayed(f"--link-mbps {mbps} --repeats 1 --duration 4")
        carried = result["throughput_mbps"]["median"] * _FRAME_PER_SEGMENT
        yield Figure(f"{mbps} Mbit/s: iperf3's frames / the rate", carried / mbps, None, 0.97, 1.03)
    yield from _chances()


def cost() -> Iterator[Figure]:
    most = _relayed("--link-delay-ms 1 --repeats 3")["throughput_mbps"]
    yield Figure(
        "the most that the relay carries, Mbit/s", most["median"], (most["low"], most["high"]), 500
    )
    tunnel = ovpnlab("run --link-engine relay --link-mbps 100 --link-delay-ms 20 --repeats 2")
    load = tunnel["ends"]["client"]["load"]
    yield Figure(
        "its share of a core at 100 Mbit/s",
        load["relay_cpu_seconds"] / load["seconds"],
        at_most=0.15,
    )


def against_netem() -> Iterator[Figure]:
    """Between two guests, on lines that are slow enough for emulated CPUs."""
    for line in (
        "--link-mbps 4 --link-delay-ms 10",
        "--link-up-mbps 1 --link-down-mbps 3 --link-delay-ms 20 --direction down",
        "--link-mbps 4 --link-delay-ms 30 --link-loss-percent 1 --repeats 5 --duration 8",
    ):
        rates = []
        for engine in ("relay", "netem"):
            flags = f"--runner qemu --clock real --link-engine {engine}"
            repeats = "" if "repeats" in line else "--repeats 2"
            rates.append(ovpnlab(f"{_BARE} {flags} {line} {repeats}")["throughput_mbps"]["median"])
        name = (
            f"relay / netem ({rates[0]:.3g} and {rates[1]:.3g}): {line.replace('--link-', '')[:40]}"
        )
        yield Figure(name, rates[0] / rates[1], None, 0.9, 1.1)


def against_the_model() -> Iterator[Figure]:
    """At these rates CUBIC keeps Reno's mean window (RFC 9438, section 4.3). Mathis and others
    (1997) give that without time-outs, and Padhye and others (1998) with them."""
    trip, time_out, segment_mbit = 0.02, 0.22, 1448 * 8 / 1e6
    for percent in (0.25, 1):
        flags = f"--link-delay-ms 10 --link-loss-percent {percent}"
        mbps = statistics.fmean(
            _relayed(f"{flags} --repeats 3 --duration 8")["throughput_mbps"]["trials"]
        )
        loss = percent / 100
        halving = trip * math.sqrt(2 * loss / 3)
        waiting = time_out * 3 * math.sqrt(3 * loss / 8) * loss * (1 + 32 * loss**2)
        name = f"CUBIC at 20 ms and {percent}% loss, {mbps:.1f} Mbit/s"
        yield Figure(f"{name} / Mathis's model", mbps * halving / segment_mbit)
        yield Figure(
            f"{name} / Padhye's", mbps * (halving + waiting) / segment_mbit, None, 0.75, 1.25
        )


def explanations() -> Iterator[Figure]:
    for name, (flags, cause, words) in _CASES.items():
        result = ovpnlab("run --repeats 2", *flags, may_fail=cause == "fragments")
        said = result["bottleneck_evidence"] or result["error"]
        figure = result["throughput_mbps"]
        name += f", {figure['median']:.3g} Mbit/s" if figure else ""
        yield Figure(
            f"{name}: {result['cause']}", result["cause"] == cause and words in said, at_least=1
        )
