"""A ratio with its interval, as several documents store it."""

from typing import Literal

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Positive

Verdict = Literal["baseline", "faster", "slower", "same", "undecided"]


class Ratio(Model):
    estimate: Positive = Field(description="Above 1 is better, under either clock")
    low: Amount | None
    high: Amount | None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"×{self.estimate:.2f} (no interval)"
        return f"×{self.estimate:.2f} ({self.low:.2f} to {self.high:.2f})"
