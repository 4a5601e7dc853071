"""Computes the 95% confidence interval of the median of some trials."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from analysis.formats.result import Estimate

_FEWEST_TRIALS = 3


def load_library() -> Any:
    """Imports and returns scipy.special.

    The import takes a quarter of a second, so it waits until it is needed. scipy.stats would take
    three times as long.
    """
    from scipy import special

    return special


def t_quantile(degrees_of_freedom: float, probability: float) -> float:
    return float(load_library().stdtrit(degrees_of_freedom, probability))


def estimate(trials: Sequence[float]) -> Estimate:
    """Returns the median of the trials, with a 95% interval if there are at least three.

    From six trials on, order statistics give an interval whatever the distribution.

    With fewer, even the whole range of the trials covers the median less than 95% of the time. The
    interval is then Student's t interval of the logarithms, widened to include that range. Real
    noise is not normally distributed, so with three or four trials a nominal 98% interval is needed
    to cover 95%.
    """
    count, ordered = len(trials), sorted(trials)
    low = high = None
    # `bdtr` is the binomial distribution function. This finds the rank, from either end, of the
    # trials that bound the interval. It is 0 if there are too few trials.
    outside = sum(load_library().bdtr(k, count, 0.5) <= 0.025 for k in range(count // 2))
    if outside:
        low, high = ordered[outside - 1], ordered[-outside]
    elif count >= _FEWEST_TRIALS:
        logs = [math.log(trial) for trial in trials]
        centre = statistics.fmean(logs)
        half_width = (
            t_quantile(count - 1, 0.975 if count == 5 else 0.99)
            * statistics.stdev(logs)
            / math.sqrt(count)
        )
        low = min(math.exp(centre - half_width), ordered[0])
        high = max(min(math.exp(centre + half_width), 1e18), ordered[-1])
    return Estimate(median=statistics.median(trials), low=low, high=high, trials=list(trials))
