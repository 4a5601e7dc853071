"""Adapts a change to each end's OpenVPN and operating system, and notes its side effects.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
side is `given` if it is the user's file, and not a stand-in that the lab made up for a missing one.
A blocker is a setting that makes OpenVPN turn DCO off. A profile is a client's config.

A `Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. `adds` holds the
tuning directives, such as `sndbuf`, that it adds to that scenario.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from scenarios.advice.setup import Candidate, Setup, edited
from scenarios.configs import openvpn3
from scenarios.configs.connection import connect
from scenarios.configs.offload import (
    blockers,
    dco_module_for,
    sends_peer_ids,
    side_effects,
    uses_dco_by_default,
)
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.configs.start import why_not_started
from scenarios.configs.versions import KNOWN, refusal
from scenarios.directives import name_of

NEEDS_OF_AN_OFFLOADED_CLIENT = (
    "A client on DCO gets no traffic from a server that is older than 2.4.5 or that pushes "
    "compression. If that happens, add `disable-dco`."
)
_SMALLEST_IPV6_MTU = 1280
_IPV6_INSIDE = ("ifconfig-ipv6", "ifconfig-ipv6-pool", "route-ipv6", "server-ipv6")


def may_be_openvpn3(side: Side) -> bool:
    """Returns whether this end is OpenVPN 3, or nothing that the user gave rules that out.

    It is ruled out by a version that the user named, a file from OpenWrt or NetworkManager, an end
    that is no pulling client, or a directive that OpenVPN 3 refuses.
    """
    if side.is_version_told or side.form != "openvpn" or not side.pulls:
        return side.is_openvpn3
    return not any(openvpn3.why_refused(found.name) for found in side.own)


def _is_obeyed(line: str, side: Side) -> bool:
    """Returns whether this end's OpenVPN and operating system act on the line."""
    name = name_of(line)
    if side.is_openvpn3:
        return name not in openvpn3.IGNORED and not refusal(line, side.version)
    if name == "txqueuelen":
        return platform_of(side) == "Linux"
    return not (name == "fast-io" and platform_of(side) == "Windows")


def _without_ignored_lines(setup: Setup, candidate: Candidate) -> Candidate | None:
    """Returns the change without the lines that an end ignores or refuses.

    Returns None if none of its edits is left.
    """

    def kept(lines: tuple[str, ...], side: Side) -> tuple[str, ...]:
        return tuple(line for line in lines if _is_obeyed(line, side))

    adds = {role: kept(lines, setup.sides[role]) for role, lines in candidate.adds.items()}
    edits = {}
    for role, edit in candidate.edits.items():
        fitted = replace(edit, add=kept(edit.add, setup.sides[role]))
        if fitted.add or fitted.remove or fitted == edit:
            edits[role] = fitted
    if candidate.edits and not edits:
        return None
    return replace(candidate, adds={r: lines for r, lines in adds.items() if lines}, edits=edits)


def _openvpn3_remarks(client: Side, candidate: Candidate) -> Iterator[str]:
    """Yields a remark if the client may be OpenVPN 3, and that would ignore an added line."""
    added = candidate.edits["client"].add if "client" in candidate.edits else ()
    names = dict.fromkeys(name for name in map(name_of, added) if name in openvpn3.IGNORED)
    if names and may_be_openvpn3(client):
        listed = " and ".join(f"`{name}`" for name in names)
        yield (
            f"OpenVPN 3 clients, such as OpenVPN Connect, ignore {listed}. For those, give "
            "`--client-version 3`."
        )


