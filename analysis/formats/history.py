"""Defines the format of `history.json`."""

from typing import Literal

from pydantic import Field

from analysis.formats.base import Document, Model, Moment, StoredScenario
from analysis.formats.metered import Metered
from analysis.formats.ratio import Ratio
from scenarios.meters import MeterRow
from tracing.numbers import Positive

FailingCause = Literal["failed", "disturbed", "unsupported", "missing", "unreadable"]

REFERENCE_UNIT = "times the reference build's CPU time"


class Change(Model, Metered):
    """A lasting rise or fall in the figure of one series."""

    id: str
    machine: str
    series: str = Field(description="A digest of the machine and the scenario")
    scenario: StoredScenario
    started_at: Moment = Field(description="The first night at the new level")
    ratio: Ratio
    before: Positive | None = Field(default=None, description="The level as measured, by its clock")
    after: Positive | None = None
    against_reference: bool = Field(
        default=False, description="The levels are costs over that of the reference build"
    )
    changed: list[str] = Field(description="What else differed on that night")
    commits: str | None = Field(default=None, description="Their range, if it follows a branch")
    cause: Literal["cores"] | None = Field(
        default=None, description="Set if the lab measured on other cores; that is no regression"
    )
    category: str | None = Field(description="Of the cost per packet, the one that moved most")
    standing: bool = Field(description="A regression that later nights have not undone")
    accepted: bool

    @property
    def meter(self) -> MeterRow:
        return self.scenario.meter

    @property
    def unit(self) -> str:
        return REFERENCE_UNIT if self.against_reference else self.meter.unit


class Failing(Model):
    """A series whose latest night gave no figure."""

    id: str = Field(description="Of this night's failure, for `--accept`")
    series: str | None = Field(description="Null if no night of it has given a figure")
    machine: str | None
    scenario: StoredScenario | None = Field(description="Null if nothing says what was measured")
    cause: FailingCause
    reason: str
    folder: str = Field(description="Of that night, from the history's folder")


class History(Document):
    results: int
    series: int
    too_short: int = Field(default=0, description="Series with too few nights to show a change")
    may_miss: float | None = Field(
        default=None, description="The share by which the noisiest series could have fallen unseen"
    )
    changes: list[Change]
    unconfirmed: list[Change] = Field(
        default=[], description="Clear falls in the latest night alone. They are no regressions yet"
    )
    failing: list[Failing] = Field(
        default=[], description="The series whose latest night failed, is missing or cannot be read"
    )
    unusable: list[str] = Field(description="Machines without one usable night")
    damaged: list[str]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.standing and not change.accepted]
