"""Checks that the figures of a result are consistent with one another.

A result that fails a check is never saved with the status `ok`.

A flow is the throughput of one client in one direction. An end's `load` is its counters, and its
profile splits its sampled CPU time into shares by category.
"""

import math
from collections.abc import Iterator

from analysis.formats.result import End, Result, Slice
from analysis.judgements import bottleneck
from scenarios.scenario import Role
from tracing.profile import Profile

# A time may exceed the window by this much, because the counters are read one after another, and
# some count in hundredths of a second.
_TOLERANCE_FACTOR = 1.1
_TOLERANCE_SECONDS = 0.05


def contradictions(result: Result) -> Iterator[str]:
    """Yields a clause for each way in which the result's figures contradict one another."""
    figure = result.figure
    if figure and result.flows and not _is_close(sum(f.mbps for f in result.flows), figure.median):
        yield "the flows do not add up to the throughput"
    for number, trial in enumerate(result.trials, 1):
        yield from (
            f"in trial {number}, {text}" for text in _window_contradictions(result, trial.slice)
        )
    for role, end in result.known_ends.items():
        yield from (f"at the {role}, {text}" for text in _end_contradictions(result, role, end))


def _is_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)


def _window_contradictions(result: Result, window: Slice) -> Iterator[str]:
    directions = len(result.scenario.senders())
    if window.flows and not _is_close(sum(flow.mbps for flow in window.flows), window.mbps):
        yield "the flows do not add up to the throughput"
    carrying = {flow.direction for flow in window.flows if flow.mbps}
    if window.flows and len(carrying) != directions and result.scenario.traffic != "mix":
        yield "a direction that was asked for carried nothing"
    # TCP delivers in bursts when it repairs a loss, so only a large excess is impossible.
    rates = [result.scenario.link_rate(role) or math.inf for role in result.scenario.senders()]
    if window.mbps > 1.5 * sum(rates):
        yield f"{window.mbps:.3g} Mbit/s crossed a link of {max(rates):g}"
    for role, end in result.known_ends.items():
        load = window.ends[role]
        most = _TOLERANCE_FACTOR * load.seconds + _TOLERANCE_SECONDS
        if (load.openvpn_cpu_seconds or 0) > most * end.machine.core_count and end.machines == 1:
            yield f"the {role}'s tunnel used more CPU time than its machine has"
        if any(seconds > most for seconds in load.core_busy_seconds.values()):
            yield f"a core of the {role} was busy for longer than the window"
        # This limit is generous, since the kernel also charges a task for the time that its core
        # takes to wake up.
        busy = sum(load.core_busy_seconds.values())
        most_own = 1.5 * busy * end.machines + 0.1 * load.seconds + _TOLERANCE_SECONDS
        if load.core_busy_seconds and (load.openvpn_cpu_seconds or 0) > most_own:
            yield f"the {role}'s tunnel took more of its cores than was busy"


def _end_contradictions(result: Result, role: Role, end: End) -> Iterator[str]:
    """Checks an end's profile, and that its CPU was saturated if it is called the bottleneck. An
    end that drops packets counts as saturated from a lower busy share.
    """
    if end.load and result.bottleneck == bottleneck.cpu_of(role):
        drops = end.load.socket_drops
        least = bottleneck.SATURATED_WHILE_DROPPING if drops else bottleneck.SATURATED
        if round(bottleneck.busy_share(end), 2) < least:
            yield "the CPU is called the limit, though it is not saturated"
    if end.profile:
        yield from _profile_contradictions(end.profile)


def _profile_contradictions(profile: Profile) -> Iterator[str]:
    most = _TOLERANCE_FACTOR * profile.window_seconds + _TOLERANCE_SECONDS
    if any(sum(seconds.values()) > most for seconds in profile.cores.values()):
        yield "a core has more samples than the window holds"
    if profile.shares and not _is_close(sum(profile.shares.values()), 1):
        yield "the shares do not add up to 1"
    if not _is_close(sum((profile.crypto_parts or {}).values()), profile.crypto_share or 0):
        yield "the parts of crypto do not add up to its share"
