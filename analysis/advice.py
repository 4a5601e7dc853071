"""The format of `advise.json`, and how it is shown."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field
from rich.console import Group, RenderableType

from analysis import terminal, wording
from analysis.ratios import Ratio, Verdict
from analysis.report import write_page
from analysis.result import Bottleneck, Document, Estimate, Model, Status
from scenarios.scenario import Scenario


class Advice(Model):
    title: str
    directives: list[str]
    end: str = Field(description="Where to make the change")
    ratio: Ratio | None
    verdict: Verdict
    recommended: bool
    together: bool = Field(description="The winners, measured together in a second comparison")
    why: str | None
    result: str = Field(description="The folder of its own result, from this one")


class Rebuilt(Document):
    """What --dry-run gives."""

    scenario: Scenario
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


def _reading(rebuilt: Rebuilt) -> Iterator[tuple[str, str]]:
    yield "Rebuilt as", wording.command(rebuilt.scenario)
    yield from (("Note", note) for note in rebuilt.notes)
    yield from (("Security", flag) for flag in rebuilt.security)
    yield from (
        ("Left out", f"{', '.join(names)} ({why})") for why, names in rebuilt.left_out.items()
    )


def _rest(advised: Advised) -> Iterator[tuple[str, str]]:
    names = {
        "same": "No difference",
        "undecided": "No clear difference",
        "slower": "Slower",
        "faster": "Too small",
    }
    for verdict, name in names.items():
        found = [a for a in advised.advice if a.verdict == verdict and not a.recommended]
        if found:
            yield name, "; ".join(f"{a.title} {a.ratio or ''}".strip() for a in found)
    yield from (("Not tried", why) for why in advised.not_tried)


def place(advice: Advice) -> str:
    return {"both": "at both ends", "hypervisor": "outside OpenVPN"}.get(
        advice.end, f"at the {advice.end}"
    )


def show_rebuilt(rebuilt: Rebuilt) -> RenderableType:
    return Group(
        terminal.heading(wording.describe(rebuilt.scenario)),
        terminal.facts(*_reading(rebuilt), ("Would try", "; ".join(rebuilt.to_try))),
    )


def show_advice(advised: Advised) -> RenderableType:
    ranked = [
        Group(
            "",
            terminal.heading(f"{rank}. {advice.title}: {advice.ratio}, {place(advice)}"),
            *map(terminal.Verbatim, advice.directives),
            terminal.facts(("  Why", advice.why)),
        )
        for rank, advice in enumerate(advised.recommended, 1)
    ]
    facts = terminal.facts(
        *_rest(advised), *_reading(advised), *terminal.cautions(advised.warnings)
    )
    return Group(terminal.heading(advised.summary), *ranked, "", facts)


def write_advice(folder: Path, advised: Advised) -> None:
    rows = [*_rest(advised), *_reading(advised)]
    write_page(folder, "advice.html", advised=advised, rows=rows, place=place)
