"""Puts a ratio into words, so that no reader has to work out what ×0.66 means.

Above 1 is better in every ratio. So for a cost or a latency, the ratio is the old figure over the
new one, and the words give the change in the figure itself.
"""

from dataclasses import dataclass

from analysis.formats.ratio import Metric, Ratio, Verdict
from scenarios.meters import MeterRow


@dataclass(frozen=True)
class Quantity:
    """The words for one thing that is compared. `{}` stands for the size of the difference."""

    noun: str
    verb: str
    better: str
    worse: str
    is_cost: bool = False  # Less of it is better.
    fall_and_rise: tuple[str, str] | None = None  # Only a time has these words.

    def change(self, ratio: Ratio) -> str:
        """Returns the change without a verb or an interval, as in 34% slower."""
        size = abs((1 / ratio.estimate if self.is_cost else ratio.estimate) - 1)
        text = f"{size:.1%}" if size < 0.095 or 0.995 <= size < 1 else f"{size:,.0%}"
        return (self.better if ratio.estimate > 1 else self.worse).format(text)

    def figures(self, ratio: Ratio) -> str:
        """Returns the brackets that follow the words. For a time, a ratio above 1 would read as
        more of it, so its interval is given in percent."""
        if not (self.fall_and_rise and ratio.low and ratio.high):
            return ratio.in_brackets()
        fall, rise = self.fall_and_rise
        low, high = (_cost_percent(ratio, value) for value in (ratio.high, ratio.low))
        if low[0] != high[0]:
            return f"(interval: {low[1:]} {fall} to {high[1:]} {rise})"
        if low[0] == "-":
            return f"(interval: {high[1:]} to {low[1:]} {fall})"
        return f"(interval: {low[1:]} to {high[1:]} {rise})"

    def claim(self, ratio: Ratio | None, verdict: Verdict, margin: float, other: str = "") -> str:
        """Returns a sentence without its subject, as in: is 34% slower than `other` (×0.66; ...).

        `margin` is the share within which two figures count as the same.
        """
        if ratio and verdict in ("faster", "slower"):
            words = f"{self.verb} {self.change(ratio)}" + (other and f" than {other}")
        elif verdict == "same":
            words = f"has the same {self.noun}" + (other and f" as {other}")
            words += f", within {100 * margin:.3g}%"
        elif ratio:
            words = f"shows no clear difference in {self.noun}" + (other and f" from {other}")
        else:
            words = "cannot be compared" + (other and f" with {other}") + f" in {self.noun}"
        return f"{words} {self.figures(ratio)}" if ratio else words


THROUGHPUT = Quantity("throughput", "is", "{} faster", "{} slower")
TRAFFIC_PER_CPU_SECOND = Quantity(
    "traffic per CPU second",
    "carries",
    "{} more traffic per CPU second",
    "{} less traffic per CPU second",
)
CALL_LATENCY = Quantity(
    "voice-call latency",
    "gives",
    "{} lower voice-call latency under load",
    "{} higher voice-call latency under load",
    is_cost=True,
    fall_and_rise=("lower", "higher"),
)
CPU_TIME_PER_PACKET = Quantity(
    "CPU time per packet",
    "uses",
    "{} less CPU time per packet",
    "{} more CPU time per packet",
    is_cost=True,
    fall_and_rise=("less", "more"),
)
INSTRUCTIONS_PER_BYTE = Quantity(
    "instructions per byte",
    "needs",
    "{} fewer instructions per byte",
    "{} more instructions per byte",
    is_cost=True,
)


def quantity_of(meter: MeterRow, metric: Metric = "throughput") -> Quantity:
    """Returns what a ratio of two results from this meter is a ratio of."""
    if metric == "call":
        return CALL_LATENCY
    if meter.counts_instructions:
        return INSTRUCTIONS_PER_BYTE
    if meter.is_cost:
        return CPU_TIME_PER_PACKET
    return TRAFFIC_PER_CPU_SECOND if metric == "cpu" else THROUGHPUT


def _cost_percent(ratio: Ratio, value: float) -> str:
    is_narrow = ratio.low and ratio.high and ratio.high - ratio.low < 0.01
    return f"{1 / value - 1:+.{2 if is_narrow else 1}%}"


def cost_change(ratio: Ratio) -> str:
    """Returns the change in cost with its interval: +1.52% (+1.31% to +1.73%)."""
    interval = "no interval"
    if ratio.low and ratio.high:
        interval = f"{_cost_percent(ratio, ratio.high)} to {_cost_percent(ratio, ratio.low)}"
    return f"{_cost_percent(ratio, ratio.estimate)} ({interval})"
