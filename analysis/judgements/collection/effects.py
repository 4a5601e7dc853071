"""Works out the effect of each key, from the ratios between cells that differ only in that key.

Several pairs of cells are merged into one effect only if that effect is true of every one of them.

A contrast compares one value of a key with another, such as two ciphers. A case is a contrast's
ratio under certain values of the other keys. A cell's equipment is the machines and the software
that measured it. A `Mean` is an estimated logarithm with its variance, kept as parts that each have
a variance and degrees of freedom.
"""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any

from analysis import wording
from analysis.formats.collection import Effect
from analysis.formats.ratio import Ratio, Verdict
from analysis.judgements.collection.entries import ResultSummary
from analysis.judgements.collection.equipment import difference
from analysis.statistics import ratios
from analysis.statistics.ratios import Mean
from scenarios.meters import MeterRow
from scenarios.scenario import Scenario

Keys = dict[str, Any]

_ERROR_RATE = 0.05
# A pair's ratio may lie this many margins from the merged average, if its own interval includes the
# average. For a throughput that is 5%.
_MARGINS_WITHIN_INTERVAL = 5 / 3
# To explain differing ratios, every combination of up to this many keys is tried, and then all
# keys.
_MAX_SEARCHED_KEYS = 2
_TIME_KEY = "started_at"


@dataclass(frozen=True, slots=True)
class RankedCell:
    """A measured cell that can be compared with others."""

    scenario: Scenario
    summary: ResultSummary
    keys: Keys  # These are its values of the keys that vary among the cells.
    label: dict[str, str]  # These facts tell its machines and software from those of other cells.


@dataclass(frozen=True)
class Contrast:
    """A comparison of one value of a key with another.

    The ratios of different meters are kept apart.
    """

    key: str
    value: Any
    baseline: Any
    meter: MeterRow

    def __str__(self) -> str:
        value, baseline = map(wording.value_text, (self.value, self.baseline))
        text = f"{self.key}={value} against {baseline}"
        if not self.meter.is_cost:
            return text
        return f"{text} by {'instructions' if self.meter.counts_instructions else 'CPU time'}"


@dataclass(frozen=True, slots=True)
class Case:
    """The ratio that a contrast has when the other keys have the values in `under`."""

    under: Keys
    ratio: Ratio
    margin: float  # Within this share of 1, the ratio counts as no difference.
    pairs: int = 1

    @property
    def verdict(self) -> Verdict:
        return ratios.verdict_of(self.ratio, self.margin)


def _log_ratio(cell: RankedCell, baseline: RankedCell) -> Mean:
    """Returns the log ratio of two cells, allowing for drift unless they overlapped in time."""
    one, two = cell.summary, baseline.summary
    # Cells that took lock-step turns together are compared start by start.
    shared = one.speeds_by_start.keys() & two.speeds_by_start.keys()
    if len(shared) >= ratios.FEWEST_STARTS:
        return Mean.of([one.speeds_by_start[n] / two.speeds_by_start[n] for n in sorted(shared)])
    mean = Mean.of(one.clean_speeds) - Mean.of(two.clean_speeds)
    alternated = one.first_trial_at < two.last_trial_at and two.first_trial_at < one.last_trial_at
    if alternated or not one.meter.drifts:
        return mean
    # `DRIFT` is the standard deviation of a machine's speed between runs, and both runs have it.
    return Mean(mean.value, (*mean.parts, (2 * ratios.DRIFT**2, 1e6)))


def _nearest(cell: RankedCell, by_time: Sequence[RankedCell]) -> RankedCell:
    """Returns the measurement of the baseline that is nearest in time to the cell."""
    time = cell.summary.started_at
    place = bisect_left(by_time, time, key=lambda each: each.summary.started_at)
    around = by_time[max(place - 1, 0) : place + 1]
    return min(around, key=lambda each: abs(each.summary.started_at - time))


def _pairs_in(group: list[RankedCell], key: str) -> Iterator[tuple[RankedCell, RankedCell]]:
    """Yields each cell of a group together with its baseline.

    The group must be sorted by the key's values. The baseline has the first value that was measured
    with the same equipment, and agrees with the cell in every other key that affects both.
    """
    alike: defaultdict[Any, defaultdict[object, list[RankedCell]]]
    alike = defaultdict(lambda: defaultdict(list))
    for cell in sorted(group, key=lambda cell: cell.summary.started_at):
        alike[cell.keys[key]][cell.summary.equipment, *cell.keys.items()].append(cell)
    values = list(dict.fromkeys(cell.keys[key] for cell in group))
    for cell in group:
        for value in values:
            if value == cell.keys[key]:
                break
            if found := [
                same for same in alike[value].values() if _is_comparable(cell, same[0], key)
            ]:
                yield from ((cell, _nearest(cell, same)) for same in found)
                break


