"""The text by which the first release named a scenario.

That release named matrix folders and history's series by a digest of the command line that it
showed. This works the same text out again, so that what it stored can still be found. It must
never change, and so shares no code with today's defaults or wording.
"""

import shlex
from typing import Any

from scenarios.cpus import host_arch
from scenarios.identity import settings
from scenarios.scenario import Scenario

DEFAULTS: dict[str, Any] = {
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


def _arch(runner: str, cpu: str) -> str | None:
    if runner not in _GUEST_RUNNERS:
        return None if runner == "ssh" else host_arch()
    if cpu in ("cortex-a7", "cortex-a15"):
        return "armv7"
    if cpu in ("pi3", "pi4", "pi5", "rockpro64") or cpu.startswith(("cortex-", "neoverse-")):
        return "aarch64"
    return host_arch()


def _resolved(given: dict[str, Any]) -> dict[str, Any]:
    keys = DEFAULTS | given
    for end in ("client_", "server_"):
        for key in ("cpu", "openvpn", "arch"):
            keys[end + key] = keys[end + key] or keys[key]
        keys[end + "arch"] = keys[end + "arch"] or _arch(keys["runner"], keys[end + "cpu"])
    one_arch = keys["client_arch"] == keys["server_arch"]
    keys["arch"] = keys["arch"] or (keys["client_arch"] if one_arch else _arch(keys["runner"], ""))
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


def first_name(scenario: Scenario) -> str | None:
    """None for a scenario that the first release could not express."""
    if scenario.later_keys() or settings(scenario).keys() - DEFAULTS.keys():
        return None
    given = {k: value for k in DEFAULTS if (value := getattr(scenario, k)) != DEFAULTS[k]}
    whole = _resolved(given)
    guests = whole["runner"] in _GUEST_RUNNERS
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
