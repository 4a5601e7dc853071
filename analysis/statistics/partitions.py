"""Splits a series into the segments of constant level that fit it best (optimal partitioning)."""

from collections.abc import Sequence


def best_edges(values: Sequence[float], penalty: float, shortest: int) -> list[int]:
    """Returns the boundaries of the segments, from 0 to the length of the series.

    They minimise the squared distances from each segment's mean, plus `penalty` for each segment.
    No segment is shorter than `shortest`.
    """
    import numpy  # This is imported late, since most commands never need it.

    centred = numpy.array(values) - numpy.mean(values)
    sums = numpy.concatenate([[0], centred.cumsum()])
    # costs[n] is the cost of the best partition of the first n values. It leaves out the sum of the
    # values' own squares, which is the same for every partition.
    costs = numpy.full(len(values) + 1, numpy.inf)
    costs[0] = 0
    last_starts = [0] * (len(values) + 1)
    for end in range(shortest, len(values) + 1):
        starts = numpy.arange(end - shortest + 1)
        totals = costs[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts) + penalty
        last_starts[end] = int(totals.argmin())
        costs[end] = totals[last_starts[end]]
    edges = [len(values)]
    while edges[-1]:
        edges.append(last_starts[edges[-1]])
    return edges[::-1]
