"""The format of `compare.json`."""

from pydantic import Field

from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.ratio import Ratio, Verdict
from analysis.formats.result import Estimate
from tracing.numbers import Amount

COMPARE = "compare.json"


class ComparedArm(Model):
    value: str
    ratio: Ratio | None = Field(description="To the first arm; null where none would be honest")
    verdict: Verdict
    explanation: str | None
    scenario: StoredScenario
    throughput_mbps: Estimate | None
    instructions_per_byte: Estimate | None
    result: str = Field(description="The folder of the arm's own result, from this one")


class Comparison(Document):
    status: Status
    error: str | None
    command: str
    key: str | None = Field(description="What --vary varied")
    margin: float = Field(description="`same` means within this share, either way")
    interleaved: bool
    starts: int = Field(description="How often every arm's tunnel was started afresh")
    seconds: Amount | None
    incomplete: bool = Field(
        default=False, description="Rebuilt from the trials of a run that did not end"
    )
    lock_wait_seconds: Amount = Field(default=0, description="For another run to end")
    arms: list[ComparedArm] = Field(min_length=2)
    warnings: list[str]

    def label(self, arm: ComparedArm) -> str:
        return f"{self.key}={arm.value}" if self.key else arm.value
