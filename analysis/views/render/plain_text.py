"""Draws a report as 72 columns of ASCII, for a commit message or a mailing list.

No line starts with `#` or `---`, which git would take for a comment or for a message's end.
"""

import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from analysis import wording
from analysis.views.model import Block, Code, Facts, Medium, PacketCosts, Paragraph, Report, Table
from scenarios.text import printable

WIDTH = 72

_IN_ASCII = str.maketrans(
    {"×": "x", "±": "+/-", "→": "->", "µ": "u", "°": "", "–": "-", "·": "-", "…": "..."}
    | {"“": '"', "”": '"', "\u2018": "'", "\u2019": "'"}
)
_MOST_ROWS = 60
_DIGEST = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{20,}\b")


def _ascii(text: str) -> str:
    return printable(text).translate(_IN_ASCII).encode("ascii", "backslashreplace").decode()


def _wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    lines = textwrap.wrap(
        _ascii(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    if any(line.startswith(("#", "---", "From ")) for line in lines):
        return _wrapped(text, f" {first}", f" {rest}")
    return lines


def _item(label: str, text: str) -> list[str]:
    return _wrapped(f"{label}: {text}" if label else text, "* ", "  ")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns aligned columns if they fit, and otherwise an item for each row."""
    cells = [
        [_ascii(" ".join(text.split())) for text in row] for row in (headings, *rows[:_MOST_ROWS])
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if max(map(len, lines)) > WIDTH:
        lines = []
        for first, *others in cells[1:]:
            named = (
                f"{name} {text}" for name, text in zip(cells[0][1:], others, strict=True) if text
            )
            lines += _item(first, "; ".join(named))
    return [*lines, f"  and {len(rows) - _MOST_ROWS:,} more"] if rows[_MOST_ROWS:] else lines


def _packet_costs(block: PacketCosts, names: Mapping[str, str]) -> list[str]:
    rows = []
    for category in block.categories:
        rows.append([names[category]])
        for profile in block.known.values():
            text = wording.percent((profile.shares or {}).get(category))
            if cost := (profile.per_packet or {}).get(category):
                text += f", {cost:,.0f} {profile.per_packet_unit}"
            rows[-1].append(text)
    return _table(["", *block.known], rows)


def _quoted(part: str) -> str:
    """Returns a part of a word as a shell reads it, in ASCII."""
    if part.isascii() and part.isprintable():
        return shlex.quote(part)
    return "$'" + "".join(f"\\{byte:03o}" for byte in part.encode(errors="replace")) + "'"


def command_lines(command: str) -> list[str]:
    """Breaks a command into lines that end in a backslash, so that it can still be pasted."""
    if len(command) <= WIDTH - 2 and command.isascii():
        return [f"  {command}"]
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    if not words or "$'" in command:
        return _wrapped(command, "  ", "  ")
    lines = [" "]
    for word in words:
        if len(lines[-1]) + len(_quoted(word)) + 3 > WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += " "
        # A word that is longer than a line goes on in the first column, with no space between.
        while len(lines[-1]) + len(_quoted(word)) + 2 > WIDTH:
            fits = (
                n for n in range(len(word), 0, -1) if len(lines[-1] + _quoted(word[:n])) < WIDTH
            )
            length = min(next(fits), len(word) - 1)
            lines[-1] += f"{_quoted(word[:length])}\\"
            lines.append("''")
            word = word[length:]
        lines[-1] += _quoted(word)
    return lines


def _continued(command: str) -> list[str]:
    """Breaks a command that may have redirections between its words, which stay as they are."""
    lines = [" "]
    for word in re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", _ascii(command)):
        if len(lines[-1]) + len(word) + 3 > WIDTH and lines[-1].strip():
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {word}"
    return lines


def _block(block: Block, names: Mapping[str, str]) -> list[str]:
    match block:
        case Paragraph():
            return _item("", block.text)
        case Facts():
            return [line for row in block.rows for line in _item(*row)]
        case Table():
            return _table(block.headings, block.rows)
        case Code(is_shell=True):
            return [line for text in block.lines for line in _continued(text)]
        case Code():
            return [line for text in block.lines for line in _wrapped(text, "  ", "      ")]
        case PacketCosts():
            return _packet_costs(block, names)
        case _:
            return []


def _paragraphs(report: Report) -> Iterator[list[str]]:
    yield _wrapped(report.title)
    if failure := report.failure:
        yield _wrapped(f"{failure.status.capitalize()}: {failure.error}")
    if headline := report.headline:
        yield _wrapped(f"{headline.label}: {headline.figure} ({headline.uncertainty})")
    yield from map(_wrapped, report.answer)
    facts = [*report.facts, *(("Caution", text) for text in report.cautions)]
    yield [line for fact in facts for line in _item(*fact)]
    names = wording.category_names(report.scenarios)
    for section in report.sections_for(Medium.TEXT):
        if lines := [line for block in section.filled_blocks for line in _block(block, names)]:
            yield [*_wrapped(section.title and f"{section.title}:"), *lines]
    if report.what_ran:
        # Twelve digits identify a digest well enough here. The JSON file has them whole.
        shortened = (_DIGEST.sub(r"\1", fact) for fact in report.what_ran)
        yield ["What ran:", *(line for fact in shortened for line in _item("", fact))]
    if any(report.commands):
        yield ["To repeat it:", *(line for each in report.commands for line in command_lines(each))]
    yield [f"Measured by ovpnlab {version('ovpnlab')}."]


def draw(report: Report) -> str:
    return "\n".join("\n".join([*lines, ""]) for lines in _paragraphs(report) if lines)
