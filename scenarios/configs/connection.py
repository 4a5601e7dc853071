"""Predicts whether a client connects to a server, and which data path the two then have.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. It `pulls` if it has `client` or `pull`,
and so accepts pushes. A side is `given` if it is the user's file, and not a stand-in that the lab
made up for a missing one. `Started` is a side that has accepted its config, with its cipher
settings and compression state. In the cipher settings, `own` is the `cipher` directive and `listed`
is `data-ciphers`.

An entry is one remote or listening socket, with the directives that apply to it (`options`). A
directive is of the data path if it affects how the tunnel's data packets are handled.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from scenarios import ciphers
from scenarios.configs import compression, negotiation, pushing, sizes, transport
from scenarios.configs.compression import Algorithm, Compression
from scenarios.configs.lines import Directive
from scenarios.configs.own_defaults import old_default_lines
from scenarios.configs.pushing import Push, automatic_push
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.start import Started, start
from scenarios.configs.transport import ConnectionProfile
from scenarios.configs.versions import has_no_effect, why_unknown
from scenarios.scenario import ROLES, Role, peer_of


@dataclass(frozen=True)
class Fault:
    """A fault is one reason why the two ends do not connect, or cannot carry data."""

    # This is the scenario key that would resolve the fault, if there is such a key.
    topic: str
    text: str


@dataclass(frozen=True)
class ConnectedEnd:
    """Holds one end's settings after the client has applied what the server pushes."""

    # These are the data path's directives that are in effect, by name.
    options: dict[str, Directive]
    # The end accepts these ciphers.
    ciphers: tuple[str, ...]
    cipher: str | None
    compressor: Compression
    tun_mtu: int
    mssfix: str
    entry: ConnectionProfile

    @property
    def compression(self) -> Algorithm:
        return self.compressor.algorithm


@dataclass(frozen=True)
class Connection:
    """Holds what happens when a client connects to a server.

    If there are faults, the other fields say what would apply once those were fixed.
    """

    faults: tuple[Fault, ...]
    cipher: str | None = None
    auth: str | None = None
    keying: Literal["tls", "static", "none"] = "tls"
    proto: Literal["udp", "tcp"] = "udp"
    ip: Literal[4, 6] = 4
    # This is empty if one of the ends would not start.
    ends: dict[Role, ConnectedEnd] = field(default_factory=dict)
    pushes: tuple[Push, ...] = ()

    @property
    def problem(self) -> str | None:
        return self.faults[0].text if self.faults else None

    @property
    def connects(self) -> bool:
        """Returns whether the ends connect and can also carry data."""
        return not self.faults


def _pushed_by_server(
    server: Started, client: Started, entry: ConnectionProfile, cipher: str | None
) -> list[Directive]:
    """Returns the directives that the server pushes, both configured and automatic ones."""
    if not client.side.pulls:
        return []
    sent = list(pushing.configured_pushes(server.side))
    if server.side.in_server_mode:
        sent += filter(
            None, [pushing.compress_migrate_push(server.compression, client.compression)]
        )
        sent += [automatic_push("ifconfig"), automatic_push("peer-id")]
    if cipher and negotiation.pushes_cipher(server.ciphers, client.ciphers):
        sent.append(automatic_push(f"cipher {cipher.replace(ciphers.NONE, 'none')}"))
    if min(server.side.version, client.side.version) >= (2, 6):
        if server.side.in_server_mode:
            sent.append(automatic_push("protocol-flags"))
        # A server with link-mtu also pushes the default, and not the MTU of its own device.
        mtu = entry.size("tun-mtu") or sizes.DEFAULT_MTU
        sent.append(automatic_push(f"tun-mtu {mtu}", entry.options.get("tun-mtu")))
    return sent


