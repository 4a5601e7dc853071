"""Result folders. A file appears whole or not at all, and a result is never overwritten.

A report or an index is replaced only if `own_files` shows that the lab wrote it.
"""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from analysis.formats import own_files
from analysis.formats.outputs import OUTPUTS
from analysis.formats.own_files import Origin
from scenarios.errors import InvalidInput

RESULT = "result.json"
RAW = "raw"

_MAX_DOCUMENT_BYTES = 256 << 20
_SIGNS_OF_A_RESULT = (
    RAW,
    "report.html",
    *(f"{name}.json" for name in ("result", "profile", "probe", "compare", "matrix", "speed")),
    *(f"{name}.json" for name in ("negotiate", "advise", "capacity", "nightly", "plan")),
    *(f"{name}.{kind}" for name in ("client", "server", "profile") for kind in ("svg", "folded")),
)

_NOT_THE_LABS = {
    Origin.EDITED: "has been changed since the lab wrote it",
    Origin.LINK: "is a symbolic link",
    Origin.OTHER: "is not a file that the lab wrote",
}
_spared: ContextVar[list[str]] = ContextVar("spared")

M = TypeVar("M", bound=BaseModel)


class StoreError(Exception):
    """A file could not be written."""


class Damaged(Exception):
    """A stored file cannot be read. The message names it."""


def check_free(folder: Path) -> None:
    try:
        taken = [name for name in _SIGNS_OF_A_RESULT if os.path.lexists(folder / name)]
        standing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        usable = standing.is_dir() and os.access(standing, os.W_OK | os.X_OK)
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {folder}: {error.strerror}. Choose another --out."
        ) from None
    if taken:
        raise InvalidInput(
            f"{folder} already holds a result ({taken[0]}), and the lab overwrites none. "
            "Choose another --out."
        )
    if not usable:
        raise InvalidInput(f"{standing} is not a folder that you can write. Choose another --out.")


def _refusal(path: Path, why: str) -> str:
    return f"{path} {why}, so the lab does not replace it. Move it, or choose another --out."


def check_outputs(folder: Path, command: str) -> None:
    """Refuses a folder in which the command would have to replace something of the user's."""
    outputs = OUTPUTS[command]
    try:
        for path in _existing(folder, outputs.replaced):
            if why := _NOT_THE_LABS.get(own_files.origin_of(path)):
                raise InvalidInput(_refusal(path, why))
        for path in _existing(folder, outputs.new):
            check_free(folder)  # an earlier result is the likelier cause
            raise InvalidInput(_refusal(path, "is there already"))
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {error.filename}: {error.strerror}. Choose another --out."
        ) from None


