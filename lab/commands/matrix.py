"""Measures a matrix's cells in passes of one trial each, and resumes from a folder's results.

The plan lists the cells, and is saved in the matrix's folder. A shard is one of several parts of
it. A planned cell with a `reason` is impossible, and is skipped. A cell is open until its result is
saved. A trial's equipment is the machines and the OpenVPN build that it ran on; trials on different
equipment are never put into one result.
"""

import fcntl
import json
import os
import random
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis import wording
from analysis.formats import store, trials
from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.collection import MATRIX, Cell, MatrixResult, Plan
from analysis.formats.matrix_folder import NOT_RUN, PLAN, CellFolders
from analysis.formats.result import Result
from analysis.formats.trials import TrialRecord
from analysis.judgements.collection.equipment import (
    Equipment,
    difference,
    equipment_of,
    first_difference,
    trial_indexes_by_equipment,
)
from analysis.judgements.collection.findings import varied_keys
from analysis.judgements.result import clean_trials
from analysis.judgements.result.summarise import summarise
from analysis.views.reports.result.result_report import save_summary
from lab.commands.deferred_failure import DeferredFailure
from lab.controller.interrupts import uninterrupted
from lab.errors import LabError, MeasurementFailed
from lab.measuring import timing
from lab.measuring.reference import ReferenceBuilds
from lab.measuring.scheduler import COUNTED_TRIALS, Outcome, Schedule, Start, outcomes
from lab.measuring.trial import Order
from lab.measuring.turn_groups import taking_turns
from lab.runners.session import Session
from scenarios.defaults import FORMAT_1
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.identity import identity
from scenarios.matrix import Matrix, Planned, take_shard
from scenarios.scenario import KEYS, Scenario

_MOST_NOTES = 3


def _trial_seconds(scenario: Scenario) -> float:
    return timing.wall_seconds(scenario, timing.for_trial(scenario))


def _notes(cells: Sequence[Planned]) -> Iterator[str]:
    """Yields notes on the cells that were merged because they describe the same tunnel."""
    # `spellings` is the number of the file's cells that gave this scenario.
    merged = [cell for cell in cells if cell.spellings > 1]
    for cell in merged[:_MOST_NOTES]:
        yield (
            f"{cell.spellings} scenarios come to the same tunnel, which is measured once: "
            f"{wording.describe(cell.scenario)}."
        )
    if len(merged) > _MOST_NOTES:
        yield f"The same holds for {len(merged) - _MOST_NOTES:,} more."


def plan_of(matrix: Matrix, cells: Sequence[Planned], shard: str | None, command: str) -> Plan:
    """Returns the plan for these cells, with an estimate of its time. Each counts as skipped until
    it has been measured."""
    possible = [cell.scenario for cell in cells if not cell.impossible]
    return Plan(
        started_at=now(),
        name=matrix.name,
        question=matrix.question,
        published=matrix.published,
        shard=shard,
        command=command,
        estimated_seconds=sum(_trial_seconds(s) * s.repeats for s in possible),
        notes=list(_notes(cells)),
        cells=[
            Cell(scenario=cell.scenario, status="skipped", result=None, reason=cell.impossible)
            for cell in cells
        ],
    )


def _are_the_same(one: Plan, other: Plan) -> bool:
    return [identity(c.scenario) for c in one.cells] == [identity(c.scenario) for c in other.cells]


def plan_for(
    out: Path | None, matrix: Matrix, keys: Mapping[str, Any], shard: str | None, command: str
) -> Plan:
    """Returns the plan for the matrix, or for one shard of it.

    If an earlier release began this matrix in `out`, the plan keeps that release's defaults.

    Such a plan is stored in format 1, and FORMAT_1 has the defaults of that time.
    """

    def planned(defaults: Mapping[str, Any] | None) -> Plan:
        cells = matrix.cells(keys, defaults)
        return plan_of(matrix, cells if shard is None else take_shard(cells, shard), shard, command)

    plan = planned(None)
    if not (out and os.path.lexists(out / PLAN)):
        return plan
    begun = store.load(out / PLAN, Plan)
    if _are_the_same(begun, plan) or json.loads(store.read_text(out / PLAN)).get("format") != 1:
        return plan
    # The lab's own studies change between releases, and the user cannot run the earlier file.
    is_same_study = matrix.is_shipped and (begun.name, begun.command) == (matrix.name, command)
    if not _are_the_same(begun, earlier := planned(FORMAT_1)):
        if not is_same_study:
            return plan
        earlier = begun
    changed = {key: value for key, value in FORMAT_1.items() if value != KEYS[key].default}
    earlier.notes.append(
        "An earlier release began this matrix, so it goes on with the defaults of then "
        f"({wording.keys_text(changed)}). For today's, choose another --out."
    )
    return earlier


