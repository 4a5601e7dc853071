"""Many results together: the formats of `matrix.json` and `report.json`, and finding results."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from analysis.formats import store
from analysis.formats.base import Document, Model, StoredScenario
from analysis.formats.result import Result
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario
from tracing.numbers import Amount

MATRIX = "matrix.json"

CellStatus = Literal["ok", "failed", "unsupported", "skipped"]


class Cell(Model):
    scenario: StoredScenario
    status: CellStatus
    result: str | None = Field(
        pattern=r"^[^\x00]*$", description="The result's folder, from this one"
    )
    reason: str | None = Field(default=None, description="Why it is not ok")


class Plan(Document):
    """`plan.json`: what a matrix folder is for, so that only the same matrix resumes in it."""

    name: str
    question: str | None
    published: str | None
    shard: str | None
    command: str
    estimated_seconds: Amount
    cells: list[Cell]
    notes: list[str] = []


class MatrixResult(Plan):
    complete: bool = Field(description="False while cells are skipped for want of time")


class Report(Document):
    findings: list[str]
    cells: list[Cell]
    damaged: list[str] = Field(description="What was left out, and why")


@dataclass
class Entry:
    scenario: Scenario
    status: CellStatus
    reason: str | None
    result: Result | None = None
    folder: Path | None = None


@dataclass
class Collection:
    entries: list[Entry] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    # As matrices asked for them: a result's own scenario says what was done, and may differ.
    measured: set[Scenario] = field(default_factory=set)


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Folders in order, without their raw files. It follows no link."""
    if not os.path.isdir(root):  # noqa: PTH112
        raise InvalidInput(f"{root} is not a folder. Give one that holds results.")
    for folder, below, files in os.walk(root):
        below[:] = sorted(name for name in below if name != store.RAW and name[0] != ".")
        yield Path(folder), below, files


def _read_result(found: Collection, folder: Path) -> None:
    try:
        result = store.load(folder / store.RESULT, Result)
    except store.Damaged as error:
        found.damaged.append(str(error))
        return
    found.entries.append(Entry(result.scenario, result.status, result.error, result, folder))


def _read_matrix(found: Collection, folder: Path) -> set[Path] | None:
    """Returns the folders of its cells' last attempts, if its index is whole and up to date."""
    try:
        matrix = store.load(folder / MATRIX, MatrixResult)
    except store.Damaged as error:
        found.damaged.append(str(error))
        return None
    found.plans.append(matrix)
    found.measured |= {cell.scenario for cell in matrix.cells if cell.status == "ok"}
    for cell in matrix.cells:
        if (
            cell.result
            and not Path(cell.result).is_absolute()
            and ".." not in Path(cell.result).parts
        ):
            _read_result(found, folder / cell.result)
        else:
            found.entries.append(Entry(cell.scenario, "skipped", cell.reason))
    return {folder / cell.result for cell in matrix.cells if cell.result}


def collect(roots: Sequence[Path]) -> Collection:
    found, seen = Collection(), set[Path]()
    for root in roots:
        for folder, _, files in walk(root):
            if (place := folder.resolve()) in seen:
                continue
            seen.add(place)
            if MATRIX in files:
                seen.update(path.resolve() for path in _read_matrix(found, folder) or ())
            elif store.RESULT in files:
                _read_result(found, folder)
    # A cell that was measured after all, by a retry or another shard, is not also a gap.
    measured = {entry.scenario for entry in found.entries if entry.status == "ok"} | found.measured
    gaps = set[Scenario]()
    kept = []
    for entry in found.entries:
        if entry.status == "ok" or (entry.scenario not in measured and entry.scenario not in gaps):
            kept.append(entry)
            gaps.add(entry.scenario)
    found.entries = kept
    return found
