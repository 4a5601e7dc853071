"""Finds what makes OpenVPN turn data channel offload (DCO) off, and what changes once it is on.

A side is one end's config, with the OpenVPN version that reads it. `side.last` finds the last
directive that it obeys with one of the given names. `Started` is a side that has accepted its
config, with its cipher settings and compression state. An entry is one remote or listening socket,
with the directives that apply to it (`options`).
"""

from collections.abc import Iterator
from dataclasses import dataclass

from scenarios.ciphers import OFFLOADED
from scenarios.configs import transport
from scenarios.configs.lines import Directive
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.start import Started, start
from scenarios.configs.versions import Version
from scenarios.scenario import Role

# These are a Blocker's text, directive and fix.
_BlockerFields = tuple[str, Directive | None, tuple[str, ...]]


@dataclass(frozen=True)
class Blocker:
    """A blocker is one reason why an end cannot use DCO."""

    role: Role
    text: str
    # This is None if the cause is a default, the version or the operating system.
    directive: Directive | None = None
    fix: tuple[str, ...] = ()  # These lines must be added in place of the directive.
    # The tunnel cannot do its job without the thing that blocks DCO.
    is_essential: bool = False

    def __str__(self) -> str:
        place = f" ({self.directive.place})" if self.directive and self.directive.path else ""
        return f"{self.role}: {self.text}{place}"


def dco_module_for(version: Version) -> str | None:
    """Returns the Linux kernel module that this version needs for DCO, or None before 2.6."""
    if version >= (2, 7):
        return "ovpn"
    return "ovpn-dco-v2" if version >= (2, 6) else None


def _cipher_blockers(started: Started) -> Iterator[_BlockerFields]:
    """Yields the ciphers that the end accepts and DCO lacks, each with the line that brings it in.

    `options.own` is the end's `cipher`, which matters only as a fallback. `options.listed` is its
    `data-ciphers`, to which some versions add `cipher`.
    """
    side, options = started.side, started.ciphers
    own_line = side.last("cipher", "data-ciphers-fallback") or side.last("compat-mode")
    if options.may_fall_back and options.own not in OFFLOADED:
        yield f"the fallback cipher {options.own}, which is not AEAD", own_line, ()
    list_line = side.last("data-ciphers", "ncp-ciphers")
    written = list_line.first.upper().replace("?", "").split(":") if list_line else []
    if others := [name for name in options.listed if name not in OFFLOADED]:
        kept = ":".join(name for name in options.listed if name in OFFLOADED)
        text = f"{':'.join(others)} among the data-ciphers"
        if others[0] in written:
            yield text, list_line, (f"data-ciphers {kept}",) if kept else ()
        elif not options.may_fall_back:
            yield text, own_line, ()


def _compression_blockers(started: Started) -> Iterator[_BlockerFields]:
    """Yields a blocker for compression, even if it only frames packets, and for
    `allow-compression asym` or `yes`. A server can use `compress migrate` instead."""
    side, state = started.side, started.compression
    if state.algorithm != "none":
        fix = ("compress migrate",) if side.in_server_mode and side.version >= (2, 6) else ()
        yield "compression" if state.is_real else "compression framing", state.line, fix
    if state.flags & {"asym", "sends"}:
        yield "allow-compression other than no", side.last("allow-compression"), ()


def _removable_blockers(started: Started) -> Iterator[_BlockerFields]:
    """Yields the blockers that can be removed without changing what the tunnel is used for."""
    side = started.side
    if side.is_openvpn3:
        if found := side.last("compress", "comp-lzo"):
            yield "compression", found, ()
        return
    if side.version < (2, 6):
        yield f"OpenVPN {side.version.series}; DCO came with 2.6", None, ()
    if found := side.last("disable-dco"):
        yield "disable-dco", found, ()
    driver = side.value("windows-driver").lower()
    # OpenVPN 2.7 ignores the directive.
    if driver in ("tap-windows6", "wintun") and side.version < (2, 7):
        yield f"windows-driver {driver}", side.last("windows-driver"), ()
    if side.keying == "tls":
        yield from _cipher_blockers(started)
    else:
        yield "no TLS", side.last("secret"), ()
    yield from _compression_blockers(started)
    # `fragment` blocks DCO in any of the remotes, even in one that is never used.
    for entry in transport.all_entries(side):
        if entry.size("fragment"):
            yield "fragment", entry.options["fragment"], ()
    topology = side.value("topology") or ("subnet" if side.version >= (2, 7) else "net30")
    if side.in_server_mode and side.device == "tun" and topology != "subnet":
        text = f"topology {topology}" + ("" if side.last("topology") else ", the default")
        yield text, side.last("topology"), ("topology subnet",)


