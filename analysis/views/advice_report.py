"""Advice for a reader."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Group, RenderableType

from analysis import wording
from analysis.formats.advice import Advised, Rebuilt
from analysis.views import advice_parts as parts
from analysis.views import terminal
from analysis.views.advice_parts import Row, Step
from analysis.views.markdown_report import MarkdownReport, what_ran_under
from analysis.views.report import REPORT, write_page


def _context(rebuilt: Rebuilt) -> Iterator[Row]:
    yield from (("Assumed", text) for text in rebuilt.assumptions)
    yield from (("Security", flag) for flag in parts.weaknesses(rebuilt))
    yield from parts.reading(rebuilt)


def _section(heading: str, lines: Sequence[str], facts: Sequence[Row]) -> RenderableType:
    indented = terminal.facts(*((f"  {name}", text) for name, text in facts))
    return Group("", terminal.heading(heading), *map(terminal.Verbatim, lines), indented)


def _other_end(rebuilt: Rebuilt) -> list[RenderableType]:
    if not (found := parts.other_end(rebuilt)):
        return []
    heading, sentence, _ = found
    facts = [("  -", parts.in_one_sentence(change)) for change in rebuilt.needs_other_end]
    return ["", terminal.heading(heading), sentence, terminal.facts(*facts)]


def _command(rebuilt: Rebuilt) -> RenderableType:
    """It stands on one line, so that it can be pasted."""
    return _section("Rebuilt as", [wording.command(rebuilt.scenario)], [])


def show_rebuilt(rebuilt: Rebuilt) -> RenderableType:
    title = terminal.heading(wording.describe(rebuilt.scenario))
    facts = terminal.facts(*_context(rebuilt), *terminal.cautions(rebuilt.warnings))
    return Group(title, facts, *_other_end(rebuilt), _command(rebuilt))


def show_advice(advised: Advised) -> RenderableType:
    sections = [_section(s.heading, s.lines, s.facts) for s in parts.steps(advised)]
    if (whole := parts.whole_plan(advised)) or parts.whole_diff(advised):
        sections.append(_section("The whole plan", parts.whole_diff(advised), whole))
    for aside in parts.asides(advised):
        sections.append(_section(f"Beside the plan. {aside.heading}", aside.lines, aside.facts))
    rest = terminal.facts(
        *parts.not_advised(advised), *_context(advised), *terminal.cautions(advised.warnings)
    )
    summary = terminal.heading(advised.summary)
    return Group(summary, *sections, *_other_end(advised), "", rest, _command(advised))


def write_advice(folder: Path, rebuilt: Rebuilt) -> None:
    advised = rebuilt if isinstance(rebuilt, Advised) else None
    places = ("as-it-is*", "bases/*", "changes/*", "plan*", "*/arms/*")
    found = (path for place in places for path in sorted(folder.glob(f"{place}/{REPORT}")))
    pages = [str(path.parent.relative_to(folder)) for path in found]
    write_page(folder, "advice.html", rebuilt=rebuilt, advised=advised, parts=parts, pages=pages)
    _write_markdown(folder, rebuilt, advised)


def _add_step(report: MarkdownReport, step: Step) -> None:
    report.add_code(step.heading, step.lines)
    title = "" if any(step.lines) else step.heading
    report.add_list(title, (f"{name}: {text}" for name, text in step.facts))


def _write_markdown(folder: Path, rebuilt: Rebuilt, advised: Advised | None) -> None:
    answer = [advised.error, advised.summary, *advised.warnings] if advised else []
    report = MarkdownReport(f"Advice for {wording.describe(rebuilt.scenario)}", answer)
    if advised:
        whole = Step("The whole plan", parts.whole_diff(advised), parts.whole_plan(advised), "")
        for step in (*parts.steps(advised), whole, *parts.asides(advised)):
            _add_step(report, step)
        report.add_table("All that was measured", parts.HEADINGS, parts.measured(advised))
        report.add_list("", [parts.LEGEND] if parts.measured(advised) else [])
        report.add_list("Why a change is not in the plan", parts.reasons(advised))
    if other_end := parts.other_end(rebuilt):
        heading, sentence, changes = other_end
        report.add_list(heading, [sentence])
        for change in changes:
            _add_step(report, replace(change, heading=f"Not in the plan: {change.heading}"))
    report.add_list("The set-up", (f"{name}: {text}" for name, text in _context(rebuilt)))
    rebuilt_as = wording.command(rebuilt.scenario)
    report.add_code("Rebuilt as", [rebuilt_as] if advised else [])
    report.save(folder, what_ran_under(folder), [advised.command if advised else rebuilt_as])
