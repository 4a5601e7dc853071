"""A ratio with its interval, as several documents store it."""

from typing import Literal

from pydantic import Field

from analysis.formats.result import Model

Verdict = Literal["baseline", "faster", "slower", "same", "undecided"]


class Ratio(Model):
    estimate: float = Field(description="Above 1 is better, under either clock")
    low: float | None
    high: float | None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"×{self.estimate:.2f} (no interval)"
        return f"×{self.estimate:.2f} ({self.low:.2f} to {self.high:.2f})"
