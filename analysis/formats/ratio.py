"""Defines a ratio with its confidence interval, as several documents store it."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from analysis.formats.base import Model
from tracing.numbers import Amount, Positive

Verdict = Literal["baseline", "faster", "slower", "same", "undecided"]
Metric = Literal["throughput", "cpu", "call", "cost"]

_NARROW_INTERVAL = 0.02  # Two decimals would hide the width of such an interval.


class Ratio(Model):
    estimate: Positive = Field(description="Above 1 is better, whatever was measured")
    low: Amount | None
    high: Amount | None

    @model_validator(mode="after")
    def _lies_in_its_interval(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("its interval has only one end")
        if not (self.low or 0) <= self.estimate <= (math.inf if self.high is None else self.high):
            raise ValueError("its estimate lies outside its interval")
        return self

    def _texts(self) -> tuple[str, str | None]:
        if self.low is None or self.high is None:
            return f"×{self.estimate:.2f}", None
        digits = 3 if 0 < self.high - self.low < _NARROW_INTERVAL else 2
        return f"×{self.estimate:.{digits}f}", f"{self.low:.{digits}f} to {self.high:.{digits}f}"

    def __str__(self) -> str:
        """Returns the form for a table: ×0.66 (0.60 to 0.72)."""
        estimate, interval = self._texts()
        return f"{estimate} ({interval or 'no interval'})"

    def in_brackets(self) -> str:
        """Returns the form that follows a claim in words: (×0.66; interval 0.60 to 0.72)."""
        estimate, interval = self._texts()
        return f"({estimate}; {f'interval {interval}' if interval else 'no interval'})"
