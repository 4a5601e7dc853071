"""Measures whatever the search for advice asks for, one start at a time, and keeps the trials."""

import math
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.formats.underway import PlannedArm, Underway, announced
from analysis.judgements.advice import shown
from analysis.judgements.advice.track import CannotRun, Entry
from analysis.judgements.advice.weighing import Figures, figures_of
from analysis.judgements.summarise import summarise
from analysis.views.report import save_summary, write_result
from lab.errors import LabError, MachineLost, MeasurementFailed
from lab.measuring import timing
from lab.measuring.meters import meter_for
from lab.measuring.scheduler import Schedule, Start, run_batches
from lab.measuring.trial import Order, launched
from lab.session import Session
from lab.topology.line import FragmentsDropped
from lab.topology.link import Link
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario

# With a line or with logins a trial takes seconds to start, so a shorter window would save little.
_LONG_WINDOW_SECONDS = 1.0
_LAUNCH_SECONDS = 0.3  # of a tunnel, until its handshake begins
_HANDSHAKE_ROUND_TRIPS = 6
_LOADING_SECONDS = 1.0  # of the program, before its first tunnel
_USUAL_PROOFS = 2
_SAVING_SECONDS = 0.15  # of one result and its page


def _launch_seconds(scenario: Scenario) -> float:
    return _LAUNCH_SECONDS + _HANDSHAKE_ROUND_TRIPS * Link.of(scenario).round_trip_seconds


def _planned_seconds(scenario: Scenario, own: timing.Timing) -> float:
    return timing.wall_seconds(scenario, own) + _launch_seconds(scenario)


class _OneStart(Schedule):
    def __init__(self, start: Start) -> None:
        self._start = start
        self.records: Sequence[TrialRecord] = []
        self.ready_at = time.monotonic()

    def upcoming(self) -> Iterator[Start]:
        if not self.records:
            yield self._start

    def batch_is_ready(self) -> None:
        self.ready_at = time.monotonic()

    def measured(self, start: Start, records: Sequence[TrialRecord]) -> None:
        self.records = records


