"""Defines the format of `compare.json`."""

from typing import Self

from pydantic import Field, model_validator

from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.formats.result import Estimate
from scenarios.scenario import Role
from tracing.numbers import Amount, Count, Real

COMPARE = "compare.json"


class LineCost(Model):
    line: Count
    per_packet: Amount


class FunctionChange(Model):
    """A function's cost per packet, in the baseline and in one variant."""

    name: str
    file: str
    inferred: bool
    role: Role
    before: Amount
    after: Amount
    low: Real = Field(description="With `high`, an interval of `after` less `before`")
    high: Real
    with_callees: bool = Field(
        default=False, description="The cost includes all that it calls, and not only its own code"
    )
    source_file: str | None = Field(default=None, description="Where it has debug information")
    lines: list[LineCost] = Field(
        default=[], description="Its costliest, in the build in which it costs more"
    )

    @property
    def is_clear(self) -> bool:
        """Tells whether the interval of the change excludes zero."""
        return self.low > 0 or self.high < 0


class SyscallChange(Model):
    """How often an end makes a system call for each packet, in the baseline and in one variant."""

    name: str
    role: Role
    before: Amount
    after: Amount


class EndCost(Model):
    """The baseline's CPU time per packet over a variant's, at one end."""

    ratio: Ratio
    verdict: Verdict


class ComparedArm(Model):
    """One variant of a comparison, with its ratios to the baseline."""

    value: str
    baseline: Count = Field(default=0, description="The index of the arm that it is judged against")
    group: str | None = Field(
        default=None, description="A key that the lab added to this arm and to its baseline"
    )
    ratio: Ratio | None = Field(description="To its baseline; null where none would be honest")
    verdict: Verdict
    cpu_ratio: Ratio | None = Field(
        default=None, description="Of payload per CPU second of both ends; above 1 is better"
    )
    cpu_verdict: Verdict = "undecided"
    call_p99_ratio: Ratio | None = Field(
        default=None, description="The baseline's loaded p99 over this one's; above 1 is better"
    )
    call_verdict: Verdict = "undecided"
    cost_ratio: Ratio | None = Field(
        default=None,
        description="In lock-step, the baseline's CPU time per packet over this one's; above 1 is "
        "better",
    )
    cost_verdict: Verdict = "undecided"
    end_costs: dict[Role, EndCost] = Field(default={}, description="The same for each end alone")
    typical_cost_ratio: Ratio | None = Field(
        default=None, description="The same without the dearest and the cheapest turns"
    )
    explanation: str | None
    syscalls: list[SyscallChange] = Field(default=[], description="Only those that changed")
    functions: list[FunctionChange] = Field(default=[], description="Clear changes first")
    functions_tested: int = Field(default=0, description="Their 95% intervals are simultaneous")
    scenario: StoredScenario
    throughput_mbps: Estimate | None
    packets_per_second: Estimate | None = None
    cost_ns_per_packet: Estimate | None = None
    instructions_per_byte: Estimate | None
    result: str = Field(description="The folder of the arm's own result, from this one")

    def judged_on(self, metric: Metric) -> tuple[Ratio | None, Verdict]:
        if metric == "cpu":
            return self.cpu_ratio, self.cpu_verdict
        if metric == "call":
            return self.call_p99_ratio, self.call_verdict
        if metric == "cost":
            return self.cost_ratio, self.cost_verdict
        return self.ratio, self.verdict


class Comparison(Document):
    status: Status
    error: str | None
    command: str
    key: str | None = Field(description="What --vary varied")
    margin: float = Field(description="`same` means within this share, either way")
    metric: Metric = Field(default="throughput", description="The one that stops and gates it")
    interleaved: bool
    starts: int = Field(description="How often every arm's tunnel was started afresh")
    seconds: Amount | None
    incomplete: bool = Field(
        default=False, description="Rebuilt from the trials of a run that did not end"
    )
    lock_wait_seconds: Amount = Field(default=0, description="For another run to end")
    arms: list[ComparedArm] = Field(min_length=2)
    state_note: str | None = Field(default=None, description="As in a result, if all arms share it")

    def label(self, arm: ComparedArm) -> str:
        name = f"{self.key}={arm.value}" if self.key else arm.value
        return f"{name} ({arm.group})" if arm.group else name

    @model_validator(mode="after")
    def _has_its_baselines(self) -> Self:
        if any(arm.baseline > place for place, arm in enumerate(self.arms)):
            raise ValueError("a variant comes before its baseline")
        return self

    @property
    def judged_arms(self) -> list[ComparedArm]:
        """Returns the variants that are not baselines."""
        return [arm for place, arm in enumerate(self.arms) if arm.baseline != place]
