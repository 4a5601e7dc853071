"""Estimates what a saturated core would carry, from what it carried at lower loads.

A packet costs less as the load rises, because the server's timers and wake-ups are spread over more
packets. So the core's busy share is modelled as a fixed part plus a part for each Mbit/s. The limit
is the rate at which that straight line reaches a fully busy core.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.capacity import ServerLimit
from analysis.statistics.intervals import t_quantile

_MIN_BUSY_SPAN = 0.1  # The busy shares must span this much for the slope to mean anything.
# The busiest loads are those with at least this share of the highest busy share.
_BUSIEST_LOADS_SHARE = 0.8
# The fit is rejected if its cost per Mbit at the limit is under this share of the cost at the
# busiest loads.
_MIN_COST_FACTOR = 0.5
# A saturated server takes its packets in larger batches, but also drops some. No lower load shows
# either effect, so this share of the limit is added to the uncertainty. `make bench
# ONLY=server-limit` checks that it covers both.
_MODEL_ERROR_SHARE = 0.12


@dataclass(frozen=True)
class Load:
    mbps: float
    busy: float  # This is the share of one core's time.


def _rate_at_full_core(loads: Sequence[Load]) -> tuple[float, float] | None:
    """Fits a straight line, and returns the rate at which it reaches a fully busy core.

    The second value is that rate's 95% error, as a share of it.
    """
    rates, shares = [load.mbps for load in loads], [load.busy for load in loads]
    if len(loads) < 3 or max(shares) - min(shares) < _MIN_BUSY_SPAN or len(set(rates)) == 1:
        return None
    slope, fixed = statistics.linear_regression(rates, shares)
    if slope <= 0 or fixed >= 1:
        return None
    rate, mean = (1 - fixed) / slope, statistics.fmean(rates)
    residual_variance = sum((load.busy - fixed - slope * load.mbps) ** 2 for load in loads) / (
        len(loads) - 2
    )
    leverage = 1 / len(loads) + (rate - mean) ** 2 / sum((each - mean) ** 2 for each in rates)
    return rate, t_quantile(len(loads) - 2, 0.975) * math.sqrt(residual_variance * leverage) / (
        1 - fixed
    )


def extrapolate(loads: Sequence[Load]) -> ServerLimit | None:
    """Returns the estimated limit, or None if the loads do not support a reliable fit.

    The fit is rejected if it promises far more than the busiest loads' own cost per Mbit would
    allow. Neither the estimate nor its interval goes below a rate that was really carried.
    """
    if not (loads := [load for load in loads if load.busy > 0]):
        return None
    most = max(load.busy for load in loads)
    busiest = [load for load in loads if load.busy >= _BUSIEST_LOADS_SHARE * most]
    limit_at_busiest_cost = sum(load.mbps for load in busiest) / sum(load.busy for load in busiest)
    carried = max(load.mbps for load in loads)
    line = _rate_at_full_core(loads)
    if not line or line[0] > limit_at_busiest_cost / _MIN_COST_FACTOR:
        return None
    estimate, error_factor = (
        max(line[0], carried),
        math.exp(min(math.hypot(line[1], _MODEL_ERROR_SHARE), 10)),
    )
    low = max(estimate / error_factor, carried)
    return ServerLimit(estimate=estimate, low=low, high=estimate * error_factor, saturated=False)
