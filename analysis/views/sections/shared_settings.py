"""The settings that several scenarios have in common, defaults included."""

from collections.abc import Sequence

from analysis import wording
from scenarios.defaults import keys_without_effect
from scenarios.parse import differences
from scenarios.scenario import KEYS, ROLES, Scenario

# A reader needs these to know what was measured, even where they are at their defaults.
_DEFINING = ("tunnel", "cipher", "auth", "proto", "keying", "dco", "cpu", "direction", "runner")


def _is_for_one_end(key: str) -> bool:
    return key.partition("_")[0] in ROLES


def _values(scenario: Scenario, key: str) -> list[object]:
    """An end's own value overrides the common one, which then says nothing of what ran."""
    overriding = (getattr(scenario, f"{role}_{key}", None) for role in ROLES)
    return [getattr(scenario, key), *filter(None, overriding)]


def shared_settings(scenarios: Sequence[Scenario]) -> tuple[str, str]:
    """As key=value: those that define the scenarios, and the rest."""
    shared, idle = {}, [keys_without_effect(scenario) for scenario in scenarios]
    for key in (key for key in KEYS if key not in wording.NOT_A_SETTING):
        bearing = (each for each, own in zip(scenarios, idle, strict=True) if key not in own)
        values = {value for scenario in bearing for value in _values(scenario, key)}
        used = all(scenario.tunnel_row.uses(key) for scenario in scenarios)
        if used and len(values) == 1 and (value := values.pop()) not in (None, ()):
            shared[key] = value
    repeated = [key for key in shared if _is_for_one_end(key) and key.partition("_")[2] in shared]
    chosen = [key for key in differences(scenarios[0]) if key not in repeated] if shared else []
    defining = {key: shared[key] for key in (*_DEFINING, *chosen) if key in shared}
    rest = {key: value for key, value in shared.items() if key not in (*defining, *repeated)}
    return wording.keys_text(defining), wording.keys_text(rest)
