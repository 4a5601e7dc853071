"""Writes CSV and Markdown, escaped so that a user's text is never run or read as markup.

`printable` replaces the control characters in a text.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from scenarios.text import printable


def _spreadsheet_safe(value: object) -> object:
    """Prefixes text that starts like a formula with a quote, so that no spreadsheet runs it."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_spreadsheet_safe, row) for row in rows)
    return text.getvalue()


def markdown_text(text: str) -> str:
    escaped = re.sub(
        r"[\\`*\[\]|~#$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(printable(text).split())
    )
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)


def markdown_list(sentences: Iterable[str]) -> str:
    return "".join(f"- {markdown_text(sentence)}\n" for sentence in sentences)


def markdown_code(lines: Iterable[str]) -> str:
    """Returns the lines as a fenced code block, or as an escaped list if that is unsafe.

    A backtick could end the fence, and a renderer without fences could read `<` as HTML.
    """
    plain = [printable(part) for line in lines for part in line.splitlines()]
    if any(re.search("[`<]", line) for line in plain):
        return markdown_list(plain)
    return "".join(f"{line}\n" for line in ("```", *plain, "```"))
