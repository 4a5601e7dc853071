"""Plans how long the trials of `advise` warm up and measure, and estimates how long they take.

The outcome of each start corrects these figures for the next.

A `Timing` holds one trial's warm-up, and the length (`slice_seconds`) and number (`slices`) of its
windows.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from analysis.formats.result import Trial
from analysis.judgements.advice.speeding_up import is_speeding_up
from analysis.judgements.advice.track import Variant
from lab.measuring import timing
from lab.measuring.meters import meter_for
from lab.measuring.timing import Timing
from lab.topology.link import Link
from scenarios.scenario import Scenario

# On a shaped link or with logins, a trial takes seconds to start, so a window shorter than this
# would save little.
_LONG_WINDOW_SECONDS = 1.0
# A tunnel takes this long from its launch to the start of its handshake.
_LAUNCH_SECONDS = 0.3
_HANDSHAKE_ROUND_TRIPS = 6
_LONG_WARM_UP_FACTOR = 3  # A long warm-up is this many times the usual one.


def launch_seconds(scenario: Scenario) -> float:
    """Returns about how long a tunnel takes to start and to complete its handshake."""
    return _LAUNCH_SECONDS + _HANDSHAKE_ROUND_TRIPS * Link.of(scenario).round_trip_seconds


def _planned_seconds(scenario: Scenario, own: Timing) -> float:
    return timing.wall_seconds(scenario, own) + launch_seconds(scenario)


class Timings:
    """Keeps the warm-up and the window length of each variant, and adapts them to its trials.

    With `uses_given_duration`, each scenario's `duration` is the length of its windows.
    """

    def __init__(self, uses_given_duration: bool) -> None:
        self._uses_given_duration = uses_given_duration
        # For each of the last starts, this holds the time it took divided by the planned time.
        self._time_ratios = deque[float](maxlen=3)
        # A tunnel with a long queue of its own needs longer windows than its link does.
        self._longer_windows: dict[Scenario, float] = {}
        # These scenarios were still speeding up during a window, so they need a long warm-up.
        self._slow_starters: set[Scenario] = set()
        # A variant keeps the warm-up of its first trial, so that its trials are comparable. But
        # once a baseline needs a long warm-up, all variants get one.
        self._warms_up_long: dict[Variant, bool] = {}
        self._all_warm_up_long = False

    def with_window_length(self, scenario: Scenario) -> Scenario:
        """Returns the scenario with the length of a window as its duration.

        Unless the user gave the duration, that is the clock's usual length, or more if the link or
        the logins need it.
        """
        if self._uses_given_duration:
            return scenario
        seconds = meter_for(scenario).slice_seconds
        if (shortest := timing.shortest_window_seconds(scenario)) or scenario.logins_per_second:
            seconds = max(seconds, shortest, _LONG_WINDOW_SECONDS)
        return replace(scenario, duration=seconds)

    def _needs_long_warm_up(self, variant: Variant) -> bool:
        is_slow = variant.scenario in self._slow_starters
        return self._all_warm_up_long or self._warms_up_long.get(variant, is_slow)

    def _timing_of(self, variant: Variant) -> Timing:
        """Returns the timing that `compare` would use without a time limit, corrected by what
        earlier trials showed: a longer window or a longer warm-up."""
        scenario = variant.scenario
        seconds = self._longer_windows.get(scenario) or self.with_window_length(scenario).duration
        own = timing.for_turns([replace(scenario, duration=seconds)], math.inf)[0]
        factor = _LONG_WARM_UP_FACTOR if self._needs_long_warm_up(variant) else 1
        return replace(own, warm_up_seconds=factor * own.warm_up_seconds)

    def trial_seconds(self, variant: Variant) -> float:
        """Returns how long a trial is likely to take, including the launch of its tunnel."""
        time_ratio = statistics.median_high(self._time_ratios or [1])
        return time_ratio * _planned_seconds(variant.scenario, self._timing_of(variant))

    def for_start(self, variants: Sequence[Variant]) -> list[Timing]:
        """Returns the timing of each variant in one start. The first variant is the baseline."""
        self._all_warm_up_long = self._needs_long_warm_up(variants[0])
        self._warms_up_long |= {variant: self._needs_long_warm_up(variant) for variant in variants}
        timings = list(map(self._timing_of, variants))
        # All get the same number of slices, so that none is paused during another's long window.
        slices = min(own.slices for own in timings)
        return [replace(own, slices=slices) for own in timings]

    def learn(self, start: Sequence[tuple[Variant, Timing, Trial]], seconds: float) -> bool:
        """Updates the timings from a finished start, which took `seconds`.

        Returns False if the start must be measured again with a long warm-up.
        """
        planned = 0.0
        for variant, own, trial in start:
            planned += _planned_seconds(variant.scenario, own)
            # The trial found its window too short and measured again, which took extra time.
            if (windows := trial.windows) and windows.seconds > own.slice_seconds:
                self._longer_windows[variant.scenario] = windows.seconds
                planned += windows.warm_up_seconds + windows.count * windows.seconds
            # On a link with a delay, a rate that rose throughout the window shows that TCP had not
            # warmed up.
            if is_speeding_up(trial.slice) and Link.of(variant.scenario).round_trip_seconds:
                self._slow_starters.add(variant.scenario)
        self._time_ratios.append(seconds / planned)
        # Only a baseline that has just turned out to start slowly makes the start unusable.
        if self._all_warm_up_long or start[0][0].scenario not in self._slow_starters:
            return True
        self._all_warm_up_long = True
        return False
