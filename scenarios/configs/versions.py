"""Says which directives each version of OpenVPN knows, refuses or ignores.

A series is a version such as 2.6. A directive's `first` is its first argument. It `has_stray_text`
if text follows its number, as in `mssfix 1300;`, and is `optional` if an OpenVPN that does not know
it skips it.
"""

import difflib
import re
from typing import NamedTuple

from scenarios.configs import openvpn3
from scenarios.configs.lines import Directive, checked, split_directives
from scenarios.errors import InvalidInput
from scenarios.released_directives import (
    ADDED,
    ARGUMENT_COUNTS,
    REMOVED,
    SECOND_ARGUMENT_ADDED,
    Release,
)


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return self.series if self.major == 3 else f"{self.series}.{self.patch}"

    @property
    def series(self) -> str:
        return "3" if self.major == 3 else f"{self.major}.{self.minor}"


# These are the last releases of the series whose source code the model follows. The one that a user
# most likely runs comes first.
KNOWN = (
    Version(2, 6, 22),
    Version(2, 7, 6),
    Version(2, 5, 11),
    Version(2, 4, 12),
    Version(2, 3, 18),
)
DEFAULT_VERSION = KNOWN[0]

OPENVPN3 = Version(3, 0, 0)  # This stands for every release of OpenVPN 3.
# Before this release, OpenVPN set the socket buffers to a default size of its own, and ignored
# sizes from OLD_BUFFER_LIMIT_BYTES up.
SYSTEM_BUFFERS_SINCE = (2, 3, 9)
OLD_BUFFER_LIMIT_BYTES = 1_000_000

# Each directive has the first release that checks its first argument, and then the lowest and the
# highest value that are allowed.
_BOUNDS: dict[str, tuple[Release, int, int]] = {
    "fragment": ((2, 6, 1), 68, 2**31 - 1),
    "mssfix": ((2, 7), 154, 65535),
    "replay-window": ((2, 3), 0, 65536),
    "shaper": ((2, 3), 100, 100_000_000),
    "tun-mtu-max": ((2, 7), 1600, 65536),
}


def running_version(text: str) -> Version:
    """Returns the version that a program gave for itself, such as 2.6.14 or 2.8_git."""
    numbers = re.match(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?", text)
    return Version(*(int(part or 0) for part in numbers.groups())) if numbers else DEFAULT_VERSION


def parse_version(text: str) -> Version:
    """Parses a version. A series alone, such as 2.5, stands for its last known release."""
    plain = re.sub(r"^(openvpn\s*)?v?", "", text.strip().lower())
    if re.fullmatch(r"3(\.(\d{1,3}|x)){0,2}|connect", plain):
        return OPENVPN3
    found = re.fullmatch(r"(\d\.\d)(?:\.(\d{1,3}))?", plain)
    for version in KNOWN:
        if found and found[1] == version.series:
            return version._replace(patch=int(found[2])) if found[2] else version
    raise InvalidInput(
        f"{text[:40]!r} is not a version of OpenVPN from 2.3 to 2.7. Give one such as 2.5 or "
        "2.6.14, which `openvpn --version` tells, or 3 for a client such as OpenVPN Connect."
    )


def _dotted(version: Release) -> str:
    return ".".join(map(str, version))


def why_unknown(found: Directive, version: Version) -> str | None:
    """Returns why this version does not know the directive or its second argument, or None."""
    name = found.name
    if version == OPENVPN3 and name in openvpn3.OWN:
        return None
    if name not in ARGUMENT_COUNTS:
        return "it has an unrecognised option"
    if version == OPENVPN3:
        return openvpn3.why_unknown(name)
    if name in ADDED and version < ADDED[name]:
        return f"{name} came with OpenVPN {_dotted(ADDED[name])}"
    if name in REMOVED and version >= REMOVED[name]:
        return f"{name} is gone from OpenVPN {_dotted(REMOVED[name])}"
    if found.arguments[1:] and version < (since := SECOND_ARGUMENT_ADDED.get(name, ())):
        return f"{name} takes one argument before OpenVPN {_dotted(since)}"
    return None


def why_value_refused(found: Directive, version: Version) -> str | None:
    """Returns why this version does not accept the directive's value, or None if it does."""
    if found.has_stray_text and version >= (2, 7):
        return f"OpenVPN {version.series} takes only a plain number for {found.name}"
    if found.name == "compress" and found.first == "migrate" and version < (2, 6):
        return "compress migrate came with OpenVPN 2.6"
    if found.name in ("data-ciphers", "ncp-ciphers"):
        if "DEFAULT" in found.first and version < (2, 7):
            return f"DEFAULT in {found.name} came with OpenVPN 2.7"
        if "?" in found.first and version < (2, 5, 9):
            return f"a ? in {found.name} came with OpenVPN 2.5.9"
    return None


def why_out_of_bounds(found: Directive, version: Version) -> str | None:
    """Returns why this version refuses the directive's number as too small or too large, or
    None."""
    if found.name not in _BOUNDS or not found.first or found.text_without_push == "mssfix 0":
        return None
    since, least, most = _BOUNDS[found.name]
    if version < since or least <= int(found.first) <= most:
        return None
    bound = f"under {least}" if int(found.first) < least else f"over {most}"
    return f"OpenVPN {version.series} refuses {found.name} {bound}"


def _parsed(line: str | Directive) -> Directive:
    return checked(list(split_directives([line], None)))[0] if isinstance(line, str) else line


def _suggestion(name: str) -> str:
    """Returns a hint to append to the message about an unknown directive.

    The unknown word could be a password, so the hint never quotes it, and names only a directive
    that is very similar.
    """
    if name in ARGUMENT_COUNTS:
        return ""
    close = difflib.get_close_matches(name[:64].replace("_", "-"), ARGUMENT_COUNTS, 1, 0.8)
    if close:
        return f", perhaps meant as {close[0]}"
    return "; if your build has added it, write `setenv opt` before it"


def refusal(line: str | Directive, version: Version) -> str | None:
    """Returns why this version would not start with the line in its config, or None."""
    if (found := _parsed(line)).pushed:
        return None  # A server sends a pushed directive without checking it.
    if version == OPENVPN3 and (refused := openvpn3.why_refused(found.name)):
        return refused
    if unknown := why_unknown(found, version):
        return None if found.optional else unknown + _suggestion(found.name)
    return why_value_refused(found, version) or why_out_of_bounds(found, version)


def always_sets_nodelay(version: Version) -> bool:
    return version >= (2, 7, 6)


def has_no_effect(line: str | Directive, version: Version) -> bool:
    """Returns whether this version accepts the line, but behaves the same without it."""
    found = _parsed(line)
    if found.name in ("fast-io", "comp-noadapt"):
        return version >= (2, 7)
    if found.name in ("socket-flags", "tcp-nodelay"):
        return always_sets_nodelay(version)
    if found.name in ("sndbuf", "rcvbuf"):
        is_over = version < SYSTEM_BUFFERS_SINCE and int(found.first) >= OLD_BUFFER_LIMIT_BYTES
        return is_over or int(found.first) == 0
    return False
