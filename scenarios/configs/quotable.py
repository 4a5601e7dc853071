"""Keeps those lines of a config file that a patch may quote, exactly as the file has them.

A patch must repeat each line that it removes, and results get passed around. So a line is kept only
if it holds nothing but a directive of the data path, or a directive without arguments. Any other
could hold an address, a key or a private comment.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from scenarios.configs.lines import Directive
from scenarios.configs.names import is_known

_PLAIN_LINE = re.compile(rb"""[\w \t"':.?+-]*(\r?\n)?""")
_CONNECTION_TAG = re.compile(rb"\s*(--)?<connection>", re.IGNORECASE)


@dataclass(frozen=True)
class QuotableFile:
    lines: Sequence[str | None]  # Each has its line end. None stands for one that is not kept.
    line_end: str
    ends_in_a_line_end: bool
    first_connection_line: int | None  # This is the number of the first <connection> line.


def _is_harmless(directive: Directive) -> bool:
    if directive.has_stray_text or not is_known(directive.name):
        return False
    return directive.is_of_data_path or not directive.arguments


def quotable(data: bytes, directives: Sequence[Directive]) -> QuotableFile | None:
    """Returns None if `patch` would not count the file's lines as the lab does. That is so in
    UTF-16, and where a carriage return alone ends a line. It also returns None if new lines could
    come before a byte order mark, or after a mark for the end of the file."""
    if re.search(rb"\0|\r(?!\n)|\x1a|\A\xef\xbb\xbf\s*(<|pull-filter)", data):
        return None
    harmless = {each.line for each in directives if _is_harmless(each)}
    written = list(enumerate(data.splitlines(keepends=True), 1))
    tags = (number for number, line in written if _CONNECTION_TAG.match(line))
    lines = [
        line.decode() if number in harmless and _PLAIN_LINE.fullmatch(line) else None
        for number, line in written
    ]
    line_end = "\r\n" if b"\r\n" in data else "\n"
    return QuotableFile(lines, line_end, data.endswith(b"\n"), next(tags, None))