def _existing(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    for pattern in patterns:
        # For a plain name, glob leaves out a link that leads nowhere.
        found = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
        yield from filter(os.path.lexists, found)
        above = (folder / pattern).parent
        if above != folder and os.path.lexists(above) and not above.is_dir():
            raise InvalidInput(_refusal(above, "is not a folder"))


@contextmanager
def sparing() -> Iterator[list[str]]:
    """A user's file can appear while a command measures. In this block `write` leaves such a file
    and goes on, so that the rest is saved. The list gets a sentence for each."""
    token = _spared.set([])
    try:
        yield _spared.get()
    finally:
        _spared.reset(token)


def numbered(name: str, attempt: int, separator: str = "-") -> str:
    """The first attempt gets the plain name."""
    return name if attempt == 1 else f"{name}{separator}{attempt}"


def claim(folder: Path | None, label: str) -> Path:
    """Makes a folder this run's. Of two runs that want the same one, only one gets it."""
    stamp = datetime.now().astimezone().strftime("%Y%m%d-%H%M%S")
    for attempt in range(1, 1000):
        chosen = folder or Path("results", numbered(f"{stamp}-{label}", attempt))
        if folder or not chosen.exists():
            check_free(chosen)
            try:
                (chosen / RAW).mkdir(parents=True)
            except FileExistsError:
                continue
            except OSError as error:
                raise InvalidInput(
                    f"Cannot make {chosen}: {error.strerror}. Choose another --out."
                ) from None
            return chosen
    raise InvalidInput("Found no free folder under results/. Choose one with --out.")


def _is_unfinished_view(folder: Path) -> bool:
    """A view that was killed has its page, but not yet its document."""
    origins = {own_files.origin_of(folder / f"{kind}.json") for kind in ("report", "history")}
    has_document = bool(origins - {Origin.ABSENT, Origin.OTHER, Origin.LINK})
    return not has_document and own_files.origin_of(folder / "report.html") is Origin.LAB


def claim_for_view(folder: Path | None, kind: str) -> Path:
    """For `report` and `history`, which measure nothing, and so may replace their own output."""
    if folder and ((folder / f"{kind}.json").is_file() or _is_unfinished_view(folder)):
        others = set(_SIGNS_OF_A_RESULT) - {
            "report.html",
            "client.svg",
            "server.svg",
            "profile.svg",
        }
        if not any(os.path.lexists(folder / name) for name in others):
            return folder
    chosen = claim(folder, kind)
    (chosen / RAW).rmdir()
    return chosen


def write(path: Path, text: str, replace: bool = False) -> None:
    """`replace` is for what can be rebuilt from results: reports and indexes."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(data := text.encode(errors="replace"))
            if path.suffix == ".json":
                file.flush()
                os.fsync(file.fileno())
        if replace:
            _replace_own(partial, path, data)
        else:
            _name_once(partial, path)
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. What was saved before is whole. Mend "
            "that; a matrix then resumes, and `ovpnlab report DIR` shows the finished trials of "
            "any command."
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace_own(partial: Path, path: Path, data: bytes) -> None:
    origin = own_files.origin_of(path)
    if why := _NOT_THE_LABS.get(origin):
        if (spared := _spared.get(None)) is None:
            raise InvalidInput(_refusal(path, why))
        spared.append(_refusal(path, why))
        return
    if origin is Origin.LIKELY_LAB and path.stat().st_size and path.read_bytes() != data:
        names = (path.with_name(numbered(f"{path.name}.old", attempt)) for attempt in count(1))
        # Renamed before the list names it, or after a kill it would count as edited.
        path.rename(next(name for name in names if not os.path.lexists(name)))
    own_files.record(path, data)
    partial.replace(path)


def _name_once(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError as error:
        # FAT and some network file systems have no hard links.
        if error.errno not in (errno.EPERM, errno.ENOTSUP) or os.path.lexists(path):
            raise
        partial.rename(path)


def to_json(document: BaseModel) -> str:
    return document.model_dump_json(indent=1) + "\n"


def save(path: Path, document: BaseModel, replace: bool = False) -> None:
    write(path, to_json(document), replace)


def finish(path: Path, document: BaseModel) -> None:
    """Saves a claimed folder's document, which holds the claim from then on."""
    try:
        save(path, document)
    finally:
        # If the command left nothing there. After a full disk, the folder is then free again.
        with suppress(OSError):
            (path.parent / RAW).rmdir()


def read_text(path: Path) -> str:
    try:
        if not path.is_file() and path.exists():
            raise Damaged(f"{path} is not a file")
        if path.stat().st_size > _MAX_DOCUMENT_BYTES:
            raise Damaged(f"{path} is over {_MAX_DOCUMENT_BYTES >> 20} MB")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}") from None
    except ValueError:  # also a name that no file can have
        raise Damaged(f"{path} is not a file of UTF-8 text") from None


def load(path: Path, model: type[M]) -> M:
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            raise Damaged(f"{path} has a format that this ovpnlab does not know; upgrade") from None
        where = ".".join(map(str, first["loc"]))
        raise Damaged(f"{path} is damaged: {where + ': ' if where else ''}{first['msg']}") from None
