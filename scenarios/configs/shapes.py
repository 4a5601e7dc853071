"""Lists the directives of the data path, and validates and normalises their arguments.

Arguments that pass these checks hold no secret, so they may be shown and given to an OpenVPN.

The data path's directives are those that affect how the tunnel's data packets are handled.
"""

import re
from collections.abc import Callable, Sequence

from scenarios.configs.algorithms import cipher_name, digest_name
from scenarios.directives import TUNING

PROTOCOL = re.compile(r"(udp|tcp)([46]?)(-client|-server)?")
# This replaces an optional cipher (`?NAME`) that OpenVPN does not have, and so would drop.
UNKNOWN_CIPHER = "?UNKNOWN"

# Such a function returns the arguments in their standard spelling, or None if they are not valid.
Respell = Callable[[str], str | None]


def _matching(pattern: str) -> Respell:
    """Returns a function that gives text in its standard case if it matches `pattern`, or else
    None."""

    def respell(text: str) -> str | None:
        plain = text.lower().replace("tcp_nodelay", "TCP_NODELAY")
        return plain if re.fullmatch(pattern, plain, re.ASCII) else None

    return respell


def _cipher(text: str) -> str | None:
    name = cipher_name(text)
    return name and name.replace("NONE", "none")


def _listed_cipher(text: str) -> str | None:
    if text.startswith("?"):
        return f"?{name}" if (name := _cipher(text[1:])) else UNKNOWN_CIPHER
    return "DEFAULT" if text.upper() == "DEFAULT" else _cipher(text)


def _cipher_list(text: str) -> str | None:
    """Returns a list of up to 32 ciphers in standard spelling, or None if a name is not valid."""
    names = [_listed_cipher(item) for item in text.split(":") if item]
    if " " in text or not 0 < len(names) <= 32 or None in names:
        return None
    return ":".join(filter(None, names))


_SIZE = _matching(r"\d{1,6}"), "a size in bytes"
_NOTHING = _matching(""), "nothing"
_ONE_CIPHER = _cipher, "a cipher's name, such as AES-256-GCM"
_TRANSPORT = _matching(PROTOCOL.pattern), "udp or tcp"

# Each directive has a function that normalises its arguments, and a description of valid arguments
# for error messages.
SHAPES: dict[str, tuple[Respell, str]] = {
    **{name: (_matching(pattern), meaning) for name, (pattern, meaning) in TUNING.items()},
    "allow-deprecated-insecure-static-crypto": _NOTHING,
    "auth": (digest_name, "a digest's name, such as SHA256"),
    "cipher": _ONE_CIPHER,
    "compat-mode": (_matching(r"\d{1,2}\.\d{1,2}\.\d{1,2}"), "a version such as 2.4.0"),
    "data-ciphers": (_cipher_list, "cipher names, parted by colons"),
    "data-ciphers-fallback": _ONE_CIPHER,
    "disable-dco": _NOTHING,
    "link-mtu": _SIZE,
    "ncp-ciphers": (_cipher_list, "cipher names, parted by colons"),
    "ncp-disable": _NOTHING,
    "proto": _TRANSPORT,
    "proto-force": _TRANSPORT,
    "topology": (_matching("net30|p2p|subnet"), "net30, p2p or subnet"),
    "tun-mtu": (_matching(r"\d{1,6}( \d{1,6})?"), "a size in bytes"),
    "tun-mtu-max": _SIZE,
    "udp-mtu": _SIZE,
}


def standard_arguments(name: str, arguments: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the arguments in standard spelling, or None if the directive does not take them."""
    plain = SHAPES[name][0](" ".join(arguments))
    return None if plain is None else tuple(plain.split())


def is_data_path_filter(arguments: Sequence[str]) -> bool:
    """Returns whether a `pull-filter` with these arguments can match a data path directive."""
    if len(arguments) != 2 or arguments[0] not in ("accept", "ignore", "reject"):
        return False
    name, space, rest = arguments[1].partition(" ")
    if space:
        return name in SHAPES and bool(re.fullmatch(r"[\w-]{0,20}", rest, re.ASCII))
    return any(known.startswith(name) for known in SHAPES)
