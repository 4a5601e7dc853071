"""Tells from the configs where the clients' traffic goes."""

from collections.abc import Iterable

from scenarios.configs.side import Side

_ONWARD = "redirect-gateway", "route", "route-ipv6"


def destination_of(sides: Iterable[Side]) -> str:
    """Returns `nat` if a client has, or is pushed, a route beyond the server. No config says
    whether the server's firewall translates addresses, and most do."""
    found = (
        each
        for side in sides
        for each in side.all(*_ONWARD)
        if each.pushed or side.role == "client"
    )
    return "nat" if any(found) else "server"
