"""The changes that are worth trying on a set-up. None of them weakens its security."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from scenarios import ciphers, consistency
from scenarios.directives import blocks_offload, name_of
from scenarios.errors import ImpossibleScenario
from scenarios.parse import with_defaults
from scenarios.scenario import ROLES, Scenario

Where = Literal["both", "client", "server", "hypervisor"]

_AEAD = ("AES-256-GCM", "CHACHA20-POLY1305")
_COMPRESSION = ("compress", "comp-lzo", "comp-noadapt", "allow-compression")
_TO_TLS = (
    "# remove: secret",
    "# add: tls-server or tls-client, with cert, key and peer-fingerprint",
)
_BUFFER_BYTES, _QUEUE_PACKETS = 1 << 20, 1000
# Outer IPv6 and UDP headers, and OpenVPN's largest framing.
_OVERHEAD_BYTES = 150


@dataclass(frozen=True)
class Candidate:
    title: str
    directives: tuple[str, ...]  # what the user writes
    topics: frozenset[str]  # two candidates with one in common do not go together
    keys: Mapping[str, Any] = field(default_factory=dict)
    removes: tuple[str, ...] = ()  # tuning directives, by name
    adds: tuple[str, ...] = ()
    end: Where = "both"


def apply(scenario: Scenario, candidates: Sequence[Candidate]) -> Scenario:
    """Raises ImpossibleScenario if they do not go together."""
    for candidate in candidates:
        gone = {*candidate.removes, *map(name_of, candidate.adds)}
        options: dict[str, Any] = {
            f"{role}_openvpn_option": tuple(
                [line for line in scenario.end(role).directives if name_of(line) not in gone]
            )
            + candidate.adds
            for role in ROLES
        }
        scenario = replace(scenario, openvpn_option=(), **options, **candidate.keys)
    consistency.check(scenario := with_defaults(scenario))
    return scenario


def goes_with(scenario: Scenario, chosen: Sequence[Candidate], candidate: Candidate) -> bool:
    try:
        apply(scenario, [*chosen, candidate])
    except ImpossibleScenario:
        return False
    return not any(candidate.topics & each.topics for each in chosen)


def _candidate(title: str, topics: str, *lines: str, **rest: Any) -> Candidate:
    return Candidate(title, lines or rest["adds"], frozenset(topics.split()), **rest)


def _removal(lines: Sequence[str]) -> list[str]:
    return [f"# remove: {line}" for line in dict.fromkeys(lines)]


def _crypto(s: Scenario, lines: Sequence[str], blockers: Sequence[str]) -> Iterator[Candidate]:
    to_tls = _TO_TLS if s.keying == "static" else ()
    for cipher in (name for name in _AEAD if name != s.cipher and s.cipher != ciphers.NONE):
        keys = {"cipher": cipher, "keying": "tls"}
        title = f"TLS with {cipher}" if to_tls else cipher
        yield _candidate(title, "cipher auth", *to_tls, f"data-ciphers {cipher}", keys=keys)
    if to_tls:
        listed = f"data-ciphers {s.cipher}"
        yield _candidate(
            "TLS, on the same cipher", "cipher", *to_tls, listed, keys={"keying": "tls"}
        )
    if to_tls and not s.cipher.startswith(("AES-", ciphers.NONE)):
        yield _candidate(
            "AES-256-CBC", "cipher", "cipher AES-256-CBC", keys={"cipher": "AES-256-CBC"}
        )
    if stronger := {"MD5": "SHA256", "SHA1": "SHA256", "SHA256": "SHA512"}.get(s.auth or ""):
        yield _candidate(f"HMAC-{stronger}", "auth", f"auth {stronger}", keys={"auth": stronger})
    if s.dco == "off" and s.cipher != ciphers.NONE:
        cipher = s.cipher if ciphers.is_aead(s.cipher) else _AEAD[0]
        blocking = [line for line in lines if blocks_offload(line)]
        yield _candidate(
            "Data channel offload",
            "cipher auth compression fragment",
            "# load the ovpn module (OpenVPN 2.7) or ovpn-dco (2.6)",
            *to_tls,
            *_removal(blocking),
            *(f"# mend: {blocker}" for blocker in blockers),
            f"data-ciphers {cipher}",
            keys={"dco": "on", "cipher": cipher, "keying": "tls"},
            removes=(*_COMPRESSION, "fragment"),
        )


def _number(lines: Sequence[str], name: str) -> int | None:
    values = [int(line.split()[1]) for line in lines if name_of(line) == name and " " in line]
    return min(values, default=None)


def _transport(s: Scenario, lines: Sequence[str]) -> Iterator[Candidate]:
    names = set(map(name_of, lines))
    if s.proto == "tcp":
        yield _candidate(
            "UDP", "proto", "proto udp", keys={"proto": "udp"}, removes=("socket-flags",)
        )
    if s.proto == "tcp" and "socket-flags" not in names:
        yield _candidate("TCP_NODELAY", "proto", adds=("socket-flags TCP_NODELAY",))
    if s.proto == "udp" and "fast-io" not in names:
        yield _candidate("fast-io", "fast-io", adds=("fast-io",))
    for topic, group in (
        ("compression", _COMPRESSION),
        ("fragment", ("fragment",)),
        ("shaper", ("shaper",)),
    ):
        if found := [x for x in lines if name_of(x) in group and x != "allow-compression no"]:
            yield _candidate(f"No {topic}", topic, *_removal(found), removes=group)
    if min(_number(lines, name) or 0 for name in ("sndbuf", "rcvbuf")) < _BUFFER_BYTES:
        buffers = f"sndbuf {_BUFFER_BYTES}", f"rcvbuf {_BUFFER_BYTES}"
        # A fixed size would stop TCP from choosing its own.
        if s.proto == "udp":
            yield _candidate("Larger socket buffers", "buffers", adds=buffers)
        elif fixed := [line for line in lines if name_of(line) in ("sndbuf", "rcvbuf")]:
            yield _candidate(
                "TCP's own buffers", "buffers", *_removal(fixed), removes=("sndbuf", "rcvbuf")
            )
    if (_number(lines, "txqueuelen") or 0) < _QUEUE_PACKETS:
        yield _candidate("A longer tun queue", "queue", adds=(f"txqueuelen {_QUEUE_PACKETS}",))


def _sizes(s: Scenario, lines: Sequence[str]) -> Iterator[Candidate]:
    """`mssfix N mtu` keeps TCP's packets within the link, whatever the cipher adds to them."""
    mss, fit = _number(lines, "mssfix"), f"mssfix {s.link_mtu} mtu"
    largest = min(s.link_mtu - _OVERHEAD_BYTES, 65000)
    if any(name_of(line) == "fragment" for line in lines):
        return
    if largest > s.tun_mtu + 100:
        keys = {"tun_mtu": largest}
        yield _candidate("A larger MTU", "mtu", f"tun-mtu {largest}", fit, keys=keys, adds=(fit,))
    elif mss and mss < min(s.link_mtu, s.tun_mtu) - 150:
        yield _candidate("A larger MSS", "mtu", adds=(fit,))
    elif s.proto == "udp" and s.tun_mtu > largest and (mss == 0 or (mss or s.tun_mtu) > s.link_mtu):
        yield _candidate("Packets that fit the link", "mtu", adds=(fit,))


