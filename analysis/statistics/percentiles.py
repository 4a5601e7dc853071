"""Computes the two percentiles that are reported for latencies."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate


def median_and_p99(times: Iterable[float]) -> tuple[float | None, float | None]:
    """Returns the median and the 99th percentile. For fewer than 100 times, that is the longest."""
    if not (ordered := sorted(times)):
        return None, None
    return statistics.median(ordered), ordered[math.ceil(0.99 * len(ordered)) - 1]


def median_and_p99_of_counts(counts: Mapping[float, int]) -> tuple[float | None, float | None]:
    """Works like `median_and_p99`, on times that come with how often each occurred."""
    if not (total := sum(counts.values())):
        return None, None
    times = sorted(counts)
    reached = list(accumulate(counts[time] for time in times))
    median, p99 = (times[bisect_left(reached, share * total)] for share in (0.5, 0.99))
    return median, p99
