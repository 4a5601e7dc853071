"""Models how an end reaches its peer: the remotes that it tries in turn, or its own sockets.

OpenVPN calls each of those a connection profile, or an entry. A side is one end's config, with the
OpenVPN version that reads it. Its `own` directives are those that it obeys itself and does not
push, and `last` finds the last of them with one of the given names. A directive's `connection` is
the number of its <connection> block, or 0 outside any.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scenarios.configs.lines import Directive
from scenarios.configs.shapes import PROTOCOL
from scenarios.configs.side import Side, WouldNotStart

# A <connection> block may set these directives. It inherits those that come before it in the file,
# but not later ones.
PER_CONNECTION = {
    *("fragment", "http-proxy", "link-mtu", "local", "lport", "mssfix", "mtu-disc", "port"),
    *("proto", "remote", "rport", "socks-proxy", "tun-mtu", "tun-mtu-extra", "tun-mtu-max"),
}
# This is OpenVPN's own limit before 2.6. The model ignores any further entries.
_MOST_ENTRIES = 64

Options = dict[str, Directive]


@dataclass(frozen=True)
class ConnectionProfile:
    """Describes one remote or one listening socket, with the directives that apply to it."""

    number: int  # This is its index in OpenVPN's list of connection profiles.
    proto: Literal["udp", "tcp"]
    # This is "-client" or "-server", or empty if neither the file nor the version decides it.
    tcp_role: str
    ip: Literal[4, 6] | None
    port: str
    options: Options
    is_ipv6_only: bool = False  # Without this, an IPv6 socket accepts IPv4 too.

    def size(self, name: str) -> int:
        """Returns the number that the directive of this name gives, or 0 if there is none."""
        return int(self.options[name].first or 0) if name in self.options else 0


def _profiles(side: Side) -> list[Options]:
    """Returns the directives that apply to each <connection> block, remote or listening socket."""
    shared: Options = {}
    blocks: dict[int, Options] = {}
    for found in side.own:
        if found.connection and found.connection not in blocks:
            blocks[found.connection] = dict(shared)
        if (name := found.name.replace("udp-mtu", "link-mtu")) in PER_CONNECTION:
            into = blocks.get(found.connection, shared)
            into |= dict.fromkeys(("port", "lport", "rport") if name == "port" else (name,), found)
    if "tun-mtu" in shared and "link-mtu" in shared:
        raise WouldNotStart(shared["link-mtu"], "tun-mtu and link-mtu cannot both be given")
    name = "local" if side.in_server_mode and side.version >= (2, 7) else "remote"
    each = [{**shared, name: found} for found in side.own if found.name == name]
    return (list(blocks.values()) or each or [shared])[:_MOST_ENTRIES]


def _entry(side: Side, number: int, options: Options) -> ConnectionProfile:
    """Builds one profile: it works out the protocol, the TCP role, the IP version and the port.

    The arguments of the `remote` or `local` line win over `proto` and `port`. Where the protocol
    names no IP version, a literal address does.
    """
    address = options.get("local" if side.in_server_mode else "remote")
    host, port, protocol, *_ = *(address.arguments if address else ()), "", "", ""
    spelt = PROTOCOL.fullmatch(
        protocol or (options["proto"].first if "proto" in options else "udp")
    )
    assert spelt
    tcp_role = spelt[3] or ""
    if not tcp_role and side.in_server_mode:
        tcp_role = "-server"
    elif not tcp_role and (side.last("client") or side.version >= (2, 7)):
        tcp_role = "-client"
    ip: Literal[4, 6] | None = None
    if spelt[2] == "6" or (not spelt[2] and host.count(":") > 1):
        ip = 6
    elif spelt[2] == "4" or re.fullmatch(r"[0-9.]{7,15}", host):
        ip = 4
    named_port = options.get("rport" if side.role == "client" else "lport")
    port = port or (named_port.first if named_port else "1194")
    proto: Literal["udp", "tcp"] = "tcp" if spelt[1] == "tcp" else "udp"
    is_bound = host.count(":") > 1 and bool(host.strip(":0"))
    only = ip == 6 and (is_bound or side.value("bind").lower() == "ipv6only")
    return ConnectionProfile(
        0 if side.in_server_mode else number, proto, tcp_role, ip, port, options, only
    )


def _refusals(side: Side, entry: ConnectionProfile) -> Iterator[WouldNotStart]:
    """Yields an error for each setting that does not suit the profile's protocol."""
    options = entry.options
    if entry.proto == "tcp" and not entry.tcp_role:
        yield WouldNotStart(options.get("proto"), "here tcp must be tcp-client or tcp-server")
    if entry.proto == "tcp" and side.in_server_mode and entry.tcp_role == "-client":
        yield WouldNotStart(options.get("proto"), "a server cannot use tcp-client")
    if entry.proto == "tcp" and entry.size("fragment"):
        yield WouldNotStart(options["fragment"], "fragment works only over UDP")
    if entry.proto == "udp" and "http-proxy" in options:
        yield WouldNotStart(options["http-proxy"], "an HTTP proxy works only over TCP")


def all_entries(side: Side) -> list[ConnectionProfile]:
    """Returns all of the end's connection profiles. Raises WouldNotStart if one is not valid."""
    found = [_entry(side, number, options) for number, options in enumerate(_profiles(side))]
    for entry in found:
        for refusal in _refusals(side, entry):
            raise refusal
    return found


def entries(side: Side) -> list[ConnectionProfile]:
    """Returns the connection profiles that the end really tries."""
    forced = side.last("proto-force")
    usable = [e for e in all_entries(side) if not forced or forced.first.startswith(e.proto)]
    if not usable:
        raise WouldNotStart(forced, "proto-force rules every remote out")
    if side.keying != "tls" and not side.last("keepalive", "ping-restart"):
        # Without a handshake that can time out, the end never moves on from a UDP remote.
        stays_at = next((n for n, entry in enumerate(usable) if entry.proto == "udp"), len(usable))
        return usable[: stays_at + 1]
    return usable


def fit(socket: ConnectionProfile, remote: ConnectionProfile) -> bool:
    """Returns whether the socket answers the remote, by protocol, IP version and TCP role."""
    is_other_ip = (socket.ip, remote.ip) == (4, 6) or (socket.is_ipv6_only and remote.ip == 4)
    if socket.proto != remote.proto or is_other_ip:
        return False
    return socket.proto == "udp" or socket.tcp_role != remote.tcp_role


def choose_socket_and_remote(
    sockets: list[ConnectionProfile], remotes: list[ConnectionProfile], proto: str | None = None
) -> tuple[ConnectionProfile, ConnectionProfile]:
    """Returns the first remote that the server answers, after the socket that answers it.

    If there is a choice, a remote with the protocol `proto` is preferred. A remote for another port
    comes last but still counts, because a router may forward that port. If no pair fits, the result
    is a pair that does not.
    """
    pairs = [(socket, remote) for remote in remotes for socket in sockets]
    return min(
        pairs,
        key=lambda pair: (
            not fit(*pair),
            proto not in (None, pair[1].proto),
            pair[0].port != pair[1].port,
        ),
    )
