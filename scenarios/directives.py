"""The OpenVPN directives that `openvpn_option` and `build_option` accept.

This is an allow-list of tuning directives and of the shape of their arguments. OpenVPN runs as
root, so nothing may pass that runs a program, touches a file or changes the peer.
"""

import re

from scenarios.errors import InvalidInput, nearest
from scenarios.released_directives import ARGUMENT_COUNTS

_NUMBER = r"\d{1,10}"
_SIZE_MODE = rf"{_NUMBER}( (mtu|fixed))?"

# Each directive has a regular expression for its arguments, and the words that an error uses.
TUNING = {
    "allow-compression": ("yes|no|asym", "yes, no or asym"),
    "bcast-buffers": (_NUMBER, "a number"),
    "comp-lzo": ("|yes|no|adaptive", "nothing, yes, no or adaptive"),
    "comp-noadapt": ("", "nothing"),
    "compress": ("|lzo|lz4|lz4-v2|stub|stub-v2|migrate", "nothing, lzo, lz4, lz4-v2 or stub-v2"),
    "fast-io": ("", "nothing"),
    "fragment": (rf"{_NUMBER}( mtu)?", "a size, and optionally mtu"),
    "mlock": ("", "nothing"),
    "mssfix": (rf"|{_SIZE_MODE}", "a size, and optionally mtu or fixed"),
    "mtu-disc": ("yes|no|maybe", "yes, no or maybe"),
    "nice": (r"-?\d{1,2}", "a number from -20 to 19"),
    "passtos": ("", "nothing"),
    "rcvbuf": (_NUMBER, "a size in bytes"),
    "reneg-bytes": (_NUMBER, "a number"),
    "reneg-pkts": (_NUMBER, "a number"),
    "reneg-sec": (rf"{_NUMBER}( {_NUMBER})?", "one or two numbers of seconds"),
    "replay-window": (rf"{_NUMBER}( {_NUMBER})?", "one or two numbers"),
    "shaper": (_NUMBER, "bytes per second"),
    "sndbuf": (_NUMBER, "a size in bytes"),
    "socket-flags": ("TCP_NODELAY", "TCP_NODELAY"),
    "tcp-nodelay": ("", "nothing"),
    "tcp-queue-limit": (_NUMBER, "a number"),
    "tun-mtu-extra": (_NUMBER, "a size in bytes"),
    "txqueuelen": (_NUMBER, "a number of packets"),
}

# These tune only the handshake. Their arguments keep their letter case.
HANDSHAKE = {
    "tls-groups": (r"[\w-]{1,40}(:[\w-]{1,40}){0,15}", "names with colons between, such as X25519"),
}

# The lab cannot know what a private build's directive does. So its name must not suggest a program,
# a file or a peer, and no argument can be a path or an address.
_PRIVATE = re.compile(r"[a-z][a-z0-9_-]{1,39}( (-?\d{1,7}[kmg]?|[a-z][a-z0-9_-]{0,19})){0,4}")
_UNSAFE_IN_A_NAME = re.compile(
    r"script|exec|cmd|command|hook|plugin|file|dir|path|log|dump|config|remote|host|proxy|route"
)

# With this, a server compresses nothing, and tells each client that wants to compress not to.
MIGRATE = "compress migrate"

# The lab writes these directives itself, each from a scenario key.
_KEY_FOR_DIRECTIVE = {
    "auth": "auth",
    "cipher": "cipher",
    "data-ciphers": "cipher",
    "disable-dco": "dco",
    "link-mtu": "tun_mtu",
    "ncp-ciphers": "cipher",
    "proto": "proto",
    "tun-mtu": "tun_mtu",
}


def name_of(directive: str) -> str:
    return directive.partition(" ")[0]


def _words(text: str) -> tuple[str, str]:
    """Returns a directive's name in lower case, and its arguments with single spaces between."""
    if not text.strip().replace("\t", " ").isprintable():
        raise InvalidInput(f"{text!r} is not one line of text. Put commas between directives.")
    name, *words = text.strip().removeprefix("--").split() or [""]
    return name.lower(), " ".join(words)


def clean(text: str) -> str:
    """Returns one directive in its standard spelling, and refuses any that is not allowed."""
    name, arguments = _words(text)
    allowed = TUNING | HANDSHAKE
    if name in _KEY_FOR_DIRECTIVE:
        raise InvalidInput(
            f"The lab sets {name} itself. Use the scenario key {_KEY_FOR_DIRECTIVE[name]}."
        )
    if name not in allowed:
        raise InvalidInput(
            f"{name!r} is not a tuning directive, and openvpn_option takes none that could run a "
            f"program, touch a file or change the peer. It takes: {', '.join(allowed)}."
            + nearest(name, allowed)
        )
    if name in TUNING:
        arguments = arguments.lower().replace("tcp_nodelay", "TCP_NODELAY")
    pattern, meaning = allowed[name]
    if not re.fullmatch(pattern, arguments, re.ASCII):
        raise InvalidInput(f"The directive {name} takes {meaning}, not {arguments!r}.")
    return f"{name} {arguments}".strip()


def clean_private(text: str) -> str:
    """Works like `clean`, but also allows a directive that no release knows, if it looks safe."""
    name, arguments = _words(text)
    if name in ARGUMENT_COUNTS or name in TUNING or name in _KEY_FOR_DIRECTIVE:
        return clean(text)
    directive = f"{name} {arguments.lower()}".strip()
    if _UNSAFE_IN_A_NAME.search(name) or not _PRIVATE.fullmatch(directive):
        raise InvalidInput(
            f"build_option cannot take {text.strip()!r}. OpenVPN runs as root, so nothing may name "
            "a program, a file or a peer. It takes a name and up to four numbers or short words, "
            "such as 'batch-size 32'."
        )
    return directive


def blocks_offload(directive: str) -> bool:
    """Returns whether this directive makes OpenVPN turn DCO off, which it does without an error."""
    if directive == MIGRATE:
        return False
    return name_of(directive) in ("comp-lzo", "compress", "fragment") or directive in (
        "allow-compression yes",
        "allow-compression asym",
    )
