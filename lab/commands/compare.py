"""Measures several scenarios against one another, in short slices that alternate."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.comparison import Comparison
from analysis.formats.ratio import Metric
from analysis.formats.result import Trial, is_emulated_wall_clock
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.formats.underway import PlannedArm, Underway, announced
from analysis.judgements.comparison.assembly import of_interleaved, pairs_of
from analysis.judgements.result import clean_trials
from analysis.judgements.result.summarise import summarise_together
from analysis.statistics import ratios
from analysis.views.model import Report
from analysis.views.reports.comparison.comparison_report import save_comparison
from lab.commands.deferred_failure import DeferredFailure
from lab.controller.interrupts import uninterrupted
from lab.controller.progress import Progress
from lab.measuring import timing
from lab.measuring.meters import meter_for
from lab.measuring.scheduler import Schedule, Start, run_batches
from lab.measuring.trial import Order
from lab.runners.session import Session
from scenarios.arms import Arm, twins
from scenarios.scenario import Scenario

_BATCH_SECONDS = 2  # for a batch's tunnels to start and settle
_TOLERATED_OVERRUN = 1.2


@dataclass(frozen=True)
class CompareSettings:
    budget_seconds: float = 60
    margin: float = ratios.MARGIN
    own_duration: bool = False  # whether a scenario's duration is the length of its slices
    stops_early: bool = True  # once the answer is clear; going on narrows the intervals
    metric: Metric = "throughput"  # the one whose answer must be clear


def _sliced(scenario: Scenario, settings: CompareSettings) -> Scenario:
    if settings.own_duration:
        return scenario
    seconds = max(meter_for(scenario).slice_seconds, timing.shortest_window_seconds(scenario))
    return replace(scenario, duration=seconds)


class _Turns(Schedule):
    """Starts of all arms, until the answer is clear or the budget is spent."""

    def __init__(
        self, orders: Sequence[Order], settings: CompareSettings, progress: Progress
    ) -> None:
        self._orders, self._settings, self._progress = orders, settings, progress
        self.records: list[list[TrialRecord]] = [[] for _ in orders]
        self._clean: list[list[Trial]] = [[] for _ in orders]  # of the undisturbed starts
        self.early_error_rate: float | None = None  # of the look at which it stopped
        self.seconds = 0.0
        self._began: float | None = None
        self._start_seconds = sum(timing.wall_seconds(o.scenario, o.timing) for o in orders)
        self._ranked = [
            place
            for place, order in enumerate(orders)
            if not ratios.why_incomparable(order.scenario, orders[0].scenario)
        ]

    @property
    def least_seconds(self) -> float:
        return ratios.FEWEST_STARTS * self._start_seconds

    def _starts_left(self, spare_seconds: float) -> int:
        if self.early_error_rate:
            return 0
        seconds = self._settings.budget_seconds - self.seconds - spare_seconds
        fitting = math.floor(seconds / self._start_seconds)
        if len(self._ranked) < 2:  # more starts would decide nothing
            fitting = min(fitting, ratios.FEWEST_STARTS - len(self._clean[0]))
        return max(fitting, ratios.FEWEST_STARTS - len(self.records[0]))

    def upcoming(self) -> Iterator[Start]:
        done = len(self.records[0])
        for number in range(done + 1, done + 1 + self._starts_left(_BATCH_SECONDS if done else 0)):
            yield Start(f"Start {number}", self._orders)

    def still_wants(self, start: Start) -> bool:
        return self._starts_left(0) > 0

    def batch_is_ready(self) -> None:
        self._began = self._began or time.monotonic()  # booting guests is outside the budget
        self.seconds = time.monotonic() - self._began

    def measured(self, start: Start, records: Sequence[TrialRecord]) -> None:
        assert self._began
        before, self.seconds = self.seconds, time.monotonic() - self._began
        self._start_seconds = self.seconds - before
        for own, record in zip(self.records, records, strict=True):
            own.append(record)
        ends = [end for record in records for end in record.ends.values()]
        if is_emulated_wall_clock(start.scenarios[0].clock_row, ends):
            self._ranked = []
        if not clean_trials.is_clean([record.trial for record in records]):
            self._progress.note(f"{start.name}: disturbed, so it does not count")
            return
        trials = self._clean
        for clean, record in zip(trials, records, strict=True):
            clean.append(record.trial)
        arms = [pairs_of(trials[0], trials[n], self._settings.metric) for n in self._ranked[1:]]
        if not (arms := list(filter(None, arms))):
            self._ranked = []
            self._progress.note(f"{start.name}: measured, but these arms cannot be ranked")
            return
        so_far = ", ".join(f"×{ratios.paired(pairs, 1).estimate:.2f}" for pairs in arms)
        self._progress.note(f"{start.name}: {so_far} so far")
        if self._settings.stops_early and len(trials[0]) >= start.scenarios[0].repeats:
            self.early_error_rate = ratios.early_look(arms, self._settings.margin)


@dataclass
class Outcome:
    comparison: Comparison
    summaries: list[Summary]
    report: Report
    deferred: DeferredFailure


def compare(
    session: Session,
    arms: Sequence[Arm],
    folder: Path,
    settings: CompareSettings,
    key: str | None = None,
    command: str = "",
) -> Outcome:
    """Measures and saves. What finished before a failure is kept, and judged."""
    scenarios = [_sliced(arm.scenario, settings) for arm in arms]
    underway = Underway(
        started_at=now(),
        arms=[PlannedArm(value=a.value, scenario=s) for a, s in zip(arms, scenarios, strict=True)],
        command=command,
        key=key,
        margin=settings.margin,
        metric=settings.metric,
        cautions=[_about_twins(*pair) for pair in twins(arms)],
    )
    timings = timing.for_turns(scenarios, settings.budget_seconds)
    orders = [
        Order(*parts) for parts in zip(scenarios, timings, underway.folders(folder), strict=True)
    ]
    turns, overrun = _Turns(orders, settings, session.progress), None
    if turns.least_seconds > settings.budget_seconds:
        overrun = _overrun(settings, turns.least_seconds)
        underway.cautions.append(overrun)
    for warning in underway.warnings:
        session.progress.note(warning)

    with announced(folder, underway):
        with DeferredFailure() as deferred:
            for scenario in scenarios:
                session.runner(scenario).check(scenario)
            run_batches(session, turns)
        if not overrun and turns.seconds > _TOLERATED_OVERRUN * settings.budget_seconds:
            underway.cautions.append(_overrun(settings, turns.seconds))
        with uninterrupted():
            summaries = summarise_together(
                scenarios, underway.started_at, turns.records, deferred.status, deferred.error
            )
            for summary in summaries:
                summary.result.lock_wait_seconds = session.lock_wait_seconds
                deferred.adopt(summary.result)
            comparison = of_interleaved(underway, summaries, turns.early_error_rate, turns.seconds)
            report = save_comparison(folder, comparison, summaries)
    return Outcome(comparison, summaries, report, deferred)


def _overrun(settings: CompareSettings, seconds: float) -> Caution:
    return caution(
        "time-limit-too-short",
        limit_seconds=settings.budget_seconds,
        starts=ratios.FEWEST_STARTS,
        seconds=seconds,
    )


def _about_twins(one: Arm, other: Arm) -> Caution:
    ignores_auth = not one.scenario.auth and "auth" in one.typed + other.typed
    cipher = one.scenario.cipher if ignores_auth else None
    return caution("same-tunnel", one=one.value, other=other.value, ignores_auth=cipher)
