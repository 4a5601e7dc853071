"""Models OpenVPN's start-up: it reads and checks its config before it contacts the other end.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. Its `keying` is `tls`, `static` or `none`. An entry is one remote or listening socket.
"""

from dataclasses import dataclass

from scenarios.configs import transport
from scenarios.configs.compression import Compression, compression_of
from scenarios.configs.conflicts import conflicts
from scenarios.configs.lines import Directive
from scenarios.configs.negotiation import CipherOptions, cipher_options
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.versions import refusal, why_unknown

_CIPHER_LISTS = ("data-ciphers", "ncp-ciphers")
_NEED_TLS = (
    *("ca", "capath", "cert", "crl-verify", "dh", "key", "ns-cert-type", "pkcs12", "pull"),
    *("remote-cert-tls", "tls-auth", "tls-cipher", "tls-crypt", "tls-crypt-v2", "tls-verify"),
    "verify-x509-name",
)
_RENEGOTIATION_DEFAULTS = {"reneg-sec": "3600", "reneg-pkts": "0", "reneg-bytes": None}


@dataclass(frozen=True)
class Started:
    """Holds the state of an end that has accepted its config and has not yet connected."""

    side: Side
    ciphers: CipherOptions
    compression: Compression
    entries: list[transport.ConnectionProfile]


def _check_keying(side: Side) -> None:
    """Raises WouldNotStart if the config mixes TLS directives with a static key or with no key.

    From 2.7 on, a tunnel without TLS also needs a directive that explicitly allows it.
    """
    if side.keying == "tls":
        if secret := side.last("secret"):
            raise WouldNotStart(secret, "a static key cannot go with TLS")
        return
    found = side.last(*_NEED_TLS)
    for name, default in _RENEGOTIATION_DEFAULTS.items():
        if side.value(name) not in ("", default):
            found = side.last(name)
    if found:
        raise WouldNotStart(found, f"{found.name} needs tls-client or tls-server")
    if side.version >= (2, 7) and not side.last("allow-deprecated-insecure-static-crypto"):
        raise WouldNotStart(None, "without TLS it needs allow-deprecated-insecure-static-crypto")


def _is_unchecked_cipher_list(found: Directive, side: Side) -> bool:
    """Returns whether the directive is a cipher list whose names OpenVPN does not check.

    It checks only the last list, and before 2.6 only if the end negotiates its cipher.
    """
    if found.name not in _CIPHER_LISTS or why_unknown(found, side.version):
        return False
    is_unused = side.version < (2, 6) and not cipher_options(side).negotiates
    return is_unused or found != side.last(*_CIPHER_LISTS)


def start(side: Side) -> Started:
    """Returns the end's state after start-up. Raises WouldNotStart if OpenVPN refuses a line."""
    for found in side.own:
        if (why := refusal(found, side.version)) and not _is_unchecked_cipher_list(found, side):
            raise WouldNotStart(found, why)
    _check_keying(side)
    for conflict in conflicts(side, transport.all_entries(side)):
        raise conflict
    return Started(side, cipher_options(side), compression_of(side), transport.entries(side))


def why_not_started(side: Side) -> str | None:
    try:
        start(side)
    except WouldNotStart as why:
        return str(why)
    return None
