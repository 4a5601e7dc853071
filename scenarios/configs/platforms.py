"""Infers from a config's directives which operating system it was written for.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. A directive is `optional` if an OpenVPN
that does not know it skips it.
"""

import re
from typing import Literal

from scenarios.configs.lines import Directive
from scenarios.configs.side import Side

Platform = Literal["Linux", "Windows", "FreeBSD", "macOS"]

# OpenVPN refuses each of these on every other system.
_ONLY_ON: dict[str, Platform] = {
    **dict.fromkeys(("block-outside-dns", "cryptoapicert", "dhcp-pre-release"), "Windows"),
    **dict.fromkeys(("dhcp-release", "dhcp-renew", "ip-win32", "register-dns"), "Windows"),
    **dict.fromkeys(("show-net-up", "tap-sleep", "win-sys", "windows-driver"), "Windows"),
    **dict.fromkeys(("bind-dev", "txqueuelen"), "Linux"),
}
_DRIVE_LETTER = re.compile(r"[A-Za-z]:[\\/]")
# pfSense and OPNsense, which run on FreeBSD, give their devices such names.
_PFSENSE_DEVICE = re.compile(r"ovpn[sc]\d+")


def required_platform(found: Directive) -> Platform | None:
    """Returns the only system on which OpenVPN starts with this line, if there is one."""
    return None if found.optional else _ONLY_ON.get(found.name)


def _suggested_by(found: Directive) -> Platform | None:
    """Returns the system that the directive points to by a path, a device or its own name."""
    device = found.first.lower() if found.name in ("dev", "dev-node") else ""
    if _DRIVE_LETTER.match(found.first):
        return "Windows"
    if _PFSENSE_DEVICE.fullmatch(device):
        return "FreeBSD"
    return "macOS" if device.startswith("utun") else required_platform(found)


def platform_evidence(side: Side) -> tuple[Platform, Directive] | None:
    """Returns the end's operating system and the directive that shows it best, or None.

    OpenVPN 3 accepts such directives on any system, so for it they show nothing.
    """
    lines = sorted(side.own, key=lambda found: not required_platform(found))
    signs = ((_suggested_by(found), found) for found in lines if not side.is_openvpn3)
    return next(((platform, found) for platform, found in signs if platform), None)


def platform_of(side: Side) -> Platform:
    """Returns the end's operating system, which is taken to be Linux if the file shows none."""
    sign = platform_evidence(side)
    return sign[0] if sign else "Linux"
