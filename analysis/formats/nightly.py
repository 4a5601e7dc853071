"""Defines the format of `nightly.json`."""

import re

from pydantic import Field

from analysis.formats.base import Document, Model
from analysis.formats.collection import Cell
from analysis.formats.history import History
from tracing.numbers import Amount

# A night's folder is named by its start, in UTC.
NIGHT_STAMP = "%Y%m%d-%H%M%S"
NIGHT_NAME = re.compile(r"(\d{8}-\d{6})(-\d+)?")


class RunnerOutcome(Model):
    name: str
    folder: str = Field(description="Its matrix, from the results folder")
    error: str | None = Field(description="Why it measured nothing, if it did not")
    cells: list[Cell]
    lock_wait_seconds: Amount = Field(
        default=0, description="For other runs to end; the time limit does not count it"
    )


class Nightly(Document):
    study: str
    folder: str = Field(description="This night's, from the results folder")
    runners: list[RunnerOutcome]
    history: History | None
