"""Builds a scenario's result from its trials.

A `TrialRecord` holds one trial's figures, the facts about both ends, and their samples. A `Summary`
is a result with each end's sampled stacks. A profile splits an end's sampled CPU time into shares
by category. A flow is the throughput of one client in one direction.
"""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from itertools import compress
from typing import Any

from analysis.formats.base import Status
from analysis.formats.cautions import Caution, caution
from analysis.formats.line import Congestion, SocketState, add_lines
from analysis.formats.result import End, Flow, Result, RoundTrip, Slice, Trial
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.judgements import bottleneck
from analysis.judgements.causes.lab_runs import causes_at
from analysis.judgements.result import call, clean_trials, crowd
from analysis.judgements.result.cautions import cautions, state_note
from analysis.judgements.result.invariants import contradictions
from analysis.judgements.result.timeline import over_time, withhold_shares
from analysis.judgements.result.totals import add_counters, mean_flows
from analysis.judgements.users import kinds_of, requests_of
from analysis.statistics.intervals import estimate
from scenarios import ciphers
from scenarios.scenario import MOST_REPEATS, ROLES, Role, Scenario
from tracing.profile import FEWEST_SAMPLES, build_profile
from tracing.stacks import Stacks
from tracing.tally import add_up


def summarise(
    scenario: Scenario,
    started_at: datetime,
    records: Sequence[TrialRecord],
    status: Status = "ok",
    error: str | None = None,
) -> Summary:
    """Builds one scenario's result, leaving out disturbed trials.

    If too few would remain, all are kept, and the throughput is marked as a lower bound.
    """
    return summarise_together([scenario], started_at, [records], status, error)[0]


def summarise_together(
    scenarios: Sequence[Scenario],
    started_at: datetime,
    records: Sequence[Sequence[TrialRecord]],
    status: Status = "ok",
    error: str | None = None,
) -> list[Summary]:
    """Does what `summarise` does, for variants that took turns.

    Each variant has a trial in every start. If one of those was disturbed, the start counts for
    none of them.
    """
    starts = [[record.trial for record in start] for start in zip(*records, strict=True)]
    doubt = clean_trials.doubt_about(starts, min(scenario.repeats for scenario in scenarios))
    counts = [clean_trials.is_clean(start) or bool(doubt and doubt.invalidates) for start in starts]
    return [
        _summary(scenario, started_at, list(compress(own, counts)), status, error, doubt)
        for scenario, own in zip(scenarios, records, strict=True)
    ]


