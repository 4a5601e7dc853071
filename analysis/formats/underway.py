"""`raw/underway.json`: what a `run` or `compare` set out to do.

It is written before the first trial and removed after the result, so that the trials of a command
that never ended can still be made into one. The command holds a lock on it while it lives.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import Field

from analysis.formats import store
from analysis.formats.base import Document, Model, StoredScenario
from analysis.formats.ratio import Metric
from tracing.numbers import Positive

UNDERWAY = Path(store.RAW, "underway.json")


class PlannedArm(Model):
    value: str
    scenario: StoredScenario


class Underway(Document):
    """A run has one arm, and a comparison several."""

    arms: list[PlannedArm] = Field(min_length=1)
    command: str = ""
    key: str | None = None
    margin: Positive = 0.03
    metric: Metric = "throughput"

    def folders(self, folder: Path) -> list[Path]:
        """Each arm's result folder."""
        if len(self.arms) == 1:
            return [folder]
        return [folder / "arms" / str(number) for number in range(1, len(self.arms) + 1)]


@contextmanager
def announced(folder: Path, underway: Underway) -> Iterator[None]:
    """The file stays if the block does not reach its end."""
    store.save(folder / UNDERWAY, underway)
    with (folder / UNDERWAY).open() as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
        (folder / UNDERWAY).unlink()
    with suppress(OSError):
        (folder / store.RAW).rmdir()  # if the command left nothing else there


def is_running(folder: Path) -> bool:
    with (folder / UNDERWAY).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
