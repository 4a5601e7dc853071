"""Proposes changes to the cipher, to compression and to a virtual machine's CPU flags.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
side is `given` if it is the user's file, and not a stand-in that the lab made up for a missing one.
`side.last` finds the last directive that it obeys with one of the given names. `setup.without_aes`
lists the ends whose CPU shows no AES instructions.

A `Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. So do `adds` and
`removes`, which name tuning directives such as `sndbuf`. Its third argument is its topic; changes
with the same topic are alternatives. `saves` names the categories of CPU time that it can reduce.

Framing is the marker that a compression directive adds to packets, even to uncompressed ones. A
stub is a directive that keeps the framing and compresses nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

from scenarios import ciphers
from scenarios.advice.security import compresses
from scenarios.advice.setup import Candidate, Edit, Setup, hides_aes
from scenarios.configs import compression
from scenarios.configs.negotiation import cipher_options
from scenarios.configs.pushing import automatic_push, received
from scenarios.configs.side import Side
from scenarios.configs.start import why_not_started
from scenarios.scenario import ROLES, Role

_GCM, _CHACHA = "AES-256-GCM", "CHACHA20-POLY1305"
_CIPHER_LIST_DIRECTIVES = ("data-ciphers", "ncp-ciphers", "ncp-disable")
# OpenVPN exits if one of these directives is combined with an AEAD cipher.
NOT_WITH_AEAD = ("no-iv", "no-replay")
_ACCEPT_CIPHER = 'pull-filter accept "cipher"'
_CERTIFICATES_STEP = (
    "Make a CA for this tunnel alone, and a server's and a client's certificate; easy-rsa does "
    "that. Whoever has a client's certificate from that CA is admitted."
)
_PER_CLIENT_COMPRESSION_STEP = (
    "Remove compression from the files of client-config-dir, and from what a script writes for a "
    "client. A client that still gets it there may be locked out."
)
MIGRATION = (
    "An old router's cut-down OpenVPN, before 2.5, is locked out until you remove compression from "
    "its own config. It does not tell the server about that line, which `compress migrate` needs."
)
_TO_TLS: dict[Role, tuple[str, ...]] = {
    "server": (
        *("tls-server", "remote-cert-tls client", "dh none"),
        *("ca ca.crt", "cert server.crt", "key server.key"),
    ),
    "client": (
        *("tls-client", "remote-cert-tls server"),
        *("ca ca.crt", "cert client.crt", "key client.key"),
    ),
}


def ciphers_worth_trying(setup: Setup) -> list[str]:
    """Returns the AEAD ciphers that are worth trying with both ends' versions.

    AES in software may leak its key through timing. So if an end lacks AES instructions, AES is
    left out wherever ChaCha20 is available.
    """
    oldest = min(side.version for side in setup.sides.values())
    # The move from a static key to TLS has been tested only on real builds of 2.5 and later.
    if oldest < ((2, 5) if setup.scenario.keying == "static" else (2, 4)):
        return []
    if oldest < (2, 5):
        return [_GCM]
    return [_CHACHA] if setup.without_aes else [_GCM, _CHACHA]


def manual_steps_for_tls(setup: Setup) -> tuple[str, ...]:
    """Returns the manual steps that a tunnel with a static key needs to get an AEAD cipher."""
    return (_CERTIFICATES_STEP,) if setup.scenario.keying == "static" else ()


def library_check(cipher: str) -> tuple[str, ...]:
    """Returns a check for the user to make first, since old and FIPS OpenSSLs lack ChaCha20."""
    if cipher != _CHACHA:
        return ()
    return (f"OpenVPN does not start unless `openvpn --show-ciphers` lists {cipher}. Check that.",)


def _fallbacks(setup: Setup) -> list[str]:
    """Returns the AES ciphers that the ends name in their `cipher` directives.

    A client that cannot negotiate uses its `cipher`, so the server should accept it. Other ciphers
    are left out, so that the change admits no weak cipher.
    """
    lines = [side.last("cipher") for side in setup.sides.values()]
    named = [line.arguments[0].upper() for line in lines if line and line.arguments]
    return [name for name in named if name.startswith("AES-")]


def _cipher_list_edit(setup: Setup, role: Role, names: list[str]) -> Edit:
    """Returns the edit that replaces the end's cipher list with these names."""
    directive = "data-ciphers" if setup.sides[role].version >= (2, 5) else "ncp-ciphers"
    return Edit((f"{directive} {':'.join(dict.fromkeys(names))}",), _CIPHER_LIST_DIRECTIVES)


def pull_filter_to_accept(client: Side, cipher: str) -> tuple[str, ...]:
    """Returns the line that the client needs if its own `pull-filter` blocks this cipher."""
    (push,) = received([automatic_push(f"cipher {cipher}")], client)
    return (_ACCEPT_CIPHER,) if push.by_filter and client.pulls else ()


def filter_order_reminder(edit: Edit | None) -> tuple[str, ...]:
    """Returns a reminder about the order of filters, if the edit adds the filter for `cipher`."""
    if not edit or _ACCEPT_CIPHER not in edit.add:
        return ()
    return (f"Put `{_ACCEPT_CIPHER}` above the client's other filters; the first match decides.",)


