"""Computes how large the packets of a UDP tunnel become on the link."""

from scenarios import ciphers
from scenarios.configs.algorithms import DIGEST_BYTES, is_cbc
from scenarios.configs.sizes import DEFAULT_MSSFIX, DEFAULT_MTU, OUTER_HEADER_BYTES
from scenarios.scenario import ROLES, Role, Scenario

_OPCODE_BYTES, _PEER_ID_BYTES, _PACKET_ID_BYTES, _TAG_BYTES = 1, 3, 4, 16
_INNER_UDP_HEADER_BYTES = 28
# Compression adds one byte to each packet, except with the directives in the second list.
_COMPRESSION_NAMES = ("comp-lzo", "compress")
_WITHOUT_FRAMING_BYTE = ("compress lz4-v2", "compress migrate", "compress stub-v2")


def _outer_packet_bytes(scenario: Scenario, inner_bytes: int) -> int:
    """Returns the size of the outer IP packet that carries an inner packet of this size."""
    cipher, is_tls = scenario.cipher, scenario.keying == "tls"
    lines = [line for role in ROLES for line in scenario.end(role).directives]
    size = inner_bytes + any(
        x.startswith(_COMPRESSION_NAMES) and x not in _WITHOUT_FRAMING_BYTE for x in lines
    )
    size += _PACKET_ID_BYTES if is_tls else 2 * _PACKET_ID_BYTES
    block = 8 if ciphers.has_small_blocks(cipher) else 16
    if ciphers.is_aead(cipher):
        size += _TAG_BYTES
    else:
        if is_cbc(cipher):
            size += block - size % block
        size += DIGEST_BYTES.get(scenario.auth or "none", 0) + block * (cipher != ciphers.NONE)
    return size + (_OPCODE_BYTES + _PEER_ID_BYTES) * is_tls + OUTER_HEADER_BYTES[scenario.ip]


def _outer_limit_bytes(scenario: Scenario, line: str) -> int | None:
    """Returns the largest outer packet that a line of `mssfix` or `fragment` allows.

    The line's number is the size of the UDP payload. With `mtu` after it, it is that of the outer
    packet, and with `fixed` that of the inner one. 0 sets no limit.
    """
    _, size, *mode = line.split()
    if not int(size):
        return None
    if mode == ["fixed"]:
        return _outer_packet_bytes(scenario, int(size))
    return int(size) + (0 if mode else OUTER_HEADER_BYTES[scenario.ip])


def _mssfix(scenario: Scenario, role: Role) -> str:
    """Returns the `mssfix` directive that is in effect at this end, written or by default."""
    written = [line for line in scenario.end(role).directives if line.startswith("mssfix ")]
    if written:
        return written[-1]
    return DEFAULT_MSSFIX if scenario.tun_mtu == DEFAULT_MTU else "mssfix 0"


def largest_packet(scenario: Scenario) -> int:
    """Returns the size of the largest outer IP packet that the scenario's traffic causes."""
    inner = scenario.tun_mtu
    if scenario.packet_bytes:
        inner = min(inner, scenario.packet_bytes + _INNER_UDP_HEADER_BYTES)
    lines = [x for role in ROLES for x in scenario.end(role).directives if "fragment " in x]
    # Each end lowers the MSS in both directions, but Linux's DCO does not.
    if scenario.sends_tcp and scenario.dco == "off":
        lines += [_mssfix(scenario, role) for role in ROLES]
    limits = filter(None, (_outer_limit_bytes(scenario, line) for line in lines))
    return min([_outer_packet_bytes(scenario, inner), *limits])
