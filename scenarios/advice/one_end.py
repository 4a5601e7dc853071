"""A change as it can be made at one end, while the other end stays as it is."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from scenarios.advice.crypto import NOT_WITH_AEAD, accepting
from scenarios.advice.setup import Candidate, Edit, Setup, edited
from scenarios.advice.suitability import may_be_openvpn3, remarks_on, with_remarks
from scenarios.configs import compression
from scenarios.configs.connection import Connection, connect
from scenarios.configs.own_defaults import BUFFERS, fixes_buffers
from scenarios.configs.side import Side
from scenarios.configs.transport import all_entries
from scenarios.directives import name_of
from scenarios.scenario import Role, peer_of

# Both ends must agree on these, so no end can change them alone.
_SHARED = ("fragment", *compression.NAMES)

_Ways = Iterator[Candidate]


def _after(setup: Setup, candidate: Candidate) -> Connection:
    sides = {role: edited(side, [candidate]) for role, side in setup.sides.items()}
    return connect(sides["server"], sides["client"], candidate.keys.get("proto"))


def _with(candidate: Candidate, role: Role, edit: Edit, *by_hand: str) -> Candidate:
    return replace(candidate, edits={role: edit}, by_hand=(*candidate.by_hand, *by_hand))


def _conditional(candidate: Candidate, condition: str) -> Candidate:
    return replace(candidate, only_if=" and ".join(filter(None, [candidate.only_if, condition])))


def _peers_lines(setup: Setup, role: Role, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(x for x in setup.scenario.end(peer_of(role)).directives if name_of(x) in names)


def _cipher(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    cipher, side = candidate.keys["cipher"], setup.sides[role]
    if setup.scenario.keying != "tls":
        return
    if role == "server":
        way = _with(candidate, role, candidate.edits[role])
    elif side.version >= (2, 5) and not side.is_openvpn3:
        # The server's order decides, so a client can choose only by offering nothing else.
        gone = ("ncp-ciphers", "ncp-disable", "cipher", "data-ciphers-fallback", "compat-mode")
        undo = "If the server refuses it, the log says AUTH_FAILED. Then put the old lines back."
        lines = f"data-ciphers {cipher}", *accepting(side, cipher)
        way = _with(candidate, role, Edit(lines, gone), undo)
        way = replace(way, security=candidate.security.partition(" joins the list")[0])
        way = replace(way, security=way.security[: way.security.rfind(".") + 1])
    else:
        return
    if role == "client" and not setup.sides["server"].given:
        yield _conditional(way, f"the server accepts {cipher}, which no profile shows")
    elif (found := _after(setup, way)).connects and found.cipher == cipher:
        yield way


def _offload(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    if role not in candidate.edits or setup.scenario.keying != "tls":
        return
    way = _with(candidate, role, candidate.edits[role])
    found = _after(setup, way)
    if not found.connects or found.ends[role].compression != "none":
        return
    if role == "client" and not setup.sides["server"].given and setup.lines(*_SHARED):
        return
    if role == "client" and setup.sides["server"].version < (2, 4, 5):
        return  # such a server sends packets in a format that DCO drops
    way = replace(way, unmeasured="the lab offloads both ends or neither")
    yield _conditional(way, f"the {role} has the kernel module")


def _protocol(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    if not any(entry.proto == "udp" for entry in all_entries(setup.sides["client"])):
        return
    if role == "server":
        way = _with(candidate, role, candidate.edits[role])
        if not setup.sides["client"].given:
            return
    else:
        if setup.sides[role].is_openvpn3:
            return  # it has the protocol among its settings, and no line for it
        # OpenVPN 3 would refuse the bare line, and releases before 2.3.3 do not know the prefix.
        prefix = "setenv opt " * may_be_openvpn3(setup.sides[role])
        way = replace(
            candidate,
            edits={role: Edit((f"{prefix}proto-force udp",))},
            by_hand=(
                "The profile already has a UDP remote. With this line the client no longer falls "
                "back to TCP; to keep that, move the UDP remotes to the top instead. OpenVPN "
                "Connect ignores the line, and has the protocol among its settings.",
            ),
        )
        if not setup.sides["server"].given:
            yield way
            return
    if (found := _after(setup, way)).connects and found.proto == "udp":
        yield way


def _unpushed(server: Side, names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the client's filters for those of `names` that the server pushes, or may push."""
    pushed = {found.name for found in server.pushes} if server.given else set(BUFFERS)
    return tuple(f'pull-filter ignore "{name}"' for name in names if name in pushed)


