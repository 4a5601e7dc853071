"""Lays out throughput and CPU categories over time, with the trials side by side.

Positions are in percent. Time steps are merged into columns, because a single step has too few
samples to show more than noise.

A `BudgetChange` is a lasting shift in how an end's CPU time is split into categories. A mark is the
dashed line that shows one, with its sentence.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from analysis import wording
from analysis.formats.timeline import BudgetChange, TimeStep
from analysis.views.charts.axes import Axis, axis
from tracing.classification.rules import CATEGORIES
from tracing.profile import FEWEST_SAMPLES, sampling_error
from tracing.stacks import Stacks

_MOST_COLUMNS = 240
_MOST_RATES = 600  # with more steps than this, throughput is drawn by column too
_MOST_TRIAL_LABELS, _MOST_BORDERS = 8, 40
# A column should have 400 samples, unless that leaves fewer than 12 columns to show a change. It
# spans at least 0.5 s.
_WANTED_SAMPLES, _WANTED_COLUMNS, _SHORTEST_SECONDS = 400, 12, 0.5
_NEEDED_SAMPLES = 1.5 * FEWEST_SAMPLES  # without the margin, many columns would be left empty


class Placed(NamedTuple):
    """A time step with its position among the steps of all trials."""

    number: int  # from 0, as in `Summary.steps`
    trial: int  # from 1
    step: TimeStep
    left: float
    right: float


class Mark(NamedTuple):
    x: float
    role: str
    sentence: str


@dataclass
class Column:
    placed: Sequence[Placed]

    @property
    def edges(self) -> tuple[float, float]:
        return self.placed[0].left, self.placed[-1].right

    @property
    def seconds(self) -> float:
        return sum(each.step.seconds for each in self.placed)

    @property
    def mbps(self) -> float | None:
        steps = [each.step for each in self.placed]
        if any(step.mbps is None for step in steps):
            return None
        return sum((step.mbps or 0) * step.seconds for step in steps) / self.seconds

    def hits(self, role: str) -> dict[str, float]:
        """Returns the number of one end's samples in each category."""
        hits = dict.fromkeys(CATEGORIES, 0.0)
        for each in self.placed:
            for category, share in each.step.shares.get(role, {}).items():
                hits[category] = hits.get(category, 0) + share * each.step.samples.get(role, 0)
        return hits


