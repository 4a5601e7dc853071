"""Which of today's clients a change would lock out, by the model of how two ends connect."""

from collections.abc import Iterator, Sequence

from scenarios.advice.crypto import NOT_WITH_AEAD
from scenarios.advice.setup import Candidate, Setup, diff, edited
from scenarios.configs.connection import connect
from scenarios.configs.negotiation import cipher_options
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.versions import KNOWN, OPENVPN3

# `opt-verify` disconnects a client whose own lines of these names differ from the server's.
_COMPARED = {"cipher", "comp-lzo", "compress", "fragment", "link-mtu", "tun-mtu", "udp-mtu"}


def on_each_version(client: Side) -> list[Side]:
    """Returns today's client file, first on its own version, and then on each other series."""
    versions = (*KNOWN, OPENVPN3) if client.pulls else KNOWN
    return [client, *(client.at(v) for v in versions if v.series != client.version.series)]


def _accepted(server: Side) -> list[str]:
    """Returns every cipher on which this server would let some client in."""
    try:
        options = cipher_options(server)
    except WouldNotStart:
        return []
    keeps_own = options.may_fall_back or not options.negotiates or server.version < (2, 5)
    return [*(options.listed if options.negotiates else ()), *[options.own] * keeps_own]


def _by_cipher(before: Side, after: Side) -> Iterator[str]:
    """Other clients of the same server may have other files than the one that was given."""
    kept = _accepted(after)
    if dropped := dict.fromkeys(name for name in _accepted(before) if name not in kept):
        yield f"clients that offer only {' or '.join(dropped)}"


def _by_other_lines(before: Side, after: Side) -> Iterator[str]:
    changed = {found.name for found in set(before.own) ^ set(after.own)}
    if before.last("opt-verify") and before.version < (2, 7) and changed & _COMPARED:
        yield "clients whose options then differ, since the server has `opt-verify`"
    if unfit := sorted(changed & set(NOT_WITH_AEAD)):
        yield f"clients that keep `{unfit[0]}`"
    if before.all("compress", "comp-lzo") and not after.all("compress", "comp-lzo"):
        yield "clients that keep a compression line"
    if "topology" in changed and not before.last("server"):
        yield "every client, until the server's addresses are rewritten"
    elif "topology" in changed and before.last("client-config-dir", "client-connect"):
        yield "clients with an `ifconfig-push`, until it is rewritten"


def locked_out(today: Setup, changes: Sequence[Candidate]) -> str | None:
    """Returns who connects today, and would not once only the server had changed."""
    before, after = today.sides["server"], edited(today.sides["server"], changes)
    clients = [c for c in on_each_version(today.sides["client"]) if connect(before, c).connects]
    lost = sorted(c.version.series for c in clients if not connect(after, c).connects)
    if not clients and not server_alone(today, changes):
        return "Perhaps every client, until it has its new file"
    if lost and len(lost) == len(clients):
        return "Every client, until it has its new file"
    groups = [f"clients on OpenVPN {' and '.join(lost)}"] if lost else []
    if before.given and before.serves_many:
        groups += [*_by_cipher(before, after), *_by_other_lines(before, after)]
    text = "; ".join(groups)
    return text[:1].upper() + text[1:] or None


def server_alone(today: Setup, changes: Sequence[Candidate]) -> bool:
    found = diff(today.sides["client"], changes)
    return not (found.added or found.removed)
