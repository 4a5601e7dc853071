"""Reads and writes the files in result folders.

A file appears whole or not at all, and a result is never overwritten. A report or an index is
replaced only if `own_files` shows that the lab wrote it.

A command claims its folder before it measures, by making the subfolder `raw`, which then gets the
files of the single trials.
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
# A folder that has any of these names already holds a result.
_RESULT_FILE_NAMES = (
    RAW,
    "report.html",
    *(f"{name}.json" for name in ("result", "profile", "probe", "compare", "matrix", "speed")),
    *(f"{name}.json" for name in ("negotiate", "advise", "capacity", "nightly", "plan")),
    *(f"{name}.{kind}" for name in ("client", "server", "profile") for kind in ("svg", "folded")),
)

_WHY_NOT_REPLACEABLE = {
    Origin.EDITED: "has been changed since the lab wrote it",
    Origin.LINK: "is a symbolic link",
    Origin.OTHER: "is not a file that the lab wrote",
}
_skipped_files: ContextVar[list[str]] = ContextVar("spared")

M = TypeVar("M", bound=BaseModel)


class StoreError(Exception):
    """A file could not be written."""


class Damaged(Exception):
    """A stored file cannot be read. The message names it."""


def check_free(folder: Path) -> None:
    """Raises InvalidInput if the folder already holds a result, or cannot be written."""
    try:
        taken = [name for name in _RESULT_FILE_NAMES if os.path.lexists(folder / name)]
        nearest_existing = next(
            p for p in (folder, *folder.absolute().parents) if os.path.lexists(p)
        )
        usable = nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK | os.X_OK)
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
        raise InvalidInput(
            f"{nearest_existing} is not a folder that you can write. Choose another --out."
        )


def _refusal(path: Path, why: str) -> str:
    return f"{path} {why}, so the lab does not replace it. Move it, or choose another --out."


def check_outputs(folder: Path, command: str) -> None:
    """Raises InvalidInput if the command would have to replace a user's file in the folder.

    `OUTPUTS` lists the names that each command writes. Those under `replaced` may exist if the lab
    wrote them, and those under `new` must not exist at all.
    """
    outputs = OUTPUTS[command]
    try:
        for path in _existing(folder, outputs.replaced):
            if why := _WHY_NOT_REPLACEABLE.get(own_files.origin_of(path)):
                raise InvalidInput(_refusal(path, why))
        for path in _existing(folder, outputs.new):
            # An earlier result is the likelier cause, so its message goes first.
            check_free(folder)
            raise InvalidInput(_refusal(path, "is there already"))
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {error.filename}: {error.strerror}. Choose another --out."
        ) from None


def _existing(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    """Yields the existing paths that match the patterns.

    Raises InvalidInput if a file is in the place of one of their folders.
    """
    for pattern in patterns:
        # A plain name is not globbed, because glob would leave out a broken link.
        found = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
        yield from filter(os.path.lexists, found)
        above = (folder / pattern).parent
        if above != folder and os.path.lexists(above) and not above.is_dir():
            raise InvalidInput(_refusal(above, "is not a folder"))


@contextmanager
def skipping_users_files() -> Iterator[list[str]]:
    """Makes `write` skip a user's file instead of raising an error, inside this block.

    Such a file can appear while a command measures, and the rest should still be saved. The yielded
    list gets a sentence for each skipped file.
    """
    token = _skipped_files.set([])
    try:
        yield _skipped_files.get()
    finally:
        _skipped_files.reset(token)


def numbered(name: str, attempt: int, separator: str = "-") -> str:
    """Returns the name with the attempt's number added. The first attempt gets the plain name."""
    return name if attempt == 1 else f"{name}{separator}{attempt}"


def claim(folder: Path | None, label: str) -> Path:
    """Reserves a folder for this run, or a new one under results/ if none is given.

    Making its `raw` subfolder is the claim, so if two runs want the same folder, only one gets it.
    """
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
    """Tells whether a killed `report` or `history` left its page here, but no JSON document."""
    origins = {own_files.origin_of(folder / f"{kind}.json") for kind in ("report", "history")}
    has_document = bool(origins - {Origin.ABSENT, Origin.OTHER, Origin.LINK})
    return not has_document and own_files.origin_of(folder / "report.html") is Origin.LAB


def claim_for_view(folder: Path | None, kind: str) -> Path:
    """Reserves a folder for `report` or `history`.

    These commands measure nothing, so they may replace their own earlier output.
    """
    if folder and ((folder / f"{kind}.json").is_file() or _is_unfinished_view(folder)):
        others = set(_RESULT_FILE_NAMES) - {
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


def write(path: Path, contents: str | bytes, replace: bool = False) -> None:
    """Writes a file so that it appears whole or not at all.

    `replace` allows it to replace a file that the lab wrote. That is meant for reports and indexes,
    which can be rebuilt from results.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    data = contents.encode(errors="replace") if isinstance(contents, str) else contents
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(data)
            if path.suffix == ".json":
                file.flush()
                os.fsync(file.fileno())
        if replace:
            _replace_own(partial, path, data)
        else:
            _move_without_replacing(partial, path)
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
    """Moves a temporary file to `path`, unless a user's file is there.

    A file that is only probably the lab's is kept under another name.
    """
    origin = own_files.origin_of(path)
    # Inside `skipping_users_files`, a user's file is only noted. Elsewhere it is an error.
    if why := _WHY_NOT_REPLACEABLE.get(origin):
        if (skipped := _skipped_files.get(None)) is None:
            raise InvalidInput(_refusal(path, why))
        skipped.append(_refusal(path, why))
        return
    if origin is Origin.LIKELY_LAB and path.stat().st_size and path.read_bytes() != data:
        # The old file is renamed before its name is added to the list. Otherwise a kill between the
        # two would make it count as edited.
        _move_aside(path)
    own_files.record(path, data)
    partial.replace(path)


def _move_aside(path: Path) -> None:
    names = (path.with_name(numbered(f"{path.name}.old", attempt)) for attempt in count(1))
    path.rename(next(name for name in names if not os.path.lexists(name)))


def write_keeping_old(path: Path, data: bytes) -> None:
    """Makes sure that a file holds `data`. Other contents under its name are moved aside."""
    if path.exists():
        if path.read_bytes() == data:
            return
        _move_aside(path)
    write(path, data)


def _move_without_replacing(partial: Path, path: Path) -> None:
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
    """Saves the final document of a claimed folder.

    From then on, that marks the folder as taken.
    """
    try:
        save(path, document)
    finally:
        # This removes `raw` only if it is empty. So if a full disk let nothing be saved, the folder
        # is free again.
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
    # This also catches a name that no file can have.
    except ValueError:
        raise Damaged(f"{path} is not a file of UTF-8 text") from None


def load(path: Path, model: type[M]) -> M:
    """Reads a JSON file as `model`. Raises Damaged, with the first error, if it is not valid."""
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            raise Damaged(f"{path} has a format that this ovpnlab does not know; upgrade") from None
        where = ".".join(map(str, first["loc"]))
        raise Damaged(f"{path} is damaged: {where + ': ' if where else ''}{first['msg']}") from None