def _summary(
    scenario: Scenario,
    started_at: datetime,
    records: Sequence[TrialRecord],
    status: Status,
    error: str | None,
    doubt: Caution | None,
) -> Summary:
    """Builds a result from the trials that count: its ends, its figures, its bottleneck and its
    cautions.

    `doubt` is the caution about disturbed trials, if there is one. A result whose figures
    contradict one another is marked as failed.
    """
    result = Result.model_construct(
        started_at=started_at,
        ovpnlab_version=version("ovpnlab"),
        status=status,
        error=error,
        scenario=scenario,
        trials=[_with_timeline(record) for record in records],
    )
    if not records:
        return Summary(result, {})
    ends, folded = {}, {}
    for role in ROLES:
        ends[role], found = _summarise_end(scenario, records, role)
        if found:
            folded[role] = found
        # If the shares are unknown although there are enough samples, the samples' categories are
        # wrong. So the timeline must not show shares either.
        if (
            (profile := ends[role].profile)
            and profile.unknown
            and profile.samples >= FEWEST_SAMPLES
        ):
            for trial in result.trials:
                withhold_shares(trial.timeline, trial.changes, role)
    result.ends = dict(ends)
    result.scenario = _scenario_as_measured(scenario, ends, result.trials)
    if result.scenario.duration > scenario.duration:
        result.asked_duration = scenario.duration
    result.observed = records[-1].trial.observed

    slices = [trial.slice for trial in result.trials]
    if result.meter.counts_instructions:
        result.instructions_per_byte = estimate([window.figure for window in slices])
    elif not result.is_throughput:
        result.cost_ns_per_packet = estimate([window.figure for window in slices])
        for role, end in ends.items():
            end.cost_ns_per_packet = estimate([w.turns.ns_at(role) for w in slices if w.turns])
    else:
        result.throughput_mbps = estimate([window.mbps for window in slices])
        if all(rates := [window.packets_per_second for window in slices]):
            result.packets_per_second = estimate(rates)
        result.flows = _median_flows(slices)
        result.fairness = None if scenario.mix else crowd.fairness(result.flows)
        result.crowd = crowd.crowd_of(result.trials, result.flows)
        result.users, result.requests = kinds_of(result.trials), requests_of(result.trials)
        result.logins, result.storm = crowd.logins_of(result.trials), crowd.storm_of(result.trials)
        result.call = call.call_of([record.call for record in records if record.call])
        loaded = [window.round_trip_ms for window in slices if window.round_trip_ms]
        result.round_trip_ms = RoundTrip(
            idle=statistics.median(trial.idle_round_trip_ms or 0 for trial in result.trials),
            loaded=statistics.median(loaded) if loaded else None,
        )
    lines = [trial.line for trial in result.trials if trial.line]
    result.line, result.congestion = add_lines(lines) if lines else None, _congestion(slices[-1])
    verdict = bottleneck.judge(result)
    result.bottleneck, result.bottleneck_evidence = verdict.bottleneck, verdict.evidence
    result.cause = verdict.cause
    # This is the most that throughput could gain if encryption took no time. An emulated CPU in
    # real time would give a false answer, and lock-step turns measure no throughput.
    if not (result.timed_an_emulated_cpu or scenario.in_lockstep):
        result.free_cipher_gain = bottleneck.free_cipher_gain(verdict, ends)
    result.cautions = [
        *([doubt] if doubt else []),
        *cautions(result),
        *_about_missing_profiles(records, ends),
    ]
    result.state_note = state_note(result)
    wrong = [*contradictions(result), *_changed_builds(records)]
    _withhold_invalid_figures(result)
    for role, end in () if result.doubt_about("bottleneck") else ends.items():
        end.causes = causes_at(result, role, end, folded.get(role, Stacks()))
    if wrong:
        result.status = "failed"
        result.cautions.append(caution("contradictions"))
        explanation = (
            f"Its figures contradict one another, so none can be trusted: {'; '.join(wrong)}."
        )
        result.error = f"{error} {explanation}" if error else explanation
    steps = {role: kept for role in folded if (kept := _stacks_by_step(records, role))}
    return Summary(result, folded, steps)


def _withhold_invalid_figures(result: Result) -> None:
    """Removes the summary figures that a caution invalidates. The trials keep what was measured."""
    if result.is_lower_bound:
        for figure in filter(None, [result.figure, result.packets_per_second]):
            figure.low = figure.high = None
        result.free_cipher_gain = None
    if result.doubt_about("bottleneck"):
        result.bottleneck, result.bottleneck_evidence, result.cause = "unknown", None, None
    if result.doubt_about("call"):
        result.call = result.round_trip_ms = result.logins = result.storm = result.fairness = None
        result.requests, result.users = None, []


def _with_timeline(record: TrialRecord) -> Trial:
    """Returns a copy of the trial with its timeline, the lasting shifts in its CPU shares, and the
    call's round trips in each step.
    """
    window, tallies = record.trial.slice, {str(role): t for role, t in record.tallies.items()}
    timeline, changes = over_time(
        window.series_mbps, window.seconds / len(window.series_mbps), tallies
    )
    trial = record.trial.model_copy(update={"timeline": timeline, "changes": changes})
    if record.call and window.is_throughput:
        call.add_to_timeline(timeline, record.call.loaded)
    return trial


def _congestion(window: Slice) -> Congestion | None:
    """Returns the congestion control of the inner and the outer TCP.

    Each end's machine may have its own default, so there can be two names for each.
    """

    def names(sockets: Iterable[SocketState | None]) -> str | None:
        return ", ".join(dict.fromkeys(s.congestion for s in sockets if s and s.congestion)) or None

    ends = [window.sockets[role] for role in ROLES if role in window.sockets]
    if not ends:
        return None
    return Congestion(inner=names(e.sending for e in ends), outer=names(e.outer for e in ends))


def _stacks_by_step(records: Sequence[TrialRecord], role: Role) -> list[Stacks]:
    """Returns an end's samples for each timeline step of all the trials.

    The list is empty if some trial's samples were stored without their times, as when a later
    release resumed a matrix.
    """
    steps: list[Stacks] = []
    for record in records:
        if role not in record.tallies:
            steps += [Stacks() for _ in record.trial.slice.series_mbps]
        elif record.tallies[role].steps:
            steps += record.tallies[role].steps
        else:
            return []
    return steps


