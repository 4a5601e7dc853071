"""The user's cache of things that the lab builds or fetches.

An entry is one cached thing, usually a folder, under the folder of its kind.
"""

import fcntl
import hashlib
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from lab.controller.progress import Progress
from lab.errors import Unsupported
from scenarios.errors import BrokenBuild

Kind = Literal["programs", "debug", "names", "libraries", "sysroots", "images", "facts", "trees"]

_WAIT_SECONDS = 3600
_CHECKSUMS = ".checksums"
_IN_USE = ".in-use"
_checked: set[Path] = set()


def cache_root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(base) if base.startswith("/") else Path.home() / ".cache") / "ovpnlab"


def digest(inputs: Iterable[str | bytes | Path]) -> str:
    """Returns a short digest of the inputs. For a path, it uses the file's contents."""
    summed = hashlib.sha256()
    for item in inputs:
        contents = item.read_bytes() if isinstance(item, Path) else item
        summed.update(os.fsencode(contents))
        summed.update(b"\0")
    return summed.hexdigest()[:16]


def _checksums(folder: Path) -> str:
    """Returns a line for each file in the folder, with its CRC, its execute bit and its name."""
    lines = []
    for path in sorted(folder.rglob("*")):
        if path.name != _CHECKSUMS and path.is_file() and not path.is_symlink():
            summed = 0
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    summed = zlib.crc32(block, summed)
            runs = "x" if path.stat().st_mode & stat.S_IXUSR else "-"
            lines.append(f"{summed:08x} {runs} {str(path.relative_to(folder))!a}\n")
    return "".join(lines)


def _is_intact(entry: Path) -> bool:
    """Returns whether an entry matches its checksums. A run reads an intact entry only once."""
    if entry not in _checked or not entry.is_dir():
        try:
            if (entry / _CHECKSUMS).read_bytes() != _checksums(entry).encode():
                return False
        except OSError:
            return False
        _checked.add(entry)
    return True


def cached(kind: Kind, name: str, make: Callable[[Path], None]) -> Path:
    """Returns the folder of a cache entry, and calls `make` to fill it if it is missing or damaged.

    `make` works in a temporary folder, which gets the entry's name only when it is complete.
    """
    final = cache_root() / kind / name
    if _is_intact(final):
        return final
    partial = final.with_name(f"{name}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with _lock_file(final).open("w") as lock:
            _take_lock(lock.fileno(), final)
            if not _is_intact(final):
                shutil.rmtree(partial, ignore_errors=True)
                if (final / _CHECKSUMS).exists():
                    Progress().note(f"The cache's {final} is damaged, so it is made again.")
                if final.is_dir() and not final.is_symlink():
                    shutil.rmtree(final)
                final.unlink(missing_ok=True)
                partial.mkdir()
                make(partial)
                (partial / _CHECKSUMS).write_text(_checksums(partial))
                partial.rename(final)
    except OSError as error:
        raise Unsupported(
            f"Cannot build {final}: {error}. Free some space, or point XDG_CACHE_HOME at a "
            "folder that you can write."
        ) from None
    return final


@contextmanager
def working_folder(kind: Kind, name: str) -> Iterator[Path]:
    """Yields an entry that changes with each use, and keeps other processes out of it meanwhile.

    If the last user was interrupted, its files may be half written, so the entry starts empty.
    """
    entry = cache_root() / kind / name
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _lock_file(entry).open("w") as lock:
        _take_lock(lock.fileno(), entry)
        if (entry / _IN_USE).exists():
            shutil.rmtree(entry)
        entry.mkdir(exist_ok=True)
        (entry / _IN_USE).touch()
        try:
            yield entry
        except BrokenBuild:  # The compiler ended in good order, so its files are whole.
            (entry / _IN_USE).unlink()
            raise
        (entry / _IN_USE).unlink()


def _take_lock(lock: int, what: Path) -> None:
    """Takes an entry's lock, and waits up to an hour for another process to release it."""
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
            # It is renamed first, so that an interrupted removal leaves no half of an entry.
            partial = _lock_file(entry).with_suffix(".partial")
            shutil.rmtree(entry if partial.exists() else entry.rename(partial))
        else:
            entry.unlink(missing_ok=True)
    return freed


def sweep() -> int:
    """Removes every entry that is not being built now, and returns the bytes freed."""
    return sum(
        discard(kind, entry.name)
        for kind in get_args(Kind)
        if not (cache_root() / kind).is_symlink()
        for entry in sorted((cache_root() / kind).glob("*"))
        if entry.suffix != ".lock"
    )


def _lock_file(entry: Path) -> Path:
    return entry.with_name(f"{entry.name.removesuffix('.partial')}.lock")
