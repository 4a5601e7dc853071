"""Finds lasting steps in series of nights. docs/nightly.md has the method and its error rates."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from analysis.statistics.intervals import t_quantile
from analysis.statistics.partitions import best_edges

FEWEST_BEFORE = 3

_FALSE_ALARMS = 0.05  # expected among all the series and nights that are searched together
_PRIOR_NIGHTS = 20  # how much a series' noise is drawn towards that of its machine's others


@dataclass(frozen=True)
class StepLimits:
    smallest: float  # as a logarithm
    fewest_after: int
    quietest: float  # no noise is believed to be below this

    @property
    def fewest(self) -> int:
        return FEWEST_BEFORE + self.fewest_after


DRIFTING = StepLimits(smallest=0.05, fewest_after=2, quietest=0.005)
STEADY = StepLimits(smallest=0.02, fewest_after=1, quietest=0.002)


@dataclass(frozen=True)
class Noise:
    variance: float
    freedom: float


@dataclass(frozen=True)
class ChangePoint:
    start: int  # of the level before it
    at: int
    end: int
    size: float
    reach: float  # of its 95% interval


def noise_of(values: Sequence[float], within: Sequence[tuple[float, int]]) -> Noise:
    """From the differences between nights, without the few that are steps. `within` holds each
    night's own variance, by its trials, with their count; no series is quieter than that."""
    squares = [(late - early) ** 2 / 2 for early, late in pairwise(values)]
    freedom = sum(count - 1 for _, count in within)
    floor = sum(variance * (count - 1) for variance, count in within) / max(freedom, 1)
    typical = max(statistics.median_low(squares) / 0.455, floor) if squares else 0
    kept = [square for square in squares if square <= 16 * typical] or [0]
    between = statistics.fmean(kept)
    from_trials = min(freedom, 8) if floor >= between / 4 else 0
    return Noise(max(between, floor), len(kept) * 2 / 3 + from_trials)


def moderated(noises: Sequence[Noise]) -> list[Noise]:
    """One series' noise is poorly known, and those of one machine are alike."""
    total = sum(noise.freedom for noise in noises)
    pooled = sum(noise.variance * noise.freedom for noise in noises) / total
    priors = [min(total - noise.freedom, _PRIOR_NIGHTS) for noise in noises]
    return [
        Noise((n.variance * n.freedom + pooled * prior) / (n.freedom + prior), n.freedom + prior)
        for n, prior in zip(noises, priors, strict=True)
    ]


def find_steps(
    values: Sequence[float], noise: Noise, limits: StepLimits, looks: int
) -> list[ChangePoint]:
    """`looks` counts the nights of all the series, among which false alarms are shared out."""
    if len(values) < limits.fewest or max(values) - min(values) < limits.smallest:
        return []
    sigma = max(math.sqrt(noise.variance), limits.quietest)
    threshold = t_quantile(noise.freedom, 1 - _FALSE_ALARMS / looks / 2)
    edges = best_edges(values, (threshold * sigma) ** 2, limits.fewest_after)

    def step(start: int, at: int, end: int) -> ChangePoint:
        size = statistics.fmean(values[at:end]) - statistics.fmean(values[start:at])
        error = sigma * math.sqrt(1 / (at - start) + 1 / (end - at))
        return ChangePoint(start, at, end, size, t_quantile(noise.freedom, 0.975) * error)

    def holds(found: ChangePoint) -> bool:
        """One odd night is no step: the nights after it must agree."""
        before, after = values[found.start : found.at], values[found.at : found.end]
        level, sign = statistics.median(before), math.copysign(1, found.size)
        shift = statistics.median_low(sign * (value - level) for value in after)
        clear = abs(found.size) / found.reach * t_quantile(noise.freedom, 0.975) >= threshold
        return (
            clear
            and found.at >= FEWEST_BEFORE
            and shift >= max(limits.smallest, abs(found.size) / 2)
        )

    while True:
        steps = [step(*edges[n : n + 3]) for n in range(len(edges) - 2)]
        if not (weak := [found for found in steps if not holds(found)]):
            return steps
        edges.remove(min(weak, key=lambda found: abs(found.size) / found.reach).at)
