"""Decides which figures `advise` may show.

A figure whose interval is too wide is shown as "not measured yet", and no figure may exceed what
the link can carry.
"""

import math
from collections.abc import Iterable

from analysis.formats.ratio import Ratio
from analysis.formats.result import Estimate, Result
from scenarios.advice.security import compresses
from scenarios.scenario import Scenario

NOT_MEASURED_YET = "not measured yet"

# An interval's high end may be at most this many times its low end. The second limit is for a ratio
# whose interval excludes 1.
_MAX_SPAN, _MAX_SPAN_IF_CLEAR = 4, 10


def is_clear(ratio: Ratio) -> bool:
    """Tells whether a ratio's interval lies wholly above or wholly below 1."""
    return ratio.low is not None and ratio.high is not None and not ratio.low <= 1 <= ratio.high


def is_informative(ratio: Ratio) -> bool:
    """Tells whether a ratio has an interval that is narrow enough to show."""
    if ratio.low is None or ratio.high is None:
        return False
    return ratio.high <= (_MAX_SPAN_IF_CLEAR if is_clear(ratio) else _MAX_SPAN) * ratio.low


def link_mbps(scenario: Scenario) -> float:
    """Returns the most payload that the link can carry."""
    # Compression can carry more payload than the link's rate, and a count of instructions is no
    # rate at all.
    if compresses(scenario) or scenario.meter.counts_instructions:
        return math.inf
    return sum(scenario.link_rate(sender) or math.inf for sender in scenario.senders())


def within_the_link(ratio: Ratio, scenario: Scenario, before_mbps: Iterable[float]) -> Ratio:
    """Caps the high end of a ratio's interval at what the link allows.

    No change can gain more than the factor between the slowest trial without it and a full link.
    """
    if ratio.high is None:
        return ratio
    most = max(link_mbps(scenario) / min(before_mbps), ratio.estimate)
    return ratio.model_copy(update={"high": min(ratio.high, most)})


def is_narrow(figure: Estimate) -> bool:
    return figure.high is not None and figure.high <= _MAX_SPAN * (figure.low or 0)


def throughput(result: Result) -> Estimate | None:
    """Returns the throughput as it may be shown, or None if it is too uncertain or exceeds the
    link."""
    if result.is_lower_bound:
        return lower_bound(result)
    figure, most = result.throughput_mbps, link_mbps(result.scenario)
    if not figure or figure.high is None or figure.median > most:
        return None
    figure = figure.model_copy(update={"high": min(figure.high, most)})
    return figure if is_narrow(figure) else None


def without_interval(figure: Estimate) -> Estimate:
    return figure.model_copy(update={"low": None, "high": None})


def lower_bound(result: Result) -> Estimate | None:
    """Returns the throughput without an interval, or None if it exceeds what the link can carry.

    Disturbed trials show only that the tunnel carries at least this much.
    """
    figure = result.throughput_mbps
    if not figure or figure.median > link_mbps(result.scenario):
        return None
    return without_interval(figure)
