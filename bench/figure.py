"""A benchmark's figure, and its target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.statistics.intervals import t_quantile


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    interval: tuple[float, float] | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self) -> str:
        interval = "({:.3f} to {:.3f})".format(*self.interval) if self.interval else ""
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = ", ".join(f"{sign} {at:g}" for sign, at in bounds.items() if at is not None)
        verdict = target and f"{'MISSED' if self.missed else 'met'}: {target}"
        return f"{self.name:68} {self.value:8.3f} {interval:18} {verdict}".rstrip()


def ratio_of(
    name: str, pairs: Sequence[tuple[float, float]], at_least: float | None = None
) -> Figure:
    """The first of each pair over the second, with a 95% interval. Pairs must be independent."""
    logs = [math.log(top / bottom) for top, bottom in pairs]
    centre = statistics.fmean(logs)
    reach = t_quantile(len(logs) - 1, 0.975) * statistics.stdev(logs) / math.sqrt(len(logs))
    interval = math.exp(centre - reach), math.exp(centre + reach)
    return Figure(name, math.exp(centre), interval, at_least)
