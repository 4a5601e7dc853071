"""Draws a report as Markdown, fit to paste into a pull request or a bug report.

A report consists of sections, and a section of blocks, such as a paragraph or a table. A profile
splits an end's CPU time into categories, and `names` has the name that a reader sees for each.
"""

from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version

from analysis import wording
from analysis.views.model import (
    Block,
    Code,
    Fact,
    Facts,
    Functions,
    Medium,
    PacketCosts,
    Paragraph,
    Report,
    Table,
)
from analysis.views.render import exports
from tracing.profile import Profile

_MOST_FUNCTIONS = 5


def _labelled(facts: Iterable[Fact]) -> list[str]:
    return [f"{label}: {text}" if label else text for label, text in facts]


def _cost(profile: Profile, category: str) -> str:
    """Returns one category's share with its sampling error in percentage points, and its cost per
    packet if that is known.
    """
    assert profile.shares and profile.share_error
    if category not in profile.shares:
        return "unknown"
    share = wording.percent(profile.shares[category])
    text = f"{share} ±{100 * profile.share_error[category]:.1f}"
    if profile.per_packet:
        text += f", {profile.per_packet[category]:,.0f} {profile.per_packet_unit} per packet"
    return text


def _block(block: Block, names: Mapping[str, str]) -> str:
    """Returns a block as Markdown, or nothing for a kind of block that Markdown does not show."""
    match block:
        case Paragraph():
            return exports.markdown_list([block.text])
        case Facts():
            return exports.markdown_list(_labelled(block.rows))
        case Table():
            return exports.markdown_table(block.headings, block.rows)
        case Code():
            return exports.markdown_code(block.lines)
        case PacketCosts():
            rows = [
                [names[c], *(_cost(p, c) for p in block.known.values())] for c in block.categories
            ]
            return exports.markdown_table(["", *block.known], rows)
        case Functions():
            rows = [
                [name, function.frame, wording.percent(function.self_share)]
                for name, profile in block.profiles.items()
                for function in profile.functions[:_MOST_FUNCTIONS]
            ]
            return exports.markdown_table(["", "Function", "Own share"], rows)
        case _:
            return ""


def _opening(report: Report) -> Iterator[str]:
    """Yields the text above the sections: any failure, the main figure, the answer in words, the
    labelled facts and the cautions."""
    if failure := report.failure:
        yield f"{failure.status.capitalize()}: {failure.error}"
    if headline := report.headline:
        yield f"{headline.label}: {headline.figure} ({headline.uncertainty})"
    yield from report.answer
    yield from _labelled(report.facts)
    yield from (f"Caution: {text}" for text in report.cautions)


def _titled(title: str, parts: Iterable[str]) -> list[str]:
    body = list(filter(None, parts))
    return [f"## {exports.markdown_text(title)}\n", *body] if title and body else body


def draw(report: Report) -> str:
    names = wording.category_names(report.scenarios)
    parts = [f"# {exports.markdown_text(report.title)}\n", exports.markdown_list(_opening(report))]
    for section in report.sections_for(Medium.MARKDOWN):
        parts += _titled(section.title, (_block(block, names) for block in section.filled_blocks))
    ran = [*report.what_ran, f"This report is by ovpnlab {version('ovpnlab')}"]
    parts += _titled("What ran", [exports.markdown_list(ran)])
    if any(report.commands):
        parts += _titled("To repeat it", [exports.markdown_code(report.commands)])
    return "\n".join(filter(None, parts))
