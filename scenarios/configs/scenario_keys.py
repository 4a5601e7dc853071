"""Derives the scenario keys that give the lab's tunnel the same data path as the user's configs.

The data path is how the tunnel's data packets are handled. Tuning directives are those that the lab
passes on to its own OpenVPN, such as `sndbuf`.

A side is one end's config, with the OpenVPN version that reads it. A side is `given` if it is the
user's file, and not a stand-in that the lab made up for a missing one. `found` is the predicted
connection, and its `ends` hold each end's settings after the server's pushes. There, `options` are
the directives in effect, `entry` is the remote or socket in use, and `compressor` is the
compression state with the `line` that set it. Framing is the marker that compression adds to
packets; `bare` framing, as with `stub-v2`, leaves them unchanged.
"""

from collections.abc import Mapping
from typing import Any

from scenarios import ciphers
from scenarios.configs import compression, sizes
from scenarios.configs.connection import ConnectedEnd, Connection
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.configs.versions import always_sets_nodelay, has_no_effect
from scenarios.directives import TUNING
from scenarios.parse import parse_value
from scenarios.scenario import ROLES, Role, peer_of

# These directives are not copied from the config. The functions below derive them.
_DERIVED = (*compression.NAMES, "mssfix", "socket-flags", "tcp-nodelay")


def _compression_lines(side: Side, end: ConnectedEnd, peer: ConnectedEnd) -> list[str]:
    """Returns the directives that make the lab's OpenVPN compress and frame as this end does."""
    own, allowed = end.compressor, side.last("allow-compression")
    lines = [allowed.text_without_push] if allowed and side.given else []
    if own.sends_compressed:
        # Before 2.5, OpenVPN compressed what it sent without this directive.
        lines = ["allow-compression yes"]
    elif lines == ["allow-compression yes"] and side.version >= (2, 7):
        lines = ["allow-compression asym"]
    if {end.compression, peer.compression} <= {"none", "stub-v2"}:
        makes_no_difference = "none" in (end.compression, peer.compression)
        return lines if makes_no_difference else [*lines, "compress stub-v2"]
    if own.line and own.algorithm != "none":
        lines.append(own.line.text_without_push)
    else:
        # The lab needs a compression directive at both ends, and stub-v2 changes no packet.
        theirs = peer.compressor
        is_bare = theirs.framing == "bare" and not theirs.sends_compressed
        lines.append(
            "compress stub-v2" if is_bare or not theirs.line else theirs.line.text_without_push
        )
    if "comp-noadapt" in end.options and own.algorithm == "lzo":
        lines.append("comp-noadapt")
    return lines


def _mssfix_lines(side: Side, end: ConnectedEnd, tun_mtu: int) -> list[str]:
    """Returns the end's `mssfix` directive, or none if the lab's default has the same effect.

    The lab uses one MTU for both ends, from which its OpenVPN may derive another default than the
    user's does.
    """
    written = end.options.get("mssfix")
    if written and written.text_without_push == end.mssfix:
        return [end.mssfix]
    size = int(end.mssfix.split()[1])
    is_unlimited = size == 0 or (end.mssfix.endswith("fixed") and size >= tun_mtu)
    if end.entry.size("fragment"):
        is_default = side.version >= (2, 6) or size == end.entry.size("fragment")
    elif tun_mtu == sizes.DEFAULT_MTU:
        makes_no_difference = end.entry.proto == "tcp" and end.mssfix == sizes.OLD_DEFAULT_MSSFIX
        is_default = makes_no_difference or end.mssfix == sizes.DEFAULT_MSSFIX
    else:
        # No overhead is as large as 150 bytes.
        is_default = is_unlimited or size >= tun_mtu + 150
    return [] if is_default else [end.mssfix]


def _directives(role: Role, side: Side, found: Connection, tun_mtu: int) -> tuple[str, ...]:
    """Returns the tuning directives for one end of the lab's tunnel."""
    end, peer = found.ends[role], found.ends[peer_of(role)]
    lines = [
        line.text_without_push
        for name, line in end.options.items()
        if name in TUNING
        and name not in _DERIVED
        and not has_no_effect(line, side.version)
        and line.text_without_push != "fragment 0"
        and not (name == "fast-io" and platform_of(side) == "Windows")
    ]
    if not end.entry.size("fragment") and peer.entry.size("fragment"):
        lines.append(peer.entry.options["fragment"].text_without_push)
    is_set = end.options.keys() & {"socket-flags", "tcp-nodelay"}
    if found.proto == "tcp" and (is_set or always_sets_nodelay(side.version)):
        lines.append("socket-flags TCP_NODELAY")
    return (*lines, *_mssfix_lines(side, end, tun_mtu), *_compression_lines(side, end, peer))


def scenario_keys(
    sides: Mapping[Role, Side], found: Connection, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the scenario keys that reproduce the connection's data path.

    `given` holds the keys with which the caller will override these.
    """
    is_server_mode = sides["server"].in_server_mode and found.keying == "tls"
    tun_mtu = min(end.tun_mtu for end in found.ends.values())
    values: dict[str, Any] = {
        # The lab runs no tunnel without a secret key. An unused static one comes closest.
        "keying": "tls" if found.keying == "tls" else "static",
        "mode": "server" if is_server_mode else "p2p",
        "proto": found.proto,
        "ip": found.ip,
        "cipher": given.get("cipher") or found.cipher or found.ends["server"].ciphers[0],
        "tun_mtu": given.get("tun_mtu") or parse_value("tun_mtu", tun_mtu),
    }
    if not ciphers.is_aead(values["cipher"]):
        values["auth"] = found.auth or sides["server"].digest
    for role in ROLES:
        values[f"{role}_openvpn_option"] = _directives(role, sides[role], found, tun_mtu)
    return values
