"""Defines the format of `compare.json`."""

from pydantic import Field

from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.formats.result import Estimate
from scenarios.scenario import Role
from tracing.numbers import Amount, Real

COMPARE = "compare.json"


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
    ratio: Ratio | None = Field(description="To the first arm; null where none would be honest")
    verdict: Verdict
    cpu_ratio: Ratio | None = Field(
        default=None, description="Of payload per CPU second of both ends; above 1 is better"
    )
    cpu_verdict: Verdict = "undecided"
    call_p99_ratio: Ratio | None = Field(
        default=None, description="The first arm's loaded p99 over this one's; above 1 is better"
    )
    call_verdict: Verdict = "undecided"
    cost_ratio: Ratio | None = Field(
        default=None,
        description="In lock-step, the first arm's CPU time per packet over this one's; above 1 is "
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
        return f"{self.key}={arm.value}" if self.key else arm.value
