"""The effect of each key: ratios between cells that differ in that key alone.

Pairs of cells are given as one effect only where that effect is true of every one of them.
"""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any

from analysis import wording
from analysis.formats.collection import Effect
from analysis.formats.ratio import Ratio
from analysis.judgements.collection.entries import Outline
from analysis.judgements.collection.equipment import difference
from analysis.statistics import ratios
from analysis.statistics.ratios import Mean
from scenarios.scenario import Scenario

Keys = dict[str, Any]

_ERROR_RATE = 0.05
_NOISY_MARGIN = 0.05  # how far a pair may lie from the average, if its interval holds that
_MOST_SEARCHED_KEYS = 2
_TIME = "started_at"


@dataclass(frozen=True, slots=True)
class RankedCell:
    scenario: Scenario
    outline: Outline
    keys: Keys  # those that vary among the cells
    label: dict[str, str]  # what tells its equipment from other cells'


@dataclass(frozen=True)
class Contrast:
    """One value of a key against another. Ratios of counts and of speeds are kept apart."""

    key: str
    value: Any
    baseline: Any
    by_instructions: bool

    def __str__(self) -> str:
        value, baseline = map(wording.value_text, (self.value, self.baseline))
        text = f"{self.key}={value} against {baseline}"
        return f"{text} by instructions" if self.by_instructions else text


@dataclass(frozen=True, slots=True)
class Case:
    under: Keys
    ratio: Ratio
    pairs: int = 1


def _mean(cell: RankedCell, baseline: RankedCell) -> Mean:
    one, two = cell.outline, baseline.outline
    mean = Mean.of(one.clean_speeds) - Mean.of(two.clean_speeds)
    alternated = one.first_trial_at < two.last_trial_at and two.first_trial_at < one.last_trial_at
    if alternated or not one.drifts:
        return mean
    return Mean(mean.value, (*mean.parts, (2 * ratios.DRIFT**2, 1e6)))


def _nearest(cell: RankedCell, by_time: Sequence[RankedCell]) -> RankedCell:
    """Of a baseline that was measured several times, returns the nearest in time."""
    time = cell.outline.started_at
    place = bisect_left(by_time, time, key=lambda each: each.outline.started_at)
    around = by_time[max(place - 1, 0) : place + 1]
    return min(around, key=lambda each: abs(each.outline.started_at - time))


def _pairs_in(group: list[RankedCell], key: str) -> Iterator[tuple[RankedCell, RankedCell]]:
    """The group is in the order of its values. A cell's baseline has the first value that was
    measured with the same equipment, and agrees with it in every key that bears on both."""
    alike: defaultdict[Any, defaultdict[object, list[RankedCell]]]
    alike = defaultdict(lambda: defaultdict(list))
    for cell in sorted(group, key=lambda cell: cell.outline.started_at):
        alike[cell.keys[key]][cell.outline.equipment, *cell.keys.items()].append(cell)
    values = list(dict.fromkeys(cell.keys[key] for cell in group))
    for cell in group:
        for value in values:
            if value == cell.keys[key]:
                break
            if found := [same for same in alike[value].values() if _fits(cell, same[0], key)]:
                yield from ((cell, _nearest(cell, same)) for same in found)
                break


def _fits(cell: RankedCell, baseline: RankedCell, key: str) -> bool:
    return (
        all(name == key or baseline.keys.get(name, own) == own for name, own in cell.keys.items())
        and not difference(baseline.outline.equipment, cell.outline.equipment)
        and not ratios.why_incomparable(cell.scenario, baseline.scenario)
    )


def _pairs(cells: Sequence[RankedCell]) -> dict[Contrast, list[tuple[RankedCell, RankedCell]]]:
    pairs = defaultdict(list)
    for key in dict.fromkeys(name for cell in cells for name in cell.keys):
        having = [cell for cell in cells if key in cell.keys]
        order = {value: n for n, value in enumerate(dict.fromkeys(c.keys[key] for c in having))}
        common = [n for n in having[0].keys if n != key and all(n in c.keys for c in having)]
        groups = defaultdict(list)
        for cell in sorted(having, key=lambda cell: order[cell.keys[key]]):
            groups[tuple(cell.keys[name] for name in common)].append(cell)
        for group in groups.values():
            for cell, baseline in _pairs_in(group, key):
                contrast = Contrast(
                    key, cell.keys[key], baseline.keys[key], not cell.outline.is_throughput
                )
                pairs[contrast].append((cell, baseline))
    return pairs


