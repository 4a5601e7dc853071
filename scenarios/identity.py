"""What makes two scenarios the same one. Folders and series are named by it."""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from scenarios.cpus import EVERYWHERE
from scenarios.defaults import FORMAT_1, keys_without_effect
from scenarios.scenario import KEYS, ROLES, Scenario

# Stored names depend on this module, on FORMAT_1 and on the other defaults in Scenario. A default
# that changes must have its old value added to FORMAT_1.
_VERSION = 1


def settings(scenario: Scenario) -> dict[str, Any]:
    """Returns the keys in which a scenario differs from format 1's defaults, to any effect."""
    idle = keys_without_effect(scenario)
    return {
        name: value
        for name, key in KEYS.items()
        if (value := getattr(scenario, name)) != FORMAT_1.get(name, key.default)
        and name not in idle
    }


def identity(scenario: Scenario) -> str:
    """A digest of its settings, so that neither a new key nor a new default renames anything."""
    keys = {name: float(v) if isinstance(v, int) else v for name, v in settings(scenario).items()}
    text = json.dumps([_VERSION, keys, scenario.later_keys()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def plain_digest(name: str | None) -> str:
    """OpenSSL 3 spells SHA256 as SHA2-256."""
    return re.sub(r"[-/]", "", (name or "none").upper().replace("SHA2-", "SHA"))


def same_tunnel(one: Scenario, other: Scenario) -> bool:
    """Whether the two start the same thing, however each is spelt."""

    def started(scenario: Scenario) -> Scenario:
        changes: dict[str, Any] = {"cpu": "", "arch": None, "openvpn": "", "openvpn_option": ()}
        for role in ROLES:
            changes[f"{role}_openvpn_option"] = frozenset(scenario.end(role).directives)
        return replace(scenario, auth=plain_digest(scenario.auth), repeats=1, **changes)

    return started(one) == started(other)


def same_cpus(one: Scenario, other: Scenario) -> bool:
    """Whether an instruction takes as long in one as in the other. Hiding AES changes which
    instructions run, but not the CPU."""

    def cpus(scenario: Scenario) -> set[tuple[str | None, str]]:
        ends = [scenario.end(role) for role in ROLES]
        models: set[tuple[str | None, str]] = {
            (end.arch, end.cpu) for end in ends if end.cpu not in EVERYWHERE
        }
        return models or {(end.arch, "host") for end in ends}

    return cpus(one) == cpus(other)
