"""The ways in which an end tries to reach the other: its remotes in turn, or its sockets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scenarios.configs.lines import Directive
from scenarios.configs.shapes import PROTOCOL
from scenarios.configs.side import Side, WouldNotStart

# What a <connection> block may set. It inherits those that stand before it, and no later ones.
PER_CONNECTION = {
    *("fragment", "http-proxy", "link-mtu", "local", "lport", "mssfix", "mtu-disc", "port"),
    *("proto", "remote", "rport", "socks-proxy", "tun-mtu", "tun-mtu-extra", "tun-mtu-max"),
}
_MOST_ENTRIES = 64  # OpenVPN's own limit before 2.6; any further ones are not looked at

Options = dict[str, Directive]


@dataclass(frozen=True)
class ConnectionProfile:
    number: int  # in OpenVPN's list of connection profiles
    proto: Literal["udp", "tcp"]
    tcp_role: str  # -client, -server, or nothing where neither file nor version says
    ip: Literal[4, 6] | None
    port: str
    options: Options
    is_ipv6_only: bool = False  # otherwise a socket for IPv6 takes IPv4 too

    def size(self, name: str) -> int:
        """0 if it is not given."""
        return int(self.options[name].first or 0) if name in self.options else 0


def _profiles(side: Side) -> list[Options]:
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
    name = "local" if side.serves_many and side.version >= (2, 7) else "remote"
    each = [{**shared, name: found} for found in side.own if found.name == name]
    return (list(blocks.values()) or each or [shared])[:_MOST_ENTRIES]


def _entry(side: Side, number: int, options: Options) -> ConnectionProfile:
    address = options.get("local" if side.serves_many else "remote")
    host, port, protocol, *_ = *(address.arguments if address else ()), "", "", ""
    spelt = PROTOCOL.fullmatch(
        protocol or (options["proto"].first if "proto" in options else "udp")
    )
    assert spelt
    tcp_role = spelt[3] or ""
    if not tcp_role and side.serves_many:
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
        0 if side.serves_many else number, proto, tcp_role, ip, port, options, only
    )


def _refusals(side: Side, entry: ConnectionProfile) -> Iterator[WouldNotStart]:
    options = entry.options
    if entry.proto == "tcp" and not entry.tcp_role:
        yield WouldNotStart(options.get("proto"), "here tcp must be tcp-client or tcp-server")
    if entry.proto == "tcp" and side.serves_many and entry.tcp_role == "-client":
        yield WouldNotStart(options.get("proto"), "a server cannot use tcp-client")
    if entry.proto == "tcp" and entry.size("fragment"):
        yield WouldNotStart(options["fragment"], "fragment works only over UDP")
    if entry.proto == "udp" and "http-proxy" in options:
        yield WouldNotStart(options["http-proxy"], "an HTTP proxy works only over TCP")


def all_entries(side: Side) -> list[ConnectionProfile]:
    found = [_entry(side, number, options) for number, options in enumerate(_profiles(side))]
    for entry in found:
        for refusal in _refusals(side, entry):
            raise refusal
    return found


def entries(side: Side) -> list[ConnectionProfile]:
    """Those that it uses."""
    forced = side.last("proto-force")
    usable = [e for e in all_entries(side) if not forced or forced.first.startswith(e.proto)]
    if not usable:
        raise WouldNotStart(forced, "proto-force rules every remote out")
    if side.keying != "tls" and not side.last("keepalive", "ping-restart"):
        # With no handshake to time out, nothing makes it leave a UDP remote.
        stays_at = next((n for n, entry in enumerate(usable) if entry.proto == "udp"), len(usable))
        return usable[: stays_at + 1]
    return usable


def fit(socket: ConnectionProfile, remote: ConnectionProfile) -> bool:
    is_other_ip = (socket.ip, remote.ip) == (4, 6) or (socket.is_ipv6_only and remote.ip == 4)
    if socket.proto != remote.proto or is_other_ip:
        return False
    return socket.proto == "udp" or socket.tcp_role != remote.tcp_role


def meeting(
    sockets: list[ConnectionProfile], remotes: list[ConnectionProfile], proto: str | None = None
) -> tuple[ConnectionProfile, ConnectionProfile]:
    """The first remote that the server answers, by `proto` if there is a choice. One for another
    port comes last, but counts: a router may forward it."""
    pairs = [(socket, remote) for remote in remotes for socket in sockets]
    return min(
        pairs,
        key=lambda pair: (
            not fit(*pair),
            proto not in (None, pair[1].proto),
            pair[0].port != pair[1].port,
        ),
    )
