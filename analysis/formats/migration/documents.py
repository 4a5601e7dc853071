"""Converts a stored document from format 1 to format 2.

It works on plain JSON, which may be damaged. It passes on whatever it cannot read, so that the
models refuse it with a clear message.
"""

from contextlib import suppress
from typing import Any

from analysis.formats.cautions import caution
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.migration.names import FIRST_DEFAULTS
from analysis.formats.stored_profiles import withhold_unseen_crypto
from scenarios.defaults import FORMAT_1

Stored = dict[str, Any]


def scenario(stored: Stored) -> Stored:
    """Fills in the keys that did not exist yet when the scenario was stored, with the values that
    describe how the lab behaved then."""
    return {**FORMAT_1, **stored}


def missing_keys(stored_scenario: Stored) -> set[str]:
    """Returns the keys that every release has stored, but that this scenario lacks."""
    return FIRST_DEFAULTS.keys() - stored_scenario.keys()


def document(stored: Stored) -> Stored:
    """Returns the document in format 2, where each of its warnings is a caution."""
    sentences = stored.get("warnings", [])
    if not (isinstance(sentences, list) and all(isinstance(text, str) for text in sentences)):
        raise ValueError("its warnings are not sentences")
    cautions = [caution("format-1", text=text) for text in sentences]
    migrated = {**stored, "format": 2, "cautions": cautions}
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        _add_result_cautions(migrated)
    # Format 1 gave shares of CPU time even if no cipher's code was recognised in the samples. Such
    # shares are wrong, so they are removed.
    with suppress(LookupError, TypeError, AttributeError, ValueError, OverflowError):
        withhold_unseen_crypto(migrated)
    return migrated


def _add_result_cautions(result: Stored) -> None:
    """Adds the cautions that a result would get today. Format 1 recorded what disturbed a trial and
    what limited it, but did not mark the figure as doubtful."""
    # These causes mean that the limit was the lab's own: its program that emulates the line, or its
    # many clients.
    if result.get("cause") in ("relay", "clients"):
        result["cautions"].append(caution(f"{result['cause']}-limit"))
    found = [_disturbances(trial["slice"]) for trial in result["trials"]]
    clean = found.count([])
    # The figure is the median of all trials, so it holds only if more than half of them are clean.
    if found and 2 * clean <= len(found):
        _, evidence = max(each for own in found for each in own)
        doubt = caution(DISTURBED, clean=clean, trials=len(found), evidence=evidence)
        result["cautions"].append(doubt)
        result.update(bottleneck="unknown", bottleneck_evidence=None)
        result.update(cause=None, free_cipher_gain=None)


def _disturbances(window: Stored) -> list[tuple[float, str]]:
    """Returns the length in seconds and the evidence of each disturbance in a trial's window.

    It counts a pause of the tunnel, iperf3 or the machine (`freeze`), other tasks on the tunnel's
    cores, and a throttled CPU.
    """
    found = [
        (each["seconds"], each["evidence"])
        for each in window.get("disturbances", [])
        if each["kind"] in ("freeze", "other-tasks")
    ]
    for role, health in window.get("health", {}).items():
        if health.get("throttled"):
            found.append((window["seconds"], f"heat or low voltage throttled the {role}'s CPU."))
    return found