class Panel(NamedTuple):
    """Holds the stacked area chart of one end's CPU categories."""

    areas: dict[str, str]  # an SVG path for each category
    samples: int  # in the median column that is drawn
    has_gaps: bool

    @property
    def noise(self) -> float:
        """Returns the 95% sampling error of a share in the median column, at its largest."""
        return sampling_error(self.samples // 2, self.samples)


class CallPanel(NamedTuple):
    """Holds the chart of a voice call's round-trip times under load."""

    up: Axis
    medians: str  # SVG paths
    longest: str
    losses: list[float]


def _place(trials: Mapping[int, Sequence[TimeStep]], seconds: float) -> list[list[Placed]]:
    """Lays all trials' steps end to end. `seconds` is their total length."""
    placed: list[list[Placed]] = []
    number, passed = 0, 0.0
    for trial, steps in trials.items():
        placed.append([])
        for step in steps:
            left, right = (round(100 * at / seconds, 3) for at in (passed, passed + step.seconds))
            placed[-1].append(Placed(number, trial, step, left, right))
            number, passed = number + 1, passed + step.seconds
    return placed


def _samples_per_second(steps: Sequence[TimeStep]) -> float:
    """Returns the sampling rate of the end with the fewest samples, while that end is working.

    Each step is weighted by its samples, so that idle hours do not widen the columns and blur a
    burst.
    """
    samples, weighted = Counter[str](), defaultdict[str, float](float)
    for step in steps:
        for role, count in step.samples.items():
            samples[role] += count
            weighted[role] += count * count / step.seconds
    return min((weighted[role] / count for role, count in samples.items() if count), default=1)


def _column_seconds(steps: Sequence[TimeStep], seconds: float) -> float:
    """Returns how many seconds one column should span."""
    rate = _samples_per_second(steps)
    wanted = min(_WANTED_SAMPLES / rate, seconds / _WANTED_COLUMNS)
    needed = min(_NEEDED_SAMPLES / rate, seconds)
    return max(wanted, needed, _SHORTEST_SECONDS, seconds / _MOST_COLUMNS)


def _merge(trials: Sequence[list[Placed]], seconds: float, width: float) -> Iterator[Column]:
    """Yields columns of about `width` seconds. Each is a part of one trial, or whole trials."""
    together = math.ceil(round(width / (seconds / len(trials)), 3))
    for first in range(0, len(trials), together):
        placed = [each for trial in trials[first : first + together] for each in trial]
        parts = round(Column(placed).seconds / width) if together == 1 else 1
        parts = min(max(parts, 1), len(placed))
        for start, end in pairwise(round(n * len(placed) / parts) for n in range(parts + 1)):
            yield Column(placed[start:end])


class Timeline:
    """Lays out the trials, which are keyed by number. Every step must be longer than 0 s."""

    def __init__(self, trials: Mapping[int, Sequence[TimeStep]], rate_unit: str | None) -> None:
        steps = [step for trial in trials.values() for step in trial]
        self.seconds = sum(step.seconds for step in steps)
        self.rate_unit = rate_unit if any(step.mbps is not None for step in steps) else None
        self.trials = dict(zip(trials, _place(trials, self.seconds), strict=True))
        self.has_trials = list(trials) != [1]
        width = _column_seconds(steps, self.seconds)
        self.columns = list(_merge(list(self.trials.values()), self.seconds, width))
        self.marks: list[Mark] = []

    def mark(self, trial: int, change: BudgetChange, names: Mapping[str, str]) -> None:
        where = f"in trial {trial}, " if self.has_trials else ""
        x = min(self.trials[trial][0].left + 100 * change.at_seconds / self.seconds, 100)
        sentence = wording.share_shifts_text([(where, change)], names) or ""
        self.marks.append(Mark(round(x, 3), change.role, sentence))

    def column_stacks(self, steps: Sequence[Stacks]) -> list[Stacks]:
        """Merges the stacks of the time steps into one set of stacks for each column."""
        merged = [Stacks() for _ in self.columns]
        for stacks, column in zip(merged, self.columns, strict=True):
            for each in column.placed:
                stacks.update(steps[each.number])
        return merged

    def panel(self, role: str) -> Panel | None:
        """Returns one end's stacked chart, or None if no column has enough samples for shares. A
        column with too few stays empty.
        """
        areas: dict[str, str] = dict.fromkeys(CATEGORIES, "")
        sizes = []
        for column in self.columns:
            hits, (left, right), base = column.hits(role), column.edges, 100.0
            if (samples := round(sum(hits.values()))) < FEWEST_SAMPLES:
                continue
            sizes.append(samples)
            for category in filter(hits.get, CATEGORIES):
                top = base - 100 * hits[category] / samples
                areas[category] += f"M{left} {base:.2f}H{right}V{top:.2f}H{left}z"
                base = top
        if not sizes:
            return None
        return Panel(areas, statistics.median_low(sizes), len(sizes) < len(self.columns))

    def throughput(self) -> tuple[Axis, str]:
        """Returns the throughput's axis and SVG path, which breaks between trials and at gaps."""
        each_step = [Column([each]) for trial in self.trials.values() for each in trial]
        columns = each_step if len(each_step) <= _MOST_RATES else self.columns
        up, path, joined_to = axis(column.mbps for column in columns), "", None
        for column in columns:
            if (mbps := column.mbps) is None:
                joined_to = None
                continue
            (left, right), trial = column.edges, column.placed[0].trial
            path += f"{'L' if joined_to == trial else 'M'}{left} {100 - up.at(mbps):.2f}H{right}"
            joined_to = trial
        return up, path

    def call(self) -> CallPanel | None:
        """Returns the chart of the call's round trips, or None if there was no call.

        Each step gets a column. If they are too many, a column shows its steps' longest round trip.
        """
        placed = [each for trial in self.trials.values() for each in trial]
        size = math.ceil(len(placed) / _MOST_RATES)
        columns = [Column(placed[first : first + size]) for first in range(0, len(placed), size)]
        if not (times := [ms for each in placed if (ms := each.step.call_worst_ms)]):
            return None
        up, medians, longest, losses = axis(times), "", "", []
        for column in columns:
            steps, (left, right) = [each.step for each in column.placed], column.edges
            if middles := [ms for step in steps if (ms := step.call_p50_ms)]:
                low = 100 - up.at(statistics.median(middles))
                high = 100 - up.at(max(step.call_worst_ms or 0 for step in steps))
                medians += f"M{left} {low:.2f}H{right}"
                longest += f"M{left} {low:.2f}H{right}V{high:.2f}H{left}z"
            if any(step.call_lost for step in steps):
                losses.append(round((left + right) / 2, 3))
        return CallPanel(up, medians, longest, losses)

    @property
    def borders(self) -> list[float]:
        later = list(self.trials.values())[1:]
        return [trial[0].left for trial in later] if len(later) <= _MOST_BORDERS else []

    @property
    def labels(self) -> list[tuple[float, str]]:
        """Returns the positions and texts along the time axis: seconds for a single trial, and
        otherwise the trials' numbers.
        """
        if not self.has_trials:
            ticks = (tick for tick in axis([self.seconds]).ticks if tick <= self.seconds * 1.001)
            return [(round(100 * tick / self.seconds, 2), f"{tick:,g}") for tick in ticks]
        trials = list(self.trials.items())[:: math.ceil(len(self.trials) / _MOST_TRIAL_LABELS)]
        return [(round((own[0].left + own[-1].right) / 2, 2), f"{n:,}") for n, own in trials]

    def data(self) -> dict[str, Any]:
        """Returns what the page's script needs to describe a selected range of columns."""
        columns = [
            {
                "edges": column.edges,
                "from": [first.trial, first.step.at_seconds],
                "to": [last.trial, last.step.at_seconds + last.step.seconds],
                "seconds": column.seconds,
                "mbps": column.mbps,
            }
            for column in self.columns
            for first, last in [(column.placed[0], column.placed[-1])]
        ]
        return {"hasTrials": self.has_trials, "rateUnit": self.rate_unit, "columns": columns}


def of_trials(
    trials: Sequence[tuple[Sequence[TimeStep], Sequence[BudgetChange]]],
    rate_unit: str | None,
    names: Mapping[str, str],
) -> Timeline | None:
    """Returns the trials' timeline, or None if no step has CPU shares or a call.

    A `rate_unit` of None leaves the throughput out.
    """
    steps = [step for own, _ in trials for step in own]
    if not any(step.shares or step.call_p50_ms for step in steps) or not all(
        step.seconds for step in steps
    ):
        return None
    timeline = Timeline({n: own for n, (own, _) in enumerate(trials, 1) if own}, rate_unit)
    for number in timeline.trials:
        for change in trials[number - 1][1]:
            timeline.mark(number, change, names)
    return timeline
