"""Computes chart axes, and positions along them in percent. The templates do the drawing."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from analysis.formats.ratio import Ratio
from analysis.formats.result import Result
from analysis.wording import unit


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @property
    def ticks(self) -> list[float]:
        count = round((self.high - self.low) / self.step)
        return [float(f"{self.low + n * self.step:.10g}") for n in range(count + 1)]

    def at(self, value: float) -> float:
        """Returns the value's position along the axis, from 0 to 100."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)


def axis(values: Iterable[float | None], origin: float = 0) -> Axis:
    """Returns an axis with round ticks that spans the values.

    It always includes `origin`, so that no difference looks larger than it is.
    """
    known = [origin, *(value for value in values if value is not None)]
    span = (max(known) - min(known)) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(size * power for size in (1, 2, 5, 10) if span / (size * power) <= 6)
    low, high = math.floor(min(known) / step) * step, math.ceil(max(known) / step) * step
    return Axis(low, max(high, low + step), step)


def steps(
    series: Sequence[float], seconds: float, across: Axis, up: Axis
) -> list[tuple[float, float]]:
    """Returns the corners of a step chart. Each value is a mean over its step, not a point."""
    return [
        (across.at(seconds * (place + edge) / len(series)), up.at(value))
        for place, value in enumerate(series)
        for edge in (0, 1)
    ]


def ratio_axis(ratios: Sequence[Ratio]) -> Axis:
    """Returns an axis for ratios.

    A very wide interval is cut off, so as not to squeeze the rest.
    """
    edges = [0.95, 1.05]
    for ratio in ratios:
        edges += [
            ratio.low or ratio.estimate,
            min(ratio.high or 0, 2 * ratio.estimate),
            ratio.estimate,
        ]
    return axis(filter(None, edges), origin=1)


def figure_axis(results: Sequence[Result], wanted_unit: str) -> Axis:
    """Returns an axis for the trials and intervals of the results with this unit. An interval
    that reaches beyond three times its median is cut off, so that the others stay readable.
    """
    figures = [r.figure for r in results if r.figure and unit(r) == wanted_unit]
    return axis(max(*f.trials, min(f.high or 0, 3 * f.median)) for f in figures)
