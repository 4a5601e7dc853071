"""Decides when two scenarios are the same. Matrix folders and history series are named by it.

A key's original default is the one that it had when it was first stored; it never changes. A key
for one end, such as `client_cpu`, has a `common_key` for both, such as `cpu`. `EVERYWHERE` holds
`host` and `noaes`, the values of `cpu` that name no model.
"""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from scenarios.cpus import EVERYWHERE
from scenarios.defaults import keys_without_effect
from scenarios.scenario import KEYS, ROLES, Scenario

# The names of stored folders and series depend on this module and on each key's default. If you
# change a default, keep the old one as the key's `format_1_default`.
_VERSION = 1


def settings(scenario: Scenario) -> dict[str, Any]:
    """Returns the keys that apply to the scenario and differ from their original defaults."""
    without_effect = keys_without_effect(scenario)
    return {
        name: value
        for name, key in KEYS.items()
        if (value := getattr(scenario, name)) != key.original_default and name not in without_effect
    }


def identity(scenario: Scenario) -> str:
    """Returns a digest of the scenario's settings. No new key or new default changes it."""
    # 3 and 3.0 must give the same digest. Keys that only a later release knows count too.
    keys = {name: float(v) if isinstance(v, int) else v for name, v in settings(scenario).items()}
    text = json.dumps([_VERSION, keys, scenario.keys_of_later_releases()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def plain_digest(name: str | None) -> str:
    """Returns one spelling for an HMAC digest's name. OpenSSL 3 writes SHA256 as SHA2-256."""
    return re.sub(r"[-/]", "", (name or "none").upper().replace("SHA2-", "SHA"))


def same_tunnel(one: Scenario, other: Scenario) -> bool:
    """Returns whether two scenarios start the same tunnel, however their keys were given."""

    def normalised(scenario: Scenario) -> Scenario:
        changes: dict[str, Any] = {}
        for name, key in KEYS.items():
            # Each end's own keys have been resolved, so the common keys say nothing more.
            if key.common_key:
                changes[key.common_key] = None
                if key.is_list:
                    items = getattr(scenario, key.common_key) + getattr(scenario, name)
                    changes[name] = frozenset(items)
        return replace(scenario, auth=plain_digest(scenario.auth), repeats=1, **changes)

    return normalised(one) == normalised(other)


def machine_keys(scenario: Scenario) -> object:
    """Returns a value that is equal for scenarios whose two ends run on the same one machine."""
    hosts = frozenset({scenario.client_host, scenario.server_host} - {None})
    guest = scenario.client_arch, scenario.client_cpu, scenario.server_cpu
    return scenario.runner, hosts, guest if scenario.runner_row.boots_guests else None


def same_cpus(one: Scenario, other: Scenario) -> bool:
    """Returns whether two scenarios run on the same CPU models, so that their instruction counts
    can be compared. Hiding AES changes which instructions run, but not the model."""

    def cpus(scenario: Scenario) -> set[tuple[str | None, str]]:
        ends = [scenario.end(role) for role in ROLES]
        models: set[tuple[str | None, str]] = {
            (end.arch, end.cpu) for end in ends if end.cpu not in EVERYWHERE
        }
        return models or {(end.arch, "host") for end in ends}

    return cpus(one) == cpus(other)
