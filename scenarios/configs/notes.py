"""Writes the notes that tell users how the lab interpreted their configs.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. A side is `given` if it is the user's file, and not a stand-in that the lab made up for a
missing one. A directive has a `path` only if it comes from a file. A directive is of the data path
if it affects how the tunnel's data packets are handled.

A `Connection` is what the lab predicts for the two sides. Each of its `ends` has the directives in
effect after the server's pushes (`options`), and the remote or socket in use (`entry`). In an end's
cipher options, `own` is its `cipher` directive, and `offer` the ciphers that it accepts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scenarios import ciphers
from scenarios.configs import openvpn3
from scenarios.configs.blocking import stalls
from scenarios.configs.connection import ConnectedEnd, Connection, connect
from scenarios.configs.lines import Directive
from scenarios.configs.names import LEFT_OUT, is_known
from scenarios.configs.negotiation import cipher_options
from scenarios.configs.offload import uses_dco_by_default
from scenarios.configs.own_defaults import BUFFERS, old_default_lines
from scenarios.configs.platforms import platform_evidence
from scenarios.configs.side import Side, side_from_text
from scenarios.configs.transport import PER_CONNECTION
from scenarios.configs.versions import has_no_effect, parse_version
from scenarios.configs.wrappers import wrapper_directive
from scenarios.scenario import Role

MOST_NOTES = 60

Sides = Mapping[Role, Side]


def with_place(found: Directive, text: str) -> str:
    """Returns the text with the directive's file and line number in front."""
    return f"{found.path}:{found.line}: {text}"


def _cipher_notes(sides: Sides, found: Connection, forced: str | None) -> Iterator[str]:
    """Yields notes on the choice of cipher. `forced` is the value of --cipher, if it was given."""
    if found.keying == "none":
        yield "There is no secret and no TLS, so OpenVPN sends all in clear text."
    if forced and found.cipher not in (None, forced):
        yield f"The files come to {found.cipher}. --cipher has {forced} measured in its place."
    if found.keying != "tls" or not found.cipher:
        return
    for role, side in sides.items():
        if not side.given:
            offer = cipher_options(side).offer
            yield f"No {role} config was given, so the lab assumes that the {role} offers {offer}."
            continue
        options, line = cipher_options(side), side.last("cipher", "data-ciphers-fallback")
        if not line or options.own in (found.cipher, forced):
            continue
        # Without the server's file, check whether an old server that does not negotiate would make
        # the client use its `cipher`.
        old = side_from_text(f"mode server\nncp-disable\ncipher {options.own}", "server")
        is_alone = role == "client" and not sides["server"].given
        if is_alone and connect(old.at(parse_version("2.5")), side).cipher:
            weak = ", which Sweet32 breaks" if ciphers.has_small_blocks(options.own) else ""
            yield with_place(
                line,
                f"an old server that does not negotiate gives {options.own}{weak}. If yours is "
                f"one, add --cipher {options.own}.",
            )
        elif side.version >= (2, 6) and not options.may_fall_back and not side.is_openvpn3:
            yield with_place(
                line,
                f"`{line.text}` has no effect under TLS from OpenVPN 2.6 on. data-ciphers "
                f"decides, and gives {found.cipher}.",
            )


def _push_notes(sides: Sides, found: Connection) -> Iterator[str]:
    """Yields a note for each `push` line that has no effect.

    It may be in the client's file, be filtered out, be one that the client cannot take, or be
    overridden by a push that the server adds by itself.
    """
    if misplaced := sides["client"].pushes:
        yield with_place(misplaced[0], "push has no effect here; it belongs in the server's file.")
    configured = set(sides["server"].pushes)
    last_taken = {push.directive.name: push for push in found.pushes if push.outcome == "taken"}
    for push in found.pushes:
        line = push.directive
        if not line.is_of_data_path or line not in configured:
            continue
        if push.by_filter:
            yield with_place(
                line, f"the client's pull-filter ({push.by_filter.place}) drops `{line.text}`."
            )
        elif push.outcome == "not pushable":
            series = sides["client"].version.series
            yield with_place(
                line, f"`{line.text}` has no effect: a {series} client takes no such push."
            )
        elif (later := last_taken[line.name].directive) not in configured:
            yield with_place(line, f"`{line.text}` gives way to the server's own `{later.text}`.")


