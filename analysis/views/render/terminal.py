"""Draws a report for the terminal.

A report consists of sections, and a section of blocks, such as a paragraph or a table. `CATEGORIES`
are the kinds of the tunnel's work, such as `crypto`, and `names` has the name that a reader sees
for each. `BYSTANDERS` are the rest of a core's time, such as `idle`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import rich.table
from rich.console import Group, RenderableType
from rich.segment import Segment
from rich.text import Text

from analysis import wording
from analysis.views.model import (
    Block,
    Code,
    CoreBars,
    Facts,
    Medium,
    PacketCosts,
    Paragraph,
    Report,
    Section,
    Table,
)
from tracing.classification.rules import BYSTANDERS, CATEGORIES
from tracing.profile import Profile

_BAR_CELLS = 44
_MOST_BARS = 8
_MOST_ROWS = 60
_MOST_SIDE_BY_SIDE = 3
_LONGEST_COLUMN_NAME = 16
_NUMBER = re.compile(r"[\d,.%]*")
_ALL_CATEGORIES = {**CATEGORIES, **BYSTANDERS}

# Bars use letters as well as colours, so that they work in a pipe and for colour-blind readers.
_LETTERS = {
    "crypto": "C",
    "control-channel": "L",
    "logging": "G",
    "iperf3": "i",
    "other": "-",
    "idle": ".",
}


@dataclass
class _UnfoldedLine:
    line: str

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        yield Segment(f"  {self.line}\n")


def _heading(text: str) -> Text:
    return Text(" ".join(text.split()), "bold")


def _facts(rows: Iterable[tuple[str, str | Text]]) -> RenderableType:
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(Text(label), Text(value) if isinstance(value, str) else value)
    return table


def _plain_table() -> rich.table.Table:
    return rich.table.Table(box=None, pad_edge=False, header_style="bold")


def _table(block: Table) -> RenderableType:
    """Draws a table without the columns that hold nothing known, since the terminal is narrow."""
    block = block.without_columns_of("", "unknown")
    rows, table = block.rows[:_MOST_ROWS], _plain_table()
    table.show_header = any(block.headings)
    for column, heading in enumerate(block.headings):
        is_numeric = all(_NUMBER.fullmatch(row[column]) for row in rows)
        table.add_column(Text(heading), overflow="fold", justify="right" if is_numeric else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    more = len(block.rows) - len(rows)
    return Group(table, f"and {more:,} more") if more else table


def _swatch(category: str, cells: int = 1) -> Text:
    style = "dim" if category == "idle" else f"black on {_ALL_CATEGORIES[category].colour}"
    return Text(_LETTERS.get(category, category[0].upper()) * cells, style)


def _cost_cells(profile: Profile, category: str, per_packet: bool) -> tuple[str, str]:
    """Returns a category's two table cells: its cost per packet and its share, or else its share
    and that share's error.
    """
    assert profile.shares and profile.share_error
    if category not in profile.shares:
        return "unknown", ""
    share = wording.percent(profile.shares[category])
    if per_packet and profile.per_packet and profile.per_packet_error:
        cost, error = profile.per_packet[category], profile.per_packet_error[category]
        return f"{cost:,.0f} ±{error:<3,.0f}", share
    return share, f"±{profile.share_error[category] * 100:.1f}"


def _packet_rate(profile: Profile) -> str:
    if (rate := profile.packets_per_second) is None:
        return ""
    return f"{rate / 1000:.0f}k/s" if rate >= 10_000 else f"{rate:.0f}/s"


def _packet_costs(block: PacketCosts, names: Mapping[str, str]) -> RenderableType:
    """Draws the table of costs per packet, which is also the legend of the cores' bars."""
    known = dict(list(block.known.items())[:_MOST_SIDE_BY_SIDE])
    per_packet = all(profile.per_packet for profile in known.values())
    unit = f"{next(iter(known.values())).per_packet_unit} per packet" if per_packet else "share"
    table = _plain_table()
    table.add_column(", ".join(filter(None, [block.whose, unit])), no_wrap=True)
    for name in known:
        heading = Text(name)
        heading.truncate(_LONGEST_COLUMN_NAME, overflow="ellipsis")
        table.add_column(heading, justify="right")
        table.add_column("", justify="right")
    for category in block.categories:
        cells = [cell for p in known.values() for cell in _cost_cells(p, category, per_packet)]
        table.add_row(_swatch(category) + f" {names[category]}", *cells)
    if per_packet:
        totals = [(f"{p.total_per_packet:,.0f}     ", _packet_rate(p)) for p in known.values()]
        table.add_row("  total", *(cell for pair in totals for cell in pair), style="bold")
    return table


