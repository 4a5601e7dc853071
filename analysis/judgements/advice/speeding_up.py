"""Recognises a window that opened before TCP had found its rate.

CUBIC inside a TCP tunnel leaves slow start early, and can take three times the usual warm-up.
"""

from analysis.formats.cautions import caution
from analysis.formats.result import Result, Slice

_STEEP_RISE = 1.3  # of the throughput, from the first step of a window to its last


def is_speeding_up(cut: Slice) -> bool:
    """After a loss TCP speeds up too, but that is its steady state."""
    series, has_loss = cut.series_mbps, any(end.retransmits for end in cut.ends.values())
    is_steep = len(series) > 2 and series[-1] > _STEEP_RISE * series[0]
    is_clean = not (has_loss or cut.is_disturbed or cut.instructions_per_byte)
    return is_steep and is_clean and series == sorted(series)


def add_doubt(result: Result) -> None:
    """Makes the throughput a lower bound if the median trial may be such a one."""
    count = sum(is_speeding_up(trial.slice) for trial in result.trials)
    if count and 2 * count >= len(result.trials):
        result.cautions.append(caution("speeding-up"))
        result.bottleneck, result.bottleneck_evidence, result.cause = "unknown", None, None
        result.call = result.round_trip_ms = result.free_cipher_gain = None
