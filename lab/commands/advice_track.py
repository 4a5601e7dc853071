"""Measures the variants that `advise` asks for, one start at a time, and keeps their trials.

A proof starts a client and a server with the advised configs, to show that they connect. An `Order`
asks for one trial, a `TrialRecord` is a finished trial with its tallies, and a `Summary` is a
result with the stacks for its flame graphs. A failure is blamed on a variant only if it is not
`MachineLost`, the loss of the connection to a machine.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.trials import TrialRecord
from analysis.formats.underway import PlannedArm, Underway, announced
from analysis.judgements.advice import shown, speeding_up
from analysis.judgements.advice.track import CannotRun, Variant
from analysis.judgements.advice.weighing import Figures, figures_of
from analysis.judgements.result.summarise import summarise
from analysis.views.reports.result.result_report import save_summary, write_result
from lab.commands.advice_timings import Timings, launch_seconds
from lab.errors import LabError, MachineLost, MeasurementFailed
from lab.measuring.scheduler import Schedule, Start, outcomes
from lab.measuring.trial import Order, launched
from lab.runners.session import Session
from lab.topology.line import FragmentsDropped
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario

# ovpnlab takes this long to load, before it starts its first tunnel.
_LOADING_SECONDS = 1.0
# After the search, this many pairs of configs are usually started, to prove that they connect.
_USUAL_PROOFS = 2
_SAVING_SECONDS = 0.15  # Saving one result and its page takes this long.


class _OneStart(Schedule):
    """Schedules a single start."""

    def __init__(self, start: Start) -> None:
        self._starts = iter([start])

    def upcoming(self) -> Iterator[Start]:
        return self._starts


class LiveTrack(ExitStack):
    """Measures real tunnels for the search of `advise`, and keeps its time limit. `Track` is the
    interface that it implements.

    Until it is closed, each result's folder records what is being measured there. So if the command
    is killed, `report` can still make results from the finished trials.
    """

    def __init__(
        self, session: Session, folder: Path, time_limit_seconds: float, uses_given_duration: bool
    ) -> None:
        super().__init__()
        self._session, self._folder, self._timings = session, folder, Timings(uses_given_duration)
        self._budget_seconds = time_limit_seconds
        # The time limit counts from this moment. Waiting for the lock and booting come before it.
        self._began: float | None = None
        self._started_at = now()
        self._announced: set[Variant] = set()
        self._records: dict[Variant, list[TrialRecord]] = defaultdict(list)
        self._summaries: dict[Variant, Summary] = {}
        self._evidence: dict[Variant, Result] = {}

    @property
    def seconds(self) -> float:
        """Returns how much of the time limit has been used."""
        return time.monotonic() - self._began if self._began else 0

    def seconds_left(self) -> float:
        """Returns the time left for trials, after a reserve for the proofs and for saving."""
        overheads = [e.scenario.runner_row.trial_overhead_seconds for e in self._records]
        reserved = _USUAL_PROOFS * max(overheads, default=0) + _SAVING_SECONDS * len(overheads)
        return self._budget_seconds - self.seconds - reserved

    def trial_seconds(self, variant: Variant) -> float:
        return self._timings.trial_seconds(variant)

    def note(self, text: str) -> None:
        self._session.progress.note(text)

    def refusal(self, scenario: Scenario) -> str | None:
        """Starts the scenario's tunnel, and returns why it does not connect, or None if it does."""
        try:
            self._session.runner(scenario).check(scenario)
            with launched(self._session, scenario, {}) as testbed:
                testbed.tunnel.await_connected()
        except MachineLost:
            raise
        except (LabError, InvalidInput) as error:
            return str(error)
        return None

    def _announce(self, variant: Variant, order: Order) -> None:
        """Records in the variant's folder what is being measured there, at the first call."""
        if variant not in self._announced:
            self._announced.add(variant)
            arm = PlannedArm(value=variant.title, scenario=order.scenario)
            underway = Underway(started_at=self._started_at, arms=[arm])
            self.enter_context(announced(order.folder, underway))

    def _measure(self, variants: Sequence[Variant]) -> Sequence[TrialRecord]:
        """Measures one start, and returns its trials, or none if it needs a longer warm-up."""
        scenarios = [self._timings.with_window_length(variant.scenario) for variant in variants]
        timings = self._timings.for_start(variants)
        folders = [self._folder / variant.folder for variant in variants]
        orders = [Order(*parts) for parts in zip(scenarios, timings, folders, strict=True)]
        for variant, order in zip(variants, orders, strict=True):
            self._announce(variant, order)
        ready_at = began = time.monotonic()
        try:
            with outcomes(self._session, _OneStart(Start("Measuring", orders))) as measured:
                outcome = next(measured)
                ready_at, records = outcome.ready_at, outcome.records()
        finally:
            # The time limit begins with the launch of the first tunnel, and is charged for
            # ovpnlab's loading too.
            if not self._began:
                began = max(began, ready_at - launch_seconds(scenarios[0]))
                self._began = began - _LOADING_SECONDS
        start = list(zip(variants, timings, (record.trial for record in records), strict=True))
        return records if self._timings.learn(start, time.monotonic() - began) else []

    def _measure_alone(self, variant: Variant) -> Sequence[TrialRecord]:
        """Measures one variant by itself. Raises CannotRun if that fails.

        The error also says whether the cause was a link that drops IP fragments.
        """
        try:
            return self._measure([variant])
        except MachineLost:
            raise
        except MeasurementFailed as error:
            raise CannotRun(variant, str(error), isinstance(error, FragmentsDropped)) from None

    def _has_time_for(self, variants: Sequence[Variant]) -> bool:
        return sum(self.trial_seconds(variant) for variant in variants) <= self.seconds_left()

    def _measure_together(self, variants: Sequence[Variant]) -> Sequence[TrialRecord]:
        """Measures one start of several variants. Returns no trials if it must be repeated.

        One variant that cannot run must not end the search for all. So after a failure each is
        tried alone, if there is time, and CannotRun names the one that fails.
        """
        try:
            return self._measure(variants)
        except MachineLost:
            raise
        except MeasurementFailed:
            for variant in reversed(variants):
                if not self._has_time_for([variant]):
                    return []
                self._measure_alone(variant)
        return self._measure(variants) if self._has_time_for(variants) else []

    def take_turns(self, variants: Sequence[Variant]) -> list[Figures]:
        """Measures one start, keeps its trials, and returns the figures by which the search ranks
        each variant. The list is empty if the start must be measured again."""
        if len(variants) == 1:
            self._session.runner(variants[0].scenario).check(variants[0].scenario)
        records = (
            self._measure_together(variants) if variants[1:] else self._measure_alone(variants[0])
        )
        results = []
        for variant, record in zip(variants, records, strict=False):
            self._records[variant].append(record)
            self._summaries.pop(variant, None)
            self._evidence.pop(variant, None)
            # Only the result's cautions are needed here, and building a profile would take time.
            results.append(self._summarise(variant, [replace(record, tallies={})]).result)
        return figures_of(results) if results else []

    def _summarise(self, variant: Variant, records: Sequence[TrialRecord]) -> Summary:
        """Makes a result from the trials, and claims no more for its throughput than they show.

        It is a lower bound if TCP was still speeding up in half of them. It loses its confidence
        interval if that is too wide, or if the figure exceeds the link's rate.
        """
        summary = summarise(
            self._timings.with_window_length(variant.scenario), self._started_at, records
        )
        speeding_up.add_doubt(summary.result)
        if figure := (result := summary.result).throughput_mbps:
            result.throughput_mbps = shown.throughput(result) or shown.without_interval(figure)
        return summary

    def result(self, variant: Variant) -> Result | None:
        """Returns the result of all of the variant's trials, or None if it has none."""
        if not (records := self._records.get(variant)):
            return None
        if variant not in self._summaries:
            self._summaries[variant] = self._summarise(variant, records)
        return self._summaries[variant].result

    def evidence(self, variant: Variant) -> Result | None:
        """Returns the variant's result, unless that counts as disturbed.

        In that case it returns the result of the undisturbed trials alone, or None without any.
        """
        if not ((result := self.result(variant)) and result.is_disturbed):
            return result
        clean = [record for record in self._records[variant] if not record.trial.slice.is_disturbed]
        if clean and variant not in self._evidence:
            self._evidence[variant] = self._summarise(variant, clean).result
        return self._evidence.get(variant)

    def save(self) -> list[Result]:
        """Saves each variant's result and its page, and returns the results."""
        results = []
        for variant in self._records:
            if result := self.result(variant):
                save_summary(self._folder / variant.folder, self._summaries[variant])
                write_result(self._folder / variant.folder, self._summaries[variant])
                results.append(result)
        return results
