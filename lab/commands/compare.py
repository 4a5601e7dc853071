"""Measures several scenarios against one another, in short slices that alternate."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from analysis.formats import store
from analysis.formats.comparison import Comparison
from analysis.formats.ratio import Ratio
from analysis.formats.result import Slice, Trial, now
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.judgements.comparison import arms_of, mismatches
from analysis.judgements.summarise import join_slices, summarise
from analysis.statistics import ratios
from analysis.views import report
from analysis.views.comparison_report import write_comparison
from analysis.views.report import save_summary
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.run import Pending, start_trial
from lab.interrupts import uninterrupted
from lab.measuring import window as slices
from lab.measuring.trial import make_ready, record_of
from lab.session import Session
from lab.tunnels.openvpn import Tunnel
from lab.workloads.bulk import Traffic
from scenarios.arms import Arm
from scenarios.scenario import Scenario

_SLICE_SECONDS = 0.2
_COUNTED_SECONDS = 1.0
_TRACED_SECONDS = 0.4
_TRACED_STARTS = 6
_MOST_CYCLES = 4
_STARTS_WANTED = 12


@dataclass(frozen=True)
class CompareSettings:
    budget_seconds: float = 60
    margin: float = ratios.MARGIN
    own_duration: bool = False  # whether a scenario's duration is the length of its slices
    stops_early: bool = True  # once the answer is clear; going on narrows the intervals


def _round_trip_seconds(scenario: Scenario) -> float:
    return 2e-3 * scenario.link_delay_ms


def slice_seconds(scenario: Scenario, settings: CompareSettings) -> float:
    if settings.own_duration:
        return scenario.duration
    if scenario.clock == "instructions":
        return _COUNTED_SECONDS
    # A slice must hold many of TCP's windows, and on a lossy link some of its time-outs.
    lossy = bool(scenario.link_loss_percent)
    return max(_SLICE_SECONDS, 20 * _round_trip_seconds(scenario), lossy)


@dataclass
class _Running:
    """One arm within one start."""

    tunnel: Tunnel
    traffic: Traffic
    started_at: datetime
    idle_round_trip_ms: float
    first: slices.Measured
    counted: list[Slice] = field(default_factory=list)


class Interleaving:
    """What was measured stays in `records` and `found`, however `run` ends."""

    def __init__(
        self, session: Session, arms: Sequence[Arm], folder: Path, settings: CompareSettings
    ) -> None:
        self.arms, self.folder, self.settings = arms, folder, settings
        self.folders = [folder / "arms" / str(place + 1) for place in range(len(arms))]
        self.records: list[list[TrialRecord]] = [[] for _ in arms]
        self.starts: list[list[float]] = []
        self.found: list[Ratio] | None = None
        self.started_at, self.seconds = now(), 0.0
        self._session = session
        self._trace_varies = len({arm.scenario.trace for arm in arms}) > 1
        cycle = sum(slice_seconds(arm.scenario, settings) + 0.1 for arm in arms)
        fitting = round(
            min(settings.budget_seconds / _STARTS_WANTED / cycle, len(arms) * 1.2 / cycle)
        )
        self._cycles = min(max(fitting, 1), _MOST_CYCLES)
        self._start_seconds = cycle * self._cycles * (4 if self._counted else 1)

    @property
    def _counted(self) -> bool:
        return self.arms[0].scenario.clock == "instructions"

    def _starts_that_fit(self) -> int:
        fitting = math.floor((self.settings.budget_seconds - self.seconds) / self._start_seconds)
        return max(fitting, ratios.FEWEST_STARTS - len(self.starts))

    def run(self) -> None:
        began, progress = None, self._session.progress
        while not self.found and (left := self._starts_that_fit()) > 0:
            room = min(
                self._session.runner(a.scenario).tunnels_at_once(a.scenario) for a in self.arms
            )
            at_once = 1 if self._counted else max(room // len(self.arms), 1)
            with ExitStack() as batch:
                with progress.step("Starting the tunnels", log=began is None):
                    waiting = [self._launch(batch) for _ in range(min(left, at_once))]
                    for pending in (pending for start in waiting for pending in start):
                        make_ready(pending.tunnel)
                    began = began or time.monotonic()  # booting guests is outside the budget
                for start in waiting:
                    before = time.monotonic()
                    with progress.step(f"Start {len(self.starts) + 1}", log=False):
                        self._measure(start)
                    self.seconds = time.monotonic() - began
                    self._start_seconds = time.monotonic() - before
                    self._look()
                    if self.found or self._starts_that_fit() <= 0:
                        break

    def _launch(self, batch: ExitStack) -> list[Pending]:
        started = {
            place: start_trial(self._session, batch, self.arms[place].scenario, self.folders[place])
            for place in _shuffled(len(self.arms))
        }
        return [started[place] for place in sorted(started)]

    def _look(self) -> None:
        self.starts.append([records[-1].trial.slice.speed for records in self.records])
        emulated = any(e.emulated for records in self.records for e in records[-1].ends.values())
        if emulated and not self._counted:
            self._session.progress.note(f"Start {len(self.starts)}: emulated, so not ranked")
            self._start_seconds = math.inf
            return
        so_far = ", ".join(f"×{ratio.estimate:.2f}" for ratio in ratios.last_answer(self.starts))
        self._session.progress.note(f"Start {len(self.starts)}: {so_far} so far")
        if self.settings.stops_early and len(self.starts) >= self.arms[0].scenario.repeats:
            self.found = ratios.early_answer(self.starts, self.settings.margin)

    def _measure(self, start: list[Pending]) -> None:
        with ExitStack() as stack:
            savers = [stack.enter_context(pending.saving()) for pending in start]
            for pending in start:
                pending.tunnel.settle()
            order = _shuffled(len(start))
            running = {place: stack.enter_context(self._warmed(start[place])) for place in order}
            for _ in range(0 if self._counted else self._cycles):
                for place in _shuffled(len(start)):
                    self._slice(running[place])
            finished = [_record(running[place]) for place in range(len(start))]
            for keep, records, record in zip(savers, self.records, finished, strict=True):
                keep(record)
                records.append(record)

    @contextmanager
    def _warmed(self, pending: Pending) -> Iterator[_Running]:
        """The first slice takes TCP through slow start and gives the profile. It counts only
        under the instruction clock, which has no drift to cancel."""
        tunnel, scenario = pending.tunnel, pending.tunnel.scenario
        trace = scenario.trace == "on" and (self._counted or len(self.starts) < _TRACED_STARTS)
        seconds = _TRACED_SECONDS if trace else 0.05
        started_at, idle_ms = now(), tunnel.idle_round_trip_ms()
        lifetime = (
            3 * len(self.arms) * (self._cycles + 1) * (slice_seconds(scenario, self.settings) + 5)
        )
        with Traffic(tunnel, lifetime) as traffic:
            traffic.callback(lambda: pending.files.update(traffic.files()))
            traffic.start()
            first = slices.measure(
                traffic,
                slices.slow_start_seconds(scenario) - 0.15,
                slice_seconds(scenario, self.settings) if self._counted else seconds,
                trace,
            )
            traffic.drain()
            yield _Running(
                tunnel, traffic, started_at, idle_ms, first, [first.slice] * self._counted
            )

    def _slice(self, arm: _Running) -> None:
        scenario = arm.tunnel.scenario
        trace = self._trace_varies and scenario.trace == "on"
        lead = 0.03 + 4 * _round_trip_seconds(scenario) + 0.1 * self._trace_varies
        arm.traffic.resume()
        measured = slices.measure(arm.traffic, lead, slice_seconds(scenario, self.settings), trace)
        arm.counted.append(measured.slice)
        arm.traffic.drain()


def _shuffled(count: int) -> list[int]:
    return random.sample(range(count), count)


def _record(arm: _Running) -> TrialRecord:
    if not (joined := join_slices(arm.counted)).mbps:
        raise arm.traffic.failure("No traffic came through in any slice")
    arm.traffic.finish()
    trial = Trial(
        started_at=arm.started_at,
        observed=arm.tunnel.observed(),
        slice=joined,
        iperf3_mbps=None,
        idle_round_trip_ms=arm.idle_round_trip_ms,
    )
    return record_of(arm.tunnel, trial, arm.first)


@dataclass
class Outcome:
    comparison: Comparison
    summaries: list[Summary]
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
    run = Interleaving(session, arms, folder, settings)
    with DeferredFailure() as deferred:
        for arm in arms:
            session.runner(arm.scenario).check(arm.scenario)
        run.run()
    with uninterrupted():
        summaries = [
            summarise(arm.scenario, run.started_at, records, deferred.status, deferred.error)
            for arm, records in zip(arms, run.records, strict=True)
        ]
        results = [summary.result for summary in summaries]
        found: Sequence[Ratio | None] = [None] * (len(arms) - 1)
        if run.starts and not any(result.emulated_wall_clock for result in results):
            found = run.found or ratios.last_answer(run.starts)
        names = [str(path.relative_to(folder)) for path in run.folders]
        cautions = dict.fromkeys(warning for result in results for warning in result.warnings)
        comparison = Comparison(
            started_at=run.started_at,
            status=deferred.status,
            error=deferred.error,
            command=command,
            key=key,
            margin=settings.margin,
            interleaved=True,
            starts=len(run.starts),
            seconds=run.seconds,
            arms=arms_of([arm.value for arm in arms], results, names, found, settings.margin),
            warnings=[*mismatches(results), *cautions],
        )
        for path, summary in zip(run.folders, summaries, strict=True):
            save_summary(path, summary)
            report.write_result(path, summary)
        write_comparison(folder, comparison, summaries)
        store.finish(folder / "compare.json", comparison)
    return Outcome(comparison, summaries, deferred)
