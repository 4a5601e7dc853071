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
MAX_DEPTH = 32  # This limits nested tables and arrays, and the parts of a dotted key.

# tomllib takes quadratic time over a key of very many parts, so such a key is refused first.
_LONG_KEY = re.compile(
    rf"""(\.[ \t]*+([\w-]++|"(\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)

Table = dict[str, Any]


def read_text(path: Path) -> str:
    """Returns the text of a small file."""
    return text_of(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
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
    return data


def text_of(data: bytes, path: str) -> str:
    """Decodes a file in UTF-8, Windows-1252, or UTF-16 with a BOM. `path` is for the error.

    Line ends become LF and non-breaking spaces become plain ones. A DOS end-of-file mark is
    dropped.
    """
    from bs4.dammit import UnicodeDammit  # It loads slowly, and most runs read no file.

    # Some tools append a one-byte newline or end-of-file mark, which makes UTF-16 undecodable.
    if len(data) % 2:
        data = re.sub(rb"[\n\x1a]\Z", b"", data)
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InvalidInput(f"{path} is not text. Check the path, or save it as UTF-8.")
    return re.sub(r"\r+\n?", "\n", text.removesuffix("\x1a")).replace("\xa0", " ")


def _standard_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _children(value: object) -> Iterable[object]:
    """Returns the values in a TOML table or array. Any other value has none."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _too_large(path: Path) -> InvalidInput:
    return InvalidInput(f"{path} holds a number of more than 64 bits. Correct it.")


class TomlFile:
    """A parsed TOML file that can add the line number to an error about one of its keys."""

    def __init__(self, path: Path) -> None:
        """Parses the file, and refuses one that nests too deeply or holds a number of over 64
        bits."""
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
        except ValueError:  # Python refuses to read thousands of digits.
            raise _too_large(path) from None
        level: list[Any] = [self.root]
        for _ in range(MAX_DEPTH):
            if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
                raise _too_large(path)
            level = [child for value in level for child in _children(value)]
        if level:
            raise too_deep

    def _line_of(self, key: str, table: str, occurrence: int) -> int | None:
        """Returns the number of the first line that sets `key`, searching from the header of
        `table`. `occurrence` picks among tables with that name. tomllib keeps no line numbers."""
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
        """Adds the file and the line of `key` to any InvalidInput that the block raises."""
        try:
            yield
        except InvalidInput as error:
            line = self._line_of(key, table, occurrence)
            place = f"{self.path}:{line}" if line else self.path
            raise InvalidInput(f"{place}: {error}") from None

    def named(self, given: Table, names: Collection[str], table: str = "") -> Table:
        """Returns `given` with its keys in their standard spelling. It refuses a key that is not in
        `names`."""
        plain: Table = {}
        for key, value in given.items():
            with self.at(key, table):
                if _standard_name(key) not in names:
                    raise InvalidInput(
                        f"{key!r} does not belong here, where {', '.join(names)} can stand."
                        + nearest(key, names)
                    )
                if _standard_name(key) in plain:
                    raise InvalidInput(f"{_standard_name(key)} is given twice. Keep one.")
            plain[_standard_name(key)] = value
        return plain

    def table(self, value: object, name: str) -> Table:
        """Returns `value`, and refuses it unless it is a table."""
        with self.at(name):
            if not isinstance(value, dict):
                raise InvalidInput(f"{name} should be a table: write [{name}] above its keys.")
        return value
