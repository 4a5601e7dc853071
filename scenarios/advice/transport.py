"""Proposes changes to how packets travel: the protocol, buffers, queues and packet sizes.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
side is `given` if it is the user's file, and not a stand-in that the lab made up for a missing one.
`setup.lines` and `setup.number` look up the tuning directives, such as `sndbuf`, that the
scenario's ends run with. `setup.seen` holds what a first trial showed, and `setup.made` the changes
made so far. A wrapper is a local program, such as stunnel, that carries the tunnel's packets.

A `Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. So do `adds` and
`removes`, which name tuning directives such as `sndbuf`. Its first three arguments are its title,
the problem that it fixes, and its topic; changes with the same topic are alternatives. `saves`
names the categories of CPU time that it can reduce, and `cures` the causes of a bottleneck that it
can remove.
"""

from collections.abc import Iterator
from dataclasses import replace

from scenarios.advice.offloading import fitting_mtu
from scenarios.advice.setup import Candidate, Edit, Setup
from scenarios.advice.suitability import may_be_openvpn3
from scenarios.configs.own_defaults import BUFFERS, sets_buffers_by_default
from scenarios.configs.packet_sizes import largest_packet
from scenarios.configs.platforms import platform_of
from scenarios.configs.sizes import largest_payload
from scenarios.configs.versions import OLD_BUFFER_LIMIT_BYTES, SYSTEM_BUFFERS_SINCE, has_no_effect
from scenarios.configs.wrappers import wrapper_directive
from scenarios.directives import name_of
from scenarios.scenario import ROLES, Role

_OTHER_MTU_DIRECTIVES = ("link-mtu", "udp-mtu", "push tun-mtu")
_UDP_HEADER_BYTES = 28
# A move from TCP to UDP removes these directives. `fragment` is among them because it can be in a
# <connection> block that is unused today, and would then apply at one end only.
_REMOVED_FOR_UDP = ("socket-flags", "push socket-flags", "tcp-nodelay", "port-share", "fragment")
_ONLY_WITH_TCP_ON_23 = ("connect-retry", "connect-timeout")
_BUFFER_BYTES, _QUEUE_PACKETS = 2 << 20, 2000
# This is Linux's default, and until recently it was also its limit.
_USUAL_BUFFER_BYTES = 212_992
# The outer IPv6 and UDP headers and OpenVPN's largest framing take this much.
_OVERHEAD_BYTES = 150


def _for_both_ends(*lines: str) -> dict[Role, tuple[str, ...]]:
    return dict.fromkeys(ROLES, lines)


def _edits_adding(adds: dict[Role, tuple[str, ...]], *remove: str) -> dict[Role, Edit]:
    """Returns an edit for each end in `adds`, which adds its lines and removes `remove`."""
    return {role: Edit(lines, remove) for role, lines in adds.items()}


def _edits_preferring_push(setup: Setup, *lines: str) -> dict[Role, Edit]:
    """Returns the edits that give both ends these lines.

    If the client accepts them as pushes, only the server's file is edited.
    """
    alone = Edit((*lines, *(f'push "{line}"' for line in lines)))
    client = setup.connection_after(alone).ends.get("client")
    if client and all((d := client.options.get(name_of(line))) and d.pushed for line in lines):
        return {"server": alone}
    return _edits_adding(_for_both_ends(*lines), *(f"push {name_of(line)}" for line in lines))


def _is_wrapped(setup: Setup) -> bool:
    """Returns whether a proxy or a wrapper carries the packets, at either end."""
    ends = setup.connection.ends.values()
    return bool(setup.sides["client"].all("http-proxy")) or any(
        wrapper_directive(x.entry) for x in ends
    )


