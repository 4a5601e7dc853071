"""Finds lasting steps in a series of nightly figures. docs/nightly.md has the method and its error
rates."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from analysis.statistics.intervals import t_quantile
from analysis.statistics.partitions import best_edges

FEWEST_BEFORE = 3  # A step needs at least this many nights before it.

# This is the total for all the series and nights that are searched together.
_EXPECTED_FALSE_ALARMS = 0.05
# A series' noise is pooled with that of its machine's other series, which gets at most this many
# degrees of freedom.
_PRIOR_NIGHTS = 20


@dataclass(frozen=True)
class StepLimits:
    """The thresholds that a step must meet to be reported."""

    min_size: float  # This is a difference of logarithms, so 0.05 is about 5%.
    fewest_after: int  # A step needs at least this many nights at its new level.
    min_sigma: float  # The noise's standard deviation is never taken to be less than this.

    @property
    def fewest(self) -> int:
        """Returns the number of nights that a series needs before it can show a step."""
        return FEWEST_BEFORE + self.fewest_after


# The first is for a clock that drifts with the machine's speed, and the second for one that does
# not.
DRIFTING = StepLimits(min_size=0.05, fewest_after=2, min_sigma=0.005)
STEADY = StepLimits(min_size=0.02, fewest_after=1, min_sigma=0.002)
# This is for a cost that is held against a reference build's, in the same turns.
AGAINST_REFERENCE = StepLimits(min_size=0.01, fewest_after=1, min_sigma=0.002)


@dataclass(frozen=True)
class Noise:
    """The variance of a series from night to night, with its degrees of freedom."""

    variance: float
    freedom: float


@dataclass(frozen=True)
class ChangePoint:
    """A step between two levels: the nights from `start` to `at`, and those from `at` to `end`."""

    start: int  # This is the first night of the level before the step.
    at: int
    end: int
    size: float  # This is the later level's mean minus the earlier one's.
    half_width: float  # This is half the width of the 95% interval of `size`.


def noise_of(values: Sequence[float], within: Sequence[tuple[float, int]]) -> Noise:
    """Estimates a series' noise from the differences between consecutive nights.

    The few large differences that are steps are left out. `within` has each night's own variance,
    from its trials, and the number of those trials. The estimate is never below their pooled
    variance.
    """
    squares = [(late - early) ** 2 / 2 for early, late in pairwise(values)]
    freedom = sum(count - 1 for _, count in within)
    floor = sum(variance * (count - 1) for variance, count in within) / max(freedom, 1)
    # 0.455 is the median of chi-square with one degree of freedom, so this is a variance that steps
    # hardly affect. A difference of over four standard deviations is then dropped.
    typical = max(statistics.median_low(squares) / 0.455, floor) if squares else 0
    kept = [square for square in squares if square <= 16 * typical] or [0]
    between = statistics.fmean(kept)
    # The trials add degrees of freedom only if they explain a fair part of the variance.
    # Consecutive differences share a night, so each counts as two thirds of one.
    from_trials = min(freedom, 8) if floor >= between / 4 else 0
    return Noise(max(between, floor), len(kept) * 2 / 3 + from_trials)


def pool_noises(noises: Sequence[Noise]) -> list[Noise]:
    """Moves each series' noise estimate towards the pooled estimate of all.

    One series alone gives a poor estimate, and the series of one machine have similar noise.
    """
    total = sum(noise.freedom for noise in noises)
    pooled = sum(noise.variance * noise.freedom for noise in noises) / total
    priors = [min(total - noise.freedom, _PRIOR_NIGHTS) for noise in noises]
    return [
        Noise((n.variance * n.freedom + pooled * prior) / (n.freedom + prior), n.freedom + prior)
        for n, prior in zip(noises, priors, strict=True)
    ]


def _sigma(noise: Noise, limits: StepLimits) -> float:
    return max(math.sqrt(noise.variance), limits.min_sigma)


def _threshold(noise: Noise, nights_searched: int) -> float:
    """Returns how many standard errors a step must measure to be significant."""
    return t_quantile(noise.freedom, 1 - _EXPECTED_FALSE_ALARMS / nights_searched / 2)


def largest_missed_step(
    nights: int, noise: Noise, limits: StepLimits, nights_searched: int
) -> float:
    """Returns a size that an unreported step rarely exceeds, once it has lasted the fewest nights.
    `nights` counts those since the series' last step."""
    before = max(nights - limits.fewest_after, 1)
    error = _sigma(noise, limits) * math.sqrt(1 / before + 1 / limits.fewest_after)
    needed = max(_threshold(noise, nights_searched) * error, limits.min_size)
    return needed + t_quantile(noise.freedom, 0.95) * error


def find_steps(
    values: Sequence[float], noise: Noise, limits: StepLimits, nights_searched: int
) -> list[ChangePoint]:
    """Returns the lasting steps in a series of logarithms.

    `nights_searched` counts the nights of all series, since the chance of a false alarm is divided
    among them.

    The series is first split into the levels that fit it best. Then the weakest unconfirmed step is
    removed, again and again, until all are confirmed.
    """
    if len(values) < limits.fewest or max(values) - min(values) < limits.min_size:
        return []
    sigma, threshold = _sigma(noise, limits), _threshold(noise, nights_searched)
    edges = best_edges(values, (threshold * sigma) ** 2, limits.fewest_after)

    def step(start: int, at: int, end: int) -> ChangePoint:
        size = statistics.fmean(values[at:end]) - statistics.fmean(values[start:at])
        error = sigma * math.sqrt(1 / (at - start) + 1 / (end - at))
        return ChangePoint(start, at, end, size, t_quantile(noise.freedom, 0.975) * error)

    def is_confirmed(found: ChangePoint) -> bool:
        """Tells whether a step is significant, and most nights after it are at the new level.

        So a single outlier does not count as a step.
        """
        before, after = values[found.start : found.at], values[found.at : found.end]
        level, sign = statistics.median(before), math.copysign(1, found.size)
        shift = statistics.median_low(sign * (value - level) for value in after)
        clear = abs(found.size) / found.half_width * t_quantile(noise.freedom, 0.975) >= threshold
        return (
            clear
            and found.at >= FEWEST_BEFORE
            and shift >= max(limits.min_size, abs(found.size) / 2)
        )

    while True:
        steps = [step(*edges[n : n + 3]) for n in range(len(edges) - 2)]
        if not (weak := [found for found in steps if not is_confirmed(found)]):
            return steps
        edges.remove(min(weak, key=lambda found: abs(found.size) / found.half_width).at)


def fall_in_the_last_night(
    values: Sequence[float], noise: Noise, limits: StepLimits, nights_searched: int
) -> ChangePoint | None:
    """Returns a clear fall that is no step yet, only because it has lasted a single night."""
    if limits.fewest_after == 1 or len(values) < 2 or values[-1] > values[-2] - limits.min_size:
        return None
    steps = find_steps(values, noise, replace(limits, fewest_after=1), nights_searched)
    return next((step for step in steps if step.at == len(values) - 1 and step.size < 0), None)
