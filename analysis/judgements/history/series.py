"""Stored results as series: one for each machine, scenario and clock."""

import hashlib
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress

from analysis import wording
from analysis.formats.migration import names as first_release
from analysis.formats.result import End, Result
from scenarios.identity import identity
from scenarios.scenario import KEYS, ROLES, Scenario


def short_digest(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:8]


CORES = "cores"  # among a night's facts


@dataclass(frozen=True, slots=True)
class Night:
    """What history needs of a result. Speeds and controls are logarithms."""

    started_at: datetime
    speed: float
    variance: float  # of that, by its trials
    trials: int
    control: float | None
    facts: dict[str, str]
    budget: dict[str, float]  # per byte of payload, both ends together
    place: tuple[str, ...] = ()  # its folder, from the history's


@dataclass
class Series:
    machine: str
    machine_ids: tuple[str, ...]
    scenario: Scenario
    nights: list[Night] = field(default_factory=list)
    link_bound: int = 0  # nights
    interleaved: bool = False  # it is of comparisons' arms, whose short slices read differently

    @property
    def id(self) -> str:
        kind = "interleaved" if self.interleaved else "whole"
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
    text = f"tunnel {'+'.join(map(str, end.tunnel_cores))} and iperf3 {end.iperf3_core}"
    # A count of instructions is the same on any of the host's cores.
    if end.guest and end.guest.host_cores and result.scenario.clock_row.drifts:
        text += f" in a guest on {'+'.join(map(str, end.guest.host_cores))}"
    return text


def _facts(result: Result) -> dict[str, str]:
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
    # The first releases recorded no builds, and a fact that one night lacks has not changed.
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


def night_of(result: Result, place: tuple[str, ...]) -> Night | None:
    """Returns None if the result has no figure that a series can use."""
    sound = [not trial.slice.is_disturbed for trial in result.trials]
    logs = [math.log(speed) for speed in compress(result.speeds, sound)]
    if result.status != "ok" or not logs or result.is_lower_bound or result.emulated_wall_clock:
        return None
    controls = [-math.log(t.control_ns) for t in compress(result.trials, sound) if t.control_ns]
    budget: dict[str, float] = {}
    # The costs of one end alone would read as a fall in every category.
    has_both = all(end.profile and end.profile.per_packet for end in result.known_ends.values())
    for role, end in result.known_ends.items() if has_both else ():
        if end.profile and end.profile.per_packet and (size := result.bytes_per_packet(role)):
            for category, cost in end.profile.per_packet.items():
                budget[category] = budget.get(category, 0) + cost / size
    # Trials that the control explains are no evidence of noise.
    rest = [speed - own for speed, own in zip(logs, controls, strict=False)] or logs
    spread = min(map(_variance, (logs, rest)))
    control = statistics.fmean(controls) if controls else None
    return Night(
        result.started_at,
        statistics.fmean(logs),
        spread / len(logs),
        len(logs),
        control,
        _facts(result),
        budget,
        place,
    )


def _variance(values: list[float]) -> float:
    centre = statistics.fmean(values)
    return sum((value - centre) ** 2 for value in values) / max(len(values) - 1, 1)


def machine_of(scenario: Scenario, ends: Iterable[End] = ()) -> str:
    hosts = [host for host in (scenario.client_host, scenario.server_host) if host]
    names = hosts or [(end.guest.host if end.guest else end.machine).hostname for end in ends]
    return " to ".join(dict.fromkeys(names)) or "this machine"


def as_series(scenario: Scenario, asked_duration: float | None = None) -> Scenario:
    """Returns the scenario without the keys that may change within a series."""
    ignored = {name: key.original_default for name, key in KEYS.items() if not key.splits_series}
    return replace(scenario, duration=asked_duration or scenario.duration, **ignored)