def candidates_for(scenario: Scenario, offload_blockers: Sequence[str] = ()) -> list[Candidate]:
    lines = [line for role in ROLES for line in scenario.end(role).directives]
    found = [
        *_crypto(scenario, lines, offload_blockers),
        *_transport(scenario, lines),
        *_sizes(scenario, lines),
    ]
    masked = [
        role
        for role in ROLES
        if scenario.end(role).cpu.removeprefix("like-") in ("noaes", "kvm64", "qemu64")
    ]
    if masked:
        keys = {f"{role}_cpu": "host" for role in masked}
        line = "# in the hypervisor, if the chip has AES: set the virtual CPU's type to host"
        found.append(
            _candidate("Pass the CPU's flags through", "cpu", line, keys=keys, end="hypervisor")
        )
    return found


def security_flags(scenario: Scenario) -> Iterator[str]:
    if scenario.cipher == ciphers.NONE:
        yield "This tunnel is not encrypted. Use AES-256-GCM or CHACHA20-POLY1305."
    if scenario.auth == "none":
        yield "With auth none, anyone on the path can alter packets."
    if ciphers.has_small_blocks(scenario.cipher):
        yield f"{scenario.cipher} has 64-bit blocks, which the Sweet32 attack breaks. Replace it."
    if scenario.keying == "static":
        yield "A static key has no forward secrecy, and OpenVPN is removing it. Move to TLS."
    lines = {line for role in ROLES for line in scenario.end(role).directives}
    if lines & {
        "comp-lzo",
        "comp-lzo yes",
        "comp-lzo adaptive",
        "compress lzo",
        "compress lz4",
        "compress lz4-v2",
    }:
        yield "Compression can leak plaintext through packet sizes (the VORACLE attack). Remove it."
