"""Defines the format of `advise.json`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from analysis.formats import store
from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.formats.result import Bottleneck, Direction, Estimate
from scenarios.candidates import ChangedEnd
from scenarios.scenario import Role
from tracing.numbers import Amount, Count

ADVISE = "advise.json"

# `mixed` means better in one direction of the traffic, and worse in the other.
Outcome = Literal["better", "worse", "no gain", "undecided", "mixed"]


class Ratios(Model):
    """A change's ratios to its baseline, in one direction of the traffic.

    Above 1 is better. A ratio is null if it was not measured, or is too uncertain or invalid to
    show.
    """

    ratio: Ratio | None
    cpu_ratio: Ratio | None = Field(default=None, description="Of payload per CPU second")
    call_p99_ratio: Ratio | None = Field(default=None, description="The old p99 over the new")
    outcome: Outcome | None = Field(default=None, description="On all three together")
    gains: list[Metric] = Field(default=[], description="Those that are clearly better")
    losses: list[Metric] = []
    starts: Count = Field(default=0, description="The clean ones")
    not_measured_yet: list[Metric] = Field(
        default=[], description="Those whose interval says nothing so far"
    )
    withheld: list[Metric] = Field(
        default=[], description="Those that a caution invalidates, with or without the change"
    )

    def on(self, metric: Metric) -> Ratio | None:
        ratios = {"throughput": self.ratio, "cpu": self.cpu_ratio, "call": self.call_p99_ratio}
        return ratios[metric]


class Gain(Ratios):
    """A change's ratios in every direction that was judged.

    If `upload` is set, the other ratios are for downloads, and `outcome` covers both directions.
    """

    upload: Ratios | None = None

    @property
    def directions(self) -> list[Ratios]:
        """Returns the ratios of each direction, the main one first."""
        return [self, self.upload] if self.upload else [self]


class GainOverAlternative(Gain):
    """A change's gain over an alternative change, in the starts that both took part in."""

    title: str


class FileDiff(Model):
    """The lines to remove from and add to one end's config.

    They hold no key, password or address.
    """

    role: Role
    file: str | None = Field(description="Null for an end whose config was not given")
    remove: list[str]
    add: list[str]
    above_blocks: bool = Field(default=False, description="Add above the first <connection>")
    patch: str | None = Field(
        default=None,
        description="The same as a unified diff. Null if it would quote a line that could hold a "
        "secret, or if the file is not in OpenVPN's own format",
    )


class Advice(Gain):
    """One change, with its measured gain and what the user must do to make it."""

    title: str
    directives: list[str]
    end: str = Field(description="Where to make the change")
    verdict: Verdict = Field(description="On throughput alone")
    recommended: bool
    together: bool = Field(description="The winners, measured together")
    on_top_of: list[str] = Field(
        default=[], description="The changes that both sides of its ratio had, by title"
    )
    why: str | None
    result: str = Field(description="The folder of its own result, from this one; empty for none")
    fault: str | None = Field(default=None, description="What it mends")
    step: Count | None = Field(default=None, description="Its place in the plan, from 1")
    only_if: str | None = Field(default=None, description="What keeps it out of the plan")
    remark: str | None = Field(default=None, description="What its figures do not say")
    diff: list[FileDiff] = []
    by_hand: list[str] = Field(default=[], description="What it needs beside the diff")
    server_alone: bool | None = Field(default=None, description="No client needs a new file")
    locks_out: str | None = Field(default=None, description="Null for nobody")
    security: str | None = None
    mends_weakness: bool = Field(default=False, description="So it is advised whatever it gains")
    against: list[GainOverAlternative] = []

    @property
    def label(self) -> str:
        if not self.on_top_of:
            return self.title
        return f"{self.title}, on top of {' and '.join(self.on_top_of)}"


class OutOfReach(Model):
    """A change that needs the end which the user cannot change. It is not measured."""

    title: str
    needs: Role
    fault: str = Field(description="What it would mend")
    diff: list[FileDiff]
    by_hand: list[str]
    security: str | None = Field(description="Null unless it mends a weakness")


class ConnectionTest(Model):
    """A test in which a real client connects to a real server.

    Each uses the lines of its config that affect the data path.
    """

    client: str
    server: str
    connected: bool = Field(description="And a packet came back through the tunnel")
    cipher: str | None
    software: str
    error: str | None


class RebuiltSetup(Document):
    """The set-up as the lab rebuilt it from the configs. This is all that --dry-run gives."""

    scenario: StoredScenario
    notes: list[str]
    left_out: dict[str, list[str]] = Field(description="Directives by name, under the reason")
    security: list[str]
    to_try: list[str]
    dco_blockers: list[str] = []
    assumptions: list[str] = Field(default=[], description="What no config or flag said")
    change: ChangedEnd = Field(default="both", description="The end that the user can change")
    directions: list[Direction] = Field(default=[], description="Of the traffic that is judged")
    needs_other_end: list[OutOfReach] = []


class Advised(RebuiltSetup):
    """The whole document of an `advise` that measured."""

    status: Status
    error: str | None
    command: str
    throughput_mbps: Estimate | None = Field(description="Of the set-up as it is")
    upload_mbps: Estimate | None = Field(default=None, description="If the other is of downloads")
    bottleneck: Bottleneck
    bottleneck_evidence: str | None = None
    summary: str
    details: dict[str, str] = Field(default={}, description="Sentences that follow it, by label")
    advice: list[Advice] = Field(description="Every change that was measured, the best first")
    not_tried: list[str]
    left_open: list[str] = Field(default=[], description="Changes that more time might add")
    diagnosis: str | None = Field(default=None, description="What it gives, and its problems")
    diff: list[FileDiff] = Field(default=[], description="Of the whole plan")
    promise: Gain | None = Field(default=None, description="Of the whole plan, measured afresh")
    planned_scenario: StoredScenario | None = None
    planned_mbps: Estimate | None = None
    planned_upload_mbps: Estimate | None = None
    security_after: list[str] = Field(default=[], description="What the plan leaves unmended")
    proofs: list[ConnectionTest] = []
    seconds: Amount | None = None

    @property
    def recommended(self) -> list[Advice]:
        return [advice for advice in self.advice if advice.recommended]


class _StatusOnly(Model):
    status: Status | None = None  # A dry run has no status.


def load_advice(path: Path) -> RebuiltSetup:
    """Loads the file as `Advised` if the command measured, or as `RebuiltSetup` after a dry run."""
    return store.load(path, Advised if store.load(path, _StatusOnly).status else RebuiltSetup)
