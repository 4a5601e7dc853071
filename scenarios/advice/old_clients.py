"""Predicts which existing clients a change would lock out, using `scenarios.configs`.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. A side is `given` if it is the user's file, and not a stand-in that the lab made up for a
missing one. `today` holds both sides before any change. `before` and `after` are the server without
and with the changes. A series is a version such as 2.6.
"""

from collections.abc import Iterator, Sequence

from scenarios.advice.crypto import NOT_WITH_AEAD
from scenarios.advice.setup import Candidate, Setup, diff, edited
from scenarios.configs.connection import connect
from scenarios.configs.negotiation import cipher_options
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.versions import KNOWN, OPENVPN3

# A server with `opt-verify` disconnects a client that differs from it in one of these directives.
_CHECKED_BY_OPT_VERIFY = {
    "cipher",
    "comp-lzo",
    "compress",
    "fragment",
    "link-mtu",
    "tun-mtu",
    "udp-mtu",
}


def on_each_version(client: Side) -> list[Side]:
    """Returns the client's config at its own version, and then at each other known series."""
    versions = (*KNOWN, OPENVPN3) if client.pulls else KNOWN
    return [client, *(client.at(v) for v in versions if v.series != client.version.series)]


def _accepted_ciphers(server: Side) -> list[str]:
    """Returns every cipher with which this server would admit some client."""
    try:
        options = cipher_options(server)
    except WouldNotStart:
        return []
    # `own` is the server's `cipher`, and `listed` its `data-ciphers`. The former counts if the
    # server can fall back to it or does not negotiate, and always before 2.5.
    keeps_own = options.may_fall_back or not options.negotiates or server.version < (2, 5)
    return [*(options.listed if options.negotiates else ()), *[options.own] * keeps_own]


def _locked_out_by_cipher(before: Side, after: Side) -> Iterator[str]:
    """Yields a description of the clients that need a cipher which the server stops accepting.

    The server's other clients may have different files from the one that was given.
    """
    kept = _accepted_ciphers(after)
    if dropped := dict.fromkeys(name for name in _accepted_ciphers(before) if name not in kept):
        yield f"clients that offer only {' or '.join(dropped)}"


def _locked_out_by_other_lines(before: Side, after: Side) -> Iterator[str]:
    """Yields a description of each group of clients that another changed directive locks out."""
    changed = {found.name for found in set(before.own) ^ set(after.own)}
    if before.last("opt-verify") and before.version < (2, 7) and changed & _CHECKED_BY_OPT_VERIFY:
        yield "clients whose options then differ, since the server has `opt-verify`"
    if incompatible := sorted(changed & set(NOT_WITH_AEAD)):
        yield f"clients that keep `{incompatible[0]}`"
    if before.all("compress", "comp-lzo") and not after.all("compress", "comp-lzo"):
        yield "clients that keep a compression line"
    if "topology" in changed and not before.last("server"):
        yield "every client, until the server's addresses are rewritten"
    elif "topology" in changed and before.last("client-config-dir", "client-connect"):
        yield "clients with an `ifconfig-push`, until it is rewritten"


def locked_out(today: Setup, changes: Sequence[Candidate]) -> str | None:
    """Describes the clients that connect today, but would not if only the server were changed.

    Returns None if there are no such clients.
    """
    before, after = today.sides["server"], edited(today.sides["server"], changes)
    clients = [c for c in on_each_version(today.sides["client"]) if connect(before, c).connects]
    lost = sorted(c.version.series for c in clients if not connect(after, c).connects)
    # If the model predicts that no client connects today, it cannot tell who would be lost.
    if not clients and not server_alone(today, changes):
        return "Perhaps every client, until it has its new file"
    if lost and len(lost) == len(clients):
        return "Every client, until it has its new file"
    groups = [f"clients on OpenVPN {' and '.join(lost)}"] if lost else []
    if before.given and before.in_server_mode:
        groups += [
            *_locked_out_by_cipher(before, after),
            *_locked_out_by_other_lines(before, after),
        ]
    text = "; ".join(groups)
    return text[:1].upper() + text[1:] or None


def server_alone(today: Setup, changes: Sequence[Candidate]) -> bool:
    """Returns whether the changes leave the client's file as it is."""
    found = diff(today.sides["client"], changes)
    return not (found.added or found.removed)
