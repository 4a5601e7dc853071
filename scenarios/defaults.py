"""The defaults that have changed since format 1, and the keys that do not apply to a scenario."""

from collections.abc import Mapping
from typing import Any

from scenarios.scenario import KEYS, Scenario

# Results of format 1 were measured with these defaults.
FORMAT_1: Mapping[str, Any] = {
    name: key.format_1_default for name, key in KEYS.items() if key.format_1_default is not None
}

_CONDITIONS = {name: key.applies_if for name, key in KEYS.items() if key.applies_if}


def keys_without_effect(scenario: Scenario) -> list[str]:
    """Returns the keys that do not apply to this scenario and are at a default, old or new."""
    return [
        name
        for name, applies in _CONDITIONS.items()
        if not applies(scenario)
        and getattr(scenario, name) in (KEYS[name].original_default, KEYS[name].default)
    ]
