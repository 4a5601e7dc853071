"""Proposes data channel offload (DCO), and explains what it changes apart from the speed.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
side is `given` if it is the user's file, and not a stand-in that the lab made up for a missing one.
`side.last` finds the last directive that it obeys with one of the given names. A blocker is a
setting that makes OpenVPN turn DCO off. Its `fix` holds the lines that replace it.

A `Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. `removes` names
the tuning directives that the measured tunnel loses, and `saves` the categories of CPU time that
the change can reduce.
"""

from collections.abc import Iterator

from scenarios import ciphers
from scenarios.advice import crypto
from scenarios.advice.setup import Candidate, Edit, Setup
from scenarios.advice.suitability import NEEDS_OF_AN_OFFLOADED_CLIENT
from scenarios.configs import compression
from scenarios.configs.offload import (
    blockers,
    dco_module_for,
    sends_peer_ids,
    side_effects,
    uses_dco_by_default,
)
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.scenario import ROLES, Role, Scenario

# The outer IPv6 and UDP headers and DCO's own header take this much.
_OVERHEAD_BYTES = 80
_BLOCKER_SEARCH_PASSES = 3
# DCO can save the cost of these categories, which are all work in or for OpenVPN's process.
_SAVED_CATEGORIES = ("openvpn", "tun-io", "socket-io", "event-wait", "control-channel")


def fitting_mtu(scenario: Scenario) -> int:
    """Returns a tunnel MTU whose packets fit the link under DCO, at most the present one.

    Linux's DCO ignores `mssfix`, so the MTU itself must be small enough.
    """
    if scenario.proto == "tcp":
        return scenario.tun_mtu
    return max(min(scenario.tun_mtu, scenario.link_mtu - _OVERHEAD_BYTES), 576)


def _driver_requirements(setup: Setup) -> Iterator[str]:
    """Yields a sentence on the driver or version that each end needs for DCO."""
    for side in setup.sides.values():
        platform, module = platform_of(side), dco_module_for(side.version)
        if side.is_openvpn3:
            yield "An OpenVPN 3 client has DCO among its settings, on Windows and Linux only."
        elif not module:
            yield f"The {side.role} needs OpenVPN 2.6 to offload; the gain is for both ends."
        elif platform == "Windows":
            yield (
                f"The {side.role} needs the driver ovpn-dco-win, which OpenVPN's installer brings. "
                "It has ChaCha20-Poly1305 only from Windows 11 on."
            )
        elif platform == "FreeBSD":
            yield f"The {side.role} needs the kernel module `if_ovpn`, of FreeBSD 14 or later."
        else:
            text = f"Load the kernel module `{module}` at each Linux end that is to offload."
            if module == "ovpn":
                text += " It comes with Linux 6.16; before that, ovpn-backports has it."
            yield text


def _new_topology(server: Side) -> Iterator[str]:
    """Yields the manual steps that a server needs when it moves to `topology subnet`."""
    yield (
        "`topology subnet` changes the clients' addresses in the tunnel. Check each firewall rule "
        "that names one, since it may then let in or shut out another client."
    )
    if server.last("client-config-dir", "client-connect", "plugin", "management-client-auth"):
        yield (
            "Rewrite each `ifconfig-push ADDRESS PEER` of client-config-dir, or of a script, as "
            "`ifconfig-push ADDRESS NETMASK`. A client whose line is not rewritten is locked out."
        )
    if server.last("ifconfig-pool-persist"):
        yield "Empty the file of `ifconfig-pool-persist`, which holds addresses of the old kind."
    if not server.last("server"):
        yield (
            "The server has no `server` line, so give its `ifconfig` and `ifconfig-pool` a "
            'netmask, and add `push "topology subnet"` and a pushed `route-gateway`. Without '
            "those, every client is locked out."
        )


