"""Judges a change on throughput, CPU time and a call's p99 together, as docs/advise.md says."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.formats.advice import Outcome
from analysis.formats.ratio import Metric, Ratio
from analysis.formats.result import Disturbance, Result
from analysis.judgements.comparison.efficiency import efficiencies
from analysis.statistics import ratios

# The smallest gain that is worth a change, and how much each metric counts against the others.
_WORTHWHILE: dict[Metric, float] = {"throughput": 1 + ratios.MARGIN, "cpu": 1.10, "call": 1.30}
_WEIGHTS: dict[Metric, float] = {"throughput": 1, "cpu": 0.5, "call": 0.5}
# A call is delayed by one packet's worth of speech anyway, so 1 ms against 3 ms is no loss.
_UNHEARD_MS = 20

# A race looks after every start, so a win needs strong evidence. Giving up needs less.
RACE_ERROR_RATE = 0.01
_GIVING_UP_ERROR_RATE = 0.10

# What a change that helps one direction may cost the other, and still enter a plan.
_TOLERABLE = 1 / 1.10
# After this many starts the estimate alone clears the other direction, as on a lossy line it must.
_STARTS_TO_CLEAR = 6


@dataclass(frozen=True)
class Figures:
    """Of one trial."""

    speed: float
    efficiency: float | None  # payload per CPU second
    p99_ms: float | None
    disturbance: Disturbance | None = None  # the longest
    held_back: tuple[Metric, ...] = ()  # by the lab itself, so the true figure may be better
    has_short_window: bool = False  # of too few round trips to give the size of a ratio

    def on(self, metric: Metric, unheard_ms: float) -> float | None:
        """More is better."""
        if metric == "call":
            return 1 / (self.p99_ms + unheard_ms) if self.p99_ms else None
        return self.speed if metric == "throughput" else self.efficiency


Pair = tuple[Figures, Figures]  # of one start: without the change, and with it


def figures_of(start: Sequence[Result]) -> list[Figures]:
    """Each result is of one trial. CPU time is counted in one way for all. If a data path in the
    kernel has no samples, the others are still compared."""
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


def _held_back(trials: Sequence[Figures]) -> set[Metric]:
    """A rare trial that was held back only widens the interval."""
    return {m for m in _WEIGHTS if 3 * sum(m in each.held_back for each in trials) > len(trials)}


def _ratios(pairs: Sequence[Pair], error_rate: float, unheard_ms: float) -> dict[Metric, Ratio]:
    found = {}
    for metric in _WEIGHTS:
        both = [(one.on(metric, unheard_ms), other.on(metric, unheard_ms)) for one, other in pairs]
        known = [(one, other) for one, other in both if one and other]
        if known and len(known) == len(pairs):
            found[metric] = ratios.paired(known, error_rate)
    return found


@dataclass(frozen=True)
class Weighing:
    starts: int
    ratios: dict[Metric, Ratio]
    gains: list[Metric]  # clear, and large enough to be worth a change
    losses: list[Metric]
    worth: float  # all metrics as one ratio
    outcome: Outcome
    may_be_slower: bool  # by more than is tolerable
    held_back: set[Metric]  # with the change or without it
    has_short_windows: bool
    looks_better: bool  # by the evidence that would suffice to give a change up


def weigh(pairs: Sequence[Pair], error_rate: float = RACE_ERROR_RATE) -> Weighing:
    """Where the lab itself held the baseline back, no gain counts. Where it held the change back,
    no loss is claimed."""
    strict = _ratios(pairs, error_rate, _UNHEARD_MS)
    lenient = _ratios(pairs, _GIVING_UP_ERROR_RATE, _UNHEARD_MS)
    before, after = (_held_back([pair[side] for pair in pairs]) for side in (0, 1))
    before |= after - {"throughput"}  # only an invalid throughput is still a lower bound
    estimates = {m: min(r.estimate, 1) if m in before else r.estimate for m, r in strict.items()}
    worth = math.prod(estimate ** _WEIGHTS[metric] for metric, estimate in estimates.items())
    gains = [m for m, r in strict.items() if (r.low or 0) > 1 and estimates[m] > _WORTHWHILE[m]]
    losses = [m for m, r in strict.items() if (r.high or 1) < 1 and 1 / r.estimate > _WORTHWHILE[m]]
    losses = [metric for metric in losses if metric not in after]
    highs = {m: 1 if m in before else r.high or math.inf for m, r in lenient.items()}
    at_best = math.prod(high ** _WEIGHTS[metric] for metric, high in highs.items())
    smallest = _WORTHWHILE["throughput"]

    outcome: Outcome = "undecided"
    if gains and worth > smallest:
        outcome = "better"
    elif losses and (at_best if gains else worth) < 1:
        outcome = "worse"
    elif len(pairs) >= ratios.FEWEST_STARTS and (
        at_best < smallest or all(high < _WORTHWHILE[m] for m, high in highs.items())
    ):
        outcome = "no gain"
    is_cleared = False
    if speed := lenient.get("throughput"):
        by_estimate = len(pairs) >= _STARTS_TO_CLEAR and speed.estimate > math.sqrt(_TOLERABLE)
        is_cleared = by_estimate or (speed.low or 0) > _TOLERABLE
    shown = _ratios(pairs, error_rate, 0)
    is_short = 3 * sum(any(each.has_short_window for each in pair) for pair in pairs) > len(pairs)
    likely = [m for m, r in lenient.items() if (r.low or 0) > 1 and estimates[m] > _WORTHWHILE[m]]
    return Weighing(
        starts=len(pairs),
        ratios=shown,
        gains=gains,
        losses=losses,
        worth=worth,
        outcome=outcome,
        may_be_slower=not is_cleared,
        held_back=before | after,
        has_short_windows=is_short,
        looks_better=bool(likely) and worth > smallest,
    )


def _hurts(gaining: Weighing, other: Weighing) -> bool:
    only_there = "throughput" in other.losses and "throughput" not in gaining.losses
    return only_there or other.outcome == "worse"


def _is_unhurt(other: Weighing) -> bool:
    return other.outcome == "better" or (not other.may_be_slower and other.worth > _TOLERABLE)


def outcome_of(directions: Sequence[Weighing], raced: int) -> Outcome:
    """Returns one outcome for downloads and uploads. A gain in one direction counts only once the
    other is known not to suffer. Gains are sought in the first `raced` directions."""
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
    is_open = any(each.outcome == "undecided" for each in directions[:raced])
    return "undecided" if is_open else "no gain"


def is_good_trade(directions: Sequence[Weighing]) -> bool:
    """Returns whether a mixed change loses little, and gains over twice what it loses."""
    losing, gaining = sorted(directions, key=lambda each: each.worth)
    speeds = [each.ratios["throughput"].estimate for each in directions]
    is_small = min(losing.worth, *speeds) > _TOLERABLE
    return is_small and is_worthwhile(gaining.worth * min(losing.worth, *speeds) ** 2)


def is_worthwhile(worth: float) -> bool:
    """Judges by the estimates alone."""
    return worth > _WORTHWHILE["throughput"]
