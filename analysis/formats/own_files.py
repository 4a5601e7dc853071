"""Tells the reports and indexes that the lab wrote, which it may replace, from a user's files.

Each folder has a hidden list with the SHA-256 of every replaceable file that the lab put there.
A digest is added before its file appears, so a killed command leaves no file that is not listed.
"""

import hashlib
import os
import re
import stat
from enum import Enum, auto
from pathlib import Path

LIST = ".ovpnlab-files"

_CSV_STARTS = (
    "cell,status,reason,unit,median,",
    "series,machine,name,command,started_at,",
    "clients,throughput_mbps,server_busy,",
    "arm,name,file,inferred,role,",
)
# These patterns match how each kind of the lab's files begins and ends. They are for folders that
# have no list, because release 0.1 wrote them or because a copy left out hidden files.
_PATTERNS = {
    ".html": r"<!DOCTYPE html>\n.{,2000} · ovpnlab</title>.*</html>\s*",
    ".svg": r"\s*<\?xml [^>]*>\s*<svg [^\n]* data-flame='.*</svg>\s*",
    ".csv": rf"(?:{'|'.join(_CSV_STARTS)}).*\r\n",
    ".json": r'\{\n "format": \d+,\n "(?:started_at|cautions)[^\n]*(?:\n [^\n]*)*+(?:\n\}\n|\n)?',
    ".speedscope.json": r'\{"\$schema":"[^"]*","exporter":"ovpnlab",.*\}\n',
    ".pprof": r"\x1f.{8,9}ovpnlab\0.*",
    ".txt": r".*\nMeasured by ovpnlab [^\n]*\n",
    ".js": r"// A part of an ovpnlab report\n.*",
    ".xml": r"<\?xml [^>]*>\n<testsuites>\n  <testsuite errors=.*</testsuites>\n",
    ".folded": r"(?:cpu\d+;[^\n]* \d+\n)+",
    ".steps": r"(?:(?:-|\d+:\d+(?: \d+:\d+)*)\n)+",
    ".md": "|".join(
        [
            r"# .*\n- This report is by ovpnlab [^\n]*\n"
            r"(?:\n## To repeat it\n\n(?:```\n[^`]*```\n|(?:- [^\n]*\n)+))?",
            r"# [^\n]*\n\n(?:- [^\n]*\n)*\n\| Cell \| Result \| 95% interval [^\n]*\n"
            r"(?:\|[^\n]*\n)+",
            r"# History\n\n- [\d,]+ results in [\d,]+ series: [^\n]*\n(?:- [^\n]*\n)*\n",
        ]
    ),
}
_LARGEST_UNLISTED_BYTES = 256 << 20


class Origin(Enum):
    ABSENT = auto()
    LAB = auto()  # The file is byte for byte what the lab wrote.
    # The file only looks like the lab's, or it is the lab's and cut short. A copy must be kept.
    LIKELY_LAB = auto()
    EDITED = auto()  # The lab wrote a file with this name, but the contents have changed since.
    LINK = auto()
    OTHER = auto()


def _open_list(folder: Path, flags: int) -> int:
    return os.open(folder / LIST, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def _listed_digests(path: Path) -> set[str]:
    """Returns the digest of every version of this file that the lab has written."""
    try:
        with os.fdopen(_open_list(path.parent, os.O_RDONLY), errors="replace") as file:
            entries = [line.rstrip("\r\n").partition("  ") for line in file]
    except FileNotFoundError:
        return set()
    return {digest for digest, _, name in entries if name == path.name}


def record(path: Path, data: bytes) -> None:
    """Lists `data` as what the lab is about to write at `path`."""
    if (digest := hashlib.sha256(data).hexdigest()) in _listed_digests(path):
        return
    with os.fdopen(_open_list(path.parent, os.O_RDWR | os.O_CREAT | os.O_APPEND), "ab") as file:
        # A full disk may have cut the last line short.
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * bool(torn) + f"{digest}  {path.name}\n".encode())
        if os.path.lexists(path):
            file.flush()
            os.fsync(file.fileno())


def _looks_like_the_labs(path: Path, data: bytes) -> bool:
    pattern = _PATTERNS.get("".join(path.suffixes)) or _PATTERNS.get(path.suffix)
    return bool(pattern and re.fullmatch(pattern, data.decode(errors="replace"), re.DOTALL))


def _is_cut_short(path: Path, data: bytes) -> bool:
    """Returns whether the file is empty, or is the lab's JSON without its end. A power cut can do
    that, so it does not count as an edit."""
    if path.suffixes == [".json"] and _looks_like_the_labs(path, data):
        return not data.endswith(b"\n}\n")
    return not data


def origin_of(path: Path) -> Origin:
    """Returns who wrote the file, which decides whether the lab may replace it."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return Origin.ABSENT
    if not stat.S_ISREG(found.st_mode):
        return Origin.LINK if stat.S_ISLNK(found.st_mode) else Origin.OTHER
    if listed := _listed_digests(path):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() in listed:
                return Origin.LAB
    if found.st_size > _LARGEST_UNLISTED_BYTES:
        return Origin.EDITED if listed else Origin.OTHER
    data = path.read_bytes()
    if listed:
        return Origin.LIKELY_LAB if _is_cut_short(path, data) else Origin.EDITED
    return Origin.LIKELY_LAB if _looks_like_the_labs(path, data) else Origin.OTHER