@contextmanager
def claimed(out: Path | None, plan: Plan) -> Iterator[Path]:
    """Yields the matrix's folder, locked against other runs.

    That is a new folder, or the one in which this same matrix was stopped.
    """
    if out and os.path.lexists(out / PLAN):
        folder, earlier = out, store.load(out / PLAN, Plan)
        if not _are_the_same(earlier, plan):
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


@dataclass(eq=False)
class _OpenCell:
    """Tracks the progress of a cell that still needs trials."""

    cell: Cell
    name: str
    folder: Path
    equipment: Equipment = frozenset()  # Its latest trial ran on these machines and builds.
    done: int = 0  # This many trials ran on that equipment.
    clean: int = 0  # This many of those trials were undisturbed.
    attempts: int = 0  # This many trials were measured since the command started.
    queued: int = 0
    closed: bool = False

    def count(self, record: TrialRecord) -> None:
        """Counts a finished trial.

        The count restarts if the machine or the OpenVPN build has changed, because such trials do
        not belong to the same result.
        """
        equipment = equipment_of(self.cell.scenario, record.ends)
        if difference(self.equipment, equipment):
            self.done = self.clean = 0
        self.equipment = equipment
        self.done += 1
        self.clean += not record.trial.slice.is_disturbed

    @property
    def wanted(self) -> int:
        """Returns how many more trials to measure, if none of them turns out disturbed."""
        repeats = self.cell.scenario.repeats
        allowed = clean_trials.most_attempts(repeats) - self.attempts
        return max(min(repeats - self.clean, allowed), 0)


