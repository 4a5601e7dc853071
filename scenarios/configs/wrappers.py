"""Detects other programs that carry a tunnel's packets: a proxy, or a wrapper such as stunnel."""

import ipaddress

from scenarios.configs.lines import Directive
from scenarios.configs.transport import ConnectionProfile

_PROXIES = ("http-proxy", "socks-proxy")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().partition(".")[0] in ("localhost", "localhost6", "ip6-localhost")


def wrapper_directive(entry: ConnectionProfile) -> Directive | None:
    """Returns the directive that makes this end talk to another program instead of its peer."""
    options = entry.options
    if proxy := next(filter(None, map(options.get, _PROXIES)), None):
        return proxy
    address = options.get("remote") or options.get("local")
    return address if address and _is_loopback(address.first) else None
