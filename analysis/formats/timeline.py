"""Defines the timeline within a window, as `result.json` and `profile.json` store it."""

import math

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count, Share

_STEP_SECONDS, _MOST_STEPS = 0.25, 240


def step_count(seconds: float) -> int:
    """Returns the number of equal steps into which a window is divided."""
    return min(math.ceil(seconds / _STEP_SECONDS), _MOST_STEPS)


class TimeStep(Model):
    """The figures of one short step of a window."""

    at_seconds: Amount = Field(description="Its start, in measured time from that of the first")
    seconds: Amount
    mbps: Amount | None = Field(description="Payload; for `profile`, all that the device carried")
    samples: dict[str, Count] = Field(description="By role. The fewer, the noisier the shares")
    shares: dict[str, dict[str, Share]] = Field(description="By role and category, where known")
    call_p50_ms: Amount | None = Field(default=None, description="Of a call's round trips")
    call_worst_ms: Amount | None = None
    call_lost: Count = Field(default=0, description="Packets")


class BudgetChange(Model):
    """A lasting change in how an end's CPU time is split.

    It names the category whose change is the most significant.
    """

    at_seconds: Amount
    role: str
    category: str
    before: Share
    after: Share
