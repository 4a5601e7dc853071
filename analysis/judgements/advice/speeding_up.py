"""Recognises a window that began before TCP had reached its full rate.

CUBIC inside a TCP tunnel leaves slow start early, and can need three times the usual warm-up.
"""

from analysis.formats.cautions import caution
from analysis.formats.result import Result, Slice

# The throughput must rise by more than this from a window's first step to its last.
_MIN_RISE_FACTOR = 1.3


def is_speeding_up(window: Slice) -> bool:
    """Tells whether the throughput rose steeply and steadily through the window, without loss.

    TCP also speeds up after a loss, but that is part of its steady state.
    """
    series, has_loss = window.series_mbps, any(end.retransmits for end in window.ends.values())
    is_steep = len(series) > 2 and series[-1] > _MIN_RISE_FACTOR * series[0]
    is_clean = not (has_loss or window.is_disturbed or window.instructions_per_byte)
    return is_steep and is_clean and series == sorted(series)


def add_doubt(result: Result) -> None:
    """Marks the throughput as a lower bound if TCP was speeding up in at least half the trials.

    The median trial may then be one of those.

    The figures that would describe the steady state are removed: the bottleneck, the latencies, and
    the gain if encryption took no time.
    """
    count = sum(is_speeding_up(trial.slice) for trial in result.trials)
    if count and 2 * count >= len(result.trials):
        result.cautions.append(caution("speeding-up"))
        result.bottleneck, result.bottleneck_evidence, result.cause = "unknown", None, None
        result.call = result.round_trip_ms = result.free_cipher_gain = None