def _tuning(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    """For lines that each end obeys by itself."""
    side, lines = setup.sides[role], candidate.adds.get(role, ())
    names = (*candidate.removes, *map(name_of, lines))
    if set(names) & set(_SHARED) or candidate.keys:
        return
    if role == "client" and side.is_openvpn3:
        if not names and role in candidate.edits:
            yield _with(candidate, role, candidate.edits[role])
        return  # it ignores every tuning line
    if role == "server" and set(candidate.edits) == {"server"}:
        yield candidate
        return
    own = [x for x in setup.scenario.end(role).directives if name_of(x) in candidate.removes]
    if not (lines or own or (not names and role in candidate.edits)):
        return
    if not names:
        yield _with(candidate, role, candidate.edits[role])
        return
    can_filter = role == "client" and side.pulls and side.version >= (2, 4)
    filters = _unpushed(setup.sides["server"], names) if can_filter else ()
    zeros = [f"{name} 0" for name in BUFFERS if name in candidate.removes and fixes_buffers(side)]
    way = replace(
        _with(candidate, role, Edit((*lines, *zeros, *filters), candidate.removes)),
        adds={role: lines, peer_of(role): _peers_lines(setup, role, candidate.removes)},
    )
    end = _after(setup, way).ends.get(role)
    if end and not any(name in end.options and end.options[name].pushed for name in names):
        yield way


def _size(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    lines = candidate.adds.get(role) or candidate.adds.get(peer_of(role), ())
    if candidate.keys or candidate.removes or set(map(name_of, lines)) != {"mssfix"}:
        return
    way = replace(_with(candidate, role, Edit(lines)), adds={role: lines})
    # Each end lowers the MSS in both directions, so the smaller of the two limits holds.
    if "fragments" in candidate.cures:
        yield way
    elif setup.number(role, "mssfix"):
        if setup.sides[peer_of(role)].given:
            yield way
        else:
            yield _conditional(way, f"the {peer_of(role)} sets no small `mssfix` of its own")


def _as_it_is(setup: Setup, candidate: Candidate, role: Role) -> _Ways:
    if (set(candidate.edits) or {"server"}) == {role}:
        yield candidate


_BY_TOPIC: dict[str, Callable[[Setup, Candidate, Role], _Ways]] = {
    "cipher": _cipher,
    "offload": _offload,
    "protocol": _protocol,
    "size": _size,
    **dict.fromkeys(("buffers", "log", "nagle", "poll", "queue", "shaper"), _tuning),
}


def for_one_end(setup: Setup, candidate: Candidate, role: Role) -> Candidate | None:
    """Returns the change with edits to this end's file alone, or None if it needs the other end.

    Its scenario keys measure only what this end's edit brings about. If it rests on something
    about a server whose file was not given, `only_if` says what."""
    if candidate.in_hypervisor:
        keys = {key: value for key, value in candidate.keys.items() if key.startswith(role)}
        return replace(candidate, keys=keys) if keys else None
    if "cipher" in candidate.keys and any(x.last(*NOT_WITH_AEAD) for x in setup.sides.values()):
        return None  # both ends must drop these lines together
    # One end's edit is not that of both, so what follows from it is worked out anew.
    stale = remarks_on(setup, candidate)
    bare = replace(candidate, by_hand=tuple(x for x in candidate.by_hand if x not in stale))
    way = next(_BY_TOPIC.get(candidate.topic, _as_it_is)(setup, bare, role), None)
    return way and with_remarks(setup, way)
