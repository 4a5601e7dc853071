"""Computes the MTU of an end's device, and its limit on the size of TCP segments (`mssfix`).

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. It `pulls` if it has `client` or `pull`,
and so accepts pushes. An entry is one remote or listening socket, with the directives that apply to
it (`options`). `entry.size` gives such a directive's number, or 0. A directive's `connection` is
the number of its <connection> block, or 0 outside any. In `CipherOptions`, `own` is the end's
`cipher` directive, `listed` is its `data-ciphers`, and `may_fall_back` says that it uses `own` when
negotiation fails.
"""

from scenarios import ciphers
from scenarios.configs.algorithms import is_cbc, reserved_bytes
from scenarios.configs.compression import Compression
from scenarios.configs.negotiation import OLD_DEFAULT, CipherOptions
from scenarios.configs.side import Side
from scenarios.configs.transport import ConnectionProfile
from scenarios.scenario import Scenario

DEFAULT_MTU = 1500
SMALLEST_MTU = 100
DEFAULT_MSSFIX = "mssfix 1492 mtu"
OLD_DEFAULT_MSSFIX = "mssfix 1450"

_LARGEST_PUSHED_BY_DEFAULT = 1600
_MOST_CRYPTO_BYTES = 120
_PEER_ID_BYTES = 3
_TAP_EXTRA_BYTES = 32
# The outer IP and UDP headers take this much, by IP version.
OUTER_HEADER_BYTES = {4: 28, 6: 48}
# OpenVPN 2.7 can leave this much of its epoch header out when it works out the MSS.
_UNCOUNTED_BYTES = 4


def largest_payload(scenario: Scenario) -> int:
    """Returns the largest argument of `mssfix` or `fragment` whose packets fit the link.

    Given only one argument, every version reads it as the size of a UDP payload.
    """
    return scenario.link_mtu - OUTER_HEADER_BYTES[scenario.ip] - _UNCOUNTED_BYTES


def _packet_id_bytes(side: Side, cipher: str) -> int:
    is_long = side.keying != "tls" or "-CFB" in cipher or "-OFB" in cipher
    return 8 if is_long else 4


def _transport_bytes(side: Side, entry: ConnectionProfile) -> int:
    """Returns the bytes for the opcode, and for TCP's length prefix or a SOCKS proxy's header."""
    opcode = 1 if side.keying == "tls" else 0
    if entry.proto == "tcp":
        return opcode + 2
    return opcode + (10 if "socks-proxy" in entry.options else 0)


def _overhead(side: Side, entry: ConnectionProfile, options: CipherOptions) -> int:
    """Returns the bytes that OpenVPN 2.6 and later subtract from `link-mtu`.

    They depend on the `cipher` directive, whichever cipher is negotiated later.
    """
    cipher, digest = options.own, side.digest
    # BF-CBC is only the nominal default if the end can never use it, and then counts as no cipher.
    is_unused = cipher == OLD_DEFAULT and cipher not in options.listed and not options.may_fall_back
    if side.keying == "none":
        cipher, digest = ciphers.NONE, "none"
    elif side.keying == "tls" and is_unused:
        cipher = ciphers.NONE
    packet_id = 0 if is_cbc(cipher) else _packet_id_bytes(side, cipher)
    return _transport_bytes(side, entry) + packet_id + reserved_bytes(cipher, digest)


def _old_overhead(
    side: Side,
    entry: ConnectionProfile,
    options: CipherOptions,
    compression: Compression,
    cipher: str,
) -> int:
    """Returns the bytes that releases before 2.6 subtract from `link-mtu`."""
    crypto = _packet_id_bytes(side, cipher) + reserved_bytes(cipher, side.digest)
    if side.keying == "none":
        crypto = 0
    # A server opens its device before it knows any client's cipher.
    keeps_worst_case = side.pulls and side.version >= (2, 5) and cipher == options.own
    if side.version >= (2, 4) and (side.in_server_mode or keeps_worst_case):
        crypto = _MOST_CRYPTO_BYTES
    extra = entry.size("tun-mtu-extra")
    if side.device == "tap" and "tun-mtu-extra" not in entry.options:
        extra = _TAP_EXTRA_BYTES
    return sum(
        (
            _transport_bytes(side, entry) + crypto + extra,
            0 if compression.algorithm == "none" else 1,
            4 if entry.size("fragment") and not side.in_server_mode else 0,
        )
    )


def own_mtu(
    side: Side,
    entry: ConnectionProfile,
    options: CipherOptions,
    compression: Compression,
    cipher: str,
    has_peer_id: bool,
) -> int:
    """Returns the MTU of the end's device, before any pushed `tun-mtu`.

    `cipher` is the cipher that the end has settled on.
    """
    if "link-mtu" not in entry.options:
        return entry.size("tun-mtu") if "tun-mtu" in entry.options else DEFAULT_MTU
    if side.version >= (2, 6):
        return entry.size("link-mtu") - _overhead(side, entry, options)
    overhead = _old_overhead(side, entry, options, compression, cipher)
    return entry.size("link-mtu") - overhead - (_PEER_ID_BYTES if has_peer_id else 0)


def largest_pushed_mtu(entry: ConnectionProfile, own: int) -> int:
    """Returns the largest pushed MTU that a client accepts. `own` is its MTU before the push."""
    return max(own, entry.size("tun-mtu-max"), _LARGEST_PUSHED_BY_DEFAULT)


def mssfix_of(side: Side, entry: ConnectionProfile) -> str:
    """Returns the end's effective `mssfix`, as a directive that leaves nothing to a default.

    A pushed MTU does not change it.
    """
    shared = {found.name: found for found in side.own if not found.connection}
    # `is_default` says that OpenVPN derives the size itself: after a bare `mssfix`, and from 2.6 on
    # also without the directive.
    is_default = side.version >= (2, 6)
    # The directives outside the <connection> blocks decide whether the default applies. If it does,
    # it overrides the blocks.
    if "mssfix" in shared:
        is_default = not shared["mssfix"].arguments
    if side.version < (2, 6):
        is_default = any(not f.arguments and not f.connection for f in side.all("mssfix"))
    if is_default and entry.size("fragment"):
        return f"mssfix {entry.size('fragment')}" + (" mtu" if side.version >= (2, 6) else "")
    if is_default and side.version >= (2, 6):
        if "link-mtu" in entry.options:
            return "mssfix 0"
        if "tun-mtu" in shared and int(shared["tun-mtu"].first) != DEFAULT_MTU:
            return f"mssfix {entry.size('tun-mtu') or DEFAULT_MTU} fixed"
        return DEFAULT_MSSFIX
    found = entry.options.get("mssfix")
    if found and found.arguments:
        return found.text_without_push
    return OLD_DEFAULT_MSSFIX if side.version < (2, 6) else "mssfix 0"