def _move_to_udp(setup: Setup) -> Candidate:
    """Returns the change that moves a tunnel from TCP to UDP."""
    sides, edits = setup.sides, {}
    by_hand = ["Open the UDP port. Keep a TCP server too for networks that pass nothing else."]
    if any(d.arguments[2:] for side in sides.values() for d in side.all("remote", "local")):
        by_hand.append("Change tcp to udp in each `remote` or `local` line that names it.")
    if sides["server"].last("port-share"):
        by_hand.append(
            "`port-share` needs TCP, so the service behind it must take the port itself."
        )
    if not sides["server"].last("local", "multihome"):
        by_hand.append("A server with several addresses needs `multihome` to answer over UDP.")
    for role, side in sides.items():
        # Each end keeps its IP version. A client whose file was not given may use either.
        family = "".join(filter(str.isdigit, side.value("proto"))) if side.given else ""
        if role == "server" and not side.given and setup.scenario.ip == 6:
            family = "6"
        gone = [*_REMOVED_FOR_UDP, "proto-force", *_ONLY_WITH_TCP_ON_23 * (side.version < (2, 4))]
        edits[role] = Edit((f"proto udp{family}",), tuple(gone), to_udp=True)
    return Candidate(
        "UDP",
        "the tunnel runs over TCP, where all that follows a lost packet must wait for it",
        "protocol",
        keys={"proto": "udp", "outer_congestion": "default"},
        removes=("socket-flags", "tcp-nodelay"),
        edits=edits,
        by_hand=tuple(by_hand),
        saves=("network-stack", "socket-io"),
        cures=("tcp-in-tcp", "loss"),
    )


def _protocol(setup: Setup) -> Iterator[Candidate]:
    """Yields `fast-io` for a UDP tunnel, and a move to UDP or TCP_NODELAY for a TCP tunnel."""
    sides = setup.sides
    if setup.scenario.proto == "udp":
        adds: dict[Role, tuple[str, ...]] = {
            role: ("fast-io",)
            for role in ROLES
            if "fast-io" not in setup.scenario.end(role).directives
            and not has_no_effect("fast-io", sides[role].version)
        }
        if adds and setup.scenario.dco == "off" and not setup.lines("shaper"):
            fault = "OpenVPN polls before each write"
            # With fast-io, a server also skips checking its TLS session while a packet waits to be
            # sent.
            edits, saves = _edits_adding(adds), ("event-wait", "control-channel")
            yield Candidate("fast-io", fault, "poll", adds=adds, edits=edits, saves=saves)
        return
    if not _is_wrapped(setup) and not sides["server"].last("inetd"):
        yield _move_to_udp(setup)
    line = "socket-flags TCP_NODELAY"
    if any(
        line not in setup.scenario.end(role).directives and not has_no_effect(line, side.version)
        for role, side in sides.items()
    ):
        fault = "TCP holds small packets back"
        yield Candidate(
            "TCP_NODELAY",
            fault,
            "nagle",
            adds=_for_both_ends(line),
            edits=_edits_preferring_push(setup, line),
        )


def _remove_shaper_and_fragment(setup: Setup) -> Iterator[Candidate]:
    """Yields the changes that remove `shaper` and `fragment`, which both slow a tunnel down."""
    if found := setup.lines("shaper"):
        yield Candidate(
            "No shaper",
            f"`{found[0]}` caps its rate",
            "shaper",
            removes=("shaper",),
            edits=setup.removing("shaper"),
            by_hand=("If the cap is wanted, skip this step.",),
        )
    if found := setup.lines("fragment"):
        # `fragment` also sets the default of `mssfix`, and the path may need that.
        fit = _for_both_ends(f"mssfix {largest_payload(setup.scenario)}")
        yield Candidate(
            "No fragment",
            f"`{found[0]}` has OpenVPN cut packets up and join them again",
            "size",
            removes=("fragment",),
            adds=fit,
            edits=_edits_adding(fit, "fragment"),
            by_hand=("It needs a path that carries the measured MTU; give yours as `--link-mtu`.",),
            saves=("openvpn", "socket-io", "network-stack"),
        )


def _has_old_buffers(setup: Setup) -> bool:
    return any(side.version < SYSTEM_BUFFERS_SINCE for side in setup.sides.values())


