"""Describes a scenario in words, for a title or a sentence.

`wording.describe` gives the same as key=value. That is for names that programs read, and for
labels that set variants apart by what the user typed.
"""

from collections.abc import Mapping
from typing import Any

from analysis import wording
from analysis.formats.result import Result
from scenarios.scenario import KEYS, Scenario

# These are the phrases for single values.
_VALUES: Mapping[str, Mapping[Any, str]] = {
    "mode": {"server": "server mode"},
    "dco": {"on": "DCO"},
    "state": {"fresh": "just after connecting"},
    "runner": {"qemu": "in QEMU", "vagrant": "in Vagrant", "ssh": "over SSH"},
    "cpu": {"noaes": "AES instructions hidden", "like-kvm64": "a CPU like kvm64 (no AES)"},
    "clock": {"instructions": "counting instructions", "real": "in real time"},
    "steering": {"off": "no packet steering"},
    "direction": {"up": "uploads", "down": "downloads", "both": "both directions"},
    "traffic": {
        "tcp": "TCP inside",
        "udp": "UDP inside",
        "requests": "web requests",
        "lockstep": "lock-step turns",
    },
    "congestion": {"default": "the machine's own congestion control"},
    "destination": {"lan": "to a host behind the server", "nat": "through NAT on the server"},
}
# These are the phrases for all other values of a key. A key that has none stays as key=value.
_PHRASES = {
    "auth": "HMAC {}",
    "ip": "IPv{}",
    "tun_mtu": "tunnel MTU {}",
    "openvpn": "OpenVPN from {}",
    "openvpn_option": "“{}”",
    "build_option": "“{}”",
    "crypto_library": "built with {}",
    "arch": "{}",
    "cpu": "the CPU {}",
    "cores_per_end": "{} cores for each end",
    "client_host": "the client on {}",
    "server_host": "the server on {}",
    "streams": "{} streams",
    "packet_bytes": "datagrams of {} bytes",
    "congestion": "{} inside",
    "firewall_rules": "{} firewall rules",
    "clients": "{} clients",
    "servers": "{} servers",
    "client_mbps": "{} Mbit/s for each client",
    "line": "on the {} line",
    "link_mbps": "a link of {} Mbit/s",
    "link_up_mbps": "{} Mbit/s up",
    "link_down_mbps": "{} Mbit/s down",
    "link_delay_ms": "{} ms of delay each way",
    "link_loss_percent": "{}% loss",
    "link_mtu": "link MTU {}",
}


def _phrase(key: str, value: Any) -> str:
    common = KEYS[key].common_key if key in KEYS else None
    if common in _PHRASES:
        return f"{_phrase(common, value)} at the {key.partition('_')[0]}"
    if known := _VALUES.get(key, {}).get(value):
        return known
    return (
        _PHRASES[key].format(wording.value_text(value))
        if key in _PHRASES
        else (wording.keys_text({key: value}))
    )


def in_words(scenario: Scenario) -> str:
    """Returns the cipher, protocol and keying, and then each setting that is not at its default."""
    phrases = [_phrase(key, value) for key, value in wording.settings_in_title(scenario).items()]
    if scenario.tunnel_uses("cipher"):
        return ", ".join([wording.main_settings(scenario), *phrases])
    name = scenario.tunnel_row.title
    return ", ".join([name if scenario.tunnel_row.features else "No tunnel", *phrases])


def title(result: Result) -> str:
    return wording.result_name(result, in_words)
