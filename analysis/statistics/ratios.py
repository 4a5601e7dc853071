"""Computes ratios with their confidence intervals, and the verdicts that they support.
docs/compare.md has the reasons.

A result's `speeds` are its trials' figures, in a form in which more is better.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.cautions import Caution, caution
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.formats.result import Result
from analysis.statistics.intervals import t_quantile
from scenarios.identity import same_cpus
from scenarios.meters import THROUGHPUT
from scenarios.scenario import Scenario

# By default, two throughputs count as the same if they differ by no more than this share.
MARGIN = THROUGHPUT.margin
FEWEST_STARTS = 3  # A ratio needs this many starts to get an interval.

# A comparison checks whether it can stop early after these numbers of starts, each time with its
# own chance of a false verdict. The final check, FINAL_ERROR_RATE, gets most of that chance. The
# sum is 4%, which leaves room for noise that is not normally distributed.
_EARLY_ERROR_RATES = {5: 0.003, 8: 0.003, 12: 0.002, 18: 0.001, 30: 0.0005, 60: 0.0003, 120: 0.0002}
FINAL_ERROR_RATE = 0.03

# This is the standard deviation of a shared machine's speed from run to run, as a share.
DRIFT = 0.05


ONE = Ratio(estimate=1, low=1, high=1)


def ratio_from_logs(centre: float, half_width: float | None) -> Ratio:
    """Returns a ratio from its logarithm and the half width of that logarithm's interval.

    The values are clamped to what a document can store. No real ratio comes near those limits.
    """

    def bounded(log: float) -> float:
        return math.exp(min(max(log, -27), 27))

    if half_width is None:
        return Ratio(estimate=bounded(centre), low=None, high=None)
    return Ratio(
        estimate=bounded(centre),
        low=bounded(centre - half_width),
        high=bounded(centre + half_width),
    )


@dataclass(frozen=True)
class Mean:
    """An estimate of a logarithm, with its variance.

    The variance is kept as parts, each a pair of a variance and its degrees of freedom, so that a
    sum or difference of estimates gives Welch's interval.
    """

    value: float
    parts: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        """Returns the mean logarithm of the values. With too few, its variance is infinite."""
        logs, count = [math.log(value) for value in values], len(values)
        variance = statistics.variance(logs) / count if count >= FEWEST_STARTS else math.inf
        return cls(statistics.fmean(logs), ((variance, max(count - 1, 1)),))

    def __sub__(self, other: "Mean") -> "Mean":
        return Mean(self.value - other.value, self.parts + other.parts)

    def ratio(self, error_rate: float = 0.05) -> Ratio:
        """Returns the estimate as a ratio, with an interval on the Welch-Satterthwaite degrees of
        freedom.
        """
        variance = sum(part for part, _ in self.parts)
        if variance == math.inf:
            return ratio_from_logs(self.value, None)
        spread = sum(part**2 / freedom for part, freedom in self.parts)
        freedom = variance**2 / spread if spread else 1e6
        half_width = min(t_quantile(freedom, 1 - error_rate / 2) * math.sqrt(variance), 20)
        return ratio_from_logs(self.value, half_width)


def average(means: Sequence[Mean]) -> Mean:
    parts = tuple((v / len(means) ** 2, freedom) for mean in means for v, freedom in mean.parts)
    return Mean(statistics.fmean(mean.value for mean in means), parts)


def verdict_of(ratio: Ratio | None, margin: float = MARGIN) -> Verdict:
    """Returns `same` if the whole interval lies within the margin of 1, `faster` or `slower` if it
    excludes 1, and otherwise `undecided`."""
    if ratio is None or ratio.low is None or ratio.high is None:
        return "undecided"
    if ratio.low >= 1 / (1 + margin) and ratio.high <= 1 + margin:
        return "same"
    return "faster" if ratio.low > 1 else "slower" if ratio.high < 1 else "undecided"


def paired(pairs: Sequence[Sequence[float]], error_rate: float) -> Ratio:
    """Returns the geometric mean ratio of paired figures, with its interval.

    Each pair is from one start, and holds the baseline's figure and then the variant's. More is
    better in both.
    """
    return Mean.of([other / first for first, other in pairs]).ratio(error_rate)


def early_stop_error_rate(
    arms: Sequence[Sequence[Sequence[float]]], margin: float = MARGIN
) -> float | None:
    """Returns the error rate of an early check if the comparison can stop now, or else None.

    `arms` has the pairs of each variant. It can stop if a check is due after this many starts, and
    every variant is either the same as the baseline or differs by at least twice its uncertainty.
    """
    if not (error_rate := _EARLY_ERROR_RATES.get(len(arms[0]))):
        return None

    def is_clear(ratio: Ratio) -> bool:
        assert ratio.high
        is_size_known = math.log(ratio.high / ratio.estimate) <= abs(math.log(ratio.estimate)) / 2
        return verdict_of(ratio, margin) == "same" or is_size_known

    return (
        error_rate if all(is_clear(paired(own, error_rate / len(arms))) for own in arms) else None
    )


def alternated(first: Result, second: Result) -> bool:
    """Tells whether the two results' trials overlapped in time, so that drift affected both."""
    one, two = ([trial.started_at for trial in result.trials] for result in (first, second))
    return min(one) < max(two) and min(two) < max(one)


def why_no_ratio(result: Result, baseline: Result, metric: Metric = "throughput") -> Caution | None:
    """Returns why the results cannot be ranked by this metric, however many trials they have.

    That is so if an emulated CPU was timed in real time, if a caution invalidates the ratio or the
    metric, or if the scenarios cannot be compared.
    """
    if result.timed_an_emulated_cpu or baseline.timed_an_emulated_cpu:
        return caution("emulated")
    doubts = (each.doubt_about("ratio") or each.doubt_about(metric) for each in (result, baseline))
    return next(filter(None, doubts), None) or why_incomparable(result.scenario, baseline.scenario)


def why_incomparable(one: Scenario, other: Scenario) -> Caution | None:
    """Returns why the two scenarios' figures can have no ratio, or None if they can."""
    if one.meter.clock != other.meter.clock:
        return caution("different-clocks")
    if one.meter != other.meter:
        return caution("different-meters")
    if one.meter.counts_instructions and not same_cpus(one, other):
        return caution("different-cpus")
    if one.in_lockstep != other.in_lockstep:
        return caution("different-traffic")
    # With no tunnel, a count of instructions misses most of the work (`counted_whole` is false).
    if (
        one.meter.counts_instructions
        and one.tunnel_row.counted_whole != other.tunnel_row.counted_whole
    ):
        return caution("count-without-tunnel")
    return None


def between(
    result: Result,
    baseline: Result,
    figures: Sequence[Sequence[float]] | None = None,
    metric: Metric = "throughput",
) -> Mean | None:
    """Returns the log ratio of two stored results, or None if a ratio would mislead.

    `figures` has the figures of each result's trials, and defaults to their speeds. Unless the
    results overlapped in time, the variance allows for the machine's drift.
    """
    if why_no_ratio(result, baseline, metric) or not (result.trials and baseline.trials):
        return None
    own, others = figures or (result.speeds, baseline.speeds)
    mean = Mean.of(own) - Mean.of(others)
    if not result.drifts or alternated(result, baseline):
        return mean
    return Mean(mean.value, (*mean.parts, (2 * DRIFT**2, 1e6)))
