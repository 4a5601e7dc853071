"""Defines the formats of `matrix.json` and `report.json`, and walks folders of results.

A folder called `raw` holds the files of a result's single trials.
"""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from analysis.formats import store
from analysis.formats.base import Document, Model, StoredScenario
from analysis.formats.ratio import Ratio, Verdict
from scenarios.errors import InvalidInput
from tracing.numbers import Amount, Count

MATRIX = "matrix.json"

CellStatus = Literal["ok", "failed", "unsupported", "skipped"]


class Cell(Model):
    """One scenario of a matrix, and how its measurement ended."""

    scenario: StoredScenario
    status: CellStatus
    result: str | None = Field(
        pattern=r"^[^\x00]*$", description="The result's folder, from this one"
    )
    reason: str | None = Field(default=None, description="Why it is not ok, or not complete")
    trials: Count | None = Field(default=None, description="Those that its figure is of")
    is_lower_bound: bool = Field(default=False, description="Its throughput reads `at least`")
    incomplete: bool = Field(
        default=False, description="Built from the trials of a command that did not end"
    )


class Plan(Document):
    """The contents of `plan.json`, which says which matrix a folder is for.

    Only the same matrix may resume in that folder.
    """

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


class Effect(Model):
    """The effect on the speed of one value of a key, compared with another value."""

    key: str
    value: JsonValue
    baseline: JsonValue
    under: dict[str, JsonValue] = Field(
        description="The values of other keys for which it holds. It holds for every measured "
        "value of a key that is not named"
    )
    ratio: Ratio
    verdict: Verdict
    pairs: Count = Field(description="Of cells that differ in this key alone")


class ResultIndex(Document):
    """The contents of `report.json`, which lists many results and what they show."""

    findings: list[str]
    effects: list[Effect] = []
    cells: list[Cell]
    damaged: list[str] = Field(description="What was left out, and why")


def walk(
    root: Path, unreadable: dict[Path, OSError] | None = None, follow_links: bool = True
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yields each folder under `root` once, in order, with the names of its subfolders and files.

    Raw files and hidden files are left out. Symbolic links are followed last, so that a folder is
    found under its real name if possible. Folders that cannot be listed, and broken links, are
    added to `unreadable`.
    """
    if not os.path.isdir(root):  # noqa: PTH112
        raise InvalidInput(f"{root} is not a folder. Give one that holds results.")
    errors = {} if unreadable is None else unreadable
    # A link to a folder above the root is a loop, and would bring in all of the root's neighbours.
    seen = set(map(str, root.resolve().parents))
    waiting = deque([root])
    while waiting:
        if (place := os.path.realpath(folder := waiting.popleft())) in seen:
            continue
        seen.add(place)
        try:
            below, files = _list_folder(folder, errors)
        except OSError as error:
            errors[folder] = error
            continue
        yield folder, [entry.name for entry in below], files
        waiting.extendleft(Path(entry) for entry in reversed(below) if not entry.is_symlink())
        waiting.extend(Path(entry) for entry in below if follow_links and entry.is_symlink())


def _list_folder(
    folder: Path, errors: dict[Path, OSError]
) -> tuple[list[os.DirEntry[str]], list[str]]:
    """Returns a folder's subfolders and file names, and adds broken links to folders to
    `errors`."""
    below, files = [], []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name == store.RAW or entry.name.startswith("."):
            continue
        try:
            if entry.is_symlink():
                entry.stat()
        except OSError as error:
            # A name without a file extension probably pointed to a folder.
            if not Path(entry).suffix[1:].isalpha():
                errors[Path(entry)] = error
            files.append(entry.name)
        else:
            if entry.is_dir():
                below.append(entry)
            else:
                files.append(entry.name)
    return below, files
