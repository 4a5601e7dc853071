"""Does `compare` tell what a patch did? The costs are planted, so the truth is known."""

import math
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import planted
from bench.checkout import checkout, stop_polling
from bench.figure import Figure
from bench.rig import ovpnlab
from lab.controller.progress import Progress
from lab.errors import MeasurementFailed
from lab.setup.source_builds import Target, built
from lab.setup.sources import Source
from scenarios.cpus import host_arch

_SMALL, _SMALLEST = 0.03, 0.01
_SMALL_ROUNDS, _SMALLEST_ROUNDS, _CONTROL_ROUNDS = 10, 5, 20
_CONTROL_SECONDS = 20
_LARGE_COST_NS = 2000
_LONG_RUN_SECONDS = 240
_TLS_PREFIXES = ("tls_", "key_state_", "BIO_", "SSL_", "ERR_", "ssl", "bio_", "reliable_")


def _half_width(ratio: Any) -> float:
    return 100 * math.log(ratio["high"] / ratio["low"]) / 2


def _clear(arm: Any) -> list[Any]:
    return [each for each in arm["functions"] if each["low"] > 0 or each["high"] < 0]


def _against_planted(cost_ns: int, flags: str = "") -> Any:
    with tempfile.TemporaryDirectory() as folder:
        program = planted.openvpn_with(Path(folder), cost_ns)
        return ovpnlab(f"compare --mode p2p {flags} --vary", f"openvpn=openvpn,{program}")["arms"][
            1
        ]


def controls() -> Iterator[Figure]:
    """A set-up against itself. With so small a margin, no false difference passes for `same`."""
    command = f"compare --vary proto=udp,udp --margin 0.01 --budget {_CONTROL_SECONDS}"
    arms = [ovpnlab(command)["arms"][1] for _ in range(_CONTROL_ROUNDS)]
    for key, metric in (("verdict", "throughput"), ("cpu_verdict", "CPU")):
        wrong = sum(arm[key] in ("faster", "slower") for arm in arms)
        yield Figure(f"false verdicts on {metric}, of {len(arms)}", wrong, at_most=1)
    clean = sum(not _clear(arm) for arm in arms)
    yield Figure(
        f"comparisons that list no function as changed, of {len(arms)}", clean, at_least=18
    )


def _cost_for(share: float) -> int:
    """The limiting core has a packet every so often, and the cost is that share of the time. A
    short spin takes notably longer than was asked, so a pilot run finds by how much. Its cost is
    always the larger one, since a profile need not list a function of 1%."""
    ends = ovpnlab("run")["ends"].values()
    packets_per_second = statistics.fmean(end["profile"]["packets_per_second"] for end in ends)
    wanted_ns, pilot_ns = (
        round(each / (1 - each) * 1e9 / packets_per_second) for each in (share, _SMALL)
    )
    with tempfile.TemporaryDirectory() as folder:
        program = planted.openvpn_with(Path(folder), pilot_ns)
        ends = ovpnlab("run --repeats 10 --openvpn", program)["ends"].values()
    real_ns = [planted.cost_per_packet(end) for end in ends]
    if not all(real_ns):
        raise MeasurementFailed("The pilot run does not list its planted cost. Run it again.")
    excess_ns = max(statistics.fmean(real_ns) - pilot_ns, 0)
    return max(round(wanted_ns - excess_ns), 0)


def _slower_by(share: float, rounds: int) -> list[Any]:
    cost_ns = _cost_for(share)
    return [_against_planted(cost_ns, "--margin 0.01") for _ in range(rounds)]


def _found(arms: list[Any], share: float, least: int | None) -> Iterator[Figure]:
    for ratio, verdict, metric in (
        ("ratio", "verdict", "throughput"),
        ("cpu_ratio", "cpu_verdict", "CPU"),
    ):
        true = 100 * (1 - statistics.geometric_mean(arm[ratio]["estimate"] for arm in arms))
        found = sum(arm[verdict] == "slower" for arm in arms)
        name = f"{metric}: {share:.0%} planted, {true:.1f}% in all; found, of {len(arms)}"
        yield Figure(name, found, at_least=least)


def small_costs() -> Iterator[Figure]:
    arms = _slower_by(_SMALL, _SMALL_ROUNDS)
    for key, metric in (("ratio", "throughput"), ("cpu_ratio", "CPU")):
        widths = [_half_width(arm[key]) for arm in arms]
        name = f"{metric}: half-width in 60 s at most, %, median of {len(arms)}"
        yield Figure(name, statistics.median(widths), (min(widths), max(widths)), at_most=2)
    yield from _found(arms, _SMALL, least=8)
    first = sum(bool(_clear(a)) and a["functions"][0]["name"] == planted.FUNCTION for a in arms)
    yield Figure(f"the planted function is first, of {len(arms)}", first)


def smallest_costs() -> Iterator[Figure]:
    """The goal, which has no bound yet."""
    yield from _found(_slower_by(_SMALLEST, _SMALLEST_ROUNDS), _SMALLEST, least=None)


def planted_function() -> Iterator[Figure]:
    first = _against_planted(_LARGE_COST_NS)["functions"][0]
    yield Figure("the planted function is first", first["name"] == planted.FUNCTION, at_least=1)
    size = (first["after"] - first["before"]) / _LARGE_COST_NS
    interval = first["low"] / _LARGE_COST_NS, first["high"] / _LARGE_COST_NS
    yield Figure("its change / what was planted", size, interval, 0.8, 1.2)


def build_without_polling() -> Path:
    with checkout() as folder:
        stop_polling(folder)
        target = Target(host_arch() or "", "openssl", is_portable=False)
        return built(Source(folder).snapshot(), "the fix", target, Progress(quiet=True)).program


def polling_fix() -> Iterator[Figure]:
    with checkout() as folder:
        stop_polling(folder)
        vary = f"openvpn={folder}@HEAD,{folder}"
        busy = ovpnlab("compare --mode p2p --repeats 12 --vary", vary)["arms"][1]
    for key, metric in (("ratio", "throughput"), ("cpu_ratio", "CPU")):
        ratio = busy[key]
        yield Figure(
            f"{metric}: with the fix / without", ratio["estimate"], (ratio["low"], ratio["high"])
        )
    yield Figure("it is called faster", busy["verdict"] == "faster", at_least=1)
    first = _clear(busy)[:3]
    of_tls = sum(f["name"].startswith(_TLS_PREFIXES) and f["high"] < 0 for f in first)
    names = ", ".join(each["name"] for each in first)
    yield Figure(f"of TLS, among the first functions: {names}", of_tls, at_least=3)


def short_way_to_busy() -> Iterator[Figure]:
    """The polling's share is compared, since the machine's speed drifts between runs."""
    long = ovpnlab(f"run --state fresh --repeats 1 --duration {_LONG_RUN_SECONDS}")
    steps = long["trials"][0]["timeline"]
    short = ovpnlab("run")["ends"]
    for role, end in short.items():
        last = statistics.fmean(step["shares"][role]["control-channel"] for step in steps[-30:])
        own = end["profile"]["shares"]["control-channel"]
        name = f"{role}: polling under state=busy, {own:.1%}, less that after minutes, in points"
        yield Figure(name, 100 * (own - last), None, -2, 2)
