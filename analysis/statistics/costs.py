"""Computes the confidence interval of a change in one function's cost. docs/compare.md has the
reasons.

`total_variance` is the variance, for one start, of the log ratio of the two variants' whole costs
per packet. `DRIFT` is the standard deviation of a machine's speed from run to run, as a share.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.statistics.intervals import t_quantile
from analysis.statistics.ratios import DRIFT

# A few starts give a poor estimate of a function's variance. So it is pooled with the variance that
# sampling and the machine's changing speed would cause alone, which gets the weight of this many
# starts.
_PRIOR_STARTS = 8


@dataclass(frozen=True)
class Costs:
    """One function's cost per packet in each start of one variant."""

    values: Sequence[float]
    cost_per_sample: float  # One sample adds this much to a start's value.

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def sampling_variance(self) -> float:
        """Returns the variance that sampling alone gives to one start's value.

        One sample is added to the count, so that a function that was never sampled does not get a
        variance of zero.
        """
        return self.cost_per_sample * (self.mean + self.cost_per_sample / len(self.values))


def _half_width(
    variance: float,
    freedom: int,
    before: Costs,
    after: Costs,
    total_variance: float,
    error_rate: float,
) -> float:
    """Returns half the width of the interval of the difference in cost.

    `variance` is the variance of one start's difference. `total_variance` is that of the log ratio
    of the whole costs per packet.
    """
    sampling = before.sampling_variance + after.sampling_variance
    expected = sampling + total_variance * (before.mean**2 + after.mean**2) / 2
    pooled = (variance * freedom + expected * _PRIOR_STARTS) / (freedom + _PRIOR_STARTS)
    starts = min(len(before.values), len(after.values))
    quantile = t_quantile(freedom + _PRIOR_STARTS, 1 - error_rate / 2)
    return quantile * math.sqrt(max(pooled, sampling) / starts)


def paired_half_width(
    before: Costs, after: Costs, total_variance: float, error_rate: float
) -> float:
    """Returns half the interval's width, for variants that took turns in the same starts."""
    differences = [late - early for early, late in zip(before.values, after.values, strict=True)]
    variance = statistics.variance(differences)
    return _half_width(variance, len(differences) - 1, before, after, total_variance, error_rate)


def unpaired_half_width(
    before: Costs, after: Costs, total_variance: float, error_rate: float, drifts: bool
) -> float:
    """Returns half the interval's width, for separate runs.

    With `drifts`, it allows for a change in the machine's speed between the runs.
    """
    variance = statistics.variance(before.values) + statistics.variance(after.values)
    freedom = min(len(before.values), len(after.values)) - 1
    half_width = _half_width(variance, freedom, before, after, total_variance, error_rate)
    if not drifts:
        return half_width
    drift = DRIFT * math.hypot(before.mean, after.mean)
    return math.hypot(half_width, drift * t_quantile(1e6, 1 - error_rate / 2))
