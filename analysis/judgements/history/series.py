"""Holds stored results as series over time, one for each machine and scenario.

The control is a small fixed job that is timed beside each nightly trial. It shows how fast the
machine itself was. In lock-step, a fixed reference build takes turns with the tunnel instead, and
a night's speed is then that over the reference's.
"""

import hashlib
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress

from analysis import wording
from analysis.formats.history import REFERENCE_UNIT
from analysis.formats.migration import names as first_release
from analysis.formats.result import End, Result
from analysis.formats.turns import ReferenceCost
from scenarios.identity import identity
from scenarios.scenario import KEYS, ROLES, Scenario


def short_digest(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:8]


CORES = "cores"  # A night's facts list the cores under this name.


@dataclass(frozen=True, slots=True)
class Night:
    """The part of one result that `history` needs."""

    started_at: datetime
    log_speed: float  # This is the mean logarithm of the trials' speeds.
    variance: float  # This is the variance of that mean.
    trials: int
    # This is the mean logarithm of the machine's speed at a fixed piece of work, if it was timed.
    control: float | None
    facts: dict[str, str]
    # This gives each category's cost per byte of payload, for both ends together.
    costs_per_byte: dict[str, float]
    place: tuple[str, ...] = ()  # This is the path from the history's folder to the result's.
    commit: str | None = None  # Its OpenVPN was built from this, with no edits.


@dataclass
class Series:
    """The nights on which one scenario was measured on the same machines."""

    machine: str
    machine_ids: tuple[str, ...]
    scenario: Scenario
    nights: list[Night] = field(default_factory=list)
    link_limited_nights: int = 0  # On this many nights, the link was the bottleneck.
    # The results are variants from comparisons, whose short turns give different figures.
    interleaved: bool = False
    reference: str | None = (
        None  # This is the digest of the build that its nights are held against.
    )

    @property
    def unit(self) -> str:
        return REFERENCE_UNIT if self.reference else self.scenario.meter.unit

    @property
    def id(self) -> str:
        kind = self.reference or ("interleaved" if self.interleaved else "whole")
        return short_digest(*self.machine_ids, identity(self.scenario), kind)

    @property
    def stored_ids(self) -> tuple[str | None, ...]:
        """Returns the ids by which a stored acceptance can refer to this series."""
        return self.id, first_release.series_id(self.machine_ids, self.scenario)

    @property
    def name(self) -> str:
        name = f"{self.machine}: {wording.describe(self.scenario)}"
        return f"{name} (in comparisons)" if self.interleaved else name


def _cores(result: Result, end: End) -> str:
    """Returns, in words, the cores that one end's tunnel and iperf3 ran on."""
    text = f"tunnel {'+'.join(map(str, end.tunnel_cores))} and iperf3 {end.iperf3_core}"
    # A count of instructions is the same on any of the host's cores.
    if end.guest and end.guest.host_cores and result.scenario.meter.drifts:
        text += f" in a guest on {'+'.join(map(str, end.guest.host_cores))}"
    return text


def _facts(result: Result) -> dict[str, str]:
    """Returns the versions and the hardware facts whose change could explain a change in speed."""
    ends = [result.known_ends[role] for role in ROLES]
    facts = {
        result.scenario.tunnel_row.title: [end.openvpn_version or end.software for end in ends],
        "crypto library": [end.crypto_library or "none" for end in ends],
        "kernel": [end.machine.kernel for end in ends],
        "iperf3": [end.iperf3_version for end in ends],
        "AES instructions": ["yes" if end.aes_hardware else "no" for end in ends],
        "CPU flags": [f"{len(end.machine.cpu_flags)} flags" for end in ends],
        "governor": [end.machine.governor or "none" for end in ends],
        CORES: [_cores(result, end) for end in ends],
    }
    if result.observed and (packet_format := result.observed.packet_format):
        facts["packet format"] = [packet_format] * len(ends)
    if any(end.source for end in ends):
        facts["compiler"] = [
            f"{e.source.compiler} {e.source.flags}" if e.source else "" for e in ends
        ]
    # A result may record no builds. The fact is then left out, so it does not count as a change.
    for name, builds in (
        ("OpenVPN's build", [end.build for end in ends]),
        ("the crypto library's build", [end.crypto_build for end in ends]),
    ):
        if len(digests := [build.sha256[:12] for build in builds if build]) == len(ends):
            facts[name] = digests
    return {
        name: client if client == server else f"(client {client}, server {server})"
        for name, (client, server) in facts.items()
    }