def _joined(cases: Sequence[Case]) -> Case | None:
    """Returns one case for all, if they have the same verdict and nearly the same ratio. That
    their intervals overlap is not enough: those of a few noisy trials always do."""
    each = [case.ratio for case in cases]
    average = statistics.geometric_mean(ratio.estimate for ratio in each)
    for ratio in each:
        holds = ratio.low is not None and ratio.high and ratio.low <= average <= ratio.high
        if abs(math.log(ratio.estimate / average)) > (_NOISY_MARGIN if holds else ratios.MARGIN):
            return None
    if len(set(map(ratios.verdict_of, each))) > 1:
        return None
    if len(cases) == 1:
        return cases[0]
    # The interval covers every pair's own, so it holds for each of them.
    lows = [ratio.low for ratio in each if ratio.low is not None]
    highs = [ratio.high for ratio in each if ratio.high is not None]
    whole = Ratio(estimate=average, low=None, high=None)
    if len(lows) == len(each):
        whole = Ratio(estimate=average, low=min(*lows, average), high=max(*highs, average))
    under = {
        name: value
        for name, value in cases[0].under.items()
        if all(name in case.under and case.under[name] == value for case in cases)
    }
    return Case(under, whole, len(cases))


def _grouped(cases: Sequence[Case], names: Sequence[str]) -> list[Case] | None:
    groups = defaultdict(list)
    for case in cases:
        groups[tuple(case.under.get(name) for name in names)].append(case)
    joined = []
    for group in groups.values():
        if not (one := _joined(group)):
            return None
        joined.append(one)
    return joined


def _fewest_cases(cases: list[Case], apart: Sequence[str]) -> list[Case] | None:
    """Parts the cases by as few keys as will do, and always by those in `apart`."""
    names = [
        name
        for name in dict.fromkeys(name for case in cases for name in case.under)
        if name not in apart and len({case.under.get(name) for case in cases}) > 1
    ]
    choices = (combinations(names, size) for size in range(_MOST_SEARCHED_KEYS + 1))
    for same_size in chain(choices, [[tuple(names)]]):
        if found := [g for chosen in same_size if (g := _grouped(cases, [*apart, *chosen]))]:
            return min(found, key=len)
    return None


def _cases(key: str, pairs: list[tuple[RankedCell, RankedCell]], error_rate: float) -> list[Case]:
    cases = []
    for cell, baseline in pairs:
        under = baseline.keys | cell.keys | baseline.label | cell.label
        del under[key]
        cases.append(Case(under, _mean(cell, baseline).ratio(error_rate / len(pairs))))
    equipment = dict.fromkeys(name for pair in pairs for cell in pair for name in cell.label)
    # If no key explains why the pairs disagree, the same cells were measured at several times.
    return _fewest_cases(cases, list(equipment)) or [
        Case(case.under | {_TIME: cell.outline.started_at.isoformat()}, case.ratio)
        for case, (cell, _) in zip(cases, pairs, strict=True)
    ]


def cases_of(cells: Sequence[RankedCell]) -> dict[Contrast, list[Case]]:
    """All the intervals hold together, with 95% confidence."""
    pairs = _pairs(cells)
    return {
        contrast: _cases(contrast.key, own, _ERROR_RATE / len(pairs))
        for contrast, own in pairs.items()
    }


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def as_effects(cases: dict[Contrast, list[Case]]) -> list[Effect]:
    return [
        Effect(
            key=contrast.key,
            value=_plain(contrast.value),
            baseline=_plain(contrast.baseline),
            under={name: _plain(value) for name, value in case.under.items()},
            ratio=case.ratio,
            verdict=ratios.verdict_of(case.ratio),
            pairs=case.pairs,
        )
        for contrast, own in cases.items()
        for case in own
    ]
