"""Adapts a change so that it can be made at one end, while the other end stays as it is.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
side is `given` if it is the user's file, and not a stand-in that the lab made up for a missing one.

A `Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. So do `adds` and
`removes`, which name tuning directives such as `sndbuf`. `only_if` is a condition that the lab
cannot check, so the user must. `unmeasured` says why the lab cannot measure the change. A change's
`topic` says what it is about, and chooses the function that adapts it. Remarks are the warnings
about side effects in `by_hand`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from scenarios.advice.crypto import NOT_WITH_AEAD, cipher_security, pull_filter_to_accept
from scenarios.advice.setup import Candidate, Edit, Setup, edited
from scenarios.advice.suitability import may_be_openvpn3, remarks_on, with_remarks
from scenarios.configs import compression
from scenarios.configs.connection import Connection, connect
from scenarios.configs.own_defaults import BUFFERS, sets_buffers_by_default
from scenarios.configs.side import Side
from scenarios.configs.transport import all_entries
from scenarios.directives import name_of
from scenarios.scenario import Role, peer_of

# Both ends must agree on these, so no end can change them alone.
_SHARED = ("fragment", *compression.NAMES)

# Each function that `_BY_TOPIC` names yields the change as one end can make it alone, or nothing if
# that is not possible.
_Adapted = Iterator[Candidate]


def _connection_after(setup: Setup, candidate: Candidate) -> Connection:
    """Returns the connection that the two ends would have after the change."""
    sides = {role: edited(side, [candidate]) for role, side in setup.sides.items()}
    return connect(sides["server"], sides["client"], candidate.keys.get("proto"))


def _with_only_edit(candidate: Candidate, role: Role, edit: Edit, *by_hand: str) -> Candidate:
    """Returns the change with this one edit in place of its own, and with further manual steps."""
    return replace(candidate, edits={role: edit}, by_hand=(*candidate.by_hand, *by_hand))


def _with_condition(candidate: Candidate, condition: str) -> Candidate:
    """Returns the change with one more condition in its `only_if`."""
    return replace(candidate, only_if=" and ".join(filter(None, [candidate.only_if, condition])))


def _peers_lines(setup: Setup, role: Role, names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the tuning directives with these names that the other end runs with."""
    return tuple(x for x in setup.scenario.end(peer_of(role)).directives if name_of(x) in names)