def _effective_options(
    side: Side, entry: ConnectionProfile, taken: list[Directive]
) -> dict[str, Directive]:
    """Returns the data path's directives that are in effect at this end, by name.

    `taken` are the pushed directives that the end accepted. They override its own.
    """
    options = {
        found.name: found
        for found in (*old_default_lines(side), *side.own)
        if found.is_of_data_path
        and found.name not in (*transport.PER_CONNECTION, "udp-mtu", "pull-filter")
        and not why_unknown(found, side.version)
    }
    options |= {name: found for name, found in entry.options.items() if found.is_of_data_path}
    for found in taken:
        # A pushed buffer size of 0 leaves the socket as it is, so the client's own size stays.
        is_ignored = found.name in ("sndbuf", "rcvbuf") and has_no_effect(found, side.version)
        if found.is_of_data_path and not is_ignored:
            options[found.name] = found
    return options


def _connected_end(
    started: Started, entry: ConnectionProfile, cipher: str | None, taken: list[Directive]
) -> ConnectedEnd:
    """Returns one end's settings, after the pushed directives in `taken` have been applied."""
    side, compressor = started.side, started.compression
    for found in taken:
        if found.name in compression.NAMES:
            compressor = compressor.after(found)
    options = _effective_options(side, entry, taken)
    for name in ("compress", "comp-lzo"):
        options.pop(name, None)
    if compressor.line:
        options[compressor.line.name] = compressor.line
    pushed = {found.name: found for found in taken}
    mtu = sizes.own_mtu(
        side,
        entry,
        started.ciphers,
        started.compression,
        cipher or started.ciphers.own,
        has_peer_id="peer-id" in pushed,
    )
    if "tun-mtu" in pushed:
        mtu = min(int(pushed["tun-mtu"].first), sizes.largest_pushed_mtu(entry, mtu))
    listed = started.ciphers.listed if started.ciphers.negotiates else (started.ciphers.own,)
    return ConnectedEnd(
        options, listed, cipher, compressor, mtu, sizes.mssfix_of(side, entry), entry
    )


def _keying_faults(server: Side, client: Side) -> Iterator[Fault]:
    """Yields a fault if the ends differ in how they get their keys, in their mode, or in tun and
    tap."""
    words = {"tls": "TLS", "static": "a static key", "none": "no key"}
    if server.keying != client.keying:
        text = f"the server uses {words[server.keying]} and the client {words[client.keying]}"
        yield Fault("keying", text)
    elif server.in_server_mode and not client.pulls and client.version >= (2, 6):
        yield Fault("mode", "the client lacks `client` or `pull`, which a server needs")
    if server.device != client.device:
        yield Fault("device", f"the server has a {server.device} and the client a {client.device}")


def _transport_faults(socket: ConnectionProfile, remote: ConnectionProfile) -> Iterator[Fault]:
    """Yields the faults that keep the client's remote from working with the server's socket."""
    if socket.proto != remote.proto:
        yield Fault("proto", f"the server uses {socket.proto} and the client {remote.proto}")
    elif (socket.ip, remote.ip) == (4, 6):
        yield Fault("ip", "the server listens on IPv4 and the client dials IPv6")
    elif socket.is_ipv6_only and remote.ip == 4:
        yield Fault("ip", "the server listens on IPv6 alone and the client dials IPv4")
    elif not transport.fit(socket, remote):
        yield Fault("proto", f"both ends use tcp{socket.tcp_role}")
    if bool(socket.size("fragment")) != bool(remote.size("fragment")):
        yield Fault("fragment", "fragment changes the packet format, and only one end has it")


def _push_faults(pushes: tuple[Push, ...], client: ConnectedEnd) -> Iterator[Fault]:
    """Yields a fault for each push that ends the connection.

    That is a push that a `pull-filter` rejects, a filtered `protocol-flags`, without which the ends
    cannot read each other's packets, or compression that the client forbids.
    """
    for push in pushes:
        is_essential = push.directive.name == "protocol-flags"
        if push.by_filter and (push.outcome == "rejected" or is_essential):
            place = push.by_filter.place
            yield Fault("push", f"the client's pull-filter ({place}) bars what the server pushes")
    if client.compressor.is_forbidden:
        yield Fault(
            "compression",
            f"the server pushes {client.compression} compression, which the client refuses "
            "without `allow-compression asym`",
        )


