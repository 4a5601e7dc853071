"""What a core would carry when full, from what it carried at lower loads.

A packet costs less as the load rises: the server's timers and wake-ups are spread over more of
them. So the core's busy share is taken to be a fixed part, plus a part for each Mbit/s. Where that
line meets a full core is the limit.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.capacity import ServerLimit
from analysis.statistics.intervals import t_quantile

_NARROWEST_SPAN = 0.1  # of busy shares, for a slope to mean anything
_NEAR_THE_BUSIEST = 0.8
_MOST_FALL = 0.5  # of the cost at the busiest loads
# A full server takes its packets in larger batches, but also drops some. No lower load shows
# either, and `make bench ONLY=server-limit` checks that this share of the limit covers both.
_UNSEEN = 0.12


@dataclass(frozen=True)
class Load:
    mbps: float
    busy: float  # the share of one core


def _line_at_full(loads: Sequence[Load]) -> tuple[float, float] | None:
    """The rate, and its 95% error as a share of it."""
    rates, shares = [load.mbps for load in loads], [load.busy for load in loads]
    if len(loads) < 3 or max(shares) - min(shares) < _NARROWEST_SPAN or len(set(rates)) == 1:
        return None
    slope, fixed = statistics.linear_regression(rates, shares)
    if slope <= 0 or fixed >= 1:
        return None
    rate, mean = (1 - fixed) / slope, statistics.fmean(rates)
    misses = sum((load.busy - fixed - slope * load.mbps) ** 2 for load in loads) / (len(loads) - 2)
    leverage = 1 / len(loads) + (rate - mean) ** 2 / sum((each - mean) ** 2 for each in rates)
    return rate, t_quantile(len(loads) - 2, 0.975) * math.sqrt(misses * leverage) / (1 - fixed)


def extrapolate(loads: Sequence[Load]) -> ServerLimit | None:
    """Returns None unless the loads lie far enough apart to draw a line that can be believed."""
    if not (loads := [load for load in loads if load.busy > 0]):
        return None
    most = max(load.busy for load in loads)
    busiest = [load for load in loads if load.busy >= _NEAR_THE_BUSIEST * most]
    at_last_cost = sum(load.mbps for load in busiest) / sum(load.busy for load in busiest)
    carried = max(load.mbps for load in loads)
    line = _line_at_full(loads)
    if not line or line[0] > at_last_cost / _MOST_FALL:
        return None
    estimate, reach = max(line[0], carried), math.exp(min(math.hypot(line[1], _UNSEEN), 10))
    low = max(estimate / reach, carried)
    return ServerLimit(estimate=estimate, low=low, high=estimate * reach, saturated=False)
