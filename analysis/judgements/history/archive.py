"""Reads a folder of nightly results into series, and finds the nights that gave no figure.

Such a night is called a miss, and is held as a `FailedNight`. An expected miss is reported only for
a series that has had figures before. A place is a folder's path from the history's folder, split
into its parts. A study is a named matrix. A nightly run measures it on one or more runners, which
here are the named machines or pairs of machines, each with a folder in the night's folder.

`as_series` resets the keys that may change within a series, so that the scenario names its series.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from analysis.formats import store
from analysis.formats.collection import Cell, Plan, walk
from analysis.formats.history import Failing, FailingCause
from analysis.formats.matrix_folder import (
    CellFolders,
    holds_a_matrix,
    is_being_filled,
    load_plan,
    was_meant_to_run,
)
from analysis.formats.nightly import NIGHT_NAME, NIGHT_STAMP
from analysis.formats.result import Result
from analysis.formats.underway import UNDERWAY, Underway, is_running
from analysis.judgements.history.failing import (
    FailedNight,
    Place,
    failing_series,
    of_silent_runners,
)
from analysis.judgements.history.series import Series, as_series, machine_of, night_of, reference_of
from analysis.judgements.recovery import was_cut_short
from scenarios.identity import identity


@dataclass
class Archive:
    """Everything that `history` read from a folder."""

    series: list[Series]
    results: int
    failing: list[Failing]
    unusable: list[str]
    damaged: list[str]


def _miss_from_result(result: Result, place: Place) -> FailedNight:
    """Describes why a stored result has no usable figure."""
    doubt = result.doubt_about("throughput")
    cause: FailingCause = "disturbed" if result.status == "ok" else result.status
    reason = result.error or (str(doubt) if doubt else "Every trial was disturbed.")
    # Two cases are expected, and raise no alarm by themselves: a cell that the machine cannot run,
    # and one in which the lab itself is always the limit.
    is_expected = cause == "unsupported" or (cause == "disturbed" and not result.is_disturbed)
    scenario = as_series(result.scenario, result.asked_duration)
    reason = reason.partition("\n")[0]
    return FailedNight(
        place, cause, reason, scenario, result.started_at, result.machine_ids, is_expected
    )


def _start_of(plan: Plan, place: Place) -> datetime:
    """Returns when a matrix started: by its plan, or by its night's folder name if that is
    later."""
    times = [plan.started_at]
    for found in filter(None, map(NIGHT_NAME.fullmatch, place[-2:-1])):
        with suppress(ValueError):
            times.append(datetime.strptime(found[1], NIGHT_STAMP).replace(tzinfo=UTC))
    return max(times)


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._series: dict[object, Series] = {}
        self._results = 0
        self._damaged: list[str] = []
        # For each machine, this says why a result of it was not usable.
        self._why_unusable: dict[str, str] = {}
        self._seen: set[str] = set()
        self._misses: list[FailedNight] = []
        # For each study on each runner, this has the latest night's start, folder and misses.
        self._latest: dict[object, tuple[datetime, Place, list[FailedNight]]] = {}
        # For each runner, this has the start and the folder of every night.
        self._nights: dict[Place, list[tuple[datetime, Place]]] = {}

    def _place(self, folder: Path) -> Place:
        return folder.relative_to(self._root).parts

    def _is_new(self, folder: Path) -> bool:
        is_new = (place := os.path.realpath(folder)) not in self._seen
        self._seen.add(place)
        return is_new

    def _unreadable(self, folder: Path, why: str) -> FailedNight:
        self._damaged.append(why)
        return FailedNight(self._place(folder), "unreadable", f"{why}.")

    def read(self) -> Archive:
        """Walks the folder, and reads each matrix, result and interrupted command. An empty folder
        is a miss.
        """
        unreadable: dict[Path, OSError] = {}
        for folder, below, files in walk(self._root, unreadable):
            if not self._is_new(folder):
                continue
            if holds_a_matrix(folder):
                self._read_matrix(folder)
            elif store.RESULT in files or store.RESULT in below:
                self._misses += filter(None, [self._read_result(folder)])
            elif was_cut_short(folder):
                self._read_cut_short(folder)
            elif not below:
                place = self._place(folder)
                self._misses.append(
                    FailedNight(place, "missing", "It has no result.", is_expected=True)
                )
        for folder, error in unreadable.items():
            miss = self._unreadable(folder, f"{folder} cannot be read: {error.strerror}")
            self._misses += [miss] if self._is_new(folder) else []
        return self._archive()

    def _read_result(self, folder: Path) -> FailedNight | None:
        """Adds a stored result to its series, or returns the miss if it has no usable figure.

        A result from an emulated CPU on the wall clock is neither added nor a miss.
        """
        try:
            result = store.load(folder / store.RESULT, Result)
        except store.Damaged as error:
            return self._unreadable(folder, str(error))
        self._results += 1
        place, machine = (
            self._place(folder),
            machine_of(result.scenario, result.known_ends.values()),
        )
        if result.timed_an_emulated_cpu and result.status == "ok":
            self._why_unusable[machine] = "emulated, on the wall clock"
            return None
        if not (night := night_of(result, place)):
            self._why_unusable[machine] = (miss := _miss_from_result(result, place)).reason
            return miss
        # The first release did not record that a result belongs to a comparison, so only its folder
        # tells.
        in_arms = folder.parent.name == "arms" and folder.name.isdecimal()
        scenario = as_series(result.scenario, result.asked_duration)
        new = Series(
            machine,
            result.machine_ids,
            scenario,
            interleaved=result.interleaved or in_arms,
            reference=reference_of(result),
        )
        key = new.machine_ids, identity(scenario), new.interleaved, new.reference
        own = self._series.setdefault(key, new)
        own.nights.append(night)
        own.link_limited_nights += result.bottleneck == "link"
        return None

    def _read_cut_short(self, folder: Path) -> None:
        """Records a miss for each scenario of a command that was interrupted."""
        try:
            if is_running(folder):
                return
            underway = store.load(folder / UNDERWAY, Underway)
        except (store.Damaged, OSError) as error:
            self._misses.append(self._unreadable(folder, str(error)))
            return
        for arm in underway.arms:
            scenario, why = as_series(arm.scenario), "Its command did not end."
            miss = FailedNight(self._place(folder), "missing", why, scenario, underway.started_at)
            self._misses.append(miss)

    def _read_matrix(self, folder: Path) -> None:
        """Reads a matrix's results, and notes the planned cells that have none.

        A later night of the same study replaces these misses, so a series that was removed from the
        study is not reported as missing.
        """
        damaged: list[str] = []
        if not (plan := load_plan(folder, damaged)):
            self._misses += [self._unreadable(folder, why) for why in damaged][:1]
            return
        self._damaged += damaged
        folders, place = CellFolders(folder, [c.scenario for c in plan.cells]), self._place(folder)
        started_at = _start_of(plan, place)
        found = (self._read_cell(cell, folders.attempts_at(cell), place) for cell in plan.cells)
        misses = list(filter(None, found))
        for miss in misses:
            miss.started_at = max(miss.started_at or started_at, started_at)
        # Without the folder that names the night, the path is the same for all of a runner's
        # nights.
        runner = tuple(part for part in place if not NIGHT_NAME.fullmatch(part))
        if runner != place:
            self._nights.setdefault(runner, []).append((started_at, place))
        # A matrix that is still running has missed nothing yet.
        if not is_being_filled(folder):
            key, own = (plan.name, plan.shard, runner), (started_at, place, misses)
            self._latest[key] = max(self._latest.get(key, own), own, key=lambda each: each[:2])

    def _read_cell(self, cell: Cell, attempts: list[Path], matrix: Place) -> FailedNight | None:
        """Reads every attempt at a cell, and returns a miss unless the last result is usable."""
        scenario = as_series(cell.scenario)
        cause: FailingCause = "missing" if was_meant_to_run(cell) else "unsupported"
        why = (
            "It has no result."
            if was_meant_to_run(cell)
            else (cell.reason or "").partition("\n")[0]
        )
        miss: FailedNight | None = FailedNight(
            matrix, cause, why, scenario, is_expected=not was_meant_to_run(cell)
        )
        for folder in filter(self._is_new, attempts):
            if os.path.lexists(folder / store.RESULT) and (miss := self._read_result(folder)):
                miss.scenario = miss.scenario or scenario
        return miss

    def _archive(self) -> Archive:
        """Puts each series' nights in order, and works out the failing series and the machines
        without one usable night.
        """
        series = list(self._series.values())
        for own in series:
            # A result that was copied is still one night.
            nights = {(night.started_at, night.log_speed): night for night in own.nights}
            own.nights = [nights[key] for key in sorted(nights)]
        usable = {own.machine for own in series}
        # A failed local result may not name its host, and is then listed as "this machine".
        if any(not own.scenario.runner_row.reaches_hosts for own in series):
            usable.add("this machine")
        unusable = [
            f"{name} has no usable night: {why}"
            for name, why in self._why_unusable.items()
            if name not in usable
        ]
        misses = self._misses + [miss for _, _, own in self._latest.values() for miss in own]
        # A runner that has stopped while the others go on has missed its latest night too.
        misses += of_silent_runners(series, self._nights)
        failing = failing_series(series, misses)
        return Archive(series, self._results, failing, unusable, self._damaged)


def read_archive(root: Path) -> Archive:
    return _Reader(root).read()
