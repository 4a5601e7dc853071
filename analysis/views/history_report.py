"""History for a reader: sentences, trend charts and Markdown."""

import math
import statistics
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from rich.console import RenderableType

from analysis import wording
from analysis.formats import store
from analysis.formats.history import Change, History
from analysis.judgements.history import Trend
from analysis.views import exports, terminal
from analysis.views.axes import Axis, axis
from analysis.views.report import write_page

_MOST_CHARTS = 120
_MOST_NIGHTS = 365


def sentence(change: Change) -> str:
    kind = "Improvement" if change.ratio.estimate > 1 else "Regression"
    if change.ratio.estimate < 1 and (change.accepted or not change.standing):
        kind += ", accepted" if change.accepted else ", since undone"
    text = f"{kind} [{change.id}]: {change.machine}: {wording.describe(change.scenario)}: "
    text += f"{change.ratio} from {wording.moment(change.started_at)}."
    if change.category:
        moved = "grew" if change.ratio.estimate < 1 else "shrank"
        text += f" In the packet budget, {change.category} {moved} most."
    return f"{text} Changed then: {'; '.join(change.changed) or 'no version or flag'}."


def sentences(history: History) -> list[str]:
    standing = len(history.regressions)
    verdict = f"{wording.counted(standing, 'regression')} that nobody has accepted"
    lines = [f"{history.results:,} results in {history.series:,} series: {verdict}."]
    if history.too_short:
        lines[0] += f" {history.too_short:,} of the series have too few nights to show one."
    lines += map(sentence, sorted(history.changes, key=lambda c: c.accepted or not c.standing))
    if standing:
        lines.append("`ovpnlab history DIR --accept ID` accepts one.")
    return lines


def cautions(history: History) -> list[str]:
    return [*history.unusable, *(f"Left out: {why}." for why in history.damaged[:20])]


@dataclass
class Chart:
    name: str
    unit: str
    across: Axis
    up: Axis
    dates: dict[float, str]
    points: list[tuple[float, float, str]]
    levels: list[tuple[float, float, float]]  # from, to, and height
    marks: list[tuple[float, Change]]


def _chart(trend: Trend) -> Chart:
    nights, clock = trend.series.nights, trend.series.scenario.clock_row
    first = max(len(nights) - _MOST_NIGHTS, 0)
    days = [(night.started_at - nights[first].started_at) / timedelta(days=1) for night in nights]
    values = [math.exp(-night.speed if clock.gives_cost else night.speed) for night in nights]
    across, up = axis([days[-1]]), axis(values[first:])
    form = "%m-%d" if across.step >= 1 else "%H:%M"
    edges = [0, *(step.at for step in trend.steps), len(nights)]
    return Chart(
        trend.series.name,
        clock.unit,
        across,
        up,
        {
            tick: (nights[first].started_at + timedelta(days=tick)).strftime(form)
            for tick in across.ticks
        },
        [
            (
                across.at(day),
                100 - up.at(value),
                f"{wording.moment(night.started_at)}: {wording.number(value)}",
            )
            for day, value, night in list(zip(days, values, nights, strict=True))[first:]
        ],
        [
            (
                across.at(days[start]),
                across.at(days[end - 1]),
                100 - up.at(statistics.geometric_mean(values[start:end])),
            )
            for start, end in pairwise(edges)
            if end > first
        ],
        [
            (across.at(days[s.at]), c)
            for s, c in zip(trend.steps, trend.changes, strict=True)
            if s.at >= first
        ],
    )


def write_history(folder: Path, history: History, trends: list[Trend]) -> None:
    shown = sorted(trends, key=lambda trend: (not trend.changes, -len(trend.series.nights)))
    lines, warnings = sentences(history), cautions(history)
    charts = [_chart(trend) for trend in shown[:_MOST_CHARTS]]
    write_page(
        folder, "history.html", history=history, lines=lines, warnings=warnings, charts=charts
    )
    store.write(
        folder / "report.md", exports.to_markdown("History", lines + warnings, ""), replace=True
    )
    store.save(folder / "history.json", history, replace=True)


def show_history(history: History) -> RenderableType:
    return terminal.facts(
        *(("History", line) for line in sentences(history)), *terminal.cautions(cautions(history))
    )
