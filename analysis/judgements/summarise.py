"""Builds a scenario's result from its trials."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from typing import Any

from analysis.formats.result import End, EndCounters, Result, RoundTrip, Slice, Status
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.judgements import bottleneck
from analysis.judgements.cautions import cautions
from analysis.statistics.intervals import estimate
from scenarios.scenario import ROLES, Role, Scenario
from tracing.profile import build_profile
from tracing.stacks import Stacks
from tracing.tally import add_up


def add_counters(loads: Sequence[EndCounters]) -> EndCounters:
    columns = {name: [getattr(load, name) for load in loads] for name in EndCounters.model_fields}
    return EndCounters.model_validate(
        {name: None if None in c else sum(c) for name, c in columns.items()}
    )


def join_slices(slices: Sequence[Slice]) -> Slice:
    """Several slices of one tunnel, as one whose steps they are."""
    seconds = sum(cut.seconds for cut in slices)
    trips = [cut.round_trip_ms for cut in slices if cut.round_trip_ms]
    costs = [cut.instructions_per_byte for cut in slices if cut.instructions_per_byte]
    return Slice(
        seconds=seconds,
        mbps=sum(cut.mbps * cut.seconds for cut in slices) / seconds,
        series_mbps=[step for cut in slices for step in cut.series_mbps],
        round_trip_ms=statistics.median(trips) if trips else None,
        mss_bytes=slices[-1].mss_bytes,
        ends={role: add_counters([cut.ends[role] for cut in slices]) for role in ROLES},
        instructions_per_byte=statistics.fmean(costs) if costs else None,
        health=max(slices, key=lambda cut: cut.throttled).health,
    )


def summarise(
    scenario: Scenario,
    started_at: datetime,
    records: Sequence[TrialRecord],
    status: Status = "ok",
    error: str | None = None,
) -> Summary:
    result = Result.model_construct(
        started_at=started_at,
        ovpnlab_version=version("ovpnlab"),
        status=status,
        error=error,
        scenario=scenario,
        trials=[record.trial for record in records],
    )
    if not records:
        return Summary(result, {})
    ends, folded = {}, {}
    for role in ROLES:
        ends[role], found = _end(scenario, records, role)
        if found:
            folded[role] = found
    result.ends = dict(ends)
    result.scenario = _with_arches(scenario, ends)
    result.observed = records[-1].trial.observed

    slices = [trial.slice for trial in result.trials]
    if scenario.clock == "instructions":
        result.instructions_per_byte = estimate([1 / cut.speed for cut in slices])
    else:
        result.throughput_mbps = estimate([cut.mbps for cut in slices])
        loaded = [cut.round_trip_ms for cut in slices if cut.round_trip_ms]
        result.round_trip_ms = RoundTrip(
            idle=statistics.median(trial.idle_round_trip_ms for trial in result.trials),
            loaded=statistics.median(loaded) if loaded else None,
        )
    bare = [rate for end in ends.values() if (rate := end.bare_link_mbps)]
    verdict = bottleneck.judge(scenario, ends, scenario.link_mbps or min(bare, default=None))
    result.bottleneck, result.bottleneck_evidence = verdict.bottleneck, verdict.evidence
    if not result.emulated_wall_clock:
        result.free_cipher_gain = bottleneck.free_cipher_gain(verdict.bottleneck, ends)
    result.warnings = list(cautions(result))
    return Summary(result, folded)


def _with_arches(scenario: Scenario, ends: dict[Role, End]) -> Scenario:
    """A remote machine's architecture is known only once it has answered."""
    arches: dict[str, Any] = {f"{role}_arch": end.arch for role, end in ends.items()}
    arches["arch"] = scenario.arch or ends["client"].arch
    return replace(scenario, **arches)


def _end(
    scenario: Scenario, records: Sequence[TrialRecord], role: Role
) -> tuple[End, Stacks | None]:
    end = records[-1].ends[role].model_copy()
    end.load = add_counters([record.trial.slice.ends[role] for record in records])
    slices = [record.trial.slice for record in records]
    powers = [(c.health[role].watts, c.mbps) for c in slices if role in c.health]
    if costs := [watts * 8000 / mbps for watts, mbps in powers if watts]:
        end.joules_per_gigabyte = statistics.median(costs)
    traced = [record for record in records if role in record.tallies]
    if not traced:
        end.no_profile = end.no_profile or "trace is off"
        return end, None
    tally = add_up([record.tallies[role] for record in traced])
    rate = tally.counts.packets / tally.counts.window_ns * 1e9
    end.profile, end.no_profile = build_profile(tally, rate), None
    return end, tally.stacks
