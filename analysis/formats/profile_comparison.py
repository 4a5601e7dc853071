"""Defines `compare.json` as it is for two profiles of a running server."""

from typing import Literal

from pydantic import BaseModel, Field

from analysis.formats.base import Document, Model
from analysis.formats.causes import Cause, CauseCode, Load
from analysis.formats.ratio import Ratio, Verdict
from tracing.numbers import Amount, Share

Outcome = Literal["fixed", "unconfirmed", "remains", "new"]


class ComparisonKind(BaseModel):
    of: Literal["results", "profiles"] = "results"


class ComparedProfile(Model):
    value: str = Field(description="Its folder")
    load: Load | None
    causes: list[Cause]
    shares: dict[str, Share] | None
    per_packet: dict[str, Amount] | None = Field(description="In ns, by category")
    cost_ratio: Ratio | None = Field(
        default=None,
        description="The first's CPU time per packet over this one's, if their loads are alike",
    )
    cost_verdict: Verdict = "baseline"


class CauseChange(Model):
    code: CauseCode
    outcome: Outcome
    doubt: str | None = Field(default=None, description="Why it is unconfirmed")


class ProfileComparison(Document):
    of: Literal["profiles"] = "profiles"
    command: str
    arms: tuple[ComparedProfile, ComparedProfile] = Field(description="Before and after")
    changes: list[CauseChange]

    def with_outcome(self, outcome: Outcome) -> list[CauseChange]:
        return [change for change in self.changes if change.outcome == outcome]
