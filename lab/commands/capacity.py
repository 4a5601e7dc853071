"""`ovpnlab capacity`: more and more clients on one server, each step a result of its own."""

import time
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

from analysis.formats import drafts
from analysis.formats.capacity import CAPACITY, Capacity
from analysis.formats.cautions import caution
from analysis.formats.result import Result
from analysis.formats.trials import finished_trials
from analysis.judgements import capacity as judgement
from analysis.judgements.result import clean_trials
from analysis.views.model import Report
from analysis.views.reports.capacity_report import step_text, write_capacity
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.run import run_scenario
from lab.controller.interrupts import uninterrupted
from lab.machines.memory import TooLittleMemory
from lab.measuring import timing
from lab.runners.session import Session
from scenarios.scenario import MOST_CLIENTS, Scenario

_SAFETY = 1.15  # on the time that a step is expected to take
_REPORT_SECONDS = 3
_PATIENCE = 2  # one disturbed step can cost the whole answer, so it gets more attempts than a run


def _planned_seconds(scenario: Scenario) -> float:
    return scenario.repeats * timing.wall_seconds(scenario, timing.for_trial(scenario))


class _Climb:
    def __init__(self, session: Session, document: Capacity, folder: Path) -> None:
        self._session, self._document, self._folder = session, document, folder
        self._pace = 1.0  # what the last step took, over what was planned
        self.results: list[Result] = []

    def run(self) -> None:
        steps, machines = self._document.steps, len(self._document.scenario.client_host_names)
        clients: int | None = self._document.scenario.clients
        while clients:
            try:
                self._step(clients)
            except TooLittleMemory as error:
                if not steps:
                    raise
                self._document.cautions.append(caution("too-little-memory", why=str(error)))
                return
            if steps[-1].is_lower_bound:
                return  # it does not tell whether to go up or down
            clients = judgement.next_clients(steps, self._affordable(), machines)
        if judgement.next_clients(steps, MOST_CLIENTS, machines):
            self._document.cautions.append(caution("steps-out-of-time"))

    def _scenario(self, clients: int) -> Scenario:
        return replace(self._document.scenario, clients=clients)

    def _affordable(self) -> int:
        seconds = (self._session.seconds_left() - _REPORT_SECONDS) / self._pace / _SAFETY
        counts = range(1, MOST_CLIENTS + 1)
        return bisect_right(counts, seconds, key=lambda n: _planned_seconds(self._scenario(n)))

    def _step(self, clients: int) -> None:
        scenario, name = self._scenario(clients), f"steps/{clients:04}-clients"
        began = time.monotonic() - self._session.lock_wait_seconds
        self._session.progress.note(f"{clients:,} clients")
        attempts = _PATIENCE * clean_trials.most_attempts(scenario.repeats)
        result, deferred = run_scenario(
            self._session, scenario, self._folder / name, attempts=attempts
        )
        deferred.raise_failure()
        took = time.monotonic() - self._session.lock_wait_seconds - began
        trials = len(finished_trials(self._folder / name))
        self._pace = took / _planned_seconds(scenario) * scenario.repeats / trials
        self.results.append(result)
        self._document.steps.append(step := judgement.step_of(result, name))
        self._session.progress.note(step_text(step))
        drafts.save_draft(self._folder / CAPACITY, self._document)


def measure_capacity(
    session: Session, document: Capacity, folder: Path
) -> tuple[Report, DeferredFailure]:
    """Completes the document and saves it. The steps before a failure are kept."""
    climb = _Climb(session, document, folder)
    with DeferredFailure() as deferred:
        climb.run()
    with uninterrupted():
        document.status, document.error = deferred.status, deferred.error
        document.steps.sort(key=lambda step: step.clients)
        judgement.conclude(document, climb.results)
        drafts.finish(folder / CAPACITY, document)
        return write_capacity(folder, document, folder), deferred
