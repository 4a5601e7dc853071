"""A result on one screen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from analysis import wording
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result import Result
from analysis.views import end_facts
from analysis.views.end_facts import CoreRows
from tracing.classification.rules import BYSTANDERS, CATEGORIES
from tracing.profile import Profile
from tracing.stacks import split_frame

_BAR_CELLS = 44
_MOST_BARS = 8
_MOST_FUNCTIONS = 3
_ALL = {**CATEGORIES, **BYSTANDERS}

# Letters as well as colours, so that a bar reads in a pipe and to a colour-blind reader.
_LETTERS = {"crypto": "C", "control-channel": "L", "iperf3": "i", "other": "-", "idle": "."}


def letter(category: str) -> str:
    return _LETTERS.get(category, category[0].upper())


def _swatch(category: str, cells: int = 1) -> Text:
    style = "dim" if category == "idle" else f"black on {_ALL[category].colour}"
    return Text(letter(category) * cells, style)


def bar(seconds: Mapping[str, float]) -> Text:
    total, passed, drawn = sum(seconds.values()) or 1, 0.0, Text()
    for category in _ALL:
        passed += seconds.get(category, 0)
        drawn += _swatch(category, round(passed / total * _BAR_CELLS) - len(drawn))
    return drawn


def facts(*rows: tuple[str, RenderableType | None]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows:
        if value:
            table.add_row(Text(name), Text(value) if isinstance(value, str) else value)
    return table


@dataclass
class Verbatim:
    """A line to be copied, which must not be folded."""

    line: str

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        yield Segment(f"  {self.line}\n")


def heading(text: str) -> Text:
    return Text("".join(filter(str.isprintable, text)), "bold")


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        drawn.add_column(Text(heading), overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return drawn


def budget(
    profiles: Mapping[str, Profile], names: Mapping[str, str], whose: str = ""
) -> RenderableType | None:
    """The cost of a packet, side by side. It is also the bars' legend."""
    known = {name: profile for name, profile in profiles.items() if profile.shares}
    if not known:
        return None
    per_packet = all(profile.per_packet for profile in known.values())
    unit = next(iter(known.values())).per_packet_unit
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(whose + (f"{unit} per packet" if per_packet else "share"), no_wrap=True)
    for name in known:
        table.add_column(Text(name), justify="right")
        table.add_column("", justify="right")
    for category in CATEGORIES:
        cells = []
        for p in known.values():
            assert p.shares and p.share_error
            if category not in p.shares:  # it was stored before there was this category
                cells += ["unknown", ""]
            elif per_packet and p.per_packet and p.per_packet_error:
                cells += [f"{p.per_packet[category]:,.0f} ±{p.per_packet_error[category]:<3,.0f}"]
                cells += [wording.percent(p.shares[category])]
            else:
                cells += [
                    wording.percent(p.shares[category]),
                    f"±{p.share_error[category] * 100:.1f}",
                ]
        table.add_row(_swatch(category) + f" {names[category]}", *cells)
    if per_packet:
        totals = [(f"{p.total_per_packet:,.0f}     ", f"{_rate(p)}/s") for p in known.values()]
        table.add_row("  total", *(cell for pair in totals for cell in pair), style="bold")
    return table


def _rate(profile: Profile) -> str:
    rate = profile.packets_per_second or 0
    return f"{rate / 1000:.0f}k" if rate >= 10_000 else f"{rate:.0f}"


def core_bars(rows: CoreRows) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for name, seconds in rows[:_MOST_BARS]:
        busy = 1 - seconds["idle"] / (sum(seconds.values()) or 1)
        table.add_row(name, bar(seconds), f"{busy:4.0%} busy")
    legend = Text("  ").join(_swatch(name) + f" {name}" for name in BYSTANDERS)
    table.add_row("", legend, "")
    return table


def _hottest(profiles: Mapping[str, Profile]) -> tuple[str, str]:
    """The functions whose own code costs most, a line for each end."""
    lines = []
    for name, profile in profiles.items():
        top = [
            f"{split_frame(function.frame)[0]} {wording.percent(function.self_share)}"
            for function in profile.functions[:_MOST_FUNCTIONS]
        ]
        if top:
            lines.append(f"{name}: {', '.join(top)}")
    return "Hottest", "\n".join(lines)


def _attribution(
    profiles: Mapping[str, Profile], names: Mapping[str, str], cores: CoreRows
) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if table := budget(profiles, names):
        parts += ["", table]
    if cores:
        parts += ["", core_bars(cores)]
        if not table:
            parts.append(
                _swatch("openvpn") + " is all of the tunnel's time, since it has no shares."
            )
    return parts


def cautions(warnings: list[str]) -> list[tuple[str, Text]]:
    return [("Caution", Text(warning, "yellow")) for warning in warnings]


def show_result(result: Result) -> RenderableType:
    headline = Text()
    if figure := result.figure:
        headline.append(f"{wording.amount(result)} {wording.unit(result)}", "bold")
        headline.append(f" ({wording.interval(figure)})")
    return Group(
        heading(wording.title(result)),
        facts(
            ("Status", None if result.status == "ok" else Text(result.status.upper(), "bold red")),
            ("Throughput" if result.throughput_mbps else "Cost", headline),
            *wording.findings(result).items(),
            _hottest(result.profiles),
            *cautions(result.warnings),
        ),
        *_attribution(
            result.profiles, wording.category_names([result.scenario]), end_facts.own_cores(result)
        ),
    )


def show_profile(profile: ProcessProfile) -> RenderableType:
    return Group(
        heading(profile.title),
        facts(
            *wording.process_findings(profile).items(),
            _hottest({"process": profile}),
            *cautions(profile.warnings),
        ),
        *_attribution(
            {"process": profile},
            wording.category_names(),
            end_facts.every_core(profile) if profile.shares else [],
        ),
    )
