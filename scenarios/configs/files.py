"""Reads the user's config files, and works out each file's format, role and OpenVPN version.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. Its `form` is the file's format, and its `keying` is `tls`, `static` or `none`. A directive
is `optional` if an OpenVPN that does not know it skips it. A directive's `connection` is the number
of its <connection> block, or 0 outside any.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scenarios.configs import network_manager, openwrt, other_forms
from scenarios.configs.lines import Directive, checked, marked_optional, split_directives
from scenarios.configs.names import SIGNS_OF_A_CONFIG, is_known
from scenarios.configs.quotable import quotable
from scenarios.configs.side import Form, Side
from scenarios.configs.versions import (
    DEFAULT_VERSION,
    KNOWN,
    Version,
    why_unknown,
    why_value_refused,
)
from scenarios.errors import InvalidInput
from scenarios.scenario import Role, peer_of
from scenarios.user_files import read_bytes, text_of

MOST_DIRECTIVES = 10_000
MOST_FILTERS = 100


@dataclass(frozen=True)
class ConfigFile:
    side: Side  # Its version is still DEFAULT_VERSION.
    notes: list[str] = field(default_factory=list)
    # These are the names of all OpenVPN instances in an OpenWrt file.
    instances: list[str] = field(default_factory=list)


def _check_is_config(path: Path, text: str, directives: Sequence[Directive]) -> None:
    """Raises InvalidInput if the text does not look like an OpenVPN config, or is too large."""
    unknown = [found for found in directives if not is_known(found.name)]
    has_sign = any(found.name in SIGNS_OF_A_CONFIG and not found.pushed for found in directives)
    if not has_sign or 2 * len(unknown) > len(directives):
        other_forms.refuse_fragment(path, text)
        where = f":{unknown[0].line}" if unknown else ""
        raise InvalidInput(
            f"{path}{where}: this is not an OpenVPN config, which has lines such as `dev tun` "
            "and `remote` or `server`. Give a client's .ovpn or a server's .conf."
        )
    filters = sum(found.name == "pull-filter" for found in directives)
    if len(directives) > MOST_DIRECTIVES or filters > MOST_FILTERS:
        raise InvalidInput(
            f"{path} has over {MOST_DIRECTIVES:,} directives, or over {MOST_FILTERS} filters. "
            "Give a copy without its routes."
        )


def _plain_directives(path: Path, text: str) -> list[Directive]:
    """Returns the directives of a file in OpenVPN's own format.

    The text is checked for other formats, such as a log or a template, only if OpenVPN could not
    read it.
    """
    try:
        directives = list(marked_optional(list(split_directives(text.split("\n"), path))))
    except InvalidInput:
        other_forms.refuse_other_form(path, text)
        raise
    has_placeholders = any(
        found.first.startswith("{{") and found.name != "echo" for found in directives
    )
    if has_placeholders or not all(is_known(x.name) or x.optional or x.pushed for x in directives):
        other_forms.refuse_other_form(path, text)
    return directives


def _role(side: Side) -> Role:
    """Returns the role that the directives show. Without TLS, the end that dials a `remote` is the
    client, unless it has `proto tcp-server`."""
    if side.in_server_mode or side.last("tls-server"):
        return "server"
    if side.last("client", "tls-client"):
        return "client"
    return "client" if side.last("remote") and "server" not in side.value("proto") else "server"


def _with_included_role(side: Side, notes: list[str]) -> Side:
    """Adds a guess at the role's directives, if they seem to be in an included file.

    A config that shares directives with others may leave its role to the file that `config` names.
    The lab never opens that file, so the guess is appended to `notes`.
    """
    found = side.last("config")
    if not found or side.form != "openvpn" or side.keying != "none":
        return side
    if not side.last("ifconfig"):
        lines = ["client"] if side.last("remote") else ["mode server", "tls-server"]
    elif side.last("ca", "cert", "key", "peer-fingerprint", "pkcs12"):
        lines = ["tls-client" if side.last("remote") else "tls-server"]
    else:
        lines = ["secret"]
    notes.append(f"{side.path}:{found.line}: the unread file is taken to have `{lines[0]}`.")
    return side.edited(lines)


def read_file(path: Path, instance: str | None = None) -> ConfigFile:
    """Reads a config in the format of OpenVPN, OpenWrt or NetworkManager.

    `instance` chooses among the tunnels in an OpenWrt file.
    """
    text = text_of(data := read_bytes(path), str(path))
    lines, notes, instances = text.split("\n"), list[str](), list[str]()
    form: Form
    if openwrt.SIGN.search(text):
        form, instances = "openwrt", openwrt.instance_names(lines, path)
        directives, notes = openwrt.read(lines, path, instance)
    elif network_manager.SIGN.search(text):
        form = "network-manager"
        directives, notes = network_manager.read(lines, path)
    else:
        form, directives = "openvpn", _plain_directives(path, text)
    _check_is_config(path, text, directives)
    # OpenWrt and NetworkManager keep settings of their own among OpenVPN's.
    if form != "openvpn":
        directives = [x if is_known(x.name) else replace(x, optional=True) for x in directives]
    side = Side("client", DEFAULT_VERSION, checked(directives), path, form)
    if form == "openvpn":
        side = replace(side, quotable=quotable(data, side.directives))
    side = _with_included_role(side, notes)
    return ConfigFile(replace(side, role=_role(side)), notes, instances)


def by_role(sides: Sequence[Side]) -> dict[Role, Side]:
    """Returns the sides by role. Raises InvalidInput unless each has a different role."""
    if len(sides) == 2 and sides[0].role == sides[1].role and sides[0].keying != "tls":
        # Without TLS either peer may open the connection, so both files can look alike.
        sides = [sides[0], replace(sides[1], role=peer_of(sides[1].role))]
    if not sides or len({side.role for side in sides}) != len(sides):
        raise InvalidInput("Give one config, or one client's and one server's.")
    return {side.role: side for side in sides}


def first_unsupported_directive(side: Side, version: Version) -> Directive | None:
    """Returns the first directive that shows that the file is not for this version, or None."""
    for found in side.at(version).own:
        if is_known(found.name) and (
            why_unknown(found, version) or why_value_refused(found, version)
        ):
            return found
    # Only from 2.7 on can a server listen on several sockets, each with a `local` line.
    sockets = [found for found in side.all("local") if not found.connection]
    return sockets[1] if side.in_server_mode and sockets[1:] and version < (2, 7) else None


def likeliest_version(sides: Sequence[Side]) -> Version | None:
    """Returns the likeliest version that knows every directive of all the sides, or None."""
    return next(
        (v for v in KNOWN if not any(first_unsupported_directive(side, v) for side in sides)), None
    )
