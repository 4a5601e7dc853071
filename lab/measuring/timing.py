"""Works out how long to warm up and to measure on a given link. docs/method.md has the reasons.

A link is shaped if it has a rate limit, delay or loss. Its `queue_seconds` is how long its full
queue takes to drain. A flow is paced if the scenario gives each client a fixed rate. In a
comparison a trial may have several windows, called turns, and its traffic is paused between them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lab.measuring.meters import meter_for
from lab.programs import iperf3
from lab.topology.link import Link
from lab.workloads import call
from scenarios.scenario import Scenario

_WARM_UP_SECONDS = 0.1  # This is enough on a link that is not shaped.
_LONGEST_WARM_UP_SECONDS = 60
_LONGEST_WINDOW_SECONDS = 3600
_LOSSY_WINDOW_SECONDS = 1  # With loss, a window must hold some of TCP's timeouts.
_RESUME_SECONDS = 0.03
_SAMPLER_START_SECONDS = 0.1

_CROWD_WARM_UP_SECONDS, _CROWD_WINDOW_SECONDS = 0.5, 1
_WINDOW_SECONDS_PER_CLIENT = 0.01  # Then reading their counters is a small part of a window.
_SET_UP_SECONDS_PER_CLIENT = 0.08
_LOGINS_WINDOW_SECONDS = 2

_STARTS_WANTED = 12  # A comparison's time limit should leave room for this many starts.
_MOST_SLICES = 2  # Tunnels differ from start to start, so more starts help more than more turns.
_SECONDS_PER_START = 1.2  # Each variant gets at most about this long in one start.

# Tunnels differ by more than a short lock-step trial's noise, so many short trials are best.
_LOCKSTEP_SECONDS = 0.15
_SAMPLED_SHARE, _LONGEST_SAMPLED_SECONDS = 0.5, 1


@dataclass(frozen=True)
class Timing:
    """How long one trial warms up, and the length and number of its windows."""

    warm_up_seconds: float
    slice_seconds: float
    slices: int = 1
    resume_seconds: float = 0  # The traffic runs this long before each window but the first.

    @property
    def traffic_seconds(self) -> float:
        # Draining takes about as long as resuming.
        turn = self.slice_seconds + 2 * self.resume_seconds
        return self.warm_up_seconds + self.slice_seconds + (self.slices - 1) * turn


def _warm_up_seconds(link: Link, directions: int) -> float:
    """Returns the time that TCP needs to reach its rate. It doubles the rate each round trip,
    overfills the queue, and must repair what it lost. With traffic both ways, an acknowledgement
    waits in a full queue too."""
    needed = 30 * link.round_trip_seconds + 8 * link.queue_seconds * directions
    return min(_WARM_UP_SECONDS + needed, _LONGEST_WARM_UP_SECONDS)


def _window_seconds(link: Link, directions: int) -> float:
    """Returns the shortest interval over which a link can be measured. TCP delivers in bursts that
    last a round trip, or as long as a full queue takes to drain. The interval must hold many."""
    needed = 20 * link.round_trip_seconds + 10 * link.queue_seconds * directions
    if link.loses_packets:
        needed = max(needed, _LOSSY_WINDOW_SECONDS)
    return _rounded_up(needed)


def _rounded_up(window_seconds: float) -> float:
    return min(math.ceil(round(window_seconds * 10, 6)) / 10, _LONGEST_WINDOW_SECONDS)


def _settling_seconds(scenario: Scenario) -> float:
    """Returns the time that many flows, or paced ones, need to reach their shares of the tunnel."""
    crowd = _CROWD_WARM_UP_SECONDS if scenario.clients > 1 else 0
    return crowd + 2 * iperf3.paced_gap_seconds(scenario)


def shortest_window_seconds(scenario: Scenario) -> float:
    """Returns the shortest window that suits the link, and that also holds several of each client's
    packets and several logins."""
    needed = [_window_seconds(Link.of(scenario), len(scenario.senders()))]
    needed.append(20 * iperf3.paced_gap_seconds(scenario))
    if scenario.clients > 1:
        needed.append(max(_CROWD_WINDOW_SECONDS, _WINDOW_SECONDS_PER_CLIENT * scenario.clients))
    if rate := scenario.logins_per_second:
        needed += [_LOGINS_WINDOW_SECONDS, 2 / rate, 3 * scenario.login_delay_ms / 1000]
    return _rounded_up(max(needed))


def for_trial(scenario: Scenario) -> Timing:
    seconds = max(scenario.duration, shortest_window_seconds(scenario))
    warm_up_seconds = _warm_up_seconds(Link.of(scenario), len(scenario.senders()))
    return Timing(warm_up_seconds + _settling_seconds(scenario), seconds)


def on_real_link(planned: Timing, measured: Link, directions: int) -> Timing:
    """Lengthens the planned timing for a real link, which is known only once it has been measured.
    There a pause may send TCP back to slow start, so each window gets a whole warm-up."""
    warm_up_seconds = max(_warm_up_seconds(measured, directions), planned.warm_up_seconds)
    return replace(
        planned,
        warm_up_seconds=warm_up_seconds,
        slice_seconds=max(planned.slice_seconds, _window_seconds(measured, directions)),
        resume_seconds=max(planned.resume_seconds, warm_up_seconds),
    )


def _resume_seconds(scenario: Scenario) -> float:
    """Returns how long paused traffic must run before its next window, to refill the link and its
    queue."""
    link = Link.of(scenario)
    return (
        _RESUME_SECONDS
        + _settling_seconds(scenario)
        + 4 * link.round_trip_seconds
        + 2 * link.queue_seconds * len(scenario.senders())
    )


def for_turns(scenarios: Sequence[Scenario], time_limit_seconds: float) -> list[Timing]:
    """Returns a timing for each variant of a comparison, whose `duration` is one window's length.

    Only short windows take several turns. So no variant's traffic is paused for long, which would
    make its iperf3 give up.
    """
    timings = [for_trial(scenario) for scenario in scenarios]
    cycle_seconds = sum(timing.slice_seconds + 0.1 for timing in timings)
    per_start = min(time_limit_seconds / _STARTS_WANTED, len(scenarios) * _SECONDS_PER_START)
    slices = min(round(per_start / cycle_seconds), _MOST_SLICES)
    # Turns even out a drift in the machine's speed, which a count of instructions does not have.
    if slices <= 1 or not scenarios[0].meter.drifts:
        return timings
    # Where only some arms are traced, all wait for as long as the sampler needs to start.
    sampler = _SAMPLER_START_SECONDS if len({each.trace for each in scenarios}) > 1 else 0
    return [
        replace(timing, slices=slices, resume_seconds=_resume_seconds(each) + sampler)
        for timing, each in zip(timings, scenarios, strict=True)
    ]


def turn_seconds(scenario: Scenario) -> float:
    """Returns for how long a comparison measures one variant at a time, unless the user says."""
    if scenario.in_lockstep:
        return _LOCKSTEP_SECONDS
    return max(meter_for(scenario).slice_seconds, shortest_window_seconds(scenario))


def sampled_turn_seconds(scenario: Scenario) -> float:
    """Returns for how long a lock-step trial is sampled, after it has been timed."""
    return min(_SAMPLED_SHARE * scenario.duration, _LONGEST_SAMPLED_SECONDS)


def wall_seconds(scenario: Scenario, timing: Timing, has_reference: bool = False) -> float:
    """Estimates how long a trial takes by the controller's clock, for plans and time limits."""
    if scenario.in_lockstep:
        turns = scenario.duration * (1 + has_reference) + 2 * sampled_turn_seconds(scenario)
        return turns * meter_for(scenario).pace + scenario.runner_row.trial_overhead_seconds / 5
    # `pace` is how many real seconds one second of the scenario's clock takes.
    traffic = timing.traffic_seconds * meter_for(scenario).pace
    # The traffic must connect, and the idle call is timed before that.
    link = Link.of(scenario)
    connecting = (10 + 2 * scenario.streams) * link.round_trip_seconds + call.idle_seconds(link)
    connecting += _SET_UP_SECONDS_PER_CLIENT * (scenario.clients - 1)
    return traffic + connecting + scenario.runner_row.trial_overhead_seconds