def _reference_costs(result: Result) -> list[ReferenceCost]:
    """Returns the reference's cost in each trial, or nothing unless all had the same reference."""
    turns = (trial.slice.turns for trial in result.trials)
    found = [each.reference for each in turns if each and each.reference]
    is_whole = len(found) == len(result.trials) and len({each.build for each in found}) == 1
    return found if is_whole else []


def reference_of(result: Result) -> str | None:
    return next((each.build for each in _reference_costs(result)), None)


def night_of(result: Result, place: tuple[str, ...]) -> Night | None:
    """Returns the result as a night of its series, or None if it has no usable figure.

    Only undisturbed trials count. A lower bound is not usable, and neither is the real time of an
    emulated CPU.
    """
    is_clean = [not trial.slice.is_disturbed for trial in result.trials]
    units = [each.ns_per_packet for each in _reference_costs(result)] or [1] * len(is_clean)
    speeds = (speed * unit for speed, unit in zip(result.speeds, units, strict=True))
    logs = [math.log(speed) for speed in compress(speeds, is_clean)]
    if result.status != "ok" or not logs or result.is_lower_bound or result.timed_an_emulated_cpu:
        return None
    controls = [-math.log(t.control_ns) for t in compress(result.trials, is_clean) if t.control_ns]
    costs_per_byte: dict[str, float] = {}
    # The costs of one end alone would read as a fall in every category.
    has_both = all(end.profile and end.profile.per_packet for end in result.known_ends.values())
    for role, end in result.known_ends.items() if has_both else ():
        if end.profile and end.profile.per_packet and (size := result.bytes_per_packet(role)):
            for category, cost in end.profile.per_packet.items():
                own = cost / size / statistics.fmean(units)
                costs_per_byte[category] = costs_per_byte.get(category, 0) + own
    # Variation that the fixed piece of work shows too comes from the machine, and is not noise.
    corrected = [speed - own for speed, own in zip(logs, controls, strict=False)] or logs
    spread = min(map(_variance, (logs, corrected)))
    control = statistics.fmean(controls) if controls else None
    return Night(
        result.started_at,
        statistics.fmean(logs),
        spread / len(logs),
        len(logs),
        control,
        _facts(result),
        costs_per_byte,
        place,
        _commit_of(result),
    )


def _commit_of(result: Result) -> str | None:
    sources = [end.source for end in result.known_ends.values() if end.source]
    is_one = len({source.commit for source in sources}) == 1
    return sources[0].commit if is_one and not any(source.edited for source in sources) else None


def _variance(values: list[float]) -> float:
    """Returns the sample variance, which is 0 for a single value."""
    centre = statistics.fmean(values)
    return sum((value - centre) ** 2 for value in values) / max(len(values) - 1, 1)


def machine_of(scenario: Scenario, ends: Iterable[End] = ()) -> str:
    """Returns the name that reports use for the machine or machines of a series."""
    hosts = [host for host in (scenario.client_host, scenario.server_host) if host]
    names = hosts or [(end.guest.host if end.guest else end.machine).hostname for end in ends]
    return " to ".join(dict.fromkeys(names)) or "this machine"


def as_series(scenario: Scenario, asked_duration: float | None = None) -> Scenario:
    """Returns the scenario that names a result's series. Keys that may change within a series are
    reset, and the duration is the one that the user asked for."""
    ignored = {name: key.original_default for name, key in KEYS.items() if not key.splits_series}
    return replace(scenario, duration=asked_duration or scenario.duration, **ignored)
