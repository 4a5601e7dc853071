"""Reduces one tunnel's lock-step turns to its costs per packet. docs/cost.md has the reasons."""

import statistics
from collections.abc import Sequence

_TRIMMED_SHARE = 0.2


def mean_per_packet(times: Sequence[int], packets: Sequence[int]) -> float:
    """Returns the time per packet over all turns, which includes costs that are rare and large."""
    return sum(times) / sum(packets)


def typical_per_packet(times: Sequence[int], packets: Sequence[int]) -> float:
    """Returns the time per packet without the dearest and the cheapest fifth of the turns."""
    ordered = sorted(time / count for time, count in zip(times, packets, strict=True))
    trimmed = int(_TRIMMED_SHARE * len(ordered))
    return statistics.fmean(ordered[trimmed : len(ordered) - trimmed])
