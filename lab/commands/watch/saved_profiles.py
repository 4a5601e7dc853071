"""Saves the profiles that show a fault, and removes the oldest when they take too much room.

A profile is written in a hidden folder and then renamed, so it appears whole. Its folder has a list
of its files with their digests. Only a file that is on such a list, and unchanged, is ever removed.
"""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from datetime import UTC
from itertools import count
from pathlib import Path

from pydantic import RootModel

from analysis.formats import store
from analysis.formats.causes import CauseCode
from analysis.formats.profile_folder import SampledProcess
from analysis.views.reports.profile.profile_report import save_profiles

_LIST = ".ovpnlab-watch.json"
_Digests = RootModel[dict[str, str]]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def _remove(folder: Path) -> None:
    """Removes the lab's unchanged files, and the folders that are then empty."""
    digests = store.load(folder / _LIST, _Digests).root
    for path in _files_in(folder):
        if digests.get(str(path.relative_to(folder))) == _digest(path):
            path.unlink()
    (folder / _LIST).unlink()
    for each in (folder / "before", folder):
        with suppress(OSError):
            each.rmdir()


class SavedProfiles:
    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes

    def save(self, code: CauseCode, process: SampledProcess, before: SampledProcess | None) -> Path:
        """Saves a profile under a cause's name, and the earlier interval in its subfolder."""
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=self._folder))
        try:
            save_profiles(inner := partial / "profile", [process])
            if before:
                save_profiles(inner / "before", [before])
            digests = {str(path.relative_to(inner)): _digest(path) for path in _files_in(inner)}
            store.save(inner / _LIST, _Digests(digests))
            name = f"{process.profile.started_at.astimezone(UTC):%Y%m%d-%H%M%SZ}-{code}"
            places = (self._folder / store.numbered(name, attempt) for attempt in count(1))
            saved = inner.rename(next(place for place in places if not place.exists()))
        finally:
            shutil.rmtree(partial)
        self._make_room(saved)
        return saved

    def _make_room(self, newest: Path) -> None:
        """The newest profile always stays."""
        lists = sorted(self._folder.glob(f"*/{_LIST}"), reverse=True)
        others = [p.parent for p in lists if p.parent != newest and not p.parent.is_symlink()]
        used = 0
        for folder in (newest, *others):
            with suppress(OSError, store.Damaged):
                digests = store.load(folder / _LIST, _Digests).root
                own = (p for p in _files_in(folder) if str(p.relative_to(folder)) in digests)
                used += sum(path.stat().st_size for path in own)
                if used > self._most_bytes and folder != newest:
                    _remove(folder)
