"""Makes up a config for the end whose file the user did not give.

This stand-in has OpenVPN's defaults, except for the settings that both ends must share.

A side is one end's config, with the OpenVPN version that reads it. It `pulls` if it has `client` or
`pull`, and so accepts pushes. `Started` is a side that has accepted its config. An entry is one
remote or listening socket, with the directives that apply to it (`options`).
"""

from collections.abc import Iterator

from scenarios.configs.connection import connect
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.start import Started, start
from scenarios.configs.versions import Version, refusal
from scenarios.scenario import peer_of


def _role_lines(side: Side) -> list[str]:
    """Returns the directives that give a stand-in the opposite role to `side`."""
    if side.keying != "tls":
        consent = "setenv opt allow-deprecated-insecure-static-crypto"
        return [consent, "secret"] if side.keying == "static" else [consent]
    if side.role == "server":
        return ["client"] if side.in_server_mode or side.pushes else ["tls-client"]
    return ["mode server", "tls-server", "topology subnet"] if side.pulls else ["tls-server"]


def _shared_lines(started: Started, version: Version, proto: str | None) -> Iterator[str]:
    """Yields the directives that a stand-in of this version needs to match the started end."""
    side, compression = started.side, started.compression
    entry = min(started.entries, key=lambda each: each.proto != proto)
    answer = "-server" if entry.tcp_role == "-client" else "-client"
    yield f"proto {entry.proto}{entry.ip or ''}{answer if entry.proto == 'tcp' else ''}"
    yield from (f"dev {side.device}", f"port {entry.port if entry.port.isdecimal() else 1194}")
    if side.last("auth"):
        yield f"auth {side.digest}"
    for name in ("tun-mtu", "link-mtu", "fragment"):
        if entry.size(name):
            whole = entry.options[name].text_without_push
            yield f"{name} {entry.size(name)}" if refusal(whole, version) else whole
    if compression.line and compression.algorithm != "none":
        yield compression.line.text_without_push
    if any(found.name in ("compress", "comp-lzo") for found in side.pushes):
        yield "setenv opt allow-compression asym"


def stand_in_for(side: Side, version: Version, proto: str | None = None) -> Side:
    """Returns a stand-in for the peer of `side`.

    `proto` chooses among the remotes or sockets of `side`.
    """
    bare = Side(peer_of(side.role), version, ()).edited(_role_lines(side))
    try:
        started = start(side)
    except WouldNotStart:
        return bare
    peer = bare.edited(_shared_lines(started, version, proto))
    ciphers = started.ciphers
    name = "data-ciphers" if version >= (2, 5) else "ncp-ciphers"
    # Try the default ciphers, then the other end's list, then its `cipher`, and keep the first with
    # which the ends agree on a cipher.
    attempts = [[], [f"{name} {ciphers.offer}"], [f"cipher {ciphers.own}"]]
    for lines in attempts if side.keying == "tls" else attempts[-1:]:
        fitted = peer.edited(lines)
        server, client = (side, fitted) if side.role == "server" else (fitted, side)
        if connect(server, client, proto).cipher:
            break
    return fitted
