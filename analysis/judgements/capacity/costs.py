"""Works out what a packet and a byte cost a server, and from that its limit and its best change.

The cost of a byte comes from lock-step turns with small and with large packets. The cost of a
packet is the slope of the server's busy share against its packet rate, after its bytes are paid.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from analysis.formats.capacity import BestChange, PacketCost, ServerLimit
from analysis.formats.result import Result, Trial
from analysis.statistics.saturation import Load, extrapolate

SMALL_BYTES = 100
_LEAST_GAIN = 1.03


@dataclass(frozen=True)
class ByteCosts:
    """The server's time for a small and for a large packet, in lock-step."""

    large_bytes: int
    as_it_is: tuple[float, float]
    with_change: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def ns_per_byte(self) -> float:
        small, large = self.as_it_is
        return max(large - small, 0) / (self.large_bytes - SMALL_BYTES)

    def saved_ns(self, change: str, packet_bytes: float) -> float:
        small, large = (a - b for a, b in zip(self.as_it_is, self.with_change[change], strict=True))
        part = (packet_bytes - SMALL_BYTES) / (self.large_bytes - SMALL_BYTES)
        return small + part * (large - small)


@dataclass(frozen=True)
class ServerWork:
    """What the server moved in a second of one trial, and the share of its core that it took."""

    packets: float
    bytes: float
    busy: float


def work_in(trial: Trial) -> ServerWork:
    """Samples are preferred to counters, because they separate the server's own work from
    everything else on its core."""
    end = trial.slice.ends["server"]
    seconds = end.tunnel_cpu_seconds
    if seconds is None:
        seconds = max([*end.core_busy_seconds.values(), end.openvpn_cpu_seconds or 0])
    moved = end.tun_packets, end.tun_bytes_in + end.tun_bytes_out
    return ServerWork(moved[0] / end.seconds, moved[1] / end.seconds, min(seconds / end.seconds, 1))


def clean_trials_of(results: Sequence[Result]) -> list[Trial]:
    return [trial for each in results for trial in each.trials if not trial.slice.is_disturbed]


def packet_cost(results: Sequence[Result], ns_per_byte: float) -> PacketCost | None:
    works = list(map(work_in, clean_trials_of(results)))
    if len(results) < 2 or len({work.packets for work in works}) < 2:
        return None
    rests = [1e9 * work.busy - ns_per_byte * work.bytes for work in works]
    if (slope := statistics.linear_regression([work.packets for work in works], rests).slope) <= 0:
        return None
    mean_bytes = sum(work.bytes for work in works) / sum(work.packets for work in works)
    return PacketCost(ns_per_packet=slope, ns_per_byte=ns_per_byte, mean_bytes=mean_bytes)


def limit_of_mix(
    results: Sequence[Result], cost: PacketCost, mbps_per_user: float
) -> ServerLimit | None:
    """Returns the limit from the steps in which every kind of user was served.

    A few clients cannot have the mix's exact shares. So each trial's packets and bytes are priced,
    and counted as so many of the average users of the largest step.
    """

    def price(trial: Trial) -> float:
        work = work_in(trial)
        return work.packets * cost.ns_per_packet + work.bytes * cost.ns_per_byte

    if len(served := [each for each in results if each.cause == "offered"]) < 2:
        return None
    largest = max(served, key=lambda each: each.scenario.clients)
    per_user = statistics.fmean(map(price, clean_trials_of([largest]))) / largest.scenario.clients
    return extrapolate(
        [
            Load(price(trial) / per_user * mbps_per_user, work_in(trial).busy)
            for trial in clean_trials_of(served)
        ]
    )


def _changes(cost: PacketCost, sizes: ByteCosts | None, largest: Result) -> Iterator[BestChange]:
    for change in sizes.with_change if sizes else ():
        assert sizes
        if 0 < (saved := sizes.saved_ns(change, cost.mean_bytes)) < cost.ns:
            evidence = (
                f"Measured side by side, it saved {saved:,.0f} of a packet's {cost.ns:,.0f} ns."
            )
            yield BestChange(change=change, factor=cost.ns / (cost.ns - saved), evidence=evidence)
    profile = largest.profiles.get("server")
    share = (profile.shares or {}).get("firewall", 0) if profile else 0
    if largest.scenario.firewall_rules and share < 1:
        yield BestChange(
            change="accepting established connections before the firewall's rules",
            factor=1 / (1 - share),
            evidence=f"The firewall took {share:.0%} of the server's time, so that is the most.",
        )


def best_change(cost: PacketCost, sizes: ByteCosts | None, largest: Result) -> BestChange | None:
    """Returns the change to one process that gains most, unless none gains anything notable."""
    best = max(_changes(cost, sizes, largest), key=lambda each: each.factor, default=None)
    return best if best and best.factor >= _LEAST_GAIN else None
