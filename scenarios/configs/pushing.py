"""Models which directives a server pushes, and what the client does with each.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. A directive is of the data path if it
affects how the tunnel's data packets are handled. A directive's `first` is its first argument.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from scenarios.configs import openvpn3
from scenarios.configs.compression import Compression
from scenarios.configs.lines import Directive
from scenarios.configs.side import Side
from scenarios.configs.versions import why_out_of_bounds, why_unknown, why_value_refused

# These directives of the data path can be pushed. Each has the first version whose client accepts
# it.
_PUSHABLE = {
    **dict.fromkeys(("comp-lzo", "comp-noadapt", "compress", "rcvbuf", "shaper"), (2, 3)),
    **dict.fromkeys(("sndbuf", "socket-flags", "topology"), (2, 3)),
    "cipher": (2, 4),
    "tun-mtu": (2, 6),
}

Fate = Literal["taken", "ignored", "rejected", "not pushable"]


@dataclass(frozen=True)
class Push:
    """Holds one pushed directive, and what the client did with it."""

    # Its line number is 0 if no directive in the server's file causes it.
    directive: Directive
    outcome: Fate
    # This `pull-filter` ignored or rejected it.
    by_filter: Directive | None = None


def automatic_push(text: str, cause: Directive | None = None) -> Directive:
    """Returns a directive that the server pushes without a `push` line for it.

    It takes the file and line number of `cause`, the directive that makes the server push it.
    """
    name, *arguments = text.split()
    return replace(cause or Directive(0, name), name=name, arguments=tuple(arguments), pushed=True)


def configured_pushes(server: Side) -> Iterator[Directive]:
    """Yields the server's `push` lines, and the push that its `tcp-nodelay` stands for."""
    yield from server.pushes
    if server.in_server_mode and (nodelay := server.last("tcp-nodelay")):
        yield automatic_push("socket-flags TCP_NODELAY", nodelay)


def compress_migrate_push(server: Compression, client: Compression) -> Directive | None:
    """Returns what a server with `compress migrate` pushes to this client, or None.

    That push turns the client's compression off, and keeps only the framing.
    """
    if "migrate" not in server.flags or client.algorithm == "none":
        return None
    return automatic_push(
        "compress stub-v2" if client.version >= (2, 4) else "comp-lzo no", server.line
    )


def _sent_text(found: Directive) -> str:
    return " ".join([found.name, *found.arguments])


def _is_pushable(found: Directive, client: Side) -> bool:
    """Returns whether this client's version accepts the directive as a push.

    Directives outside the data path do not affect a measurement, so all count as accepted.
    """
    version = client.version
    if not found.is_of_data_path:
        return True
    if client.is_openvpn3 and found.name in openvpn3.IGNORED:
        return False
    if found.name not in _PUSHABLE or version < _PUSHABLE[found.name]:
        return False
    return not any(
        why(found, version) for why in (why_unknown, why_value_refused, why_out_of_bounds)
    )


def received(sent: list[Directive], client: Side) -> Iterator[Push]:
    """Yields what the client does with each pushed directive.

    The first `pull-filter` whose text is a prefix of the directive decides.
    """
    filters = [found for found in client.own if found.name == "pull-filter"]
    for found in sent:
        text = _sent_text(found)
        match = next((each for each in filters if text.startswith(each.arguments[1])), None)
        if match and match.first != "accept":
            yield Push(found, "ignored" if match.first == "ignore" else "rejected", match)
        else:
            yield Push(found, "taken" if _is_pushable(found, client) else "not pushable")
