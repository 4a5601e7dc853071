"""Implements `ovpnlab run`, which measures one scenario and saves each trial as it ends.

An `Order` asks for one trial. `Underway` is a file that says what is being measured, so that
`report` can make a result if the command is killed; `announced` keeps it there during a block.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from analysis.formats.base import now
from analysis.formats.result import Result
from analysis.formats.trials import TrialRecord
from analysis.formats.underway import PlannedArm, Underway, announced
from analysis.judgements.result import clean_trials
from analysis.judgements.result.summarise import summarise
from analysis.views.render import templating
from analysis.views.reports.result.result_report import save_summary, write_result
from analysis.wording import slice_text
from lab.commands.deferred_failure import DeferredFailure
from lab.controller.interrupts import uninterrupted
from lab.measuring import timing
from lab.measuring.scheduler import COUNTED_TRIALS, Schedule, Start, outcomes
from lab.measuring.symbol_downloads import SymbolDownloads
from lab.measuring.trial import Order
from lab.runners.session import Session
from scenarios.scenario import Scenario


class _Repeats(Schedule):
    """Schedules trials until enough are undisturbed. Extra trials run only while time is left."""

    def __init__(self, order: Order, session: Session, attempts: int | None) -> None:
        self._order, self._session, self._attempts = order, session, attempts
        self.records: list[TrialRecord] = []

    def upcoming(self) -> Iterator[Start]:
        """Yields a start for each undisturbed trial that is still lacking, as far as the allowed
        attempts go."""
        repeats, trials = self._order.scenario.repeats, [record.trial for record in self.records]
        first = 1 + sum(not trial.slice.is_disturbed for trial in trials)
        wanted = clean_trials.still_wanted(trials, repeats, self._attempts)
        for number in range(first, first + wanted if self._has_time() else 0):
            name = f"Trial {number} of {repeats}"
            if len(trials) >= repeats:
                name = "In place of a disturbed trial"
            yield Start(name, [self._order], number <= COUNTED_TRIALS)

    def still_wants(self, start: Start) -> bool:
        return self._has_time()

    def _has_time(self) -> bool:
        seconds = timing.wall_seconds(self._order.scenario, self._order.timing)
        is_planned = len(self.records) < self._order.scenario.repeats
        return is_planned or seconds < self._session.seconds_left()


def run_scenario(
    session: Session,
    scenario: Scenario,
    folder: Path,
    download_symbols: bool = False,
    attempts: int | None = None,
) -> tuple[Result, DeferredFailure]:
    """Measures the scenario and saves its result. Trials that end before a failure are kept.

    `attempts` is the most trials to measure, including disturbed ones.

    A failure is returned and not raised, so that the caller can first show the result.
    """
    underway = Underway(started_at=now(), arms=[PlannedArm(value="", scenario=scenario)])
    downloads = SymbolDownloads(session.progress) if download_symbols else None
    order = Order(scenario, timing.for_trial(scenario), folder, downloads=downloads)
    if order.timing.slice_seconds > scenario.duration:
        # Several clients, logins or a fixed rate can need longer windows, as a slow link does.
        what = "load" if scenario.has_users else "link"
        session.progress.note(f"This {what} needs windows of {order.timing.slice_seconds:g} s.")
    repeats = _Repeats(order, session, attempts)
    with announced(folder, underway):
        with DeferredFailure() as deferred:
            session.runner(scenario).check(scenario)
            compile_pages = partial(templating.compile_templates, [scenario])
            with outcomes(session, repeats, meanwhile=compile_pages) as measured:
                for outcome in measured:
                    (record,) = outcome.records()
                    repeats.records.append(record)
                    session.progress.note(f"{outcome.start.name}: {slice_text(record)}")
        with uninterrupted():
            summary = summarise(
                scenario, underway.started_at, repeats.records, deferred.status, deferred.error
            )
            summary.result.lock_wait_seconds = session.lock_wait_seconds
            summary.result.cautions += downloads.cautions if downloads else []
            deferred.reconcile_with(summary.result)
            save_summary(folder, summary)
            write_result(folder, summary)
    return summary.result, deferred
