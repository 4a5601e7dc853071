"""Lists the settings that several scenarios have in common, defaults included.

A setting is a scenario key that affects what is measured. That leaves out the keys that only say
how long to measure, or how to reach a machine. A key for one end, such as `client_cpu`, has a
common key for both, such as `cpu`.
"""

from collections.abc import Sequence

from analysis import wording
from scenarios.defaults import keys_without_effect
from scenarios.parse import differences
from scenarios.scenario import KEYS, ROLES, Scenario, is_setting


def _values(scenario: Scenario, key: str) -> list[object]:
    """Returns the key's value, and the values of the keys that override it for one end."""
    overriding = (getattr(scenario, f"{role}_{key}", None) for role in ROLES)
    return [getattr(scenario, key), *filter(None, overriding)]


def _shared_values(scenarios: Sequence[Scenario]) -> dict[str, object]:
    """Returns the settings that have one value in all the scenarios to which they apply."""
    shared: dict[str, object] = {}
    without_effect = [keys_without_effect(scenario) for scenario in scenarios]
    for key in filter(is_setting, KEYS):
        values = {
            value
            for scenario, ignored in zip(scenarios, without_effect, strict=True)
            if key not in ignored
            for value in _values(scenario, key)
        }
        is_used = all(scenario.tunnel_uses(key) for scenario in scenarios)
        if is_used and len(values) == 1 and (value := values.pop()) not in (None, ()):
            shared[key] = value
    return shared


def shared_settings(scenarios: Sequence[Scenario]) -> tuple[str, str]:
    """Returns two texts of key=value pairs.

    The first has the main settings and any that the user changed. The second has the rest.
    """
    shared = _shared_values(scenarios)
    # A key for one end is left out if its common key is shared too, since it would repeat that.
    shown = {key: value for key, value in shared.items() if KEYS[key].common_key not in shared}
    main = [key for key in shown if KEYS[key].is_main_setting]
    # `differences` gives the fewest keys that a user would have to type for the scenario.
    changed = [key for key in differences(scenarios[0]) if key in shown] if shown else []
    first = {key: shown[key] for key in (*main, *changed)}
    rest = {key: value for key, value in shown.items() if key not in first}
    return wording.keys_text(first), wording.keys_text(rest)