def other_clients_warning(setup: Setup, cipher: str) -> Iterator[str]:
    """Yields a warning about clients that announce a cipher and then do not use it.

    The server's file does not show whether there are such clients.
    """
    server = setup.sides["server"]
    if server.given and server.in_server_mode and cipher != setup.scenario.cipher:
        text = (
            'A client is locked out if its config filters out the pushed "cipher" (`pull-filter`)'
        )
        if cipher == _GCM:
            text += f", or if it runs 2.4 and its `ncp-ciphers` lacks {_GCM}"
        yield f"{text}."


def _kept_fallback(server: Side, edit: Edit) -> tuple[str, ...]:
    """Returns a `data-ciphers-fallback` line if the edit would cost the server its fallback.

    OpenVPN 2.5 falls back to its `cipher` for a client that announces none, but stops doing so once
    that cipher is in its list.
    """
    if server.version < (2, 5) or not server.given or why_not_started(server):
        return ()
    # In these options, `own` is the end's `cipher`, and `may_fall_back` says that the end uses it
    # when negotiation gives no cipher.
    before, after = cipher_options(server), server.edited(edit.add, edit.dropped_names())
    if why_not_started(after) or cipher_options(after).may_fall_back:
        return ()
    had_one = before.may_fall_back or not before.negotiates
    return (f"data-ciphers-fallback {before.own}",) if had_one else ()


def cipher_edits(setup: Setup, cipher: str, offloaded: bool) -> dict[Role, Edit]:
    """Returns the edits that make the tunnel use this cipher, for each end that needs one.

    If `offloaded` is set, the cipher lists keep only the ciphers that DCO supports.
    """
    scenario = setup.scenario
    # Point-to-point ends negotiate a cipher only from 2.6 on. Where there is no negotiation, or a
    # static key must give way to TLS, both files name the cipher alone.
    negotiates = min(side.version for side in setup.sides.values()) >= (2, 6)
    if scenario.keying == "static" or (scenario.mode == "p2p" and not negotiates):
        line = f"data-ciphers {cipher}" if negotiates else f"cipher {cipher}"
        gone = (
            "secret",
            "cipher",
            "data-ciphers-fallback",
            "keysize",
            *NOT_WITH_AEAD,
            *_CIPHER_LIST_DIRECTIVES,
        )
        to_tls = _TO_TLS if scenario.keying == "static" else {}
        return {role: Edit((*to_tls.get(role, ()), line), gone) for role in ROLES}
    # The order of the server's list decides. Every cipher that the server accepted before stays in
    # the list, after the new one.
    names = [cipher, *setup.ciphers("server"), scenario.cipher, *_fallbacks(setup)]
    lists: dict[Role, list[str]] = {"server": names}
    own = setup.ciphers("client")
    # A 2.4 server negotiates only with a client that offers both of these.
    needed = [cipher, "AES-128-GCM"] if setup.sides["server"].version < (2, 5) else [cipher]
    if set(needed) - set(own) or (offloaded and not set(own) <= set(ciphers.OFFLOADED)):
        lists["client"] = [cipher, *own, *needed]
    edits = {
        role: _cipher_list_edit(
            setup, role, [n for n in names if n in ciphers.OFFLOADED or not offloaded]
        )
        for role, names in lists.items()
    }
    further: dict[Role, tuple[str, ...]] = {
        "server": () if offloaded else _kept_fallback(setup.sides["server"], edits["server"]),
        "client": pull_filter_to_accept(setup.sides["client"], cipher),
    }
    for role, side in setup.sides.items():
        incompatible = tuple(name for name in NOT_WITH_AEAD if side.last(name))
        if further[role] or incompatible:
            edit = edits.get(role, Edit())
            edits[role] = replace(
                edit, add=edit.add + further[role], remove=edit.remove + incompatible
            )
    return edits


def _why_cipher_is_slow(setup: Setup) -> str:
    """Returns a clause that says why the present cipher is slow."""
    cipher, lacking = setup.scenario.cipher, setup.without_aes
    if cipher.startswith("AES") and lacking:
        who = "both ends run" if lacking[1:] else f"the {lacking[0]} runs"
        return f"{who} {cipher} in software, with no AES instructions"
    if not ciphers.is_aead(cipher):
        return f"{cipher} and its HMAC go over each packet twice"
    return f"{cipher} is not the fastest cipher on this CPU"


def weaknesses_mended(setup: Setup, cipher: str) -> list[str]:
    """Returns a sentence for each security weakness that moving to this cipher fixes."""
    scenario, mended = setup.scenario, []
    if scenario.keying == "static":
        mended.append("TLS gives forward secrecy.")
    if ciphers.has_small_blocks(scenario.cipher):
        mended.append(f"It ends the Sweet32 attack on {scenario.cipher} for all who get {cipher}.")
    elif scenario.cipher.startswith("AES") and setup.without_aes and cipher == _CHACHA:
        mended.append("ChaCha20 takes constant time in software, which AES may not.")
    if scenario.auth == "none":
        mended.append("Packets are authenticated.")
    return mended


