"""Which figures advice may show. One whose interval says nothing is not measured yet, and none
exceeds what the link can carry."""

import math
from collections.abc import Iterable

from analysis.formats.ratio import Ratio
from analysis.formats.result import Estimate, Result
from scenarios.advice.security import compresses
from scenarios.scenario import Scenario

NOT_MEASURED_YET = "not measured yet"

# These are an interval's high end over its low end.
_WIDEST, _WIDEST_IF_CLEAR = 4, 10


def is_clear(ratio: Ratio) -> bool:
    """Returns whether its interval lies on one side of 1."""
    return ratio.low is not None and ratio.high is not None and not ratio.low <= 1 <= ratio.high


def says_something(ratio: Ratio) -> bool:
    if ratio.low is None or ratio.high is None:
        return False
    return ratio.high <= (_WIDEST_IF_CLEAR if is_clear(ratio) else _WIDEST) * ratio.low


def link_mbps(scenario: Scenario) -> float:
    """Returns the most payload that the link can carry."""
    if compresses(scenario) or scenario.clock_row.gives_cost:
        return math.inf
    return sum(scenario.link_rate(sender) or math.inf for sender in scenario.senders())


def within_the_link(ratio: Ratio, scenario: Scenario, before_mbps: Iterable[float]) -> Ratio:
    """No change gains more than the step from the slowest trial without it to a full link."""
    if ratio.high is None:
        return ratio
    most = max(link_mbps(scenario) / min(before_mbps), ratio.estimate)
    return ratio.model_copy(update={"high": min(ratio.high, most)})


def is_narrow(figure: Estimate) -> bool:
    return figure.high is not None and figure.high <= _WIDEST * (figure.low or 0)


def throughput(result: Result) -> Estimate | None:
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
    """Disturbed trials say only that the tunnel carries this much, so it has no interval."""
    figure = result.throughput_mbps
    if not figure or figure.median > link_mbps(result.scenario):
        return None
    return without_interval(figure)