def _mtu_notes(sides: Sides, found: Connection) -> Iterator[str]:
    """Yields notes where the MTU is not what a file suggests: it follows from `link-mtu`, a push
    caps or replaces it, or the two ends differ."""
    server, client = found.ends["server"], found.ends["client"]
    pushed, own = client.options.get("tun-mtu"), client.entry.options.get("tun-mtu")
    for role, end in found.ends.items():
        if (line := end.entry.options.get("link-mtu")) and line.path:
            mtu = min(server.tun_mtu, client.tun_mtu)
            yield with_place(
                line, f"with the {role}'s `{line.text}`, the tunnel's MTU comes to {mtu}."
            )
    if pushed and pushed.pushed and client.tun_mtu < int(pushed.first):
        yield (
            f"The server's MTU is {pushed.first}, but the client takes {client.tun_mtu} at most "
            f"and keeps `{client.mssfix}`. `tun-mtu {pushed.first}` in its file would lift both."
        )
    elif own and own.path and int(own.first) != client.tun_mtu:
        yield with_place(
            own,
            f"the server pushes an MTU of {client.tun_mtu}, which replaces `{own.text}`. TCP's "
            f"segments still follow `{client.mssfix}`.",
        )
    elif server.tun_mtu != client.tun_mtu and all(side.given for side in sides.values()):
        yield (
            f"The server's MTU is {server.tun_mtu} and the client's {client.tun_mtu}. The lab "
            "gives both the smaller, which is the one that TCP follows."
        )


def _ignored_line_notes(side: Side) -> Iterator[str]:
    """Yields a note for each directive that OpenVPN ignores, wholly or in part."""
    own = side.own
    last_block = max((found.line for found in own if found.connection), default=None)
    for found in own:
        is_late = last_block is not None and found.line > last_block and not found.connection
        if is_late and found.name in PER_CONNECTION and found.is_of_data_path:
            yield with_place(found, f"`{found.text}` has no effect after the <connection> blocks.")
        elif found.name == "fast-io" and has_no_effect(found, side.version):
            yield with_place(found, f"OpenVPN {side.version.series} ignores fast-io.")
        elif found.name in BUFFERS and int(found.first) and has_no_effect(found, side.version):
            yield with_place(
                found, f"OpenVPN {side.version} ignores a buffer size of a million or more."
            )
        if found.has_stray_text and found.is_of_data_path:
            yield with_place(
                found,
                f"OpenVPN {side.version.series} reads this line as `{found.text}`. 2.7 refuses "
                "anything but a plain number here.",
            )
    for found in side.directives if side.is_openvpn3 else ():
        if found.name in openvpn3.IGNORED and not found.pushed:
            yield with_place(found, f"OpenVPN 3 ignores {found.name}.")


def _file_notes(side: Side) -> Iterator[str]:
    """Yields the notes about one file alone: ignored lines, unread includes, logging, a tap device,
    scripts that stall traffic, and another operating system."""
    yield from _ignored_line_notes(side)
    for name in ("config", "client-config-dir"):
        if found := side.last(name):
            yield with_place(
                found, f"the directives that `{name}` names are unread, and may change the result."
            )
    if (found := side.last("verb")) and side.logs_each_packet:
        yield with_place(found, f"verb {side.verb} writes output for each packet. Use 4 or less.")
    if side.device == "tap":
        yield "The lab runs a tun device; a tap adds 14 bytes to each packet."
    yield from (with_place(found, text) for found, text in stalls(side))
    if (sign := platform_evidence(side)) and sign[0] != "Linux":
        yield with_place(
            sign[1],
            f"this {sign[1].name} line shows that the {side.role} runs on {sign[0]}. The advice "
            "allows for that, but the figures are those of Linux.",
        )
    if side.form == "openvpn" and side.version < (2, 7) and not side.last("dev", "config"):
        yield f"{side.path} has no `dev` line. Before 2.7, OpenVPN does not start without one."


