"""What makes two scenarios the same one. Folders and series are named by it."""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from scenarios.cpus import EVERYWHERE
from scenarios.scenario import KEYS, ROLES, Scenario

# Stored names depend on this module and on the defaults in Scenario. A change to either needs a
# new version here, and a way to find what was stored under the old one.
_VERSION = 1


def identity(scenario: Scenario) -> str:
    """A digest of the keys that are not at their defaults, so a new key renames nothing."""
    keys: dict[str, Any] = {}
    for name, key in KEYS.items():
        if (value := getattr(scenario, name)) != key.default:
            keys[name] = float(value) if isinstance(value, int) else value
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