def _adapt_cipher(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Adapts a change of cipher. One end can make it alone only if TLS negotiates the cipher.

    The change is kept if the ends would then agree on the new cipher. Without the server's file
    that cannot be predicted, so it becomes a condition for the user to check.
    """
    cipher, side = candidate.keys["cipher"], setup.sides[role]
    if setup.scenario.keying != "tls":
        return
    if role == "server":
        adapted = _with_only_edit(candidate, role, candidate.edits[role])
    elif side.version >= (2, 5) and not side.is_openvpn3:
        # The order of the server's list decides, so a client can choose a cipher only by offering
        # no other.
        gone = ("ncp-ciphers", "ncp-disable", "cipher", "data-ciphers-fallback", "compat-mode")
        undo = "If the server refuses it, the log says AUTH_FAILED. Then put the old lines back."
        lines = f"data-ciphers {cipher}", *pull_filter_to_accept(side, cipher)
        adapted = _with_only_edit(candidate, role, Edit(lines, gone), undo)
        # The server's list stays as it is, so the notes on that do not apply.
        adapted = replace(adapted, security=cipher_security(setup, cipher))
    else:
        return
    if role == "client" and not setup.sides["server"].given:
        yield _with_condition(adapted, f"the server accepts {cipher}, which no profile shows")
    elif (found := _connection_after(setup, adapted)).connects and found.cipher == cipher:
        yield adapted


def _adapt_offload(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Adapts the change that turns DCO on, so that only this end offloads.

    That works only if the ends still connect, and the other end needs neither compression nor
    `fragment`, which DCO lacks.
    """
    if role not in candidate.edits or setup.scenario.keying != "tls":
        return
    adapted = _with_only_edit(candidate, role, candidate.edits[role])
    found = _connection_after(setup, adapted)
    if not found.connects or found.ends[role].compression != "none":
        return
    if role == "client" and not setup.sides["server"].given and setup.lines(*_SHARED):
        return
    if role == "client" and setup.sides["server"].version < (2, 4, 5):
        return  # Such a server sends packets in a format that DCO drops.
    adapted = replace(adapted, unmeasured="the lab offloads both ends or neither")
    yield _with_condition(adapted, f"the {role} has the kernel module")


def _adapt_protocol(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Adapts the move from TCP to UDP, which needs a client whose file already has a UDP remote.

    Either the server starts to listen on UDP, or the client is made to skip its TCP remotes.
    """
    if not any(entry.proto == "udp" for entry in all_entries(setup.sides["client"])):
        return
    if role == "server":
        adapted = _with_only_edit(candidate, role, candidate.edits[role])
        if not setup.sides["client"].given:
            return
    else:
        if setup.sides[role].is_openvpn3:
            return  # OpenVPN 3 has a setting for the protocol, but no directive.
        # OpenVPN 3 would refuse the directive without `setenv opt`. But releases before 2.3.3 do
        # not know that prefix, so it is added only where it may be needed.
        prefix = "setenv opt " * may_be_openvpn3(setup.sides[role])
        adapted = replace(
            candidate,
            edits={role: Edit((f"{prefix}proto-force udp",))},
            by_hand=(
                "The profile already has a UDP remote. With this line the client no longer falls "
                "back to TCP; to keep that, move the UDP remotes to the top instead. OpenVPN "
                "Connect ignores the line, and has the protocol among its settings.",
            ),
        )
        if not setup.sides["server"].given:
            yield adapted
            return
    if (found := _connection_after(setup, adapted)).connects and found.proto == "udp":
        yield adapted


def _filters_against_pushes(server: Side, names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns `pull-filter` lines that ignore those of `names` that the server may push."""
    pushed = {found.name for found in server.pushes} if server.given else set(BUFFERS)
    return tuple(f'pull-filter ignore "{name}"' for name in names if name in pushed)


def _adapt_tuning(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Adapts a change to tuning directives, which each end obeys without regard to the other.

    The other end keeps its own lines. A client also gets filters against the server's pushes of
    these directives, and the change is dropped if a push would still override it.
    """
    side, lines = setup.sides[role], candidate.adds.get(role, ())
    names = (*candidate.removes, *map(name_of, lines))
    if set(names) & set(_SHARED) or candidate.keys:
        return
    if role == "client" and side.is_openvpn3:
        if not names and role in candidate.edits:
            yield _with_only_edit(candidate, role, candidate.edits[role])
        return  # OpenVPN 3 ignores every tuning directive.
    if role == "server" and set(candidate.edits) == {"server"}:
        yield candidate
        return
    # Go on only if this end has something to add, to remove or to edit.
    own = [x for x in setup.scenario.end(role).directives if name_of(x) in candidate.removes]
    if not (lines or own or (not names and role in candidate.edits)):
        return
    if not names:
        yield _with_only_edit(candidate, role, candidate.edits[role])
        return
    can_filter = role == "client" and side.pulls and side.version >= (2, 4)
    filters = _filters_against_pushes(setup.sides["server"], names) if can_filter else ()
    # An old release sets small buffers even without a directive, and only a size of 0 stops that.
    zeros = [
        f"{name} 0"
        for name in BUFFERS
        if name in candidate.removes and sets_buffers_by_default(side)
    ]
    adapted = replace(
        _with_only_edit(candidate, role, Edit((*lines, *zeros, *filters), candidate.removes)),
        adds={role: lines, peer_of(role): _peers_lines(setup, role, candidate.removes)},
    )
    end = _connection_after(setup, adapted).ends.get(role)
    if end and not any(name in end.options and end.options[name].pushed for name in names):
        yield adapted


def _adapt_size(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Adapts a change of packet size. One end can make it alone only if it just sets `mssfix`."""
    lines = candidate.adds.get(role) or candidate.adds.get(peer_of(role), ())
    if candidate.keys or candidate.removes or set(map(name_of, lines)) != {"mssfix"}:
        return
    adapted = replace(_with_only_edit(candidate, role, Edit(lines)), adds={role: lines})
    # Each end lowers the MSS in both directions, so the smaller of the two limits holds.
    # A change that cures IP fragmentation lowers the limit, which either end can do. Raising it
    # helps only at an end that has a limit now.
    if "fragments" in candidate.cures:
        yield adapted
    elif setup.number(role, "mssfix"):
        if setup.sides[peer_of(role)].given:
            yield adapted
        else:
            yield _with_condition(adapted, f"the {peer_of(role)} sets no small `mssfix` of its own")


def _keep_if_one_ended(setup: Setup, candidate: Candidate, role: Role) -> _Adapted:
    """Yields the change as it is if it edits only this end. One without edits is the server's."""
    if (set(candidate.edits) or {"server"}) == {role}:
        yield candidate


_BY_TOPIC: dict[str, Callable[[Setup, Candidate, Role], _Adapted]] = {
    "cipher": _adapt_cipher,
    "offload": _adapt_offload,
    "protocol": _adapt_protocol,
    "size": _adapt_size,
    **dict.fromkeys(("buffers", "log", "nagle", "poll", "queue", "shaper"), _adapt_tuning),
}


def for_one_end(setup: Setup, candidate: Candidate, role: Role) -> Candidate | None:
    """Returns the change with edits to this end's file alone, or None if it needs the other end.

    Its scenario keys measure only the effect of this end's edit. If it relies on an assumption
    about a server whose file was not given, `only_if` states that assumption.
    """
    if candidate.in_hypervisor:
        keys = {key: value for key, value in candidate.keys.items() if key.startswith(role)}
        return replace(candidate, keys=keys) if keys else None
    if "cipher" in candidate.keys and any(x.last(*NOT_WITH_AEAD) for x in setup.sides.values()):
        return None  # Both ends must remove these directives together.
    # The remarks were written for an edit of both ends, so they are removed and worked out again.
    stale = remarks_on(setup, candidate)
    bare = replace(candidate, by_hand=tuple(x for x in candidate.by_hand if x not in stale))
    adapted = next(_BY_TOPIC.get(candidate.topic, _keep_if_one_ended)(setup, bare, role), None)
    return adapted and with_remarks(setup, adapted)
