"""Describes one end of a tunnel: its directives, and the OpenVPN version that reads them.

A directive is of the data path if it affects how the tunnel's data packets are handled. It is
`optional` if an OpenVPN that does not know it skips it. A directive's `connection` is the number of
its <connection> block, or 0 outside any.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from scenarios.configs import openvpn3
from scenarios.configs.lines import Directive, checked, split_directives
from scenarios.configs.quotable import QuotableFile
from scenarios.configs.versions import DEFAULT_VERSION, Version, why_unknown
from scenarios.scenario import Role

Form = Literal["openvpn", "openwrt", "network-manager"]


@dataclass(frozen=True)
class Side:
    role: Role
    version: Version
    directives: tuple[Directive, ...]
    path: Path | None = None
    # This is the format of the file that the directives came from.
    form: Form = "openvpn"
    is_version_told: bool = False  # The user named the version, so it is not an assumption.
    # This is set for a file in OpenVPN's own format, as it was before any change.
    quotable: QuotableFile | None = field(default=None, compare=False)

    @property
    def given(self) -> bool:
        """Returns whether this is the user's file, and not a stand-in for a missing one."""
        return self.path is not None

    @property
    def is_openvpn3(self) -> bool:
        return self.version.major == 3

    @cached_property
    def own(self) -> list[Directive]:
        """Returns the directives that this end obeys itself.

        That leaves out pushes, and the directives that its version skips.
        """
        return [
            found
            for found in self.directives
            if not found.pushed
            and not (found.optional and why_unknown(found, self.version))
            and not (self.is_openvpn3 and found.name in openvpn3.IGNORED)
        ]

    @property
    def pushes(self) -> list[Directive]:
        return [found for found in self.directives if found.pushed]

    def last(self, *names: str) -> Directive | None:
        """Returns the last directive that this end obeys with one of these names, or None."""
        return next((found for found in reversed(self.own) if found.name in names), None)

    def value(self, name: str) -> str:
        """Returns the first argument of the last directive of this name, or an empty string."""
        found = self.last(name)
        return found.first if found else ""

    def all(self, *names: str) -> list[Directive]:
        """Returns all directives with these names, including pushed ones."""
        return [found for found in self.directives if found.name in names]

    @property
    def in_server_mode(self) -> bool:
        """Returns whether the end runs in server mode, for many clients."""
        helper = self.last("server", "server-bridge", "server-ipv6")
        return bool(helper) or self.value("mode").lower() == "server"

    @property
    def pulls(self) -> bool:
        return bool(self.last("client", "pull"))

    @property
    def keying(self) -> Literal["tls", "static", "none"]:
        if self.in_server_mode or self.last("client", "tls-client", "tls-server"):
            return "tls"
        return "static" if self.last("secret") else "none"

    @property
    def device(self) -> Literal["tun", "tap"]:
        kind = self.value("dev-type") or self.value("dev")
        return "tap" if kind.lower().startswith("tap") else "tun"

    @property
    def digest(self) -> str:
        return self.value("auth") or "SHA1"

    @property
    def verb(self) -> int:
        text = self.value("verb")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 1

    @property
    def logs_each_packet(self) -> bool:
        return self.verb >= 5

    def compat_mode_is_before(self, *version: int) -> bool:
        """Returns whether `compat-mode` names a release before this one."""
        told = self.value("compat-mode")
        return bool(told) and (0, 0, 0) < tuple(map(int, told.split("."))) < version

    def at(self, version: Version) -> "Side":
        """Returns the same config as another version of OpenVPN would read it."""
        return replace(self, version=version)

    def edited(self, add: Iterable[str] = (), remove: Iterable[Directive | str] = ()) -> "Side":
        """Returns a copy with some directives removed and some lines added.

        `remove` holds directives, or names such as `comp-lzo` and `push comp-lzo`. New lines go
        above any <connection> block, because a block inherits only what comes before it.
        """
        gone = set(remove)
        kept = [
            found
            for found in self.directives
            if found not in gone and ("push " if found.pushed else "") + found.name not in gone
        ]
        added = [replace(found, line=0) for found in split_directives(list(add), None)]
        at = next((n for n, found in enumerate(kept) if found.connection), len(kept))
        # The first filter that matches decides, so a new one goes before the old ones.
        filters = [found for found in added if found.name == "pull-filter"] if kept else []
        others = [found for found in added if found not in filters]
        return replace(self, directives=checked([*filters, *kept[:at], *others, *kept[at:]]))

    def data_path_lines(self) -> list[str]:
        """Returns the data path's directives, as lines that are safe to give to an OpenVPN.

        The caller must add a device, a transport, a role and keys. If there are several
        <connection> blocks, only the first is used.
        """
        return [
            f"setenv opt {found.text}" if found.optional and not found.pushed else found.text
            for found in self.directives
            if found.is_of_data_path
            and found.connection < 2
            and found.name not in ("proto", "proto-force")
        ]


def side_from_text(text: str, role: Role, version: Version = DEFAULT_VERSION) -> Side:
    return Side(role, version, ()).edited(text.split("\n"))


class WouldNotStart(Exception):
    """OpenVPN would refuse to start with this config. The message says why, and at which line."""

    def __init__(self, found: Directive | None, why: str) -> None:
        super().__init__(f"{why} ({found.place})" if found and found.path else why)
