"""Builds the report of the nightly history: its sentences, trend charts and CSV file.

A change is a lasting rise or fall in a series. A regression is standing until later nights undo it,
and the user can accept one so that it is no longer reported. A series is failing if its latest
night gave no figure. A `Trend` is a series with its changes, and with a step for each. A step lies
at night `at`, between a level that begins at `start` and one that ends before `end`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.history import Change, Failing, History
from analysis.judgements.history.trends import Trend, figure_of, level
from analysis.ratio_wording import quantity_of
from analysis.scenario_wording import in_words
from analysis.views.charts.axes import Axis, axis
from analysis.views.model import Caption, Chart, Code, Medium, Report, Section
from analysis.views.render import exports
from analysis.views.render.files import save_report
from scenarios.text import shell_line

_MOST_CHARTS = 120
_MOST_NIGHTS = 365
_MOST_FAILING = 20
_CAUSES = {
    "failed": "failed",
    "disturbed": "gave only a lower bound",
    "unsupported": "could not be measured",
    "missing": "is missing",
    "unreadable": "cannot be read",
}
_CHANGE_COLUMNS = (
    *("change", "change_ratio", "change_low", "change_high", "level_before", "level_after"),
    *("change_category", "standing", "accepted", "change_cause"),
)


def sentence(change: Change, is_confirmed: bool = True) -> str:
    """Words a change: its kind, its size, the category of CPU time whose cost moved most, and the
    versions that changed on that night.
    """
    kind = "Improvement" if change.ratio.estimate > 1 else "Regression"
    if change.cause == "cores":
        kind = "Other cores"
    elif change.ratio.estimate < 1 and (change.accepted or not change.standing):
        kind += ", accepted" if change.accepted else ", since undone"
    quantity = quantity_of(change.meter)
    kind = f"{kind} [{change.id}]" if is_confirmed else "A possible regression"
    text = f"{kind} on {change.machine}, with {in_words(change.scenario)}. "
    text += f"Since {wording.moment(change.started_at)}, it {quantity.verb} "
    text += f"{quantity.change(change.ratio)} {quantity.figures(change.ratio)}."
    if change.before and change.after:
        text += f" As measured, it went from {wording.number(change.before)} to "
        text += f"{wording.number(change.after)} {change.unit}."
    if change.cause == "cores":
        text += " The cause is that the lab measured on other cores, not the tunnel."
    elif change.category:
        moved = "rise" if change.ratio.estimate < 1 else "fall"
        text += f" The largest {moved} in CPU time is in {change.category}."
    if change.commits:
        text += f" It came with the commits {change.commits}."
    if not change.changed:
        return f"{text} The cause is unknown: no version and no CPU flag changed at that time."
    return f"{text} At that time, these changed too: {'; '.join(change.changed)}."


def failing_sentence(failing: Failing) -> str:
    names = [failing.machine, in_words(failing.scenario) if failing.scenario else None]
    name = ": ".join(filter(None, names)) or "An unknown series"
    night = f"its latest night ({failing.folder}) {_CAUSES[failing.cause]}"
    return f"Failing [{failing.id}]: {name}: {night}. {failing.reason}".strip()


def accept_command(changes: Sequence[Change], root: Path) -> str:
    """Returns the command that accepts the changes. Its path is absolute, so it works anywhere."""
    flags = (word for change in changes for word in ("--accept", change.id))
    return shell_line(["ovpnlab", "history", root.absolute(), *flags])


def answer(history: History) -> str:
    """Says whether anything has become slower, and how much the history can tell."""
    count = len(history.regressions)
    standing = f"{wording.counted(count, 'regression')} that nobody has fixed or accepted"
    if history.failing:
        text = (
            f"The latest night of {len(history.failing):,} series gave no figure, so a regression "
            f"there would go unseen. The other nights show {standing if count else 'none'}."
        )
    elif history.unconfirmed and not count:
        text = (
            f"The latest night was clearly slower in {len(history.unconfirmed):,} series. That "
            "becomes a regression if the next night confirms it."
        )
    elif history.too_short == history.series:
        text = "There are too few nights so far to show a regression."
    else:
        was_any = any(change.ratio.estimate < 1 for change in history.changes)
        none = "no regression that still needs attention" if was_any else "no regression"
        text = f"The nights show {standing if count else none}."
        if history.may_miss and not count:
            where = " in the noisiest series" if history.series > 1 else ""
            text = (
                f"The nights show {none}, but their noise could hide a recent loss of up to "
                f"{history.may_miss:.0%}{where}."
            )
    if 0 < history.too_short < history.series:
        text += f" {history.too_short:,} of the series have too few nights to show one."
    return text


def findings(history: History) -> list[str]:
    """Words the failing series, then the regressions that stand, and then the other changes."""
    return [
        *map(failing_sentence, history.failing[:_MOST_FAILING]),
        *map(sentence, history.regressions),
        *(sentence(change, is_confirmed=False) for change in history.unconfirmed),
        *(sentence(change) for change in history.changes if change.accepted or not change.standing),
        f"The history has {wording.counted(history.results, 'result')} in {history.series:,} "
        "series. A series is one scenario on one machine.",
    ]


def cautions(history: History) -> list[str]:
    return [*history.unusable, *(f"Left out: {why}." for why in history.damaged[:20])]


@dataclass
class TrendChart:
    name: str
    unit: str
    across: Axis
    up: Axis
    dates: dict[float, str]
    points: list[tuple[float, float, str]]
    levels: list[tuple[float, float, float]]  # each line's left x, right x, and y
    marks: list[tuple[float, Change]]


def _chart(trend: Trend) -> TrendChart:
    """Lays out a series' latest nights as points, its levels as lines, and a mark at each change.
    Positions are in percent.
    """
    nights, unit = trend.series.nights, trend.series.unit
    first = max(len(nights) - _MOST_NIGHTS, 0)
    days = [(night.started_at - nights[first].started_at) / timedelta(days=1) for night in nights]
    values = [figure_of(trend.series, night.log_speed) for night in nights]
    across, up = axis([days[-1]]), axis(values[first:])
    form = "%m-%d" if across.step >= 1 else "%H:%M"
    # The lines span the same ranges of nights from which a change's levels were computed.
    stretches = {each for s in trend.change_points for each in ((s.start, s.at), (s.at, s.end))}
    return TrendChart(
        trend.series.name,
        unit,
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
                100 - up.at(level(trend.series, start, end)),
            )
            for start, end in sorted(stretches) or [(0, len(nights))]
            if end > first
        ],
        [
            (across.at(days[s.at]), c)
            for s, c in zip(trend.change_points, trend.changes, strict=True)
            if s.at >= first
        ],
    )


def _night_rows(trend: Trend) -> Iterator[dict[str, object]]:
    """Yields a CSV row for each night, with its versions and hardware. The columns about a change
    are filled in only on the night on which one began.
    """
    series, unit = trend.series, trend.series.unit
    changes = {
        step.at: change for step, change in zip(trend.change_points, trend.changes, strict=True)
    }
    shared = {"series": series.id, "machine": series.machine, "name": series.name}
    shared["command"] = wording.command(series.scenario)
    for place, night in enumerate(series.nights):
        row: dict[str, object] = {**shared, "started_at": night.started_at.isoformat()}
        row |= {
            "unit": unit,
            "value": figure_of(trend.series, night.log_speed),
            "trials": night.trials,
        }
        row |= dict.fromkeys(_CHANGE_COLUMNS)
        if change := changes.get(place):
            figures = [change.id, *dict(change.ratio).values(), change.before, change.after]
            figures += [change.category, change.standing, change.accepted, change.cause]
            row |= dict(zip(_CHANGE_COLUMNS, figures, strict=True))
        yield row | night.facts


def _to_csv(trends: Sequence[Trend]) -> str:
    """Returns CSV with a row for each night of each series."""
    rows = [row for trend in trends for row in _night_rows(trend)]
    headings = list(dict.fromkeys(name for row in rows for name in row))
    return exports.to_csv(headings, ([row.get(name) for name in headings] for row in rows))


def _trends_section(history: History, trends: Sequence[Trend]) -> Section:
    caption = (
        "Each dot is one night. A solid line is the level between two changes, and a dashed line "
        "marks a change. The percentages above leave out the machine's own drift, so they may "
        "differ from the step between two levels."
    )
    if history.series > len(trends):
        caption += f" These are {len(trends)} of {history.series} series, those that changed first."
    charts = Chart("trends.trends", charts=[_chart(trend) for trend in trends])
    return Section("Trends", [Caption(caption), charts])


def write_history(folder: Path, history: History, trends: list[Trend], root: Path) -> Report:
    """Writes the report, its CSV file and history.json. Series with a change are charted first.
    `root` holds the nights' results.
    """
    shown = sorted(trends, key=lambda trend: (not trend.changes, -len(trend.series.nights)))
    del shown[_MOST_CHARTS:]
    latest = {
        f"{trend.series.machine}, in its last night: "
        + ", ".join(f"{name} {fact}" for name, fact in trend.series.nights[-1].facts.items())
        for trend in shown
    }
    accepting = Code([accept_command([change], root) for change in history.regressions])
    report = Report(
        "What changed?",
        history.started_at,
        answer=[answer(history)],
        facts=[("Found", text) for text in findings(history)],
        cautions=cautions(history),
        sections=[
            Section("To accept a regression", [accepting], Medium.FILES | Medium.TEXT, "accepting"),
            _trends_section(history, shown),
        ],
        what_ran=sorted(latest),
        commands=[shell_line(["ovpnlab", "history", root])],
    )
    save_report(folder, report)
    store.write(folder / "report.csv", _to_csv(trends), replace=True)
    store.save(folder / "history.json", history, replace=True)
    return report