def _default_notes(side: Side, end: ConnectedEnd) -> Iterator[str]:
    """Yields a note on the defaults of an old release that are in effect at this end."""
    implied = [found for found in old_default_lines(side) if end.options.get(found.name) == found]
    if implied:
        lines = ", ".join(f"`{found.text}`" for found in implied)
        yield f"The {side.role} runs with the defaults of OpenVPN {side.version}: {lines}."


def _address_notes(sides: Sides, found: Connection, given: Mapping[str, Any]) -> Iterator[str]:
    """Yields notes on proxies and wrappers, and on which IP version was assumed."""
    for role, end in found.ends.items():
        if sides[role].given and (line := wrapper_directive(end.entry)):
            what = "a proxy" if "proxy" in line.name else "a local wrapper, such as stunnel"
            yield with_place(
                line,
                f"the {role}'s packets go through {what}. Another protocol would cut the client "
                "off, so none is tried. The figures are for the tunnel without that program.",
            )
    socket, remote = found.ends["server"].entry, found.ends["client"].entry
    is_ip_assumed = not (sides["client"].given and remote.ip) and "ip" not in given
    if socket.ip == 6 and not socket.is_ipv6_only and sides["server"].given and is_ip_assumed:
        other = 4 if found.ip == 6 else 6
        yield (
            f"The server's {socket.proto}6 socket takes both IPv4 and IPv6. IPv{found.ip} is "
            f"assumed; for clients that come over IPv{other}, give --ip {other}."
        )


def _unasked_offload_notes(sides: Sides) -> Iterator[str]:
    """Yields a note if one of the user's ends would use DCO by default, while the lab measures
    without it."""
    if roles := [role for role, side in sides.items() if side.given and uses_dco_by_default(side)]:
        yield (
            "On Linux 6.16 or later, OpenVPN 2.7 uses DCO without being asked, and nothing in the "
            f"file of the {' or the '.join(roles)} prevents it. The lab offloads both ends or "
            "neither, and here measures neither. If `ip -d link` shows a device of the type ovpn, "
            "give --dco on."
        )


def notes_on(sides: Sides, found: Connection, given: Mapping[str, Any]) -> Iterator[str]:
    """Yields all notes on the configs and on the connection that they give.

    `given` holds the scenario keys with which the user overrides the files.
    """
    if number := found.ends["client"].entry.number:
        yield f"The client's remote number {number + 1} is the one that is measured."
    yield from _push_notes(sides, found)
    yield from _mtu_notes(sides, found)
    yield from _address_notes(sides, found, given)
    if "dco" not in given:
        yield from _unasked_offload_notes(sides)
    for role, side in sides.items():
        yield from _default_notes(side, found.ends[role])
        if side.given:
            yield from _file_notes(side)
    yield from _cipher_notes(sides, found, given.get("cipher"))


def left_out(sides: Iterable[Side]) -> dict[str, list[str]]:
    """Returns the names of the directives that the lab leaves out, grouped by the reason.

    An unknown directive could be a password, so its file and line are listed instead.
    """
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for side in sides:
        for found in side.directives:
            if found.name in LEFT_OUT:
                groups[LEFT_OUT[found.name]].append(found.name)
            elif not is_known(found.name):
                groups["not known to the lab"].append(found.place)
    return {why: list(dict.fromkeys(names))[:MOST_NOTES] for why, names in groups.items()}