def _scenario_as_measured(
    asked: Scenario, ends: dict[Role, End], trials: Sequence[Trial]
) -> Scenario:
    """Returns the scenario with the architectures, duration and repeats that were really used.

    A remote machine's architecture is known only once it has answered, and the length of the
    windows depends on the link and on the command.
    """
    changes: dict[str, Any] = {f"{role}_arch": end.arch for role, end in ends.items()}
    changes["arch"] = asked.arch or ends["client"].arch
    if windows := trials[-1].windows:
        changes["duration"] = min(trial.windows.seconds for trial in trials if trial.windows)
        if windows.interleaved:
            changes["repeats"] = min(len(trials), MOST_REPEATS)
    return replace(asked, **changes)


def _median_flows(slices: Sequence[Slice]) -> list[Flow]:
    """Returns the flows of the median trial, or the mean of the two trials in the middle."""
    ordered = sorted(slices, key=lambda window: window.mbps)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    return mean_flows(middle, [1] * len(middle))


def _about_missing_profiles(
    records: Sequence[TrialRecord], ends: dict[Role, End]
) -> Iterator[Caution]:
    """Yields cautions about the trials that an end's profile leaves out.

    If no trial has a profile, there is no caution, since the end's `no_profile` says why.
    """
    lacking: dict[str, list[int]] = {}
    for number, record in enumerate(records, 1):
        reasons = {record.ends[role].no_profile for role in ROLES if ends[role].profile}
        for reason in filter(None, reasons):
            lacking.setdefault(reason, []).append(number)
    for reason, numbers in lacking.items():
        yield caution("untraced-trials", trials=numbers, why=reason)


def _changed_builds(records: Sequence[TrialRecord]) -> Iterator[str]:
    for role in ROLES:
        ends = [record.ends[role] for record in records if record.ends[role].build]
        if len({(str(end.build), str(end.crypto_build)) for end in ends}) > 1:
            yield f"the {role}'s OpenVPN or its crypto library was replaced between trials"


def _syscalls_per_packet(trials: Sequence[Trial], role: Role) -> dict[str, float] | None:
    if not (counted := [trial.syscalls[role] for trial in trials if role in trial.syscalls]):
        return None
    packets = sum(each.packets for each in counted)
    calls = sum((Counter(each.counts) for each in counted), Counter[str]())
    return {name: count / packets for name, count in calls.most_common()}


def _summarise_end(
    scenario: Scenario, records: Sequence[TrialRecord], role: Role
) -> tuple[End, Stacks | None]:
    """Returns an end with its counters and its profile summed over the trials, and its stacks."""
    end = records[-1].ends[role].model_copy()
    end.load = add_counters([record.trial.slice.ends[role] for record in records])
    # This is how many packets behind a packet came that was too old for the replay window.
    replay_distances = (record.ends[role].replay_window_passed_by for record in records)
    end.replay_window_passed_by = max(filter(None, replay_distances), default=None)
    slices = [record.trial.slice for record in records]
    powers = [(c.health[role].watts, c.mbps) for c in slices if role in c.health]
    if costs := [watts * 8000 / mbps for watts, mbps in powers if watts and mbps]:
        end.joules_per_gigabyte = statistics.median(costs)
    end.syscalls_per_packet = _syscalls_per_packet([record.trial for record in records], role)
    traced = [record for record in records if role in record.tallies]
    if not traced:
        end.no_profile = end.no_profile or "trace is off"
        return end, None
    tally = add_up([record.tallies[role] for record in traced])
    rate = tally.counts.packets / tally.counts.window_ns * 1e9
    encrypts = records[-1].trial.observed.cipher != ciphers.NONE
    end.profile = build_profile(tally, rate, encrypts)
    end.no_profile = None
    if scenario.in_lockstep:
        end.profile.packets_per_second = None  # The tunnel was idle outside its turns.
    if scenario.clients > 1 and not tally.counts.own_link_packets:
        # Here the receive work that runs during a send is the sender's own, and not its peer's.
        end.profile.peer_receive_share = None
    return end, tally.stacks
