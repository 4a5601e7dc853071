"""Summarises the round-trip times of the simulated voice call."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from analysis.formats.line import Call, CallQuality, CallTimes
from analysis.formats.timeline import TimeStep
from analysis.statistics.percentiles import median_and_p99

# This holds each packet's round-trip time in ms, or None if the packet was lost.
Times = Sequence[float | None]


def _answered(times: Times) -> list[float]:
    return [time for time in times if time is not None]


def _quality(trials: Sequence[Times]) -> CallQuality:
    """Pools the trials' packets. The jitter is the mean change between consecutive round trips
    within a trial.
    """
    packets = sum(map(len, trials))
    times = [time for trial in trials for time in _answered(trial)]
    p50_ms, p99_ms = median_and_p99(times)
    changes = [abs(late - early) for trial in trials for early, late in pairwise(_answered(trial))]
    return CallQuality(
        packets=packets,
        p50_ms=p50_ms,
        p99_ms=p99_ms,
        jitter_ms=statistics.fmean(changes) if changes else None,
        loss_percent=100 * (1 - len(times) / packets) if packets else 0,
    )


def call_of(trials: Sequence[CallTimes]) -> Call | None:
    if not trials:
        return None
    return Call(
        idle=_quality([trial.idle for trial in trials]),
        loaded=_quality([trial.loaded for trial in trials]),
    )


def add_to_timeline(timeline: Sequence[TimeStep], times: Times) -> None:
    """Adds the call's round-trip times and losses to the steps in which its packets were sent."""
    for place, step in enumerate(timeline):
        first, end = (math.ceil(len(times) * n / len(timeline)) for n in (place, place + 1))
        answered = _answered(times[first:end])
        step.call_lost = end - first - len(answered)
        if answered:
            step.call_p50_ms, step.call_worst_ms = statistics.median(answered), max(answered)