def _edit(setup: Setup, role: Role, cipher_edit: Edit) -> Edit:
    """Returns the edit that lets one end use DCO. It includes `cipher_edit`, the cipher's edit."""
    side, scenario = setup.sides[role], setup.scenario
    add, remove = list(cipher_edit.add), [*cipher_edit.remove]
    remove += setup.removing(*compression.NAMES, "fragment").get(role, Edit()).remove
    # `compress migrate` lets a server without compression serve clients that still ask for it.
    framed = any(each.all("compress", "comp-lzo") for each in setup.sides.values())
    if side.in_server_mode and framed:
        add.append("compress migrate")
    # An end before 2.6 cannot use DCO, so it keeps its blockers. One directive can hide another, as
    # data-ciphers-fallback hides `cipher`, so the search for blockers is repeated.
    for _ in range(_BLOCKER_SEARCH_PASSES if dco_module_for(side.version) else 0):
        for blocker in blockers(side.edited(add, remove)):
            add += blocker.fix
            remove += [blocker.directive.name] if blocker.directive else []
    if "topology subnet" in add and side.last("server"):
        remove.append("push topology")  # The `server` directive pushes the right topology.
    if fitting_mtu(scenario) != scenario.tun_mtu:
        add.append(f"tun-mtu {fitting_mtu(scenario)}")
        remove += ["link-mtu", "udp-mtu", "push tun-mtu"]
    return Edit(tuple(dict.fromkeys(add)), tuple(dict.fromkeys(remove)))


def _consequences(setup: Setup, edits: dict[Role, Edit]) -> Iterator[str]:
    """Yields the warnings and manual steps that follow from turning DCO on."""
    server = setup.sides["server"]
    if "topology subnet" in edits["server"].add:
        yield from _new_topology(server)
    for side in setup.sides.values():
        yield from side_effects(side)
        if uses_dco_by_default(side):
            yield f"On Linux 6.16 or later, the {side.role} offloads already, without being asked."
        if side.last("disable-dco"):
            yield f"Someone turned DCO off in the {side.role}'s file. Find out why first."
    yield from crypto.filter_order_reminder(edits["client"])
    if "compress migrate" in edits["server"].add and server.value("compress") != "migrate":
        yield crypto.MIGRATION
    if server.in_server_mode:
        yield "A server on DCO refuses OpenVPN 2.3, and any client that offers no AEAD cipher."
    if not server.given:
        yield NEEDS_OF_AN_OFFLOADED_CLIENT


def changes(setup: Setup) -> Iterator[Candidate]:
    """Yields the change that turns DCO on, if the set-up allows it.

    A set-up with `shaper` gets none. DCO ignores `shaper`, so the gain would come only from losing
    the rate limit.
    """
    scenario, choices = setup.scenario, crypto.ciphers_worth_trying(setup)
    if scenario.dco == "on" or scenario.cipher == ciphers.NONE or setup.lines("shaper"):
        return
    if not choices or not dco_module_for(setup.sides["server"].version):
        return
    # DCO supports only the packet format with a peer id, which old versions do not send.
    if not sends_peer_ids(setup.sides["server"], setup.sides["client"]):
        return
    # Some blockers, such as a tap device or a proxy, are essential to the tunnel's job.
    if any(each.is_essential for side in setup.sides.values() for each in blockers(side)):
        return
    cipher = scenario.cipher
    if cipher not in ciphers.OFFLOADED or setup.without_aes:
        cipher = choices[0]
    listed = crypto.cipher_edits(setup, cipher, offloaded=True)
    edits = {role: _edit(setup, role, listed.get(role, Edit())) for role in ROLES}
    by_hand = [
        *_driver_requirements(setup),
        *crypto.manual_steps_for_tls(setup),
        *_consequences(setup, edits),
    ]
    by_hand += crypto.library_check(cipher) if cipher != scenario.cipher else ()
    by_hand += crypto.other_clients_warning(setup, cipher)
    security = crypto.weaknesses_mended(setup, cipher)
    yield Candidate(
        "Data channel offload",
        "every packet is copied to OpenVPN's process and back",
        "offload",
        keys={"dco": "on", "cipher": cipher, "keying": "tls", "tun_mtu": fitting_mtu(scenario)},
        removes=(*compression.NAMES, "fragment"),
        edits=edits,
        by_hand=tuple(dict.fromkeys(by_hand)),
        security=" ".join([*security, "The kernel holds the keys, and parses the packets."]),
        saves=_SAVED_CATEGORIES,
    )
