"""The 95% interval of a median of trials."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from analysis.formats.result import Estimate

_FEWEST_TRIALS = 3


def load_library() -> Any:
    """It takes a quarter of a second, so it is loaded late. scipy.stats takes three times that."""
    from scipy import special

    return special


def t_quantile(degrees_of_freedom: float, probability: float) -> float:
    return float(load_library().stdtrit(degrees_of_freedom, probability))


def estimate(trials: Sequence[float]) -> Estimate:
    """From six trials on, order statistics give an interval whatever the distribution.

    With fewer, even the whole range covers the median less than 95% of the time. The interval
    is then Student's on the logarithms, widened to that range. Real noise is not normal, so
    with three or four trials it takes Student's 98% to cover 95%.
    """
    count, ordered = len(trials), sorted(trials)
    low = high = None
    outside = sum(load_library().bdtr(k, count, 0.5) <= 0.025 for k in range(count // 2))
    if outside:
        low, high = ordered[outside - 1], ordered[-outside]
    elif count >= _FEWEST_TRIALS:
        logs = [math.log(trial) for trial in trials]
        centre = statistics.fmean(logs)
        reach = (
            t_quantile(count - 1, 0.975 if count == 5 else 0.99)
            * statistics.stdev(logs)
            / math.sqrt(count)
        )
        low = min(math.exp(centre - reach), ordered[0])
        high = max(min(math.exp(centre + reach), 1e18), ordered[-1])
    return Estimate(median=statistics.median(trials), low=low, high=high, trials=list(trials))