def _platform_blockers(side: Side, entries: list[transport.ConnectionProfile]) -> Iterator[str]:
    """Yields what DCO cannot do on the end's operating system. An end without `remote` listens, and
    so counts as a server."""
    platform, has_tcp = platform_of(side), any(entry.proto == "tcp" for entry in entries)
    if platform == "macOS":
        yield "macOS, which has no DCO"
    elif platform == "FreeBSD" and has_tcp:
        yield "TCP on FreeBSD"
    elif platform == "Windows" and not side.last("remote"):
        if side.version < (2, 7):
            yield "a server on Windows, before OpenVPN 2.7"
        elif has_tcp or entries[1:]:
            yield "a server on Windows with TCP or with several sockets"


def _essential_blockers(side: Side) -> Iterator[tuple[str, Directive | None]]:
    """Yields the blockers that the tunnel depends on, such as a tap device or a proxy."""
    entries = transport.all_entries(side)
    yield from ((text, None) for text in _platform_blockers(side, entries))
    for name in ("management-query-proxy", "scramble"):
        if found := side.last(name):
            yield name, found
    if (found := side.last("bind-dev")) and (2, 6, 18) <= side.version < (2, 7):
        yield "bind-dev", found
    if side.device == "tap":
        yield "dev tap", side.last("dev-type") or side.last("dev")
    for entry in entries:
        for name in ("http-proxy", "socks-proxy"):
            if name in entry.options:
                yield f"a proxy, {name}", entry.options[name]


def blockers(side: Side) -> list[Blocker]:
    """Returns all of the end's blockers, although OpenVPN logs only the first.

    An end that would not start has none.
    """
    try:
        found = [Blocker(side.role, *each) for each in _removable_blockers(start(side))]
    except WouldNotStart:
        return []
    found += [Blocker(side.role, *each, is_essential=True) for each in _essential_blockers(side)]
    return list(dict.fromkeys(found))


def uses_dco_by_default(side: Side) -> bool:
    """Returns whether this end uses DCO on Linux 6.16 or later, with nothing installed for it."""
    is_current = side.version >= (2, 7) and not side.is_openvpn3
    return is_current and platform_of(side) == "Linux" and not blockers(side)


def sends_peer_ids(server: Side, client: Side) -> bool:
    """Returns whether the ends use the packet format with a peer id. DCO supports no other."""
    if server.in_server_mode:
        return server.version >= (2, 4, 5)
    return min(server.version, client.version) >= (2, 6) and not client.pulls


def side_effects(side: Side) -> Iterator[str]:
    """Yields a warning for each of this end's directives that behaves differently with DCO."""
    if side.last("client-to-client"):
        yield (
            "With DCO, `client-to-client` has no effect: packets between clients go through the "
            "server's routing and firewall. Clients no longer reach each other unless "
            "net.ipv4.ip_forward is 1 and the firewall forwards from the tunnel back into it."
        )
    if side.last("client-config-dir", "client-connect"):
        yield (
            "With DCO, the server refuses a client whose own settings, from client-config-dir or a "
            "script, have compression or a cipher that is not AEAD. Each `iroute` there becomes a "
            "route of the kernel."
        )
    for name in ("passtos", "reneg-bytes", "reneg-pkts", "replay-window", "shaper"):
        if side.last(name):
            yield f"DCO ignores the {side.role}'s `{name}`."


def pushed_blockers(server: Side) -> list[Blocker]:
    """Returns the pushes that make a client disconnect if it has started with DCO."""
    return [
        Blocker("server", "compression pushed to the clients", found)
        for found in server.pushes
        if found.name in ("compress", "comp-lzo") and found.first not in ("stub-v2", "migrate")
    ]
