"""Reads an inventory, which lists the machines that the ssh runner and nightly runs may use."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scenarios.errors import InvalidInput, nearest
from scenarios.parse import parse_value
from scenarios.user_files import TomlFile

LOCAL = "local"
MAX_HOSTS = 256

_NAME = r"\w[\w.-]{0,63}"


@dataclass(frozen=True)
class Host:
    name: str
    ssh: str
    labels: tuple[str, ...] = ()
    address: str | None = None  # The host has this IP address on the test link.
    ports: tuple[int, ...] = ()
    cores: tuple[int, ...] = ()
    peer: str | None = None  # This host is the server in its nightly runs.


@dataclass(frozen=True)
class Inventory:
    hosts: dict[str, Host] = field(default_factory=dict)
    ssh_config: str | None = None

    def host(self, name: str) -> Host:
        """Returns the host with this name. A name that is not listed is taken as an SSH
        destination."""
        return self.hosts.get(name.lower()) or Host(name, LOCAL if name.lower() == LOCAL else name)

    def runners(self, labels: list[str]) -> list[Host]:
        """Returns the hosts that have all these labels; a host's name counts as a label. A host
        that is only another host's server is left out."""
        peers = {host.peer for host in self.hosts.values()}
        return [
            host
            for host in self.hosts.values()
            if (host.peer or host.name not in peers) and set(labels) <= {host.name, *host.labels}
        ]


def _words(value: object) -> list[str]:
    """Returns the lower-case items of a TOML list, or of text with commas."""
    items = value if isinstance(value, list) else [value]
    return [word.strip().lower() for item in items for word in str(item).split(",") if word.strip()]


def _numbers(key: str, value: object, lowest: int, highest: int) -> tuple[int, ...]:
    """Parses numbers and ranges such as 2-5. A range gives at most its first 256 numbers."""
    numbers: dict[int, None] = {}
    for word in _words(value)[:1000]:
        found = re.fullmatch(r"([0-9]{1,5})(?: *- *([0-9]{1,5}))?", word)
        if not found or not lowest <= int(found[1]) <= int(found[2] or found[1]) <= highest:
            raise InvalidInput(
                f"{key} takes numbers from {lowest} to {highest}, or a range of them in quotes, "
                f"not {word!r}."
            )
        numbers |= dict.fromkeys(range(int(found[1]), int(found[2] or found[1]) + 1)[:256])
    return tuple(numbers)


def _address(value: object) -> str:
    try:
        if "%" not in (text := str(value).strip()):
            return str(ipaddress.ip_address(text))
    except ValueError:
        pass
    raise InvalidInput(f"address should be an IP address, such as 192.0.2.7, not {value!r}.")


_HOST_PARSERS: dict[str, Any] = {
    "ssh": lambda value: parse_value("client_host", value),
    "labels": lambda value: tuple(_words(value)),
    "address": _address,
    "ports": lambda value: _numbers("ports", value, 1, 65535),
    "cores": lambda value: _numbers("cores", value, 0, 8191),
    "peer": lambda value: str(value).strip().lower(),
}


def load_inventory(path: Path) -> Inventory:
    """Reads and checks an inventory file. Each error names its line, through `file.at`.

    A host's `ssh` destination defaults to its name. `ssh_config` is relative to the file's folder.
    """
    file = TomlFile(path)
    parts = file.named(file.root, ("ssh_config", "hosts"))
    tables = parts.get("hosts")
    if not isinstance(tables, dict) or not 0 < len(tables) <= MAX_HOSTS:
        raise InvalidInput(
            f"{path} should list 1 to {MAX_HOSTS} machines, each under [hosts.NAME]."
        )
    hosts: dict[str, Host] = {}
    for written, table in tables.items():
        name, place, values = written.strip().lower(), f"hosts.{written}", {}
        with file.at(written):
            if not re.fullmatch(_NAME, name, re.ASCII) or name in hosts:
                raise InvalidInput(
                    f"{written!r} should be a name of its own, in letters and digits."
                )
        for key, value in file.named(file.table(table, place), _HOST_PARSERS, place).items():
            with file.at(key, place):
                values[key] = _HOST_PARSERS[key](value)
        hosts[name] = Host(name, **{"ssh": name, **values})
    for host in hosts.values():
        with file.at("peer", f"hosts.{host.name}"):
            if host.peer not in (None, LOCAL, *hosts):
                raise InvalidInput(
                    f"No host is called {host.peer!r}.{nearest(host.peer or '', hosts)}"
                )
    with file.at("ssh_config"):
        config = parse_value("ssh_config", parts.get("ssh_config"))
    return Inventory(hosts, config and str(path.parent / os.path.expanduser(config)))  # noqa: PTH111
