"""Writes changes to a config as a unified diff, which `patch` applies to the user's own file.

The diff has no lines of context, since those could hold secrets.
"""

import difflib
from collections.abc import Sequence

from scenarios.advice.setup import Candidate, diff
from scenarios.configs.side import Side

_WITHHELD = "\0"  # No config has this character.
_NO_LINE_END = "\n\\ No newline at end of file\n"


def _line_for_additions(side: Side) -> int:
    """Returns the number of the line above which new directives go.

    That is the end of the file, or above the first <connection> block, which inherits only what
    comes before it. If the last line has no line end, nothing can follow it without quoting it.
    """
    assert side.quotable
    if side.quotable.first_connection_line:
        return side.quotable.first_connection_line
    if side.quotable.ends_in_a_line_end:
        return len(side.quotable.lines) + 1
    return max(each.line for each in side.directives)


def _lines_after(side: Side, changes: Sequence[Candidate]) -> list[str]:
    """Returns the file's lines after the changes, with a placeholder for each that is withheld."""
    assert side.quotable
    found = diff(side, changes)
    removed = {each.line for each in found.removed}
    place = _line_for_additions(side)
    # The first filter that matches decides, so a new one goes above the old ones.
    filter_place = min([place, *(each.line for each in side.all("pull-filter") if each.line)])
    above: dict[int, list[str]] = {}
    for text in found.added:
        number = filter_place if text.startswith("pull-filter") else place
        above.setdefault(number, []).append(text + side.quotable.line_end)
    lines = []
    for number, line in enumerate(side.quotable.lines, 1):
        lines += above.pop(number, [])
        if number not in removed:
            lines.append(line or f"{_WITHHELD}{number}\n")
    return lines + above.get(place, [])


def patch_for(side: Side, made: Sequence[Candidate], changes: Sequence[Candidate]) -> str | None:
    """Returns the patch that makes `changes`, in the user's file once it has those in `made`.

    Returns None if the file cannot be patched, or if the patch would quote a withheld line.
    """
    if not side.quotable:
        return None
    before, after = _lines_after(side, made), _lines_after(side, [*made, *changes])
    name = f"{side.role}.conf"
    lines = list(difflib.unified_diff(before, after, name, name, n=0))
    if any(_WITHHELD in line for line in lines):
        return None
    return "".join(line if line.endswith("\n") else line + _NO_LINE_END for line in lines) or None
