"""Measures several scenarios against one another, in short slices that alternate.

An arm is a variant, and the first is the baseline. An `Order` asks for one trial. The answer is
clear when each variant either is within the margin of the baseline or differs by at least twice its
uncertainty. `Underway` is a file that says what is being measured, so that `report` can make
results if the command is killed; `announced` keeps it there during a block.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.comparison import Comparison
from analysis.formats.ratio import Metric
from analysis.formats.result import Trial, times_an_emulated_cpu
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
from lab.measuring.scheduler import COUNTED_TRIALS, Outcome, Schedule, Start, outcomes
from lab.measuring.trial import Order
from lab.runners.session import Session
from scenarios.arms import Arm, twins
from scenarios.scenario import Scenario

_BATCH_SECONDS = 2  # The tunnels of a batch take this long to start and settle.
# The report has a warning if measuring takes over this many times the time limit.
_TOLERATED_OVERRUN = 1.2
_LOCKSTEP_STARTS_PER_NOTE = 10


@dataclass(frozen=True)
class CompareSettings:
    time_limit_seconds: float = 60
    margin: float = ratios.MARGIN
    # If this is set, each scenario's `duration` is used as the length of its slices.
    uses_given_duration: bool = False
    # Measuring stops once the answer is clear. Going on would narrow the intervals.
    stops_early: bool = True
    metric: Metric = "throughput"  # The answer must be clear for this metric.


def _with_window_length(scenario: Scenario, settings: CompareSettings) -> Scenario:
    """Returns the scenario with the length of one slice as its duration."""
    if settings.uses_given_duration:
        return scenario
    return replace(scenario, duration=timing.turn_seconds(scenario))


class _ComparisonSchedule(Schedule):
    """Schedules starts of all variants, until the answer is clear or the time limit is reached."""

    def __init__(
        self,
        orders: Sequence[Order],
        baselines: Sequence[int],
        settings: CompareSettings,
        progress: Progress,
    ) -> None:
        """`baselines` has the index of each variant's baseline."""
        self._orders, self._settings, self._progress = orders, settings, progress
        self.records: list[list[TrialRecord]] = [[] for _ in orders]
        # Each variant has a list of its trials from the undisturbed starts.
        self._clean: list[list[Trial]] = [[] for _ in orders]
        # If measuring stopped early, this is the error rate of the interim test that stopped it.
        self.early_error_rate: float | None = None
        self.seconds = 0.0
        self._began: float | None = None
        self._start_seconds = sum(timing.wall_seconds(o.scenario, o.timing) for o in orders)
        # This gives the baseline of each variant that can be compared with it, by their indexes.
        self._ranked = {
            index: baseline
            for index, baseline in enumerate(baselines)
            if index != baseline
            and not ratios.why_incomparable(orders[index].scenario, orders[baseline].scenario)
        }

    @property
    def least_seconds(self) -> float:
        """Returns how long the smallest allowed number of starts is expected to take."""
        return ratios.FEWEST_STARTS * self._start_seconds

    def _starts_left(self, spare_seconds: float) -> int:
        """Returns how many more starts to measure, keeping `spare_seconds` in reserve.

        That is as many as fit into the time limit. But the fewest starts that the statistics need
        are measured even past it. It is 0 once the answer is clear.
        """
        if self.early_error_rate:
            return 0
        spent = time.monotonic() - self._began if self._began else 0
        seconds = self._settings.time_limit_seconds - spent - spare_seconds
        fitting = math.floor(seconds / self._start_seconds)
        if not self._ranked:  # With nothing to rank, more starts would decide nothing.
            fitting = min(fitting, ratios.FEWEST_STARTS - len(self._clean[0]))
        return max(fitting, ratios.FEWEST_STARTS - len(self.records[0]))

    def upcoming(self) -> Iterator[Start]:
        done = len(self.records[0])
        for number in range(done + 1, done + 1 + self._starts_left(_BATCH_SECONDS if done else 0)):
            yield Start(
                f"Start {number}", self._orders, number <= COUNTED_TRIALS, is_comparison=True
            )

    def still_wants(self, start: Start) -> bool:
        return self._starts_left(0) > 0

    def add(self, outcome: Outcome) -> None:
        """Keeps a start's trials, shows each variant's ratio to the baseline so far, and tests
        whether the answer is clear. A start with a disturbed trial is kept but does not count."""
        start, records = outcome.start, outcome.records()
        # Booting the guests does not count towards the time limit.
        self._began = self._began or outcome.ready_at
        before = max(self.seconds, outcome.ready_at - self._began)
        self.seconds = time.monotonic() - self._began
        self._start_seconds = self.seconds - before
        for own, record in zip(self.records, records, strict=True):
            own.append(record)
        ends = [end for record in records for end in record.ends.values()]
        # Real time on an emulated CPU measures the emulator, so it ranks no variants.
        if times_an_emulated_cpu(start.scenarios[0].meter, ends):
            self._ranked = {}
        if not clean_trials.is_clean([record.trial for record in records]):
            self._progress.note(f"{start.name}: disturbed, so it does not count")
            return
        trials = self._clean
        for clean, record in zip(trials, records, strict=True):
            clean.append(record.trial)
        # A pair is the baseline's and the variant's figure in one start. A variant gets no pairs if
        # it lacks a figure.
        arms = [
            pairs_of(trials[b], trials[n], self._settings.metric) for n, b in self._ranked.items()
        ]
        if not (arms := list(filter(None, arms))):
            self._ranked = {}
            self._progress.note(f"{start.name}: measured, but these variants cannot be ranked")
            return
        digits, every = (3, _LOCKSTEP_STARTS_PER_NOTE) if start.scenarios[0].in_lockstep else (2, 1)
        if len(trials[0]) % every == 0:
            so_far = ", ".join(f"×{ratios.paired(pairs, 1).estimate:.{digits}f}" for pairs in arms)
            self._progress.note(f"{start.name}: {so_far} against the baseline so far")
        if self._settings.stops_early and len(trials[0]) >= start.scenarios[0].repeats:
            self.early_error_rate = ratios.early_stop_error_rate(arms, self._settings.margin)


