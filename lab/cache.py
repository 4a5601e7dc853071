"""The user's cache of things that the lab builds or fetches."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from lab.errors import Unsupported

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


def cached(kind: str, name: str, make: Callable[[Path], None]) -> Path:
    """A folder that `make` fills once. It gets its name only when whole."""
    final = cache_root() / kind / name
    if final.is_dir():
        return final
    partial = final.with_name(f"{name}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with final.with_name(f"{name}.lock").open("w") as lock:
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
