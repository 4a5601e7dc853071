"""Runs the commands of a build as an ordinary user, also when the lab itself runs as root.

Root's cache is usually closed to other users. So such a command gets a mount namespace of its own,
in which the cache appears at /mnt.
"""

import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from lab.controller import local
from lab.controller.local import Command, Completed
from lab.setup.cache import cache_root

_MOUNT_POINT = Path("/mnt")
_NOBODY = 65534
_AS_USER = """mount --bind "$1" /mnt && cd "$2" && user=$3 group=$4 && shift 4 &&
exec setpriv --reuid "$user" --regid "$group" --clear-groups --no-new-privs "$@"
"""


class Builder:
    """The user who builds: the lab's own, or for root the one who ran sudo, or else nobody."""

    def __init__(self) -> None:
        self._is_root = os.geteuid() == 0
        self.uid, self._gid = os.geteuid(), os.getegid()
        if self._is_root:
            self.uid = self._gid = _NOBODY
            asked = os.environ.get("SUDO_UID", "0")
            for user in (each for each in pwd.getpwall() if str(each.pw_uid) == asked != "0"):
                self.uid, self._gid = user.pw_uid, user.pw_gid

    def sees(self, path: Path) -> Path:
        """Returns the name that a path in the cache has for the builder's commands."""
        return _MOUNT_POINT / path.relative_to(cache_root()) if self._is_root else path

    def give(self, path: Path) -> None:
        if self._is_root:
            os.chown(path, self.uid, self._gid, follow_symlinks=False)

    def attempt(
        self, command: Command, seconds: float, cwd: Path, env: Mapping[str, str]
    ) -> Completed:
        """Runs a command with no other environment than `env` and the PATH, so that the user's
        LDFLAGS or MAKEFLAGS cannot make two builds differ."""
        settings = {"PATH": local.search_path(), "LC_ALL": "C", **env}
        command = ["env", "-i", *(f"{name}={value}" for name, value in settings.items()), *command]
        if not self._is_root:
            return local.attempt(command, seconds, cwd)
        for folder in (cache_root(), *cache_root().glob("[ts]*/")):  # trees and sysroots
            folder.chmod(folder.stat().st_mode | 0o011)
        place = cache_root(), self.sees(cwd), self.uid, self._gid
        return local.attempt(
            ["unshare", "--mount", "sh", "-c", _AS_USER, "sh", *place, *command], seconds
        )