def _is_comparable(cell: RankedCell, baseline: RankedCell, key: str) -> bool:
    """Tells whether two cells differ in `key` alone, had the same equipment, and have figures that
    allow a ratio.
    """
    return (
        all(name == key or baseline.keys.get(name, own) == own for name, own in cell.keys.items())
        and not difference(baseline.summary.equipment, cell.summary.equipment)
        and not ratios.why_incomparable(cell.scenario, baseline.scenario)
    )


def _pairs(cells: Sequence[RankedCell]) -> dict[Contrast, list[tuple[RankedCell, RankedCell]]]:
    """Returns, for each contrast, the pairs of a cell and its baseline that measure it."""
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
                contrast = Contrast(key, cell.keys[key], baseline.keys[key], cell.summary.meter)
                pairs[contrast].append((cell, baseline))
    return pairs


def _joined(cases: Sequence[Case]) -> Case | None:
    """Merges cases into one if they have the same verdict and nearly the same ratio.

    Otherwise it returns None. Overlapping intervals are not enough, because those of a few noisy
    trials always overlap.

    A verdict is faster, slower, same or undecided. Nearly the same means within the margin of the
    average, or a little further if the ratio's own interval includes the average.
    """
    each = [case.ratio for case in cases]
    average = statistics.geometric_mean(ratio.estimate for ratio in each)
    for ratio in each:
        covers_average = ratio.low is not None and ratio.high and ratio.low <= average <= ratio.high
        most = cases[0].margin * (_MARGINS_WITHIN_INTERVAL if covers_average else 1)
        if abs(math.log(ratio.estimate / average)) > most:
            return None
    if len({case.verdict for case in cases}) > 1:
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
    return Case(under, whole, cases[0].margin, len(cases))


def _grouped(cases: Sequence[Case], names: Sequence[str]) -> list[Case] | None:
    """Merges the cases that agree in the named keys, or returns None if some cannot be merged."""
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
    """Merges the cases into groups, split by as few keys as possible.

    They are always split by the keys in `apart`.
    """
    names = [
        name
        for name in dict.fromkeys(name for case in cases for name in case.under)
        if name not in apart and len({case.under.get(name) for case in cases}) > 1
    ]
    choices = (combinations(names, size) for size in range(_MAX_SEARCHED_KEYS + 1))
    for same_size in chain(choices, [[tuple(names)]]):
        if found := [g for chosen in same_size if (g := _grouped(cases, [*apart, *chosen]))]:
            return min(found, key=len)
    return None


def _cases(key: str, pairs: list[tuple[RankedCell, RankedCell]], error_rate: float) -> list[Case]:
    """Turns the pairs of one contrast into as few cases as describe them truthfully.

    Pairs with different equipment are never merged. `error_rate` is divided among the pairs.
    """
    cases = []
    for cell, baseline in pairs:
        under = baseline.keys | cell.keys | baseline.label | cell.label
        del under[key]
        ratio = _log_ratio(cell, baseline).ratio(error_rate / len(pairs))
        cases.append(Case(under, ratio, cell.summary.meter.margin))
    equipment = dict.fromkeys(name for pair in pairs for cell in pair for name in cell.label)
    # If no key explains why the pairs disagree, the same cells were measured at several times.
    return _fewest_cases(cases, list(equipment)) or [
        replace(case, under=case.under | {_TIME_KEY: cell.summary.started_at.isoformat()})
        for case, (cell, _) in zip(cases, pairs, strict=True)
    ]


def cases_of(cells: Sequence[RankedCell]) -> dict[Contrast, list[Case]]:
    """Returns the cases of every contrast.

    Their 95% intervals are simultaneous.
    """
    pairs = _pairs(cells)
    return {
        contrast: _cases(contrast.key, own, _ERROR_RATE / len(pairs))
        for contrast, own in pairs.items()
    }


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def as_effects(cases: dict[Contrast, list[Case]]) -> list[Effect]:
    return [
        Effect(
            key=contrast.key,
            value=_as_json(contrast.value),
            baseline=_as_json(contrast.baseline),
            under={name: _as_json(value) for name, value in case.under.items()},
            ratio=case.ratio,
            verdict=case.verdict,
            pairs=case.pairs,
        )
        for contrast, own in cases.items()
        for case in own
    ]
