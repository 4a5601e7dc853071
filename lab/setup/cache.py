"""The user's cache of things that the lab builds or fetches."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from lab.errors import Unsupported

Kind = Literal["programs", "debug", "libraries", "sysroots", "images", "facts"]

_WAIT_SECONDS = 3600


def cache_root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(base) if base.startswith("/") else Path.home() / ".cache") / "ovpnlab"


def digest(inputs: Iterable[str | Path]) -> str:
    """Of texts, and of the contents of paths."""
    summed = hashlib.sha256()
    for item in inputs:
        summed.update(item.read_bytes() if isinstance(item, Path) else item.encode())
        summed.update(b"\0")
    return summed.hexdigest()[:16]


def cached(kind: Kind, name: str, make: Callable[[Path], None]) -> Path:
    """A folder that `make` fills once. It gets its name only when whole."""
    final = cache_root() / kind / name
    if final.is_dir():
        return final
    partial = final.with_name(f"{name}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with _lock_file(final).open("w") as lock:
            _wait_for(lock.fileno(), final)
            if not final.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                make(partial)
                partial.rename(final)
    except OSError as error:
        raise Unsupported(
            f"Cannot build {final}: {error}. Free some space, or point XDG_CACHE_HOME at a "
            "folder that you can write."
        ) from None
    return final


def _wait_for(lock: int, what: Path) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.2)
    raise Unsupported(f"Another ovpnlab has been building {what} for an hour. End it and retry.")


def discard(kind: Kind, name: str) -> int:
    """Removes an entry unless it is being built now, and returns the bytes freed."""
    entry, freed = cache_root() / kind / name, 0
    if not entry.exists() or entry.is_symlink():
        return 0
    with _lock_file(entry).open("w") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        freed = sum(path.lstat().st_blocks * 512 for path in (entry, *entry.rglob("*")))
        if entry.is_dir():
            # Renamed first, so that an interrupted removal leaves nothing that looks whole.
            partial = _lock_file(entry).with_suffix(".partial")
            shutil.rmtree(entry if partial.exists() else entry.rename(partial))
        else:
            entry.unlink(missing_ok=True)
    return freed


def sweep() -> int:
    return sum(
        discard(kind, entry.name)
        for kind in get_args(Kind)
        if not (cache_root() / kind).is_symlink()
        for entry in sorted((cache_root() / kind).glob("*"))
        if entry.suffix != ".lock"
    )


def _lock_file(entry: Path) -> Path:
    return entry.with_name(f"{entry.name.removesuffix('.partial')}.lock")