def _data_faults(started: dict[Role, Started], ends: dict[Role, ConnectedEnd]) -> Iterator[Fault]:
    """Yields the faults in the data channel's cipher, digest, compression and MTU."""
    server, client = started["server"], started["client"]
    cipher = ends["server"].cipher
    if not cipher or cipher != ends["client"].cipher:
        offers = f"the server offers {server.ciphers.offer} and the client {client.ciphers.offer}"
        yield Fault("cipher", f"they settle on no cipher: {offers}")
    # tls-auth signs the handshake with the same digest, whatever the cipher.
    signs_data = server.side.keying != "none" and cipher and not ciphers.is_aead(cipher)
    if (signs_data or server.side.last("tls-auth")) and server.side.digest != client.side.digest:
        digests = f"{server.side.digest} and the client's {client.side.digest}"
        yield Fault("auth", f"the server's auth is {digests}")
    if not all(ends[r].compressor.is_understood_by(ends[peer_of(r)].compressor) for r in ROLES):
        lines = {role: ends[role].compressor.line for role in ROLES}
        said = {
            role: f"`{line.text_without_push}`" if line else "none" for role, line in lines.items()
        }
        text = f"the server's compression is {said['server']} and the client's {said['client']}"
        yield Fault("compression", text)
    for role in ROLES:
        if ends[role].tun_mtu < sizes.SMALLEST_MTU:
            yield Fault("tun_mtu", f"the {role}'s MTU is under {sizes.SMALLEST_MTU}")


def _connect_started(started: dict[Role, Started], proto: str | None) -> Connection:
    """Works out the connection between two ends that have both started."""
    server, client = started["server"], started["client"]
    socket, remote = transport.choose_socket_and_remote(server.entries, client.entries, proto)
    chosen = negotiation.servers_cipher(server.ciphers, client.ciphers)
    pushes = tuple(pushing.received(_pushed_by_server(server, client, socket, chosen), client.side))
    taken = [push.directive for push in pushes if push.outcome == "taken"]
    pushed_cipher = next((f.first.upper() for f in reversed(taken) if f.name == "cipher"), None)
    accepted = negotiation.clients_cipher(server.ciphers, client.ciphers, pushed_cipher)
    if server.side.keying == "none":
        chosen = accepted = ciphers.NONE
    # For an OpenVPN 2.3 client, `compress migrate` changes the server's framing too.
    migration = pushing.compress_migrate_push(server.compression, client.compression)
    for_server = [migration] if migration and migration.name == "comp-lzo" else []
    ends: dict[Role, ConnectedEnd] = {
        "server": _connected_end(server, socket, chosen, for_server),
        "client": _connected_end(client, remote, accepted, taken),
    }
    faults = (
        *_keying_faults(server.side, client.side),
        *_transport_faults(socket, remote),
        *_push_faults(pushes, ends["client"]),
        *_data_faults(started, ends),
    )
    cipher = chosen if chosen == accepted else None
    auth = server.side.digest if cipher and not ciphers.is_aead(cipher) else None
    if server.side.keying == "none":
        auth = "none"
    ip = remote.ip or (6 if socket.is_ipv6_only else 4)
    return Connection(faults, cipher, auth, server.side.keying, remote.proto, ip, ends, pushes)


def connect(server: Side, client: Side, proto: str | None = None) -> Connection:
    """Predicts the connection between the two ends.

    If the server would answer several of the client's remotes, `proto` chooses among them.
    """
    started: dict[Role, Started] = {}
    sides: dict[Role, Side] = {"server": server, "client": client}
    # A stand-in inherits the errors of the user's file that it was made to match. So the user's
    # file is checked first, and the message names the right end.
    for role in sorted(sides, key=lambda role: not sides[role].given):
        try:
            started[role] = start(sides[role])
        except WouldNotStart as why:
            return Connection((Fault("start", f"the {role} would not start: {why}"),))
    return _connect_started(started, proto)
