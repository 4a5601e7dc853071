"""Reads files as people save them: with a BOM, CRLF, in UTF-16, or with keys in any case."""

import re
import stat
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scenarios.errors import InvalidInput, nearest

MAX_BYTES = 1 << 20
MAX_DEPTH = 32  # of tables and arrays, and of a key's dotted parts

# tomllib takes quadratic time over a key of very many parts, so that is looked for first.
_LONG_KEY = re.compile(
    rf"""(\.[ \t]*+([\w-]++|"(\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)

Table = dict[str, Any]


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit  # slow to load, and most runs read no file

    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InvalidInput(f"{path} is not a regular file. Give a file's path.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise InvalidInput(f"Cannot read {path}: {why}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{path} is over 1 MB, which no such file should be. Check the path.")
    if len(data) % 2:  # a last byte that means nothing, and that would spoil UTF-16
        data = re.sub(rb"[\n\x1a]\Z", b"", data)
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InvalidInput(f"{path} is not text. Check the path, or save it as UTF-8.")
    return re.sub(r"\r+\n?", "\n", text.removesuffix("\x1a")).replace("\xa0", " ")


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _children(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _too_large(path: Path) -> InvalidInput:
    return InvalidInput(f"{path} holds a number of more than 64 bits. Correct it.")


class TomlFile:
    """A parsed file whose errors name the line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        self._lines = text.split("\n")
        too_deep = InvalidInput(f"{path} nests more than {MAX_DEPTH} levels deep. Flatten it.")
        if _LONG_KEY.search(text):
            raise too_deep
        try:
            self.root: Table = tomllib.loads(text)
        except RecursionError:
            raise too_deep from None
        except tomllib.TOMLDecodeError as error:
            advice = 'Text needs quotes, as in cipher = "AES-256-GCM".'
            if re.search("[\u201c\u201d\u2018\u2019]", text):
                advice = "Use straight quotes."
            raise InvalidInput(f"{path} is not valid TOML: {error}. {advice}") from None
        except ValueError:  # Python refuses to read thousands of digits
            raise _too_large(path) from None
        level: list[Any] = [self.root]
        for _ in range(MAX_DEPTH):
            if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
                raise _too_large(path)
            level = [child for value in level for child in _children(value)]
        if level:
            raise too_deep

    def _line_of(self, key: str, table: str, occurrence: int) -> int | None:
        headers = [
            number
            for number, line in enumerate(self._lines)
            if re.match(rf"\s*\[+\s*{re.escape(table)}\s*\]", line.replace('"', ""), re.IGNORECASE)
        ]
        start = headers[occurrence] if occurrence < len(headers) else 0
        name = re.escape(key).replace("_", "[-_]")
        pattern = re.compile(rf"""(^|[\[{{,.])\s*["']?{name}["']?\s*[=\].]""", re.IGNORECASE)
        found = (n for n in range(start, len(self._lines)) if pattern.search(self._lines[n]))
        return next((number + 1 for number in found), None)

    @contextmanager
    def at(self, key: str, table: str = "", occurrence: int = 0) -> Iterator[None]:
        """Says where `key` stands, in any complaint that the block makes."""
        try:
            yield
        except InvalidInput as error:
            line = self._line_of(key, table, occurrence)
            place = f"{self.path}:{line}" if line else self.path
            raise InvalidInput(f"{place}: {error}") from None

    def named(self, given: Table, names: Collection[str], table: str = "") -> Table:
        """`given` with its keys in their plain spelling, each of which must be in `names`."""
        plain: Table = {}
        for key, value in given.items():
            with self.at(key, table):
                if _plain(key) not in names:
                    raise InvalidInput(
                        f"{key!r} does not belong here, where {', '.join(names)} can stand."
                        + nearest(key, names)
                    )
                if _plain(key) in plain:
                    raise InvalidInput(f"{_plain(key)} is given twice. Keep one.")
            plain[_plain(key)] = value
        return plain

    def table(self, value: object, name: str) -> Table:
        with self.at(name):
            if not isinstance(value, dict):
                raise InvalidInput(f"{name} should be a table: write [{name}] above its keys.")
        return value
