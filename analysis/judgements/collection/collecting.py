"""Finds the results under some folders, and builds results from trials that have none.

An entry is one result in the collection, or a planned cell that has none. A matrix can make several
attempts at a cell, each in its own folder. A scenario's identity is a digest of its keys. Whatever
cannot be read is noted in `found.damaged`.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.collection import Cell, CellStatus, walk
from analysis.formats.matrix_folder import NOT_RUN, CellFolders, holds_a_matrix, load_plan
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.trials import ends_of_trials, finished_trials, readable_trials
from analysis.judgements import recovery
from analysis.judgements.collection.entries import CollectedResult, Collection
from analysis.judgements.collection.equipment import trial_indexes_by_equipment
from scenarios.identity import identity
from scenarios.text import shell_word


def _recover_variant(folder: Path, place: int) -> Summary:
    return recovery.recover(folder).summaries[place]


class _Collector:
    def __init__(self) -> None:
        self.found = Collection()
        self._seen: set[str] = set()
        # These are the identities of the measured cells, as their matrices asked for them. A
        # result's own scenario says what was really done, and may differ.
        self._measured: set[str] = set()

    def read(self, root: Path) -> None:
        """Adds the matrices, the stored results and the trials of interrupted commands under
        `root`.
        """
        unreadable: dict[Path, OSError] = {}
        for folder, _, files in walk(root, unreadable):
            if not self._is_new(folder):
                continue
            if holds_a_matrix(folder):
                self._read_matrix(folder)
            elif store.RESULT in files:
                self.found.entries += self._load_stored(folder)
            elif recovery.was_cut_short(folder):
                self.found.entries += self._recover_interrupted(folder)
            elif count := len(finished_trials(folder)):
                trials = wording.counted(count, "trial")
                self.found.damaged.append(f"{folder} has {trials}, but no record of their scenario")
        self.found.damaged += [f"{p} cannot be read: {e.strerror}" for p, e in unreadable.items()]

    def _is_new(self, folder: Path) -> bool:
        """Tells whether a folder is being seen for the first time, and remembers it."""
        is_new = (place := os.path.realpath(folder)) not in self._seen
        self._seen.add(place)
        return is_new

    def _load_stored(self, folder: Path) -> list[CollectedResult]:
        try:
            return [CollectedResult.of(store.load(folder / store.RESULT, Result), folder)]
        except store.Damaged as error:
            self.found.damaged.append(str(error))
            return []

    def _recover_interrupted(self, folder: Path) -> Iterator[CollectedResult]:
        """Yields an entry for each variant of an interrupted `run` or `compare`, built from its
        finished trials.

        The variants' own folders, under `arms/`, are noted as seen so that they are not read again.
        """
        try:
            recovered = recovery.recover(folder)
        except recovery.NothingFinished:
            return
        except store.Damaged as error:
            self.found.damaged.append(str(error))
            return
        finally:
            self._seen.update(map(os.path.realpath, folder.glob("arms/*")))
        self.found.damaged += recovered.damaged
        for place, summary in enumerate(recovered.summaries):
            entry = CollectedResult.of(summary.result, folder)
            entry.reason = (
                f"Incomplete. `ovpnlab report {shell_word(folder)}` makes a result of its trials."
            )
            entry.rebuild = partial(_recover_variant, folder, place)
            yield entry

    def _read_matrix(self, folder: Path) -> None:
        """Reads a matrix from its cells' folders, since its index may be missing or out of date."""
        if not (plan := load_plan(folder, self.found.damaged)):
            return
        self.found.plans.append(plan.model_copy(update={"cells": []}))
        folders = CellFolders(folder, [cell.scenario for cell in plan.cells])
        for cell in plan.cells:
            attempts = folders.attempts_at(cell)
            self._seen.update(map(os.path.realpath, attempts))
            entries = self._best_attempt(cell, attempts, folder / (cell.result or ".."))
            if not entries:
                status: CellStatus = "failed" if cell.status == "ok" else cell.status
                reason = "Its result cannot be read." if cell.status == "ok" else cell.reason
                entries = [CollectedResult(cell.scenario, status, reason or NOT_RUN)]
            if any(entry.status == "ok" for entry in entries):
                self._measured.add(identity(cell.scenario))
            self.found.entries += entries

    def _best_attempt(
        self, cell: Cell, attempts: Sequence[Path], listed: Path
    ) -> list[CollectedResult]:
        """Returns the entries of the latest attempt that has a figure, or else of the latest that
        has any entry.

        `listed` is the folder that the matrix's index names as the cell's result.
        """
        latest: list[CollectedResult] = []
        for folder in reversed(attempts):
            has_ended = folder == listed or os.path.lexists(folder / store.RESULT)
            entries = self._read_attempt(
                cell, folder, self._load_stored(folder) if has_ended else []
            )
            if any(entry.measured for entry in entries):
                return entries
            latest = latest or entries
        return latest

    def _read_attempt(
        self, cell: Cell, folder: Path, stored: list[CollectedResult]
    ) -> list[CollectedResult]:
        """Returns the entries for one attempt at a cell.

        Trials that ran on different machines or programs get separate entries, even where release
        0.1 stored one result for them all.
        """
        # `trial_indexes_by_equipment` groups the trials' indexes by the machines and software that
        # they ran on.
        if stored and len(trial_indexes_by_equipment(cell.scenario, ends_of_trials(folder))) < 2:
            return stored
        records = readable_trials(folder, self.found.damaged)
        names, entries = list(records), []
        for places in trial_indexes_by_equipment(cell.scenario, (r.ends for r in records.values())):
            rebuild = partial(recovery.of_cell, cell.scenario, folder, [names[n] for n in places])
            try:
                result = rebuild().result
            except store.Damaged as error:
                self.found.damaged.append(str(error))
                continue
            entry = CollectedResult.of(result, folder)
            # The stored result is used if it has these same figures. Otherwise the entry is rebuilt
            # from its trials whenever it is needed.
            if stored and stored[0].summary == entry.summary:
                entry = stored[0]
            else:
                entry.rebuild = rebuild
            if result.incomplete and not entry.reason:
                wanted = wording.counted(cell.scenario.repeats, "trial")
                entry.reason = f"Incomplete: it has {len(places)} of {wanted}."
            entries.append(entry)
        return entries + [entry for entry in stored if entry.status != "ok"]

    def drop_filled_gaps(self) -> None:
        """Drops the entries without a figure whose cell was measured by a retry or another shard.

        A cell that was never measured is kept once.
        """
        entries, kept = self.found.entries, []
        known = self._measured | {identity(e.scenario) for e in entries if e.status == "ok"}
        for entry in entries:
            if entry.measured or identity(entry.scenario) not in known:
                kept.append(entry)
                known.add(identity(entry.scenario))
        self.found.entries = kept


def collect(roots: Sequence[Path]) -> Collection:
    """Returns all results under the roots. It changes no file, so a matrix can still resume."""
    collector = _Collector()
    for root in roots:
        collector.read(root)
    collector.drop_filled_gaps()
    collector.found.damaged = list(dict.fromkeys(collector.found.damaged))
    return collector.found