def _buffers(setup: Setup) -> Iterator[Candidate]:
    """Yields larger socket buffers for a UDP tunnel, or the kernel's own sizes for a TCP one."""
    fixed = [line for line in setup.lines(*BUFFERS) if line.split()[1] != "0"]
    sizes = [
        setup.number(role, name) or _USUAL_BUFFER_BYTES // 2 for role in ROLES for name in BUFFERS
    ]
    fault = "the socket buffers are too small for this line"
    if fixed:
        fault = "the socket buffers are fixed by " + " and ".join(f"`{x}`" for x in fixed[:2])
        if not any(side.all(*BUFFERS) for side in setup.sides.values()):
            fault += ", the defaults before OpenVPN 2.3.9" * _has_old_buffers(setup)
    if setup.scenario.proto == "tcp":
        # Any fixed size turns off TCP's automatic tuning of its buffers.
        if fixed:
            edits = setup.removing(*BUFFERS)
            for role in (
                role for role, side in setup.sides.items() if sets_buffers_by_default(side)
            ):
                # A pushed 0 comes too late, since the client has sized its socket by then.
                zeros = tuple(f"{name} 0" for name in BUFFERS)
                edits[role] = replace(edits.get(role, Edit()), add=zeros)
            cures = ("socket-buffer",)
            yield Candidate(
                "TCP's own buffers", fault, "buffers", removes=BUFFERS, edits=edits, cures=cures
            )
        return
    # The kernel silently caps a larger size, so this asks only for what can be measured.
    size = min(_BUFFER_BYTES, setup.seen.largest_buffer_bytes or _BUFFER_BYTES)
    is_capped = size < _BUFFER_BYTES
    if _has_old_buffers(setup):
        size = min(size, OLD_BUFFER_LIMIT_BYTES - 1)
    # The change is worth measuring only if it at least doubles a buffer.
    if min(sizes) > size / 2:
        return
    lines = [f"{name} {size}" for name in BUFFERS]
    sysctls = "the sysctls net.core.rmem_max and net.core.wmem_max"
    by_hand = f"On Linux, set {sysctls} to {size} or more; they cap these lines silently."
    if is_capped and size == setup.seen.largest_buffer_bytes:
        by_hand = f"Here {sysctls} allow only {size} bytes. Raise them to try larger buffers."
    yield Candidate(
        "Larger socket buffers",
        fault,
        "buffers",
        adds=_for_both_ends(*lines),
        edits=_edits_preferring_push(setup, *lines),
        by_hand=(by_hand,),
        cures=("socket-buffer",),
    )


def _queue(setup: Setup) -> Iterator[Candidate]:
    """Yields a longer tun queue, if an end sets none or one of less than half that length."""
    # Only OpenVPN 2 on Linux obeys `txqueuelen`.
    sides = [side for side in setup.sides.values() if not side.is_openvpn3]
    roles = [side.role for side in sides if platform_of(side) == "Linux"]
    if any((setup.number(role, "txqueuelen") or 0) < _QUEUE_PACKETS / 2 for role in roles):
        adds = _for_both_ends(f"txqueuelen {_QUEUE_PACKETS}")
        yield Candidate(
            "A longer tun queue",
            "the tun device's queue overflows in bursts",
            "queue",
            adds=adds,
            edits=_edits_adding(adds),
            by_hand=("Give `txqueuelen` only to ends on Linux; elsewhere OpenVPN does not start.",),
            cures=("tun-queue",),
        )


def _may_fragment(setup: Setup) -> bool:
    """Returns whether the packets become IP fragments, as measured or else as computed."""
    if setup.seen.fragments is not None:
        return setup.seen.fragments
    return largest_packet(setup.scenario) > setup.scenario.link_mtu


