"""Ratios with their intervals, and what may be said of them. docs/compare.md has the reasons."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.cautions import Caution, caution
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.formats.result import Result
from analysis.statistics.intervals import t_quantile
from scenarios.identity import same_cpus
from scenarios.scenario import Scenario

MARGIN = 0.03
FEWEST_STARTS = 3

# The chance of a false verdict is dealt out in advance: a little to each early look, most to the
# last. It sums to 4%, which leaves room for noise that is not normal.
_EARLY_LOOKS = {5: 0.003, 8: 0.003, 12: 0.002, 18: 0.001, 30: 0.0005, 60: 0.0003, 120: 0.0002}
LAST_LOOK = 0.03

# How far a shared machine's speed wanders between runs, as a standard deviation.
DRIFT = 0.05


ONE = Ratio(estimate=1, low=1, high=1)


def ratio_from_logs(centre: float, reach: float | None) -> Ratio:
    """Held to what a document can store; no real ratio comes near that."""

    def bounded(log: float) -> float:
        return math.exp(min(max(log, -27), 27))

    if reach is None:
        return Ratio(estimate=bounded(centre), low=None, high=None)
    return Ratio(
        estimate=bounded(centre), low=bounded(centre - reach), high=bounded(centre + reach)
    )


@dataclass(frozen=True)
class Mean:
    """An estimate of a logarithm. Its variance is a sum of parts, each with its own degrees of
    freedom, so that sums of these give Welch's interval."""

    value: float
    parts: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        logs, count = [math.log(value) for value in values], len(values)
        variance = statistics.variance(logs) / count if count >= FEWEST_STARTS else math.inf
        return cls(statistics.fmean(logs), ((variance, max(count - 1, 1)),))

    def __sub__(self, other: "Mean") -> "Mean":
        return Mean(self.value - other.value, self.parts + other.parts)

    def ratio(self, error_rate: float = 0.05) -> Ratio:
        variance = sum(part for part, _ in self.parts)
        if variance == math.inf:
            return ratio_from_logs(self.value, None)
        spread = sum(part**2 / freedom for part, freedom in self.parts)
        freedom = variance**2 / spread if spread else 1e6
        reach = min(t_quantile(freedom, 1 - error_rate / 2) * math.sqrt(variance), 20)
        return ratio_from_logs(self.value, reach)


def average(means: Sequence[Mean]) -> Mean:
    parts = tuple((v / len(means) ** 2, freedom) for mean in means for v, freedom in mean.parts)
    return Mean(statistics.fmean(mean.value for mean in means), parts)


def verdict_of(ratio: Ratio | None, margin: float = MARGIN) -> Verdict:
    if ratio is None or ratio.low is None or ratio.high is None:
        return "undecided"
    if ratio.low >= 1 / (1 + margin) and ratio.high <= 1 + margin:
        return "same"
    return "faster" if ratio.low > 1 else "slower" if ratio.high < 1 else "undecided"


def paired(pairs: Sequence[Sequence[float]], error_rate: float) -> Ratio:
    """Each pair is of one start: the first arm's figure, and another's. More is better."""
    return Mean.of([other / first for first, other in pairs]).ratio(error_rate)


def early_look(arms: Sequence[Sequence[Sequence[float]]], margin: float = MARGIN) -> float | None:
    """The error rate of this look, if the answer is clear already for each arm's pairs."""
    if not (error_rate := _EARLY_LOOKS.get(len(arms[0]))):
        return None

    def clear(ratio: Ratio) -> bool:
        assert ratio.high
        sized = math.log(ratio.high / ratio.estimate) <= abs(math.log(ratio.estimate)) / 2
        return verdict_of(ratio, margin) == "same" or sized

    return error_rate if all(clear(paired(own, error_rate / len(arms))) for own in arms) else None


def alternated(first: Result, second: Result) -> bool:
    """Whether each ran while the other did, so that drift touched both."""
    one, two = ([trial.started_at for trial in result.trials] for result in (first, second))
    return min(one) < max(two) and min(two) < max(one)


def why_no_ratio(result: Result, baseline: Result, metric: Metric = "throughput") -> Caution | None:
    """Returns why the two cannot be ranked by this metric, however many trials they have."""
    if result.emulated_wall_clock or baseline.emulated_wall_clock:
        return caution("emulated")
    doubts = (each.doubt_about("ratio") or each.doubt_about(metric) for each in (result, baseline))
    return next(filter(None, doubts), None) or why_incomparable(result.scenario, baseline.scenario)


def why_incomparable(one: Scenario, other: Scenario) -> Caution | None:
    if one.clock_row != other.clock_row:
        return caution("different-clocks")
    if one.clock_row.gives_cost and not same_cpus(one, other):
        return caution("different-cpus")
    if one.clock_row.gives_cost and one.tunnel_row.counted_whole != other.tunnel_row.counted_whole:
        return caution("count-without-tunnel")
    return None


def between(
    result: Result,
    baseline: Result,
    figures: Sequence[Sequence[float]] | None = None,
    metric: Metric = "throughput",
) -> Mean | None:
    """Of two stored results; None where no ratio would be honest. `figures` are their trials',
    and are the speeds unless given."""
    if why_no_ratio(result, baseline, metric) or not (result.trials and baseline.trials):
        return None
    own, others = figures or (result.speeds, baseline.speeds)
    mean = Mean.of(own) - Mean.of(others)
    if not result.drifts or alternated(result, baseline):
        return mean
    return Mean(mean.value, (*mean.parts, (2 * DRIFT**2, 1e6)))