def cipher_security(setup: Setup, cipher: str) -> str:
    """Returns what the change to this cipher means for the security of those who get it."""
    mended = weaknesses_mended(setup, cipher)
    return " ".join(mended) or "No weaker: an AEAD cipher with a 256-bit key."


def _newly_accepted(setup: Setup, cipher: str, edit: Edit) -> Iterator[str]:
    """Yields a note on each further cipher that the server accepts only after the edit."""
    after = setup.connection_after(edit).ends.get("server")
    for name in after.ciphers if after else ():
        if name not in (cipher, *setup.ciphers("server")):
            why = "is in the list for clients that are too old to negotiate"
            yield f"{name} {why}. If you have none, remove it."


def _cipher_changes(setup: Setup) -> Iterator[Candidate]:
    """Yields a change for each AEAD cipher that is worth trying in place of the present one.

    For a tunnel with a static key, the change also moves it to TLS, which AEAD ciphers need.
    """
    scenario = setup.scenario
    static = scenario.keying == "static"
    for cipher in (name for name in ciphers_worth_trying(setup) if name != scenario.cipher):
        mended = weaknesses_mended(setup, cipher)
        edits = cipher_edits(setup, cipher, scenario.dco == "on")
        yield Candidate(
            f"TLS with {cipher}" if static else cipher,
            _why_cipher_is_slow(setup),
            "cipher",
            keys={"cipher": cipher, "keying": "tls"},
            edits=edits,
            by_hand=(
                *manual_steps_for_tls(setup),
                *library_check(cipher),
                *filter_order_reminder(edits.get("client")),
                *other_clients_warning(setup, cipher),
            ),
            security=" ".join(
                [cipher_security(setup, cipher), *_newly_accepted(setup, cipher, edits["server"])]
            ),
            fixes_weakness=bool(mended),
            saves=("crypto",),
        )


def _no_compression(setup: Setup) -> dict[Role, Edit]:
    """Returns the edits that turn compression off.

    The server can do that alone, if it keeps the framing that its clients expect.
    """
    edits, server = setup.removing(*compression.NAMES), setup.sides["server"]
    # Clients other than the given one may have a compression directive in their files.
    is_framed = "client" in edits or server.given
    if setup.scenario.mode == "p2p" or not is_framed:
        return edits
    added: tuple[str, ...] = ("compress migrate",)
    if server.version < (2, 6):
        # An OpenVPN 2.3 client has only LZO's framing, and does not know `compress`.
        is_lzo = setup.lines("comp-lzo") or "compress lzo" in setup.lines("compress")
        stub = "comp-lzo no" if is_lzo else "compress stub-v2"
        added = stub, f'push "{stub}"'
    # The server's edit is enough, unless it would lock out a client that connects today.
    alone = Edit(added, next(iter(edits.values())).remove)
    if setup.connection_after(alone).connects or not setup.connection.connects:
        return {"server": alone}
    return edits


def _compression_changes(setup: Setup) -> Iterator[Candidate]:
    """Yields the change that turns compression off, if an end has a compression directive.

    There is none if the tunnel only frames its packets and the change would keep a stub anyway.
    """
    if not [line for line in setup.lines("compress", "comp-lzo") if line != "compress migrate"]:
        return
    edits, real = _no_compression(setup), compresses(setup.scenario)
    stub = [x for x in edits.get("server", Edit()).add if x in ("comp-lzo no", "compress stub-v2")]
    by_hand = []
    if setup.sides["server"].last("client-config-dir", "client-connect"):
        by_hand.append(_PER_CLIENT_COMPRESSION_STEP)
    if "compress migrate" in edits.get("server", Edit()).add:
        by_hand.append(MIGRATION)
    if real or not stub:
        yield Candidate(
            "No compression",
            "every packet goes through the compression layer",
            "compression",
            removes=compression.NAMES,
            adds=dict.fromkeys(ROLES, tuple(stub)),
            edits=edits,
            by_hand=tuple(by_hand),
            security="It ends the VORACLE attack." if real else "No change.",
            fixes_weakness=real,
            saves=("openvpn",),
        )


def _cpu_passthrough(setup: Setup) -> Iterator[Candidate]:
    """Yields the change that shows the host's AES instructions to a virtual machine.

    No config shows whether the real chip has them, so `only_if` gives the user that condition to
    check.
    """
    if masked := [role for role in ROLES if hides_aes(setup.scenario.end(role).cpu)]:
        yield Candidate(
            "Pass the CPU's flags through",
            "the virtual CPU hides the chip's AES instructions",
            "cipher",
            keys={f"{role}_cpu": "host" for role in masked},
            by_hand=("In the hypervisor, set the virtual CPU's type to host.",),
            security="AES instructions take constant time.",
            saves=("crypto",),
            only_if="this is a virtual machine, on a chip that has AES",
            in_hypervisor=True,
        )


def changes(setup: Setup) -> Iterator[Candidate]:
    if setup.scenario.cipher != ciphers.NONE:
        yield from _cipher_changes(setup)
        yield from _cpu_passthrough(setup)
    yield from _compression_changes(setup)
