"""Decides which trials count, and how often a disturbed one is measured again.

A trial is clean if nothing disturbed it. docs/method.md gives the reasons.
"""

from collections.abc import Sequence

from analysis.formats.cautions import Caution, caution
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.result import Trial

_FEWEST_CLEAN = 3  # A confidence interval needs this many trials.
_FEWEST_FURTHER_ATTEMPTS = 2


def most_attempts(repeats: int) -> int:
    """Returns how many trials may be measured in order to get `repeats` clean ones."""
    return repeats + max(repeats, _FEWEST_FURTHER_ATTEMPTS)


def still_wanted(trials: Sequence[Trial], repeats: int, attempts: int | None = None) -> int:
    """Returns how many more trials to measure after these, if all of those turn out clean."""
    clean = sum(not trial.slice.is_disturbed for trial in trials)
    return max(min(repeats - clean, (attempts or most_attempts(repeats)) - len(trials)), 0)


def is_clean(start: Sequence[Trial]) -> bool:
    """Tells whether none of a start's trials was disturbed.

    Trials that took turns are compared in pairs, so they count together or not at all.
    """
    return not any(trial.slice.is_disturbed for trial in start)


def are_enough(clean: int, measured: int, repeats: int) -> bool:
    """Tells whether enough trials are clean for the disturbed ones to be left out."""
    return clean >= min(_FEWEST_CLEAN, repeats, measured)


def doubt_about(starts: Sequence[Sequence[Trial]], repeats: int) -> Caution | None:
    """Returns the caution about disturbed starts, or None if all are clean.

    It is `disturbed` if too few are clean. Otherwise it says how many are left out.
    """
    found = [each for start in starts for trial in start for each in trial.slice.interference]
    if not found:
        return None
    clean, evidence = sum(map(is_clean, starts)), max(found, key=lambda each: each.seconds).evidence
    if are_enough(clean, len(starts), repeats):
        return caution("trials-left-out", count=len(starts) - clean, evidence=evidence)
    is_cost = not starts[0][0].slice.is_throughput
    return caution(DISTURBED, clean=clean, trials=len(starts), evidence=evidence, is_cost=is_cost)
