"""Reads OpenVPN's status file in any of its three versions, and works out who carries the load.

OpenVPN does not quote a comma in a user's name, so a name ends where the real address begins.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from analysis.formats.causes import User
from lab.machines.machine import Machine
from scenarios.errors import InvalidInput
from scenarios.text import printable
from scenarios.user_files import text_of

_MOST_BYTES = 16 << 20
_MOST_USERS = 100
_ATTEMPTS, _SECONDS_BETWEEN = 5, 0.05
_DATE = r"\d{4}-\d\d-\d\d [\d:]{8}|\w{3} \w{3} +\d+ [\d:]{8} \d{4}"
_UPDATED = re.compile(rf"(?im)^(?:Updated|TIME)[,\t]({_DATE})")
_REAL_ADDRESS = r"[\w.:\[\]%()-]*[.:][\w.:\[\]%()-]*"
_COUNTS = rf"(?P<received>\d{{1,20}})[,\t](?P<sent>\d{{1,20}})[,\t](?P<since>{_DATE})"
_VERSION_1 = re.compile(rf"(?P<name>.*),(?P<address>{_REAL_ADDRESS}),{_COUNTS}")
# The real address is followed by a virtual one and, from OpenVPN 2.4, by a virtual IPv6 one.
_VERSIONS_2_AND_3 = re.compile(
    rf"CLIENT_LIST[,\t](?P<name>.*?)[,\t](?P<address>{_REAL_ADDRESS})(?:[,\t][\w.:]*){{1,2}}"
    rf"[,\t]{_COUNTS}[,\t]\d+(?:[,\t](?P<login>[^,\t]*).*)?",
    re.IGNORECASE,
)
_LONGEST_LINE = 1000


class _CutShort(InvalidInput):
    """OpenVPN rewrites the file in place, so a reader may see only a part of it."""


@dataclass(frozen=True)
class Connection:
    name: str
    address: str
    since: datetime


@dataclass(frozen=True)
class Status:
    updated: datetime  # in the server's own time zone, like each connection's `since`
    bytes_moved: dict[Connection, int]


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return datetime.strptime(text, "%a %b %d %H:%M:%S %Y")


def parse_status(text: str, path: str) -> Status:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if lines and lines[0].lower() == "openvpn statistics":
        raise InvalidInput(f"{path} lists no users, since its OpenVPN is not a server. Omit it.")
    if lines and not re.match(r"(?i)OpenVPN CLIENT LIST|TITLE[,\t]", lines[0]):
        raise InvalidInput(
            f"{path} is not OpenVPN's status file. Give the file that its `status` line names."
        )
    if not (updated := _UPDATED.search("\n".join(lines))) or lines[-1].upper() != "END":
        raise _CutShort(f"{path} is empty or cut short. Wait until OpenVPN has written it again.")
    moved, is_version_1 = {}, not lines[0].upper().startswith("TITLE")
    rows = [line for line in lines if line.upper().startswith("CLIENT_LIST")]
    if is_version_1:
        ends = (n for n, line in enumerate(lines) if line.upper() == "ROUTING TABLE")
        rows = lines[3 : next(ends, -1)]
    try:
        for row in rows:
            pattern = _VERSION_1 if is_version_1 else _VERSIONS_2_AND_3
            if len(row) > _LONGEST_LINE or not (found := pattern.fullmatch(row)):
                raise ValueError
            name = found["name"]
            if name == "UNDEF":  # The server asks for no certificate.
                name = found.groupdict().get("login") or name
            connection = Connection(printable(name), found["address"], _moment(found["since"]))
            moved[connection] = int(found["received"]) + int(found["sent"])
        return Status(_moment(updated[1]), moved)
    except ValueError:
        raise InvalidInput(
            f"{path} has a line that OpenVPN would not write. Give the file that its `status` "
            "line names, unchanged."
        ) from None


def read_status(machine: Machine, roots: list[str], path: str) -> Status:
    """Reads the file under the first of `roots` that has it. `path` must be absolute."""
    for attempt in range(1, _ATTEMPTS + 1):
        copies = (machine.get(f"{root}{path}", limit=_MOST_BYTES + 1) for root in roots)
        if (data := next((each for each in copies if each is not None), None)) is None:
            raise InvalidInput(f"Cannot read {path} on {machine.name}. Check the path.")
        if len(data) > _MOST_BYTES:
            raise InvalidInput(f"{path} is over {_MOST_BYTES >> 20} MB. Check the path.")
        try:
            return parse_status(text_of(data, path), path)
        except _CutShort:
            if attempt == _ATTEMPTS:
                raise
            time.sleep(_SECONDS_BETWEEN)
    raise AssertionError


def users_between(before: Status, after: Status) -> tuple[list[User], float | None]:
    """Returns the busiest users, and the seconds that their rates cover.

    OpenVPN rewrites the file once a minute by default. If it has not done so between the two
    readings, the seconds are None, and each rate is the mean since that user connected.
    """
    seconds, rates = (after.updated - before.updated).total_seconds(), Counter[str]()
    for connection, moved in after.bytes_moved.items():
        if seconds > 0:
            earlier = before.bytes_moved.get(connection, 0)
            rates[connection.name] += round(max(moved - earlier, 0) * 8 / seconds)
        else:
            connected = max((after.updated - connection.since).total_seconds(), 1)
            rates[connection.name] += round(moved * 8 / connected)
    users = [
        User(name=name, mbps=rate / 1e6, share=rate / max(rates.total(), 1))
        for name, rate in rates.most_common(_MOST_USERS)
    ]
    return users, seconds if seconds > 0 else None


class UserCounter:
    """Reads a status file as it is made, and again whenever it is asked for the users."""

    def __init__(self, machine: Machine, pids: Sequence[int], path: str) -> None:
        """The path may be one of the machine's, or one inside the container of a PID."""
        if machine.remote and not path.startswith("/"):
            raise InvalidInput(f"--status needs the whole path of the file on {machine.name}.")
        # The supervisor hides the machine's /run from itself, and status files are often there.
        self._own_pid = 1 if machine.remote else os.getpid()
        # Under /proc/PID/root, the usual link from /var/run would lead to that hidden /run.
        self._machine, self._path = (
            machine,
            re.sub("^/var/run/", "/run/", str(Path(path).absolute())),
        )
        self._last = self._read(pids)

    def _read(self, pids: Sequence[int]) -> Status:
        roots = [f"/proc/{pid}/root" for pid in (self._own_pid, *pids)]
        return read_status(self._machine, roots, self._path)

    def since_last_reading(self, pids: Sequence[int]) -> tuple[list[User], float | None]:
        """If the file can no longer be read, as after its server ended, the last reading stands."""
        before = self._last
        with suppress(InvalidInput):
            self._last = self._read(pids)
        return users_between(before, self._last)
