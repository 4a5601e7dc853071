"""Defines the parts that every report is built from.

A document's view builds one `Report`. The modules in `render/` draw it for the terminal, as plain
text, as Markdown and as a page. A medium leaves out the blocks that it cannot draw, and any section
that is then empty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Flag, auto
from typing import NamedTuple

from analysis.views.charts.axes import Axis
from analysis.views.charts.core_bars import CoreBar
from analysis.views.charts.flamegraph import Flame
from scenarios.scenario import Scenario
from tracing.classification.rules import CATEGORIES
from tracing.profile import Profile

Fact = tuple[str, str]  # a label, and the text beside it


@dataclass
class Paragraph:
    text: str


@dataclass
class Facts:
    rows: Sequence[Fact]


class Range(NamedTuple):
    """A value with its interval, and the single trials behind it."""

    centre: float
    low: float | None
    high: float | None
    trials: Sequence[float] = ()


@dataclass
class RangeColumn:
    """A chart beside a table on the page, with a range for each row that has one."""

    axis: Axis
    ranges: Sequence[Range | None]
    origin: float | None = None  # the tick that is drawn darker


@dataclass
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    key_columns: int = 1  # the number of leading columns that identify a row
    chart: RangeColumn | None = None
    links: Sequence[str | None] = ()  # on the page, the URL that each row's first cell links to

    def without_columns_of(self, *texts: str) -> "Table":
        """Returns the table without the columns in which every cell is one of these texts."""
        columns = range(len(self.headings))
        kept = [n for n in columns if any(row[n] not in texts for row in self.rows)]
        return replace(
            self,
            headings=[self.headings[n] for n in kept],
            rows=[[row[n] for n in kept] for row in self.rows],
            key_columns=sum(n < self.key_columns for n in kept),
        )


@dataclass
class Code:
    """Lines for the reader to copy, which are therefore never wrapped."""

    lines: Sequence[str]
    name: str = ""  # its CSS class on the page
    is_shell: bool = False  # Plain text may then break a line with a backslash.


@dataclass
class PacketCosts:
    """The cost of a packet by category, with a column for each profile."""

    profiles: Mapping[str, Profile]
    whose: str = ""  # the end's name, if the profiles' names do not include it

    @property
    def known(self) -> dict[str, Profile]:
        return {name: profile for name, profile in self.profiles.items() if profile.shares}

    @property
    def categories(self) -> list[str]:
        """Returns the categories in which any of the profiles has a sample."""
        shares = [profile.shares or {} for profile in self.profiles.values()]
        return [name for name in CATEGORIES if any(each.get(name) for each in shares)]


@dataclass
class CoreBars:
    """Each core's time as a bar. Markdown leaves it out."""

    bars: Sequence[CoreBar]


@dataclass
class Functions:
    """The costliest functions of each profile. The terminal leaves them out."""

    profiles: Mapping[str, Profile]
    flames: Mapping[str, Flame]  # on the page, a click on a function finds it in these


@dataclass
class Caption:
    """Small print that explains a chart. Only the page has it."""

    text: str
    link: str | None = None


class Chart:
    """A drawing that only the page has. `macro` is `FILE.NAME` of a macro in `templates/`."""

    def __init__(self, macro: str, **values: object) -> None:
        file, _, self.macro = macro.partition(".")
        self.template, self.values = f"{file}.html", values


Block = Paragraph | Facts | Table | Code | PacketCosts | CoreBars | Functions | Caption | Chart


class Medium(Flag):
    TERMINAL = auto()
    MARKDOWN = auto()
    PAGE = auto()
    TEXT = auto()  # report.txt, which should be short enough for an email

    FILES = MARKDOWN | PAGE  # for detail, so that an answer in the terminal fits one screen
    ALL = TERMINAL | TEXT | FILES


@dataclass
class Section:
    title: str
    blocks: Sequence[Block]
    media: Medium = Medium.ALL
    name: str = ""  # its CSS class on the page

    @property
    def filled_blocks(self) -> list[Block]:
        """Returns the blocks that hold something, and of a table only such columns."""
        filled = (block for block in self.blocks if not _is_empty(block))
        return [each.without_columns_of("") if isinstance(each, Table) else each for each in filled]


def _is_empty(block: Block) -> bool:
    match block:
        case Facts() | Table():
            return not block.rows
        case Code():
            return not any(block.lines)
        case PacketCosts():
            return not block.known
        case CoreBars():
            return not block.bars
        case Functions():
            return not any(profile.functions for profile in block.profiles.values())
        case _:
            return False


class Headline(NamedTuple):
    label: str
    figure: str
    uncertainty: str


class Failure(NamedTuple):
    status: str
    error: str


class PageScript(NamedTuple):
    """A script that only one kind of page needs. It may load further scripts from beside it."""

    file: str  # in `templates/`
    constants: Mapping[str, object]


@dataclass
class Report:
    title: str
    started_at: datetime | None = None
    failure: Failure | None = None
    headline: Headline | None = None
    answer: Sequence[str] = ()  # whole sentences, which come before all evidence
    facts: Sequence[Fact] = ()
    cautions: Sequence[str] = ()
    sections: list[Section] = field(default_factory=list)
    what_ran: Sequence[str] = ()  # names no host, since people paste it in public
    commands: Sequence[str] = ()  # the commands that repeat the measurement
    scenarios: Sequence[Scenario] = ()  # these decide what the categories are called
    script: PageScript | None = None

    def sections_for(self, medium: Medium) -> list[Section]:
        shown = (each for each in self.sections if medium in each.media)
        return [each for each in shown if not all(map(_is_empty, each.blocks))]


def failure_of(status: str, error: str | None) -> Failure | None:
    return Failure(status, error) if error else None
