"""The step from format 1 to format 2. It is applied on loading; stored files stay as they are.

It works on plain JSON, which may be damaged. What it cannot read it leaves to the models to refuse.
"""

from contextlib import suppress
from typing import Any

from analysis.formats.cautions import caution
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.stored_profiles import withhold_unseen_crypto
from scenarios.defaults import FORMAT_1

Stored = dict[str, Any]


def scenario(stored: Stored) -> Stored:
    """A key that a scenario lacks came after it was stored, so the old behaviour holds."""
    return {**FORMAT_1, **stored}


def document(stored: Stored) -> Stored:
    sentences = stored.get("warnings", [])
    if not (isinstance(sentences, list) and all(isinstance(text, str) for text in sentences)):
        raise ValueError("its warnings are not sentences")
    cautions = [caution("format-1", text=text) for text in sentences]
    migrated = {**stored, "format": 2, "cautions": cautions}
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        _add_doubts_about_a_result(migrated)
    with suppress(LookupError, TypeError, AttributeError, ValueError, OverflowError):
        withhold_unseen_crypto(migrated)
    return migrated


def _add_doubts_about_a_result(result: Stored) -> None:
    """Format 1 recorded what disturbed a trial and what limited it, but drew no conclusion."""
    if result.get("cause") in ("relay", "clients"):
        result["cautions"].append(caution(f"{result['cause']}-limit"))
    found = [_disturbances(trial["slice"]) for trial in result["trials"]]
    clean = found.count([])
    # The figure is the median of all trials. It lies among the clean ones while they are the most.
    if found and 2 * clean <= len(found):
        _, evidence = max(each for own in found for each in own)
        doubt = caution(DISTURBED, clean=clean, trials=len(found), evidence=evidence)
        result["cautions"].append(doubt)
        result.update(bottleneck="unknown", bottleneck_evidence=None)
        result.update(cause=None, free_cipher_gain=None)


def _disturbances(cut: Stored) -> list[tuple[float, str]]:
    found = [
        (each["seconds"], each["evidence"])
        for each in cut.get("disturbances", [])
        if each["kind"] in ("freeze", "other-tasks")
    ]
    for role, health in cut.get("health", {}).items():
        if health.get("throttled"):
            found.append((cut["seconds"], f"heat or low voltage throttled the {role}'s CPU."))
    return found