class MatrixRun(Schedule):
    """Schedules the trials of a matrix, and saves each cell's result when it is complete.

    With `references`, each trial also tracks the machine's own speed, as a night needs.
    """

    def __init__(
        self, session: Session, plan: Plan, folder: Path, references: ReferenceBuilds | None = None
    ) -> None:
        self._references = references
        self._session, self._plan, self._folder = session, plan, folder
        self._cells = [cell.model_copy() for cell in plan.cells]
        self._open: list[_OpenCell] = []
        self._queue: deque[Start] = deque()
        # This holds the cells of each start that has not been measured yet.
        self._cells_of_start: dict[Start, list[_OpenCell]] = {}
        # This is an ordered set of the equipment of all trials, the earliest first.
        self._equipment: dict[Equipment, None] = {}
        names = varied_keys([cell.scenario for cell in self._cells])
        folders = CellFolders(folder, [cell.scenario for cell in self._cells if not cell.reason])
        for cell, keys in zip(self._cells, names, strict=True):
            if not cell.reason:
                name = wording.keys_text(keys) or wording.describe(cell.scenario)
                self._resume(cell, name, folders)

    def _resume(self, cell: Cell, name: str, folders: CellFolders) -> None:
        """Loads what earlier runs measured of the cell, and lists it as open if it needs more.

        Each attempt at a cell has a folder. One without a result is continued. One whose result
        failed or was disturbed is kept, and the next attempt gets a new folder.
        """
        next_folder = folders.next_attempt(cell.scenario)
        for folder in folders.attempts(cell.scenario):
            next_folder = folder
            if not os.path.lexists(folder / store.RESULT):
                continue
            next_folder = folders.next_attempt(cell.scenario)
            try:
                self._update_cell(cell, folder, result := store.load(folder / store.RESULT, Result))
            except store.Damaged as error:
                self._session.progress.note(f"{error}; it is left out.")
                continue
            if result.status == "ok" and not result.is_disturbed:
                self._equipment[equipment_of(cell.scenario, result.known_ends)] = None
                return
        if not cell.result:
            cell.reason = NOT_RUN
        self._open.append(open_cell := _OpenCell(cell, name, next_folder))
        damaged: list[str] = []
        for record in trials.readable_trials(next_folder, damaged).values():
            open_cell.count(record)
            self._equipment[open_cell.equipment] = None
        for why in damaged:
            self._session.progress.note(f"{why}; that trial is measured again.")

    def _update_cell(self, cell: Cell, folder: Path, result: Result) -> None:
        """Copies the result's status and location into the cell."""
        cell.status, cell.reason = result.status, result.error
        cell.result = str(folder.relative_to(self._folder))
        cell.trials, cell.is_lower_bound = len(result.trials), result.is_lower_bound

    def _close(self, open_cell: _OpenCell, failure: Exception | None = None) -> None:
        """Saves the cell's result, from the trials that ran on its latest equipment."""
        records = list(trials.readable_trials(open_cell.folder, []).values())
        # Each group has the indexes of the trials on one equipment, and the latest is last.
        if groups := trial_indexes_by_equipment(
            open_cell.cell.scenario, (each.ends for each in records)
        ):
            records = [records[index] for index in groups[-1]]
        elif not failure:
            failure = MeasurementFailed(f"No trial in {open_cell.folder} can be read.")
        deferred = DeferredFailure(failure)
        started_at = records[0].trial.started_at if records else now()
        summary = summarise(
            open_cell.cell.scenario, started_at, records, deferred.status, deferred.error
        )
        deferred.reconcile_with(summary.result)
        save_summary(open_cell.folder, summary)
        self._update_cell(open_cell.cell, open_cell.folder, summary.result)
        open_cell.closed = True
        if (result := summary.result).status != "ok":
            self._session.progress.note(f"{open_cell.name}: {result.status}. {result.error}")

    def _fail(self, open_cell: _OpenCell, error: LabError | InvalidInput) -> None:
        """Marks the cell as skipped or failed, so that the other cells can go on.

        It is skipped if its keys cannot go together. If another thread has asked the run to stop,
        this raises KeyboardInterrupt instead.
        """
        if self._session.stopping:
            raise KeyboardInterrupt
        if isinstance(error, ImpossibleScenario):
            open_cell.cell.status, open_cell.cell.result, open_cell.cell.reason = (
                "skipped",
                None,
                str(error),
            )
            open_cell.closed = True
        else:
            self._close(open_cell, error)

    def _order(self) -> list[list[_OpenCell]]:
        """Returns the cells of each start, in the order of measurement.

        Each pass takes the cells in a new random order, so that drift favours none. The trials of a
        cell whose figure does not drift stay together, so its guest boots only once.

        Real time drifts with the machine's speed, and a count of instructions does not.
        """
        waiting = [open_cell for open_cell in self._open if not open_cell.closed]
        timed = [each for each in waiting if each.cell.scenario.meter.drifts]
        order = []
        for trial in range(max((each.cell.scenario.repeats for each in timed), default=0)):
            due = [each for each in timed if each.clean <= trial < each.cell.scenario.repeats]
            scenarios = [each.cell.scenario for each in due]
            groups = [
                [due[n] for n in group] for group in taking_turns(scenarios, bool(self._references))
            ]
            order += random.sample(groups, len(groups))
        return order + [[each] for each in waiting if each not in timed for _ in range(each.wanted)]

    def run(self) -> None:
        """Measures the open cells. At the time limit, each ends with the trials that it has."""
        possible = sum(not cell.reason for cell in self._plan.cells)
        if finished := possible - len(self._open):
            self._session.progress.note(
                f"Resuming: {finished} of {possible} scenarios are finished."
            )
        for open_cell in self._open:
            try:
                if open_cell.wanted:
                    self._session.runner(open_cell.cell.scenario).check(open_cell.cell.scenario)
            except (LabError, InvalidInput) as error:
                self._fail(open_cell, error)
        order = self._order()
        for number, cells in enumerate(order, 1):
            self._enqueue(cells, f"{number}/{len(order)}")
        with outcomes(self._session, self) as measured:
            for outcome in measured:
                self._add(outcome)
        if self._session.stopping:
            raise KeyboardInterrupt
        for open_cell in self._open:
            if open_cell.done and not open_cell.closed:
                self._close(open_cell)

    def _enqueue(self, cells: list[_OpenCell], label: str, at_once: bool = False) -> None:
        """Adds a start with one trial of each cell to the end of the queue, or else to its front.
        `label` begins its progress lines."""
        scenarios = [each.cell.scenario for each in cells]
        orders = [
            Order(scenario, timing.for_trial(scenario), each.folder, self._references)
            for scenario, each in zip(scenarios, cells, strict=True)
        ]
        counts_calls = any(each.done + each.queued < COUNTED_TRIALS for each in cells)
        name = cells[0].name if len(cells) == 1 else f"{len(cells)} scenarios in turns"
        start = Start(f"{label}  {name}", orders, counts_calls)
        self._queue.insert(0 if at_once else len(self._queue), start)
        self._cells_of_start[start] = cells
        for each in cells:
            each.queued += 1

    def upcoming(self) -> Iterator[Start]:
        while self._queue and not self.still_wants(self._queue[0]):
            self._queue.popleft()
        return filter(self.still_wants, self._queue)

    def still_wants(self, start: Start) -> bool:
        """Returns whether the start is yet to be measured, its cells are open, and it fits into the
        time left."""
        cells = self._cells_of_start.get(start)
        if not cells or any(each.closed for each in cells) or self._session.stopping:
            return False
        return start.seconds < self._session.seconds_left()

    def _add(self, outcome: Outcome) -> None:
        """Hands a start's trials, or its failure, to its cells."""
        cells = self._cells_of_start.pop(outcome.start)
        for each in cells:
            each.queued -= 1
        if not outcome.error:
            label = outcome.start.name.partition("  ")[0]
            for each, record in zip(cells, outcome.trials, strict=True):
                self._count(each, record, label)
        elif len(cells) == 1:
            self._fail(cells[0], outcome.error)
        else:
            # The error does not say whose it is, so each cell is tried alone, and only then do
            # those that are left take turns again.
            self._cancel_turns_of(cells)
            for each in cells:
                self._enqueue([each], "alone", at_once=True)
            return
        self._enqueue_lacking(cells)

    def _cancel_turns_of(self, cells: Sequence[_OpenCell]) -> None:
        """Drops the queued starts in which any of these cells takes turns with others."""
        for start, own in list(self._cells_of_start.items()):
            if len(own) > 1 and any(each in cells for each in own):
                for each in self._cells_of_start.pop(start):
                    each.queued -= 1

    def _enqueue_lacking(self, just_measured: Sequence[_OpenCell]) -> None:
        """Queues the trials that the open cells still lack, after a disturbance or a failure.

        They go to the end of the queue, so that every cell gets its first trials before the time
        runs out. Cells in lock-step wait until none is queued, so that they can take turns again.
        """
        cells = list(just_measured)
        if any(each.cell.scenario.in_lockstep for each in cells):
            cells = [each for each in self._open if each.cell.scenario.in_lockstep]
            if any(each.queued and not each.closed for each in cells):
                return
        while lacking := [each for each in cells if not each.closed and each.wanted > each.queued]:
            for group in taking_turns(
                [each.cell.scenario for each in lacking], bool(self._references)
            ):
                self._enqueue([lacking[index] for index in group], "again")

    def _count(self, open_cell: _OpenCell, record: TrialRecord, label: str) -> None:
        """Counts a trial, and saves the cell's result once it has enough. It warns the first time
        that the matrix's trials differ in equipment."""
        open_cell.count(record)
        open_cell.attempts += 1
        if not open_cell.wanted:
            self._close(open_cell)
        self._session.progress.note(f"{label}  {open_cell.name}: {wording.slice_text(record)}")
        if open_cell.equipment not in self._equipment:
            was_one_setup = not first_difference(self._equipment)
            self._equipment[open_cell.equipment] = None
            if was_one_setup:
                for each in self._cautions():
                    self._session.progress.note(str(each))

    def _cautions(self) -> list[Caution]:
        differing = first_difference(self._equipment)
        return [caution("several-setups", difference=str(differing))] if differing else []

    def save(self) -> MatrixResult:
        """Saves and returns the index of the cells' results. A resumed run overwrites it."""
        complete = all(open_cell.closed for open_cell in self._open)
        fields = {**dict(self._plan), "cells": self._cells, "cautions": self._cautions()}
        document = MatrixResult(**fields, complete=complete)
        with uninterrupted():
            store.save(self._folder / MATRIX, document, replace=True)
        return document
