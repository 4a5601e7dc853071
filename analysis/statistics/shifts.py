"""Finds the points in time at which the samples' split into categories changes lastingly.
docs/attribution.md has the method.

A step is a short interval of time, with its number of samples in each category of work, such as
`crypto`.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

# This is in standard errors. It is high because every step and every category is tested.
_MIN_SCORE = 5
_MIN_SHARE_CHANGE = 0.03
# Changes in the machine's own speed move a large share by less than this factor.
_MIN_SHARE_FACTOR = 1.4
_FEWEST_STEPS = 3  # A shift needs this many steps, and this many samples, on each side.
_FEWEST_SAMPLES = 100
_MOST_SHIFTS = 5
_MEDIAN_OF_CHI_SQUARE = 0.455


@dataclass(frozen=True)
class Shift:
    step: int  # This is the first step after the shift.
    category: str
    before: float
    after: float
    score: float


def _dispersion(steps: Sequence[Counter[str]], category: str) -> float:
    """Returns how many times larger a share's variance between steps is than sampling explains."""
    squares = []
    for early, late in pairwise(step for step in steps if step.total()):
        sizes = early.total(), late.total()
        share = (early[category] + late[category]) / sum(sizes)
        if variance := share * (1 - share) * (1 / sizes[0] + 1 / sizes[1]):
            squares.append((early[category] / sizes[0] - late[category] / sizes[1]) ** 2 / variance)
    return max(statistics.median_low(squares) / _MEDIAN_OF_CHI_SQUARE, 1) if squares else 1


class _Series:
    """Holds running sums of the samples, which quickly give the shares of any range of steps."""

    def __init__(self, steps: Sequence[Counter[str]]) -> None:
        names = sorted({category for step in steps for category in step})
        self._sizes = list(accumulate((step.total() for step in steps), initial=0))
        self._hits = {n: list(accumulate((step[n] for step in steps), initial=0)) for n in names}
        self._dispersions = {name: _dispersion(steps, name) for name in names}

    def at(self, start: int, step: int, end: int) -> Shift | None:
        """Returns the most significant shift between the two segments that meet at `step`, or None
        if no shift meets the thresholds."""
        early, late = self._sizes[step] - self._sizes[start], self._sizes[end] - self._sizes[step]
        if min(early, late) < _FEWEST_SAMPLES or min(step - start, end - step) < _FEWEST_STEPS:
            return None
        found = []
        for category, hits in self._hits.items():
            before, after = (hits[step] - hits[start]) / early, (hits[end] - hits[step]) / late
            low, high = sorted((before, after))
            if high - low < _MIN_SHARE_CHANGE or high < _MIN_SHARE_FACTOR * low:
                continue
            # After this arcsine transform, the variance is the same at every share.
            angle_change = 2 * (math.asin(math.sqrt(high)) - math.asin(math.sqrt(low)))
            score = angle_change / math.sqrt(self._dispersions[category] * (1 / early + 1 / late))
            if score >= _MIN_SCORE:
                found.append(Shift(step, category, before, after, score))
        return max(found, key=lambda shift: shift.score, default=None)


def find_shifts(steps: Sequence[Counter[str]]) -> list[Shift]:
    """Returns the lasting shifts, in order of time.

    Each step has its number of samples in each category. The series is split repeatedly, at the
    most significant shift first.
    """
    series, edges = _Series(steps), [0, len(steps)]
    for _ in range(_MOST_SHIFTS):
        tried = (series.at(a, step, b) for a, b in pairwise(edges) for step in range(a, b))
        if not (best := max(filter(None, tried), key=lambda shift: shift.score, default=None)):
            break
        edges = sorted([*edges, best.step])
    found = (series.at(*edges[n : n + 3]) for n in range(len(edges) - 2))
    return list(filter(None, found))