@dataclass
class Compared:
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
) -> Compared:
    """Measures the variants and saves the comparison.

    The trials that finished before a failure are kept and judged.
    """
    scenarios = [_with_window_length(arm.scenario, settings) for arm in arms]
    underway = Underway(
        started_at=now(),
        arms=[
            PlannedArm(value=a.value, scenario=s, baseline=a.baseline, group=a.group)
            for a, s in zip(arms, scenarios, strict=True)
        ],
        command=command,
        key=key,
        margin=settings.margin,
        metric=settings.metric,
        # Twins are two variants that were typed differently but start the same tunnel.
        cautions=list(dict.fromkeys(_same_tunnel_caution(*pair) for pair in twins(arms))),
    )
    timings = timing.for_turns(scenarios, settings.time_limit_seconds)
    orders = [
        Order(*parts) for parts in zip(scenarios, timings, underway.folders(folder), strict=True)
    ]
    schedule, overrun = (
        _ComparisonSchedule(orders, [arm.baseline for arm in arms], settings, session.progress),
        None,
    )
    if schedule.least_seconds > settings.time_limit_seconds:
        overrun = _time_limit_caution(settings, schedule.least_seconds)
        underway.cautions.append(overrun)
    for warning in underway.warnings:
        session.progress.note(warning)

    with announced(folder, underway):
        with DeferredFailure() as deferred:
            for scenario in scenarios:
                session.runner(scenario).check(scenario)
            with outcomes(session, schedule) as measured:
                for outcome in measured:
                    schedule.add(outcome)
        if not overrun and schedule.seconds > _TOLERATED_OVERRUN * settings.time_limit_seconds:
            underway.cautions.append(_time_limit_caution(settings, schedule.seconds))
        with uninterrupted():
            summaries = summarise_together(
                scenarios, underway.started_at, schedule.records, deferred.status, deferred.error
            )
            for summary in summaries:
                summary.result.lock_wait_seconds = session.lock_wait_seconds
                deferred.reconcile_with(summary.result)
            comparison = of_interleaved(
                underway, summaries, schedule.early_error_rate, schedule.seconds
            )
            report = save_comparison(folder, comparison, summaries)
    return Compared(comparison, summaries, report, deferred)


def _time_limit_caution(settings: CompareSettings, seconds: float) -> Caution:
    return caution(
        "time-limit-too-short",
        limit_seconds=settings.time_limit_seconds,
        starts=ratios.FEWEST_STARTS,
        seconds=seconds,
    )


def _same_tunnel_caution(one: Arm, other: Arm) -> Caution:
    """Returns the warning that two variants were typed differently but start the same tunnel.

    If `auth` was typed for a cipher that takes no separate digest, the warning names that cipher.
    """
    ignores_auth = not one.scenario.auth and "auth" in one.typed + other.typed
    cipher = one.scenario.cipher if ignores_auth else None
    return caution("same-tunnel", one=one.value, other=other.value, ignores_auth=cipher)