def _bar(seconds: Mapping[str, float]) -> Text:
    """Draws a core's time as a bar of coloured letters. It rounds the running total, so that every
    bar has the same length.
    """
    total, passed, drawn = sum(seconds.values()) or 1, 0.0, Text()
    for category in _ALL_CATEGORIES:
        passed += seconds.get(category, 0)
        drawn += _swatch(category, round(passed / total * _BAR_CELLS) - len(drawn))
    return drawn


def _cores(block: CoreBars) -> RenderableType:
    """Draws a bar for each core, and a legend. If no core has a crypto share, the tunnel's time is
    one undivided category, which the legend then names.
    """
    table = rich.table.Table.grid(padding=(0, 2))
    is_undivided = all(core.crypto_share is None for core in block.bars)
    for core in block.bars[:_MOST_BARS]:
        seconds = dict(core.seconds)
        if is_undivided:
            seconds["openvpn"] = sum(seconds.pop(name, 0) for name in CATEGORIES)
        table.add_row(core.name, _bar(seconds), f"{core.busy_share:4.0%} busy")
    drawn = [name for name in BYSTANDERS if any(core.seconds.get(name) for core in block.bars)]
    legend = [_swatch(name) + f" {name}" for name in drawn]
    if is_undivided:
        legend.insert(0, _swatch("openvpn") + " the tunnel")
    table.add_row("", Text("  ").join(legend), "")
    return table


def _block(block: Block, names: Mapping[str, str]) -> RenderableType | None:
    match block:
        case Paragraph():
            return Text(block.text)
        case Facts():
            return _facts(block.rows)
        case Table():
            return _table(block)
        case Code():
            return Group(*map(_UnfoldedLine, block.lines))
        case PacketCosts():
            return _packet_costs(block, names)
        case CoreBars():
            return _cores(block)
        case _:
            return None


def _section(section: Section, names: Mapping[str, str]) -> list[RenderableType]:
    """Draws a section after a blank line. It gets no heading if its first block has labels of its
    own.
    """
    blocks = section.filled_blocks
    if not (drawn := [each for block in blocks if (each := _block(block, names)) is not None]):
        return []
    labels_itself = isinstance(blocks[0], PacketCosts | CoreBars)
    return ["", *([] if labels_itself or not section.title else [_heading(section.title)]), *drawn]


def _opening_facts(report: Report) -> Iterator[tuple[str, str | Text]]:
    if report.failure:  # the command prints the error itself, last and on standard error
        yield "Status", Text(report.failure.status.upper(), "bold red")
    if headline := report.headline:
        yield headline.label, Text.assemble((headline.figure, "bold"), f" ({headline.uncertainty})")
    yield from report.facts
    yield from (("Caution", Text(text, "yellow")) for text in report.cautions)


def draw(report: Report) -> RenderableType:
    names = wording.category_names(report.scenarios)
    return Group(
        _heading(report.title),
        *(Text(sentence) for sentence in report.answer),
        *([""] if report.answer else []),
        _facts(_opening_facts(report)),
        *(
            part
            for section in report.sections_for(Medium.TERMINAL)
            for part in _section(section, names)
        ),
    )
