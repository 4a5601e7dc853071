"""Defines `raw/underway.json`, which records what a `run` or `compare` set out to measure.

It is written before the first trial and removed after the result is saved, so that a result can
still be built from the trials of a command that never ended. The command holds a lock on it while
it runs.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from analysis.formats import store
from analysis.formats.base import Document, Model, StoredScenario
from analysis.formats.ratio import Metric
from tracing.numbers import Count, Positive

UNDERWAY = Path(store.RAW, "underway.json")


class PlannedArm(Model):
    value: str
    scenario: StoredScenario
    baseline: Count = 0
    group: str | None = None


class Underway(Document):
    """The scenarios that a command is measuring: one for `run`, and several for `compare`."""

    arms: list[PlannedArm] = Field(min_length=1)
    command: str = ""
    key: str | None = None
    margin: Positive = 0.03
    metric: Metric = "throughput"

    @model_validator(mode="after")
    def _has_its_baselines(self) -> Self:
        if any(arm.baseline > place for place, arm in enumerate(self.arms)):
            raise ValueError("a variant comes before its baseline")
        return self

    def folders(self, folder: Path) -> list[Path]:
        """Returns the result folder of each variant."""
        if len(self.arms) == 1:
            return [folder]
        return [folder / "arms" / str(number) for number in range(1, len(self.arms) + 1)]


@contextmanager
def announced(folder: Path, underway: Underway) -> Iterator[None]:
    """Writes and locks the file for the length of the block.

    The file stays if the block does not reach its end.
    """
    store.save(folder / UNDERWAY, underway)
    with (folder / UNDERWAY).open() as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
        (folder / UNDERWAY).unlink()
    with suppress(OSError):
        (folder / store.RAW).rmdir()  # This succeeds only if the folder is empty.


def is_running(folder: Path) -> bool:
    """Tells whether the command still holds its lock on the file."""
    with (folder / UNDERWAY).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