def _smaller_packets(setup: Setup) -> Candidate:
    """Returns the change that shrinks the packets to fit the link.

    It uses `mssfix` for TCP traffic and `fragment` for UDP traffic. Where that does not work, as
    with DCO, it lowers `tun-mtu`.
    """
    scenario = setup.scenario
    fault = f"its packets do not fit the link's MTU of {scenario.link_mtu}, and become IP fragments"
    if scenario.link_fragments == "drop":
        fault += ", which the link drops"
    keys, by_hand = dict[str, int](), list[str]()
    # One end is enough, since it lowers the MSS of TCP's handshakes in both directions.
    adds: dict[Role, tuple[str, ...]] = {"server": (f"mssfix {largest_payload(setup.scenario)}",)}
    edits, is_udp = _edits_adding(adds), scenario.traffic == "udp"
    if scenario.dco == "on" or (is_udp and may_be_openvpn3(setup.sides["client"])):
        # OpenVPN 3 cannot connect to a server that has `fragment`.
        mtu = max(scenario.link_mtu - _OVERHEAD_BYTES, 576)
        keys = {"tun_mtu": fitting_mtu(scenario) if scenario.dco == "on" else mtu}
        adds, edits = (
            {},
            _edits_adding(_for_both_ends(f"tun-mtu {keys['tun_mtu']}"), *_OTHER_MTU_DIRECTIVES),
        )
        if (scenario.packet_bytes or 0) > (payload := keys["tun_mtu"] - _UDP_HEADER_BYTES):
            keys["packet_bytes"] = payload
            by_hand.append(f"The gain is for programs that then send at most {payload} bytes.")
    elif is_udp:
        adds = _for_both_ends(f"fragment {largest_payload(setup.scenario)}")
        edits = _edits_adding(adds)
        by_hand.append("OpenVPN 3, as in OpenVPN Connect, cannot use a server that has `fragment`.")
    return Candidate(
        "Packets that fit the link",
        fault,
        "size",
        keys,
        adds=adds,
        edits=edits,
        by_hand=tuple(by_hand),
        cures=("fragments",),
    )


def _sizes(setup: Setup) -> Iterator[Candidate]:
    """Yields smaller packets if they do not fit the link, and larger ones if it has room."""
    scenario = setup.scenario
    mended = any("fragments" in change.cures for change in setup.made)
    if scenario.proto == "udp" and not mended and _may_fragment(setup):
        yield _smaller_packets(setup)
    if mended or setup.lines("fragment"):
        return
    adds, saves = (
        _for_both_ends(f"mssfix {largest_payload(setup.scenario)}"),
        ("tun-io", "socket-io", "network-stack"),
    )
    largest = min(scenario.link_mtu - _OVERHEAD_BYTES, 65000)
    mss = min(filter(None, (setup.number(role, "mssfix") for role in ROLES)), default=None)
    path = (f"It needs a path with an MTU of {scenario.link_mtu}, for every client.",)
    if largest > scenario.tun_mtu + 100:
        if setup.sides["client"].is_openvpn3 or _is_wrapped(setup):
            return
        yield Candidate(
            "A larger MTU",
            f"a tunnel MTU of {scenario.tun_mtu} makes more packets than this link needs",
            "size",
            keys={"tun_mtu": largest},
            adds=adds,
            edits=_edits_adding(
                _for_both_ends(f"tun-mtu {largest}", *adds["server"]), *_OTHER_MTU_DIRECTIVES
            ),
            by_hand=(*path, "Until a client has its new file, it drops the larger packets."),
            saves=saves,
        )
    elif mss and mss < min(scenario.link_mtu, scenario.tun_mtu) - 150 and scenario.dco == "off":
        fault = f"`mssfix {mss}` makes more packets than this link needs"
        edits = _edits_adding(adds)
        yield Candidate(
            "A larger MSS", fault, "size", adds=adds, edits=edits, by_hand=path, saves=saves
        )


def changes(setup: Setup) -> Iterator[Candidate]:
    for kind in (_remove_shaper_and_fragment, _buffers, _protocol, _sizes, _queue):
        yield from kind(setup)