def _offload_remarks(setup: Setup, side: Side, candidate: Candidate) -> Iterator[str]:
    """Yields remarks if the end would use DCO after the change, although nobody asked for it.

    From 2.6 on, OpenVPN uses DCO whenever it can, so removing the last blocker turns it on.
    """
    if side.is_openvpn3 or not dco_module_for(side.version) or side.role not in candidate.edits:
        return
    after = edited(side, [candidate])
    if blockers(after):
        return
    if blockers(side):
        where = (
            "on Linux 6.16 or later" if uses_dco_by_default(after) else "where it has the driver"
        )
        yield (
            f"After this, nothing keeps the {side.role} from using DCO, which OpenVPN "
            f"{side.version.series} does unasked {where}. Linux's DCO ignores `mssfix`. To run "
            "as measured, add `disable-dco`."
        )
        yield from side_effects(after)
        if not sends_peer_ids(setup.sides["server"], setup.sides["client"]):
            yield (
                f"With DCO the {side.role} would drop all packets of this other end, so "
                "`disable-dco` is a must wherever the driver is installed."
            )
        elif not setup.sides["server"].given and side.role == "client":
            yield NEEDS_OF_AN_OFFLOADED_CLIENT
    elif uses_dco_by_default(after) and any("mssfix" in x for x in candidate.edits[side.role].add):
        yield (
            "On Linux 6.16 or later, OpenVPN 2.7 uses DCO unasked, which ignores `mssfix`. For "
            "such a machine, run again with `--dco on`."
        )


def _older_client_remarks(client: Side, candidate: Candidate) -> Iterator[str]:
    """Yields a remark if older versions of OpenVPN would not start with the new profile.

    One profile often goes to clients of many versions. There is no remark if the user named the
    client's version.
    """
    if client.is_version_told or "client" not in candidate.edits:
        return
    after = edited(client, [candidate])
    older = (version for version in sorted(KNOWN) if version < client.version)
    if lost := [
        version.series
        for version in older
        if why_not_started(after.at(version)) and not why_not_started(client.at(version))
    ]:
        yield f"OpenVPN {' and '.join(lost)} would not start with the client's new file."


def _is_too_small_for_ipv6(setup: Setup, candidate: Candidate) -> bool:
    mtu: int = candidate.keys.get("tun_mtu", setup.scenario.tun_mtu)
    return mtu < _SMALLEST_IPV6_MTU <= setup.scenario.tun_mtu


def _mtu_remarks(setup: Setup, candidate: Candidate) -> Iterator[str]:
    """Yields remarks if the change lowers the tunnel's MTU.

    Before 2.6 a server cannot push its MTU, so a client keeps the larger one until it is edited.
    """
    if _is_too_small_for_ipv6(setup, candidate):
        yield (
            f"IPv6 needs an MTU of {_SMALLEST_IPV6_MTU}. With less, a client that is given an "
            "IPv6 address in the tunnel does not start."
        )
    is_lower = candidate.keys.get("tun_mtu", setup.scenario.tun_mtu) < setup.scenario.tun_mtu
    if is_lower and "server" in candidate.edits and setup.sides["server"].version < (2, 6):
        yield "Until a client has its new file, the server may drop its largest packets."


def remarks_on(setup: Setup, candidate: Candidate) -> list[str]:
    """Returns remarks on the side effects of the change's edits."""
    client = setup.sides["client"]
    remarks = [*_openvpn3_remarks(client, candidate), *_older_client_remarks(client, candidate)]
    remarks += _mtu_remarks(setup, candidate)
    if "on" not in (setup.scenario.dco, candidate.keys.get("dco")):
        remarks += [
            x for side in setup.sides.values() for x in _offload_remarks(setup, side, candidate)
        ]
    return remarks


def with_remarks(setup: Setup, candidate: Candidate) -> Candidate:
    """Returns the change with the remarks on its side effects added to its manual steps."""
    by_hand = dict.fromkeys([*candidate.by_hand, *remarks_on(setup, candidate)])
    return replace(candidate, by_hand=tuple(by_hand))


def _breaks_the_tunnel(setup: Setup, candidate: Candidate) -> bool:
    """Returns whether the two ends would stop working together, even with both files changed."""
    has_ipv6 = any(side.all(*_IPV6_INSIDE) for side in setup.sides.values())
    if has_ipv6 and _is_too_small_for_ipv6(setup, candidate):
        return True
    server, client = (edited(setup.sides[role], [candidate]) for role in ("server", "client"))
    return not connect(server, client).connects and setup.connection.connects


def keep_suitable(setup: Setup, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Yields each change that keeps the tunnel working, adapted to the ends and with remarks."""
    for candidate in filter(None, (_without_ignored_lines(setup, each) for each in candidates)):
        if not _breaks_the_tunnel(setup, candidate):
            yield with_remarks(setup, candidate)
