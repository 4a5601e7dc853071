"""Finds the matrix folders and the history series that the first release stored.

That release named both by a digest of the scenario's command line. This module works the same
command line out again. Its output must never change, so it has its own copy of that release's
defaults and wording.
"""

import hashlib
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from scenarios.cpus import host_arch
from scenarios.identity import settings
from scenarios.scenario import Scenario

FIRST_DEFAULTS: dict[str, Any] = {
    "cipher": "AES-256-GCM",
    "auth": None,
    "mode": "p2p",
    "proto": "udp",
    "keying": "tls",
    "ip": 4,
    "dco": "off",
    "tun_mtu": 1500,
    "openvpn": "openvpn",
    "openvpn_option": (),
    "runner": "netns",
    "arch": None,
    "cpu": "host",
    "clock": "auto",
    **dict.fromkeys(("client_host", "server_host", "ssh_config", "inventory")),
    **dict.fromkeys(("client_cpu", "server_cpu", "client_arch", "server_arch")),
    **dict.fromkeys(("client_openvpn", "server_openvpn")),
    "client_openvpn_option": (),
    "server_openvpn_option": (),
    "direction": "up",
    "streams": 1,
    "traffic": "tcp",
    "packet_bytes": None,
    "link_mbps": None,
    "link_delay_ms": 0.0,
    "link_loss_percent": 0.0,
    "link_mtu": 1500,
    "duration": 3.0,
    "repeats": 5,
    "trace": "on",
}
_GUEST_RUNNERS = ("qemu", "vagrant")


def _default_arch(runner: str, cpu: str) -> str | None:
    """Returns the architecture that the first release chose when none was given."""
    if runner not in _GUEST_RUNNERS:
        return None if runner == "ssh" else host_arch()
    if cpu in ("cortex-a7", "cortex-a15"):
        return "armv7"
    if cpu in ("pi3", "pi4", "pi5", "rockpro64") or cpu.startswith(("cortex-", "neoverse-")):
        return "aarch64"
    return host_arch()


def _resolved(given: dict[str, Any]) -> dict[str, Any]:
    """Returns all keys, with the defaults filled in as the first release did."""
    keys = FIRST_DEFAULTS | given
    for end in ("client_", "server_"):
        for key in ("cpu", "openvpn", "arch"):
            keys[end + key] = keys[end + key] or keys[key]
        keys[end + "arch"] = keys[end + "arch"] or _default_arch(keys["runner"], keys[end + "cpu"])
    one_arch = keys["client_arch"] == keys["server_arch"]
    keys["arch"] = keys["arch"] or (
        keys["client_arch"] if one_arch else _default_arch(keys["runner"], "")
    )
    if keys["clock"] == "auto":
        foreign = keys["runner"] in _GUEST_RUNNERS and one_arch
        foreign = foreign and keys["client_arch"] != host_arch()
        keys["clock"] = "instructions" if foreign else "real"
    if keys["cipher"].endswith(("-GCM", "-POLY1305")):
        keys["auth"] = None
    elif not keys["auth"]:
        keys["auth"] = "none" if keys["cipher"] == "NONE" else "SHA256"
    if keys["traffic"] == "udp" and not keys["packet_bytes"]:
        keys["packet_bytes"] = keys["tun_mtu"] - 100
    return keys


def first_command_line(scenario: Scenario) -> str | None:
    """Returns the shortest command line for the scenario, as the first release wrote it, or None if
    that release could not express the scenario."""
    # `settings` gives the keys that are not at their original defaults.
    if scenario.keys_of_later_releases() or settings(scenario).keys() - FIRST_DEFAULTS.keys():
        return None
    given = {
        k: value for k in FIRST_DEFAULTS if (value := getattr(scenario, k)) != FIRST_DEFAULTS[k]
    }
    whole = _resolved(given)
    guests = whole["runner"] in _GUEST_RUNNERS
    # A key is dropped if the others imply its value. But that release always named the common
    # architecture of two virtual machines.
    for key in reversed(list(given)):
        fewer = {name: value for name, value in given.items() if name != key}
        kept = key == "arch" and guests and whole["client_arch"] == whole["server_arch"]
        if not kept and _resolved(fewer) == whole:
            given = fewer
    words = ["ovpnlab", "run"]
    for key, value in given.items():
        if guests or not key.endswith("arch"):
            for item in value if isinstance(value, tuple) else [value]:
                text = f"{item:g}" if isinstance(item, float) else str(item)
                words += [f"--{key.replace('_', '-')}", text]
    return shlex.join(words)


def _cell_folder(scenario: Scenario) -> str | None:
    if not (line := first_command_line(scenario)):
        return None
    digest = hashlib.sha256(line.encode(errors="replace") + b"\0").hexdigest()
    return f"{scenario.cipher.lower()}-{digest[:10]}"


def cell_folders(scenarios: Iterable[Scenario], existing: Collection[str]) -> dict[Scenario, str]:
    """Returns the name of each cell's folder, for the cells that the first release began.

    That release could give several cells one name. Such a folder is left out, because its trials
    could belong to any of them.
    """
    names = {scenario: _cell_folder(scenario) for scenario in scenarios}
    uses = Counter(names.values())
    return {
        scenario: name
        for scenario, name in names.items()
        if name and name in existing and uses[name] == 1
    }


def series_id(machine_ids: Iterable[str], scenario: Scenario) -> str | None:
    """Returns the id by which the first release's accepted regressions refer to a series."""
    if not (line := first_command_line(scenario)):
        return None
    return hashlib.sha256(" ".join([*machine_ids, line]).encode()).hexdigest()[:8]
