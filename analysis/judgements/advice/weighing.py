"""Judges a change on its throughput, CPU time and voice-call latency together.

The latency is the 99th percentile. docs/advise.md describes the rules.

A metric is held back if the lab itself limited it, so that the true figure may be better. A
change's score is the product of its metrics' ratios, each to the power of its weight. Above 1 is
better.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.advice import Outcome
from analysis.formats.ratio import Metric, Ratio
from analysis.formats.result import Disturbance, Result
from analysis.judgements.comparison.efficiency import efficiencies
from analysis.statistics import ratios

# These are the smallest ratio that is worth a change, and each metric's weight against the others.
_MIN_WORTHWHILE_RATIO: dict[Metric, float] = {
    "throughput": 1 + ratios.MARGIN,
    "cpu": 1.10,
    "call": 1.30,
}
_WEIGHTS: dict[Metric, float] = {"throughput": 1, "cpu": 0.5, "call": 0.5}
# This is added to a call's latency before it is compared. A call is delayed by one packet's worth
# of speech anyway, so 3 ms instead of 1 ms is no real loss.
_VOICE_PACKET_MS = 20

# A race checks its figures after every start, so a win needs strong evidence. Giving up on a change
# needs less.
RACE_ERROR_RATE = 0.01
_GIVING_UP_ERROR_RATE = 0.10

# A change that helps one direction can enter a plan only if its ratio in the other is above this.
_MIN_TOLERABLE_RATIO = 1 / 1.10
# After this many starts, the estimate alone can show that the other direction is not hurt. On a
# lossy line the interval would stay too wide to show it.
_STARTS_TO_TRUST_ESTIMATE = 6


@dataclass(frozen=True)
class Figures:
    """The figures of one trial on which a change is judged."""

    speed: float
    efficiency: float | None  # This is the payload per CPU second.
    p99_ms: float | None
    disturbance: Disturbance | None = None  # This is the trial's longest disturbance.
    # The lab itself limited these metrics, so their true figures may be better.
    held_back: tuple[Metric, ...] = ()
    # This is True if the window held too few round trips to tell how large a ratio is.
    has_short_window: bool = False

    def on(self, metric: Metric, added_delay_ms: float) -> float | None:
        """Returns the figure for a metric, in a form in which more is better."""
        if metric == "call":
            return 1 / (self.p99_ms + added_delay_ms) if self.p99_ms else None
        return self.speed if metric == "throughput" else self.efficiency


# A pair has the figures of one start, first without the change and then with it.
Pair = tuple[Figures, Figures]


def figures_of(start: Sequence[Result]) -> list[Figures]:
    """Returns the figures of one start, from results that have one trial each.

    CPU time is counted in the same way for all. If a data path in the kernel has no samples, the
    others are still compared.
    """
    counted = trials = [result.trials[0] for result in start]
    if efficiencies(counted) is None:
        counted = [trial for trial in trials if trial.observed.data_path == "userspace"]
    known = dict(zip(map(id, counted), efficiencies(counted) or [], strict=False))
    return [
        Figures(
            trial.slice.speed,
            known.get(id(trial)),
            trial.call.loaded.p99_ms if trial.call else None,
            max(trial.slice.interference, key=lambda each: each.seconds, default=None),
            tuple(metric for metric in _WEIGHTS if result.doubt_about(metric)),
            bool(result.doubt_about("ratio")),
        )
        for result, trial in zip(start, trials, strict=True)
    ]


def _often_held_back(trials: Sequence[Figures]) -> set[Metric]:
    """Returns the metrics that the lab itself limited in more than a third of the trials.

    If that happens more rarely, it only widens the interval.
    """
    return {m for m in _WEIGHTS if 3 * sum(m in each.held_back for each in trials) > len(trials)}


def _ratios(pairs: Sequence[Pair], error_rate: float, added_delay_ms: float) -> dict[Metric, Ratio]:
    """Returns the ratio of each metric that is known in every pair."""
    found = {}
    for metric in _WEIGHTS:
        both = [
            (one.on(metric, added_delay_ms), other.on(metric, added_delay_ms))
            for one, other in pairs
        ]
        known = [(one, other) for one, other in both if one and other]
        if known and len(known) == len(pairs):
            found[metric] = ratios.paired(known, error_rate)
    return found


@dataclass(frozen=True)
class Weighing:
    """The judgement of a change in one direction."""

    starts: int
    ratios: dict[Metric, Ratio]
    gains: list[Metric]  # These metrics are clearly better, and by enough to be worth a change.
    losses: list[Metric]
    score: float
    outcome: Outcome
    # This is True until the throughput is known not to fall by more than is tolerable.
    may_be_slower: bool
    held_back: set[Metric]  # The lab itself limited these metrics, with the change or without it.
    has_short_windows: bool
    # This is True if a gain shows at the weaker confidence that is used to give up on a change.
    looks_better: bool


def weigh(pairs: Sequence[Pair], error_rate: float = RACE_ERROR_RATE) -> Weighing:
    """Judges a change in one direction from its pairs of trials.

    If the lab itself limited the baseline in a metric, no gain counts there. If it limited the
    change, no loss is claimed.

    The change is `better` if some metric clearly gains and the score is worthwhile, and `worse` if
    one clearly loses and the others do not make up for it. It has `no gain` if even the high ends
    of its intervals are too low to be worth a change.
    """
    strict = _ratios(pairs, error_rate, _VOICE_PACKET_MS)
    lenient = _ratios(pairs, _GIVING_UP_ERROR_RATE, _VOICE_PACKET_MS)
    before, after = (_often_held_back([pair[side] for pair in pairs]) for side in (0, 1))
    # An invalid throughput is still a lower bound, so it can show a gain. Other invalid figures
    # cannot.
    before |= after - {"throughput"}
    estimates = {m: min(r.estimate, 1) if m in before else r.estimate for m, r in strict.items()}
    score = math.prod(estimate ** _WEIGHTS[metric] for metric, estimate in estimates.items())
    gains = [
        m for m, r in strict.items() if (r.low or 0) > 1 and estimates[m] > _MIN_WORTHWHILE_RATIO[m]
    ]
    losses = [
        m
        for m, r in strict.items()
        if (r.high or 1) < 1 and 1 / r.estimate > _MIN_WORTHWHILE_RATIO[m]
    ]
    losses = [metric for metric in losses if metric not in after]
    highs = {m: 1 if m in before else r.high or math.inf for m, r in lenient.items()}
    at_best = math.prod(high ** _WEIGHTS[metric] for metric, high in highs.items())
    smallest = _MIN_WORTHWHILE_RATIO["throughput"]

    outcome: Outcome = "undecided"
    if gains and score > smallest:
        outcome = "better"
    elif losses and (at_best if gains else score) < 1:
        outcome = "worse"
    elif len(pairs) >= ratios.FEWEST_STARTS and (
        at_best < smallest or all(high < _MIN_WORTHWHILE_RATIO[m] for m, high in highs.items())
    ):
        outcome = "no gain"
    is_not_slower = False
    if speed := lenient.get("throughput"):
        by_estimate = len(pairs) >= _STARTS_TO_TRUST_ESTIMATE and speed.estimate > math.sqrt(
            _MIN_TOLERABLE_RATIO
        )
        is_not_slower = by_estimate or (speed.low or 0) > _MIN_TOLERABLE_RATIO
    shown = _ratios(pairs, error_rate, 0)
    is_short = 3 * sum(any(each.has_short_window for each in pair) for pair in pairs) > len(pairs)
    likely = [
        m
        for m, r in lenient.items()
        if (r.low or 0) > 1 and estimates[m] > _MIN_WORTHWHILE_RATIO[m]
    ]
    return Weighing(
        starts=len(pairs),
        ratios=shown,
        gains=gains,
        losses=losses,
        score=score,
        outcome=outcome,
        may_be_slower=not is_not_slower,
        held_back=before | after,
        has_short_windows=is_short,
        looks_better=bool(likely) and score > smallest,
    )


def _hurts(gaining: Weighing, other: Weighing) -> bool:
    """Tells whether a change that gains in one direction makes the other direction worse."""
    only_there = "throughput" in other.losses and "throughput" not in gaining.losses
    return only_there or other.outcome == "worse"


def _is_unhurt(other: Weighing) -> bool:
    """Tells whether the other direction is better too, or is known to lose no more than is
    tolerable.
    """
    return other.outcome == "better" or (
        not other.may_be_slower and other.score > _MIN_TOLERABLE_RATIO
    )


def outcome_of(directions: Sequence[Weighing], raced_count: int) -> Outcome:
    """Returns one outcome for downloads and uploads. A gain in one direction counts only once the
    other is known not to suffer. Gains are sought in the first `raced_count` directions."""
    if len(directions) == 1:
        return directions[0].outcome
    down, up = directions
    gaining = [pair for pair in ((down, up), (up, down)) if pair[0].outcome == "better"]
    if any(_hurts(*pair) for pair in gaining):
        return "mixed"
    if gaining:
        return "better" if _is_unhurt(gaining[0][1]) else "undecided"
    if "worse" in (down.outcome, up.outcome):
        return "worse"
    is_open = any(each.outcome == "undecided" for each in directions[:raced_count])
    return "undecided" if is_open else "no gain"


def is_good_trade(directions: Sequence[Weighing]) -> bool:
    """Tells whether a change that hurts one direction loses little there, and gains over twice as
    much in the other."""
    losing, gaining = sorted(directions, key=lambda each: each.score)
    speeds = [each.ratios["throughput"].estimate for each in directions]
    is_small = min(losing.score, *speeds) > _MIN_TOLERABLE_RATIO
    return is_small and is_worthwhile(gaining.score * min(losing.score, *speeds) ** 2)


def is_worthwhile(score: float) -> bool:
    """Tells whether a change's estimated score is large enough, regardless of its intervals."""
    return score > _MIN_WORTHWHILE_RATIO["throughput"]
