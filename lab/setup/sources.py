"""Reads the OpenVPN source that the key `openvpn` names. It never writes to a checkout."""

import os
import re
import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab.controller import local
from lab.errors import quote
from lab.setup import openvpn_builds, packages
from lab.setup.cache import digest
from scenarios.builds import DEBIAN_SOURCE, WantedBuild
from scenarios.errors import InvalidInput

_MAIN_FILE = "src/openvpn/openvpn.c"
_CODE = re.compile(r"(src|include)/.*\.(c|h|S|s|def|inc)")
_BUILD_RULES = re.compile(r".*\.(ac|am|in|m4|inc|mk)|.*/Makefile\.plugins")
# autoreconf and configure write these, and the lab's own build makes them again.
_GENERATED = re.compile(
    r"(.*/)?(Makefile\.in|config\.h\.in|aclocal\.m4|libtool\.m4|lt[\w~]+\.m4|openvpn-plugin\.h)"
)
_MOST_FILES, _MOST_BYTES = 5000, 100 << 20
_MOST_FOLDERS = 20_000


@dataclass(frozen=True)
class Snapshot:
    """The files that a build reads, by their paths from the top of the source."""

    files: Mapping[str, bytes]
    commit: str | None = None
    edited: bool = False

    @property
    def digest(self) -> str:
        return digest(part for name in sorted(self.files) for part in (name, self.files[name]))

    @property
    def rules_digest(self) -> str:
        """Returns a digest of the files whose change makes `configure` run again."""
        names = [name for name in sorted(self.files) if not _CODE.fullmatch(name)]
        return digest(part for name in names for part in (name, self.files[name]))


def _is_read_by_a_build(name: str) -> bool:
    is_wanted = _CODE.fullmatch(name) or _BUILD_RULES.fullmatch(name)
    is_hidden = any(part.startswith(".") for part in name.split("/"))
    return bool(is_wanted) and not (is_hidden or _GENERATED.fullmatch(name))


def _too_large(folder: Path) -> InvalidInput:
    return InvalidInput(
        f"{folder} is far larger than OpenVPN's source: the lab reads at most {_MOST_FOLDERS:,} "
        f"folders, {_MOST_FILES:,} source files and {_MOST_BYTES >> 20} MB. Move the rest away."
    )


def _files_in(folder: Path) -> dict[str, bytes]:
    files, size = {}, 0
    for count, (place, below, names) in enumerate(os.walk(folder)):
        below[:] = [name for name in below if not name.startswith(".") and name != "results"]
        for path in (Path(place, name) for name in names):
            if _is_read_by_a_build(name := str(path.relative_to(folder))) and path.is_file():
                if (size := size + path.stat().st_size) > _MOST_BYTES:
                    raise _too_large(folder)
                files[name] = path.read_bytes()
        if count > _MOST_FOLDERS or len(files) > _MOST_FILES:
            raise _too_large(folder)
    return files


def _git(folder: Path, *words: str | Path) -> local.Completed:
    """Runs git on the folder, whatever repository a hook or `git bisect run` has chosen."""
    unset = [
        word for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE") for word in ("-u", name)
    ]
    return local.attempt(["env", *unset, "git", "-C", folder, *words], 120)


def _at_revision(folder: Path, revision: str) -> Snapshot:
    """Returns the files of a commit. Raises InvalidInput if git does not know it."""
    found = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if found.code:
        raise InvalidInput(
            f"git finds no commit {revision!r} in {folder}:{quote(found.stderr, 6)}\n"
            "Give a branch, a tag or a commit of that checkout after the @."
        )
    commit = found.stdout.strip()
    with tempfile.NamedTemporaryFile(suffix=".tar") as file:
        if (done := _git(folder, "archive", "-o", file.name, commit)).code:
            raise InvalidInput(f"git cannot read {revision} in {folder}:{quote(done.stderr)}")
        with tarfile.open(file.name) as archive:
            members = [each for each in archive if _is_read_by_a_build(each.name) and each.isfile()]
            if len(members) > _MOST_FILES or sum(each.size for each in members) > _MOST_BYTES:
                raise _too_large(folder)
            opened = {each.name: archive.extractfile(each) for each in members}
            return Snapshot({name: own.read() for name, own in opened.items() if own}, commit)


@dataclass(frozen=True)
class Source:
    """A folder as it is now, or one revision of it if it is a git checkout."""

    folder: Path
    revision: str | None = None

    def snapshot(self) -> Snapshot:
        try:
            found = self._read()
        except OSError as error:
            raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.") from None
        if _MAIN_FILE not in found.files or "configure.ac" not in found.files:
            where = f"{self.folder} at {self.revision}" if self.revision else str(self.folder)
            raise InvalidInput(
                f"{where} is not OpenVPN's source: it lacks configure.ac or {_MAIN_FILE}. Give the "
                "top folder of a checkout or of a release, or the path of a program."
            )
        return found

    def _read(self) -> Snapshot:
        if self.revision is not None:
            packages.ensure_programs({"git": "git"})
            return _at_revision(self.folder, self.revision)
        if not (self.folder / _MAIN_FILE).is_file():
            return Snapshot({})
        files = _files_in(self.folder)
        with suppress(InvalidInput):  # It is not in git.
            if _MAIN_FILE in (head := _at_revision(self.folder, "HEAD")).files:
                return Snapshot(files, head.commit, edited=files != head.files)
        return Snapshot(files)


def source_of(wanted: WantedBuild) -> Source | None:
    """Returns the source that a build names, or None if it names a program.

    A folder's name and a revision may both hold an @, so the longest folder that exists wins.
    """
    if wanted.kind != "program":
        return None
    if wanted.text.startswith(DEBIAN_SOURCE):
        if not re.fullmatch(
            r"[a-z]+(-backports)?", suite := wanted.text.removeprefix(DEBIAN_SOURCE)
        ):
            raise InvalidInput(f"{wanted.text} names no suite of Debian. Try debian:trixie.")
        return Source(openvpn_builds.debian_source(suite))
    text = os.path.expanduser(wanted.text)  # noqa: PTH111  Path's own raises for an unknown user.
    if os.path.lexists(text):
        return Source(Path(text).resolve()) if Path(text).is_dir() else None
    for at in reversed([found.start() for found in re.finditer("@", text)]):
        if at and os.path.isdir(text[:at]):  # noqa: PTH112  Path's own raises for a long name.
            return Source(Path(text[:at]).resolve(), text[at + 1 :])
    return None
