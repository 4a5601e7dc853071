"""Runs iproute2's `ip`, and reads its JSON output."""

import re
from typing import TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from lab.machines.machine import Machine, Netns

_Row = TypeVar("_Row", bound=BaseModel)

# Names from another machine go into commands and messages, so only plain ones are accepted.
_PLAIN_NAME = re.compile(r"[\w.-]+")


class _DriverInfo(BaseModel):
    info_kind: str = ""


class _AddressInfo(BaseModel):
    local: str = ""


class _InterfaceRow(BaseModel):
    """Every field has a default, since `ip` prints `{}` for what a filter leaves out."""

    ifname: str = ""
    mtu: int | None = None
    txqlen: int | None = None
    link_type: str = ""
    flags: list[str] = []
    linkinfo: _DriverInfo | None = None
    addr_info: list[_AddressInfo] = []


class _Metrics(BaseModel):
    mtu: int | None = None


class _RouteRow(BaseModel):
    prefsrc: str | None = None
    dev: str = ""
    metrics: list[_Metrics] = []


def run_ip(machine: Machine, netns: Netns | None, purpose: str, *commands: str) -> None:
    """Runs the commands as one batch. `purpose` completes "Could not ..." in the error."""
    with machine.scratch_file("ip", "\n".join([*commands, ""]).encode()) as batch:
        machine.require(purpose, ["ip", "-batch", batch], netns)


def move_tun_device(machine: Machine, name: str, netns: Netns) -> None:
    """Moves a tun device from the machine's own network namespace into `netns`."""
    run_ip(machine, None, "move the tun device", f"link set {name} netns {netns.path}")


def refusal(machine: Machine, *words: str) -> str | None:
    """Tries a command in a temporary namespace. Returns its error, or None if it worked."""
    with machine.netns() as netns:
        done = machine.attempt(["ip", *words], netns=netns)
    return (done.stderr or "(it said nothing)") if done.code else None


def _parse(listing: str, row: type[_Row]) -> list[_Row]:
    """Returns no rows if `ip` failed or printed something else than the expected JSON."""
    try:
        found = RootModel[list[object]].model_validate_json(listing).root
        return [row.model_validate(each) for each in found]
    except ValidationError:
        return []


def parse_device_kinds(listing: str) -> dict[str, str]:
    """Reads `ip -details -json link`. Returns each virtual device's kind, such as `tun`."""
    return {
        row.ifname: row.linkinfo.info_kind
        for row in _parse(listing, _InterfaceRow)
        if row.linkinfo and all(map(_PLAIN_NAME.fullmatch, (row.ifname, row.linkinfo.info_kind)))
    }


def parse_device_with_address(listing: str) -> str | None:
    """Reads `ip -json address show to ADDRESS`. Returns the first device that has the address."""
    for row in _parse(listing, _InterfaceRow):
        if any(each.local for each in row.addr_info) and _PLAIN_NAME.fullmatch(row.ifname):
            return row.ifname
    return None


def parse_source_address(listing: str) -> str | None:
    """Reads `ip -json route get`. Returns the source address of that route."""
    return next((row.prefsrc for row in _parse(listing, _RouteRow)), None)


def device_kinds(machine: Machine, netns: Netns | None, *only: str) -> dict[str, str]:
    """Returns the kind of each virtual device in the namespace, or of the one that is named."""
    command = ["ip", "-details", "-json", "link", "show", *only]
    return parse_device_kinds(machine.attempt(command, netns=netns).stdout)


def queue_lengths(machine: Machine, netns: Netns) -> dict[str, int]:
    rows = _parse(machine.attempt(["ip", "-json", "link"], netns=netns).stdout, _InterfaceRow)
    return {row.ifname: row.txqlen for row in rows if row.txqlen is not None}


def lowest_path_mtu(machine: Machine, netns: Netns) -> int | None:
    """Returns the lowest MTU of the links that are no tunnels, of their routes, and of the paths
    that the kernel has learned."""

    def listing(words: str) -> str:
        return machine.attempt(["ip", "-json", *words.split()], netns=netns).stdout

    rows = _parse(listing("link show up"), _InterfaceRow)
    links = {row.ifname: row.mtu for row in rows if row.link_type in ("ether", "ppp")}
    lists = (listing(f"-{version} route show {kind}") for version in "46" for kind in ("", "cache"))
    routes = (row for text in lists for row in _parse(text, _RouteRow) if row.dev in links)
    found = [*links.values(), *(each.mtu for row in routes for each in row.metrics)]
    return min(filter(None, found), default=None)


def device_with_address(machine: Machine, address: str) -> str | None:
    command = ["ip", "-json", "address", "show", "to", address]
    return parse_device_with_address(machine.attempt(command).stdout)


def source_address(machine: Machine, destination: str) -> str | None:
    """Returns the address from which the machine would send packets to `destination`."""
    command = ["ip", "-json", "route", "get", destination]
    return parse_source_address(machine.attempt(command).stdout)
