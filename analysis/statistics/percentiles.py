"""Computes the two percentiles that are reported for latencies."""

import math
import statistics
from collections.abc import Iterable


def median_and_p99(times: Iterable[float]) -> tuple[float | None, float | None]:
    """Returns the median and the 99th percentile. For fewer than 100 times, that is the longest."""
    if not (ordered := sorted(times)):
        return None, None
    return statistics.median(ordered), ordered[math.ceil(0.99 * len(ordered)) - 1]
