"""Caches on disk what was computed about one build of a program or library, for later runs."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _version() -> int:
    """Returns a checksum of the analysis code, so that results of older code are never used."""
    here = Path(__file__).parent
    summed = 0
    for path in sorted([*here.glob("*.py"), *here.with_name("machine_code").glob("*.py")]):
        summed = zlib.crc32(path.read_bytes(), summed)
    return summed


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data, _version()).to_bytes(4, "little")


class BuildMemo:
    """Stores named parts for one build. A missing, damaged or unwritable part is recomputed."""

    def __init__(self, folder: Path | None, build_id: str | None) -> None:
        self._stem = folder / build_id if folder and build_id else None

    def read(self, part: str) -> bytes | None:
        """Returns the stored part, or None if it is missing, damaged or from other analysis
        code."""
        with suppress(OSError):
            data = self._stem.with_suffix(f".{part}").read_bytes() if self._stem else b""
            if data[:4] == _checksum(data[4:]):
                return data[4:]
        return None

    def write(self, part: str, data: bytes) -> None:
        """Stores the part after its checksum. It renames a temporary file, so that no other run
        reads half of it."""
        if not self._stem:
            return
        partial = self._stem.with_suffix(f".{part}.{os.getpid()}")
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(data) + data)
            partial.replace(self._stem.with_suffix(f".{part}"))
        except OSError:
            with suppress(OSError):
                partial.unlink()

    def remembered(self, part: str, work_out: Callable[[], bytes]) -> bytes:
        """Returns the cached part, or computes it with `work_out` and stores it."""
        if (data := self.read(part)) is None:
            self.write(part, data := work_out())
        return data
