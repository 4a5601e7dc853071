"""Writes out, as directives, the defaults of old releases that the lab's OpenVPN no longer has.

A side is one end's config, with the OpenVPN version that reads it. `side.last` finds the last
directive that it obeys with one of the given names.
"""

from scenarios.configs.lines import Directive
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.configs.versions import SYSTEM_BUFFERS_SINCE

BUFFERS = ("sndbuf", "rcvbuf")
_BUFFER_BYTES, _QUEUE_PACKETS = 65536, 100


def sets_buffers_by_default(side: Side) -> bool:
    """Returns whether this end sets its socket buffer sizes even without a directive for it."""
    return side.version < SYSTEM_BUFFERS_SINCE and platform_of(side) != "Windows"


def old_default_lines(side: Side) -> list[Directive]:
    """Returns the old defaults that apply to this end and that its file does not override."""
    sizes = dict.fromkeys(BUFFERS, _BUFFER_BYTES) if sets_buffers_by_default(side) else {}
    if side.version < (2, 5) and platform_of(side) == "Linux":
        sizes["txqueuelen"] = _QUEUE_PACKETS
    return [Directive(0, name, (str(size),)) for name, size in sizes.items() if not side.last(name)]
