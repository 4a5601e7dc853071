"""Stores what a page has no room for in scripts beside it, which it loads on demand.

They are scripts because a page that is opened from a disk may load a script, but may fetch no other
file.
"""

import json
import zlib
from contextlib import suppress
from pathlib import Path

from analysis.formats import own_files, store

_FOLDER = "report-parts"
_FIRST_LINE = "// A part of an ovpnlab report\n"
_PART_BYTES = 1 << 20


class PageParts:
    def __init__(self, page_folder: Path) -> None:
        self._folder = page_folder / _FOLDER
        self._written: set[Path] = set()
        self._texts: dict[str, str] = {}

    def add(self, name: str, text: str) -> str:
        """Returns the address by which the page's `loadPart` finds this text."""
        # The checksum keeps a page from showing the parts of another report.
        checksum = zlib.crc32(text.encode(errors="replace"))
        address = f"{_FOLDER}/{len(self._written) + 1}.js#{name}-{checksum:x}"
        self._texts[address] = text
        if sum(map(len, self._texts.values())) > _PART_BYTES:
            self._write()
        return address

    def _write(self) -> None:
        path = self._folder / f"{len(self._written) + 1}.js"
        script = f"{_FIRST_LINE}Object.assign(parts, {json.dumps(self._texts)});\n"
        store.write(path, script, replace=True)
        self._written.add(path)
        self._texts = {}

    def finish(self) -> None:
        """Writes the last part, and removes those that an earlier, larger report left."""
        if self._texts:
            self._write()
        for path in {*self._folder.glob("*.js")} - self._written:
            with suppress(OSError):
                if own_files.origin_of(path) is own_files.Origin.LAB:
                    path.unlink()
