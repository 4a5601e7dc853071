"""Finds a matrix's plan and cells in its folder. Each attempt at a cell has its own subfolder.

The plan, `plan.json`, lists the cells and is written before any is measured. The index,
`matrix.json`, is written when the command ends, and adds how each cell ended.
"""

import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from analysis.formats import store
from analysis.formats.collection import MATRIX, Cell, MatrixResult, Plan
from analysis.formats.migration import names as first_release
from scenarios.identity import identity
from scenarios.scenario import Scenario

PLAN = "plan.json"
CELLS = "cells"

NOT_RUN = "Not run yet. The same command with the same --out goes on."


def was_meant_to_run(cell: Cell) -> bool:
    """Returns whether a cell was meant to be measured, and not skipped because it cannot be."""
    return cell.status != "skipped" or cell.reason in (None, NOT_RUN)


def holds_a_matrix(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (PLAN, MATRIX))


def load_plan(folder: Path, damaged: list[str]) -> Plan | None:
    """Returns the matrix's index, which also says how each cell ended, or else its plan.

    A matrix that was killed has no index, or that of an earlier run. The reason why a file cannot
    be read is added to `damaged`.
    """
    for name, model in ((MATRIX, MatrixResult), (PLAN, Plan)):
        try:
            if os.path.lexists(folder / name):
                return store.load(folder / name, model)
        except store.Damaged as error:
            damaged.append(str(error))
    return None


def is_being_filled(folder: Path) -> bool:
    """Returns whether the matrix is running now. A running matrix holds a lock on its plan."""
    with suppress(OSError), os.fdopen(os.open(folder / PLAN, os.O_RDONLY | os.O_NONBLOCK)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class CellFolders:
    """The folders that a matrix's cells had when this object was made."""

    def __init__(self, folder: Path, scenarios: Sequence[Scenario]) -> None:
        self._folder = folder / CELLS
        self._names: set[str] = set()
        with suppress(OSError):
            self._names = {path.name for path in self._folder.iterdir()}
        # A cell's folder is named by its cipher and a digest of its scenario. Any other name may be
        # from the first release, which used another digest.
        self._stems = {s: f"{s.cipher.lower()}-{identity(s)}" for s in scenarios}
        if other_names := self._names - {*self._stems.values()}:
            self._stems |= first_release.cell_folders(scenarios, other_names)

    def _name(self, scenario: Scenario, attempt: int) -> str:
        return store.numbered(self._stems[scenario], attempt, "-try")

    def attempts(self, scenario: Scenario) -> list[Path]:
        """Returns the folders of the attempts that were begun at a cell, the earliest first."""
        names = (self._name(scenario, attempt) for attempt in count(1))
        return [self._folder / name for name in takewhile(self._names.__contains__, names)]

    def attempts_at(self, cell: Cell) -> list[Path]:
        """Returns the cell's attempts, and also the folder that the index names for it, if that
        lies inside the matrix's folder."""
        attempts, listed = self.attempts(cell.scenario), Path(cell.result or "..")
        is_inside = not listed.is_absolute() and ".." not in listed.parts
        if is_inside and (folder := self._folder.parent / listed) not in attempts:
            attempts.append(folder)
        return attempts

    def next_attempt(self, scenario: Scenario) -> Path:
        return self._folder / self._name(scenario, len(self.attempts(scenario)) + 1)
