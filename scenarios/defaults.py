"""The defaults that have changed since format 1, and the scenarios that each one bears on."""

from collections.abc import Callable, Mapping
from typing import Any

from scenarios import ciphers
from scenarios.scenario import Scenario

# Results of format 1 were measured with these. Stored names depend on them, so they never change.
FORMAT_1: Mapping[str, Any] = {
    "state": "fresh",
    "congestion": "default",
    "outer_congestion": "default",
    "steering": "off",
    "rekey_without_cipher": "on",
    "tun_mtu": 1500,
}


def _is_a_pair_on_one_kernel(scenario: Scenario) -> bool:
    """Many clients are always steered, and guests have a kernel each or share one core."""
    hosts = {scenario.client_host, scenario.server_host} - {None}
    return scenario.clients == 1 and len(hosts) < 2 and not scenario.runner_row.boots_guests


_APPLIES: dict[str, Callable[[Scenario], bool]] = {
    "congestion": lambda s: s.traffic == "tcp",
    "outer_congestion": lambda s: s.proto == "tcp",
    "steering": _is_a_pair_on_one_kernel,
    "rekey_without_cipher": lambda s: (
        s.tunnel_row.uses("cipher") and s.cipher == ciphers.NONE and s.keying == "tls"
    ),
}


def keys_without_effect(scenario: Scenario) -> list[str]:
    """Returns the keys that cannot bear on this scenario and stand at a default, old or new."""
    return [
        key
        for key, applies in _APPLIES.items()
        if not applies(scenario)
        and getattr(scenario, key) in (FORMAT_1[key], getattr(Scenario, key))
    ]
