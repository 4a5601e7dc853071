"""Runs a matrix's cells, a trial of each at a time, and resumes from what its folder holds."""

import fcntl
import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from analysis import wording
from analysis.formats import store, trials
from analysis.formats.collection import MATRIX, Cell, MatrixResult, Plan
from analysis.formats.result import Result, now
from analysis.judgements.findings import varied_keys
from analysis.judgements.summarise import summarise
from analysis.views.report import save_summary
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.run import BATCH, Pending, start_trial
from lab.errors import LabError
from lab.interrupts import uninterrupted
from lab.measuring.window import slow_start_seconds
from lab.session import Session
from lab.setup.cache import digest
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.matrix import Matrix, Planned
from scenarios.scenario import Scenario

PLAN = "plan.json"

_NOT_RUN = "Not run yet. The same command with the same --out goes on."


def trial_seconds(scenario: Scenario) -> float:
    """A rough guide, for the plan and for time limits."""
    if scenario.clock == "instructions":
        return 4 * scenario.duration + 6
    return (
        scenario.duration
        + slow_start_seconds(scenario)
        + (0.7 if scenario.runner == "netns" else 4)
    )


def plan_of(matrix: Matrix, cells: Sequence[Planned], shard: str | None, command: str) -> Plan:
    possible = [cell.scenario for cell in cells if not cell.impossible]
    return Plan(
        started_at=now(),
        name=matrix.name,
        question=matrix.question,
        published=matrix.published,
        shard=shard,
        command=command,
        estimated_seconds=sum(trial_seconds(s) * s.repeats for s in possible),
        cells=[
            Cell(scenario=cell.scenario, status="skipped", result=None, reason=cell.impossible)
            for cell in cells
        ],
    )


@contextmanager
def claimed(out: Path | None, plan: Plan) -> Iterator[Path]:
    """A new folder, or the one in which this same matrix stopped."""
    if out and os.path.lexists(out / PLAN):
        folder, earlier = out, store.load(out / PLAN, Plan)
        if [cell.scenario for cell in earlier.cells] != [cell.scenario for cell in plan.cells]:
            raise InvalidInput(
                f"{out} holds another matrix, made by `{earlier.command}`. Run that unchanged to "
                "resume it, or choose another --out."
            )
        plan.started_at = earlier.started_at
    else:
        folder = store.claim(out, re.sub(r"[^\w-]+", "-", plan.name)[:40])
        store.finish(folder / PLAN, plan)
    with (folder / PLAN).open() as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"Another run is filling {folder}. Wait for it to end.") from None
        yield folder


@dataclass
class _Open:
    """A cell that still needs trials."""

    cell: Cell
    name: str
    folder: Path
    done: int
    closed: bool = False


