"""Implements `ovpnlab capacity`, which loads one server with more and more clients.

In this module a step is one number of clients, and is saved as a result of its own. The document
lists the steps. A `DeferredFailure` holds back a failure until the finished steps are saved.
"""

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
from analysis.judgements.capacity.costs import ByteCosts
from analysis.judgements.result import clean_trials
from analysis.views.model import Report
from analysis.views.reports.capacity_report import step_text, write_capacity
from lab.commands import byte_costs
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.run import run_scenario
from lab.controller.interrupts import uninterrupted
from lab.machines.memory import TooLittleMemory
from lab.measuring import timing
from lab.runners.session import Session
from scenarios.scenario import MOST_CLIENTS, Scenario

# The time that a step is expected to take is multiplied by this, as a safety margin.
_TIME_MARGIN_FACTOR = 1.15
_REPORT_SECONDS = 3
_LEAST_SECONDS_FOR_SIZES = 6 * byte_costs.SECONDS  # With less time left, the steps need it all.
# One disturbed step can spoil the whole answer, so a step gets this many times the attempts of
# `ovpnlab run`.
_ATTEMPTS_FACTOR = 2


def _planned_seconds(scenario: Scenario) -> float:
    return scenario.repeats * timing.wall_seconds(scenario, timing.for_trial(scenario))


class _CapacitySearch:
    """Measures one step after another, and chooses each number of clients from the earlier ones."""

    def __init__(self, session: Session, document: Capacity, folder: Path) -> None:
        self._session, self._document, self._folder = session, document, folder
        # This is the time that the last step's trials took, divided by their planned time.
        self._time_ratio = 1.0
        self.results: list[Result] = []
        self.sizes: ByteCosts | None = None

    def run(self) -> None:
        """Measures steps until no other number of clients would tell more, or until time or memory
        runs out. A caution says so in the last two cases."""
        steps, machines = self._document.steps, len(self._document.scenario.client_host_names)
        clients: int | None = self._document.scenario.clients
        while clients:
            try:
                self._measure_step(clients)
            except TooLittleMemory as error:
                if not steps:
                    raise
                self._document.cautions.append(caution("too-little-memory", why=str(error)))
                return
            if steps[-1].is_lower_bound:
                return  # A lower bound does not tell whether to try more clients or fewer.
            if len(steps) == 1 and self._session.seconds_left() > _LEAST_SECONDS_FOR_SIZES:
                self._measure_sizes()
            clients = judgement.next_clients(steps, self._most_clients_in_time(), machines)
        if judgement.next_clients(steps, MOST_CLIENTS, machines):
            self._document.cautions.append(caution("steps-out-of-time"))

    def _scenario(self, clients: int) -> Scenario:
        """A storm of more clients would only wait for OpenVPN's limit on handshakes."""
        scenario = replace(self._document.scenario, clients=clients)
        is_slow = scenario.traffic == "mix" and clients > judgement.MOST_UNFINISHED_HANDSHAKES
        return replace(scenario, storm="off") if is_slow else scenario

    def _measure_sizes(self) -> None:
        if not (first := self.results[0]).timed_an_emulated_cpu:
            scenario, folder = self._document.scenario, self._folder / "steps/packet-sizes"
            self.sizes = byte_costs.measure(self._session, first, scenario, folder)

    def _most_clients_in_time(self) -> int:
        """Returns the largest number of clients whose step fits in the time that is left."""
        seconds = (
            (self._session.seconds_left() - _REPORT_SECONDS)
            / self._time_ratio
            / _TIME_MARGIN_FACTOR
        )
        counts = range(1, MOST_CLIENTS + 1)
        return bisect_right(counts, seconds, key=lambda n: _planned_seconds(self._scenario(n)))

    def _measure_step(self, clients: int) -> None:
        """Measures one number of clients, and adds it to the document and its saved draft.

        It also notes how much longer than planned each trial took, not counting waits for another
        run's lock.
        """
        scenario, name = self._scenario(clients), f"steps/{clients:04}-clients"
        began = time.monotonic() - self._session.lock_wait_seconds
        self._session.progress.note(f"{clients:,} clients")
        attempts = _ATTEMPTS_FACTOR * clean_trials.most_attempts(scenario.repeats)
        result, deferred = run_scenario(
            self._session, scenario, self._folder / name, attempts=attempts
        )
        deferred.raise_failure()
        took = time.monotonic() - self._session.lock_wait_seconds - began
        trials = len(finished_trials(self._folder / name))
        self._time_ratio = took / _planned_seconds(scenario) * scenario.repeats / trials
        self.results.append(result)
        self._document.steps.append(step := judgement.step_of(result, name))
        self._session.progress.note(step_text(step))
        drafts.save_draft(self._folder / CAPACITY, self._document)


def measure_capacity(
    session: Session, document: Capacity, folder: Path
) -> tuple[Report, DeferredFailure]:
    """Measures the steps, completes the document and saves it.

    The steps that finished before a failure are kept.
    """
    search = _CapacitySearch(session, document, folder)
    with DeferredFailure() as deferred:
        search.run()
    with uninterrupted():
        document.status, document.error = deferred.status, deferred.error
        document.steps.sort(key=lambda step: step.clients)
        judgement.conclude(document, search.results, search.sizes)
        drafts.finish(folder / CAPACITY, document)
        return write_capacity(folder, document, folder), deferred
