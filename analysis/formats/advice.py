"""The format of `advise.json`."""

from pathlib import Path

from pydantic import Field

from analysis.formats import store
from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.ratio import Ratio, Verdict
from analysis.formats.result import Bottleneck, Estimate

ADVISE = "advise.json"


class Advice(Model):
    title: str
    directives: list[str]
    end: str = Field(description="Where to make the change")
    ratio: Ratio | None
    verdict: Verdict
    recommended: bool
    together: bool = Field(description="The winners, measured together")
    on_top_of: list[str] = Field(
        default=[], description="The changes that both sides of its ratio had, by title"
    )
    why: str | None
    result: str = Field(description="The folder of its own result, from this one")

    @property
    def label(self) -> str:
        if not self.on_top_of:
            return self.title
        return f"{self.title}, on top of {' and '.join(self.on_top_of)}"


class Rebuilt(Document):
    """What --dry-run gives."""

    scenario: StoredScenario
    notes: list[str]
    left_out: dict[str, list[str]] = Field(description="Directives by name, under the reason")
    security: list[str]
    to_try: list[str]


class Advised(Rebuilt):
    status: Status
    error: str | None
    command: str
    throughput_mbps: Estimate | None = Field(description="Of the set-up as it is")
    bottleneck: Bottleneck
    summary: str
    advice: list[Advice] = Field(description="Every change that was measured, the best first")
    not_tried: list[str]
    warnings: list[str]

    @property
    def recommended(self) -> list[Advice]:
        return [advice for advice in self.advice if advice.recommended]


class _Kind(Model):
    status: Status | None = None  # a dry run has none


def load_advice(path: Path) -> Rebuilt:
    return store.load(path, Advised if store.load(path, _Kind).status else Rebuilt)