class LiveTrack(ExitStack):
    """Until it is closed, each result's folder says what is being measured there. So `report` can
    make results of the trials if the command is killed."""

    def __init__(
        self, session: Session, folder: Path, budget_seconds: float, own_duration: bool
    ) -> None:
        super().__init__()
        self._session, self._folder, self._own_duration = session, folder, own_duration
        self._budget_seconds = budget_seconds
        self._began: float | None = None  # waiting for the lock and booting are outside the budget
        # What each of the last starts took, over what was planned for it.
        self._paces = deque[float](maxlen=3)
        # A tunnel with a long queue of its own needs longer windows than its link does.
        self._longer_windows: dict[Scenario, float] = {}
        self._started_at = now()
        self._announced: set[Entry] = set()
        self._records: dict[Entry, list[TrialRecord]] = defaultdict(list)
        self._summaries: dict[Entry, Summary] = {}
        self._evidence: dict[Entry, Result] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began if self._began else 0

    def seconds_left(self) -> float:
        """Keeps back what the proofs and the saving will take."""
        overheads = [e.scenario.runner_row.trial_overhead_seconds for e in self._records]
        closing = _USUAL_PROOFS * max(overheads, default=0) + _SAVING_SECONDS * len(overheads)
        return self._budget_seconds - self.seconds - closing

    def _timing(self, scenario: Scenario) -> timing.Timing:
        seconds = self._longer_windows.get(scenario) or self._sliced(scenario).duration
        return timing.for_turns([replace(scenario, duration=seconds)], math.inf)[0]

    def trial_seconds(self, entry: Entry) -> float:
        planned = _planned_seconds(entry.scenario, self._timing(entry.scenario))
        return planned * statistics.median_high(self._paces or [1])

    def note(self, text: str) -> None:
        self._session.progress.note(text)

    def refusal(self, scenario: Scenario) -> str | None:
        try:
            self._session.runner(scenario).check(scenario)
            with launched(self._session, scenario, {}) as testbed:
                testbed.tunnel.await_connected()
        except MachineLost:
            raise
        except (LabError, InvalidInput) as error:
            return str(error)
        return None

    def _sliced(self, scenario: Scenario) -> Scenario:
        if self._own_duration:
            return scenario
        seconds = meter_for(scenario).slice_seconds
        if (shortest := timing.shortest_window_seconds(scenario)) or scenario.logins_per_second:
            seconds = max(seconds, shortest, _LONG_WINDOW_SECONDS)
        return replace(scenario, duration=seconds)

    def _announce(self, entry: Entry, order: Order) -> None:
        if entry not in self._announced:
            self._announced.add(entry)
            arm = PlannedArm(value=entry.title, scenario=order.scenario)
            underway = Underway(started_at=self._started_at, arms=[arm])
            self.enter_context(announced(order.folder, underway))

    def _measure(self, entries: Sequence[Entry]) -> Sequence[TrialRecord]:
        scenarios = [self._sliced(entry.scenario) for entry in entries]
        timings = [self._timing(entry.scenario) for entry in entries]
        slices = min(own.slices for own in timings)  # so that none is paused for a long window
        timings = [replace(own, slices=slices) for own in timings]
        folders = [self._folder / entry.folder for entry in entries]
        orders = [Order(*parts) for parts in zip(scenarios, timings, folders, strict=True)]
        for entry, order in zip(entries, orders, strict=True):
            self._announce(entry, order)
        schedule, began = _OneStart(Start("Measuring", orders)), time.monotonic()
        try:
            run_batches(self._session, schedule)
        finally:
            if not self._began:
                began = max(began, schedule.ready_at - _launch_seconds(scenarios[0]))
                self._began = began - _LOADING_SECONDS
        planned = 0.0
        for entry, own, record in zip(entries, timings, schedule.records, strict=True):
            planned += _planned_seconds(entry.scenario, own)
            if (windows := record.trial.windows) and windows.seconds > own.slice_seconds:
                self._longer_windows[entry.scenario] = windows.seconds
                planned += windows.warm_up_seconds + windows.count * windows.seconds
        self._paces.append((time.monotonic() - began) / planned)
        return schedule.records

    def _alone(self, entry: Entry) -> Sequence[TrialRecord]:
        try:
            return self._measure([entry])
        except MachineLost:
            raise
        except MeasurementFailed as error:
            raise CannotRun(entry, str(error), isinstance(error, FragmentsDropped)) from None

    def _fits(self, entries: Sequence[Entry]) -> bool:
        return sum(self.trial_seconds(entry) for entry in entries) <= self.seconds_left()

    def _together(self, entries: Sequence[Entry]) -> Sequence[TrialRecord]:
        """One change that cannot run must not end the search for all, so each is tried alone."""
        try:
            return self._measure(entries)
        except MachineLost:
            raise
        except MeasurementFailed:
            for entry in reversed(entries):
                if not self._fits([entry]):
                    return []
                self._alone(entry)
        return self._measure(entries) if self._fits(entries) else []

    def take_turns(self, entries: Sequence[Entry]) -> list[Figures]:
        if len(entries) == 1:
            self._session.runner(entries[0].scenario).check(entries[0].scenario)
        records = self._together(entries) if entries[1:] else self._alone(entries[0])
        results = []
        for entry, record in zip(entries, records, strict=False):
            self._records[entry].append(record)
            self._summaries.pop(entry, None)
            self._evidence.pop(entry, None)
            # Only its cautions are wanted, and a profile would take time.
            results.append(self._summarise(entry, [replace(record, tallies={})]).result)
        return figures_of(results) if results else []

    def _summarise(self, entry: Entry, records: Sequence[TrialRecord]) -> Summary:
        summary = summarise(self._sliced(entry.scenario), self._started_at, records)
        if figure := (result := summary.result).throughput_mbps:
            result.throughput_mbps = shown.throughput(result) or shown.without_interval(figure)
        return summary

    def result(self, entry: Entry) -> Result | None:
        if not (records := self._records.get(entry)):
            return None
        if entry not in self._summaries:
            self._summaries[entry] = self._summarise(entry, records)
        return self._summaries[entry].result

    def evidence(self, entry: Entry) -> Result | None:
        if not ((result := self.result(entry)) and result.is_disturbed):
            return result
        clean = [record for record in self._records[entry] if not record.trial.slice.is_disturbed]
        if clean and entry not in self._evidence:
            self._evidence[entry] = self._summarise(entry, clean).result
        return self._evidence.get(entry)

    def save(self) -> list[Result]:
        """Saves each entry's own result and page."""
        results = []
        for entry in self._records:
            if result := self.result(entry):
                save_summary(self._folder / entry.folder, self._summaries[entry])
                write_result(self._folder / entry.folder, self._summaries[entry])
                results.append(result)
        return results