class MatrixRun:
    def __init__(self, session: Session, plan: Plan, folder: Path, control: bool = False) -> None:
        self._control = control
        self._session, self._plan, self._folder = session, plan, folder
        self._cells = [cell.model_copy() for cell in plan.cells]
        self._open: list[_Open] = []
        names = varied_keys([cell.scenario for cell in self._cells])
        for cell, keys in zip(self._cells, names, strict=True):
            if not cell.reason:
                self._resume(cell, wording.keys_text(keys) or wording.describe(cell.scenario))

    def _resume(self, cell: Cell, name: str) -> None:
        """A failed attempt keeps its folder, and the next gets one of its own."""
        stem = f"{cell.scenario.cipher.lower()}-{digest([wording.command(cell.scenario)])[:10]}"
        for attempt in range(1, 10_000):
            folder = self._folder / "cells" / (stem + f"-try{attempt}" * (attempt > 1))
            try:
                if not os.path.lexists(folder / store.RESULT):
                    done = len([trials.load_trial(path) for path in trials.finished_trials(folder)])
                    cell.reason = cell.reason or _NOT_RUN
                    self._open.append(_Open(cell, name, folder, done))
                    return
                self._note(cell, folder, store.load(folder / store.RESULT, Result))
                if cell.status == "ok":
                    return
            except store.Damaged as error:
                self._session.progress.note(f"{error}; that cell is measured again.")

    def _note(self, cell: Cell, folder: Path, result: Result) -> None:
        cell.status, cell.reason = result.status, result.error
        cell.result = str(folder.relative_to(self._folder))

    def _close(self, entry: _Open, failure: Exception | None = None) -> None:
        deferred = DeferredFailure(failure)
        records = [trials.load_trial(path) for path in trials.finished_trials(entry.folder)]
        started_at = records[0].trial.started_at if records else now()
        summary = summarise(
            entry.cell.scenario, started_at, records, deferred.status, deferred.error
        )
        save_summary(entry.folder, summary)
        self._note(entry.cell, entry.folder, summary.result)
        entry.closed = True
        if failure:
            self._session.progress.note(f"{entry.name}: {deferred.status}. {failure}")

    @contextmanager
    def _failing_alone(self, entry: _Open) -> Iterator[None]:
        try:
            yield
        except ImpossibleScenario as error:
            entry.cell.status, entry.cell.result, entry.cell.reason = "skipped", None, str(error)
            entry.closed = True
        except (LabError, InvalidInput) as error:
            self._close(entry, error)

    def _schedule(self) -> list[_Open]:
        """Each pass takes the cells in a new order, so that drift favours none. Counted
        instructions do not drift, so those cells stay together and boot their guest once."""
        waiting = [entry for entry in self._open if not entry.closed]
        counted = [e for e in waiting if e.cell.scenario.clock == "instructions"]
        timed, order = [e for e in waiting if e.cell.scenario.clock != "instructions"], []
        for trial in range(max((e.cell.scenario.repeats for e in timed), default=0)):
            due = [entry for entry in timed if entry.done <= trial < entry.cell.scenario.repeats]
            order += random.sample(due, len(due))
        return order + [e for e in counted for _ in range(e.cell.scenario.repeats - e.done)]

    def run(self) -> None:
        """At the session's deadline, each cell ends with the trials that it has."""
        progress = self._session.progress
        possible = sum(not cell.reason for cell in self._plan.cells)
        if finished := possible - len(self._open):
            progress.note(f"Resuming: {finished} of {possible} cells are finished.")
        for entry in self._open:
            with self._failing_alone(entry):
                self._session.runner(entry.cell.scenario).check(entry.cell.scenario)
        order = self._schedule()
        queue = list(enumerate(order, 1))[::-1]

        def in_time(entry: _Open) -> bool:
            ends_at = time.monotonic() + trial_seconds(entry.cell.scenario)
            return (
                not entry.closed and ends_at < self._session.deadline and not self._session.stopping
            )

        while queue:
            with ExitStack() as batch:
                started: list[tuple[int, _Open, Pending]] = []
                while queue and len(started) < self._at_once(queue[-1][1]):
                    number, entry = queue.pop()
                    with self._failing_alone(entry):
                        if in_time(entry):
                            scenario = entry.cell.scenario
                            pending = start_trial(self._session, batch, scenario, entry.folder)
                            started.append((number, entry, pending))
                    if queue and queue[-1][1] is not entry and entry.cell.scenario.clock != "real":
                        break
                for _, _, pending in started:
                    pending.await_quietly()
                for number, entry, pending in started:
                    if in_time(entry):
                        self._trial(f"{number}/{len(order)}  {entry.name}", entry, pending)
        if self._session.stopping:
            raise KeyboardInterrupt
        for entry in self._open:
            if entry.done and not entry.closed:
                self._close(entry)

    def _at_once(self, entry: _Open) -> int:
        scenario = entry.cell.scenario
        return min(self._session.runner(scenario).tunnels_at_once(scenario), BATCH)

    def _trial(self, name: str, entry: _Open, pending: Pending) -> None:
        with self._failing_alone(entry):
            with self._session.progress.step(name, log=False):
                record = pending.run(self._control)
            entry.done += 1
            self._session.progress.note(f"{name}: {wording.slice_text(record)}")
            if entry.done >= entry.cell.scenario.repeats:
                self._close(entry)

    def save(self) -> MatrixResult:
        """The index of the cells' results, which a resumed run writes anew."""
        complete = all(entry.closed for entry in self._open)
        document = MatrixResult(**{**dict(self._plan), "cells": self._cells}, complete=complete)
        with uninterrupted():
            store.save(self._folder / MATRIX, document, replace=True)
        return document
