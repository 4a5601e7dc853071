"""How long the trials of a search warm up and measure, and what they take by the clock. Each start
corrects these for the next."""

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

# With a line or with logins a trial takes seconds to start, so a shorter window would save little.
_LONG_WINDOW_SECONDS = 1.0
_LAUNCH_SECONDS = 0.3  # of a tunnel, until its handshake begins
_HANDSHAKE_ROUND_TRIPS = 6
_LONG_WARM_UP = 3  # times the usual one


def launch_seconds(scenario: Scenario) -> float:
    return _LAUNCH_SECONDS + _HANDSHAKE_ROUND_TRIPS * Link.of(scenario).round_trip_seconds


def _planned_seconds(scenario: Scenario, own: Timing) -> float:
    return timing.wall_seconds(scenario, own) + launch_seconds(scenario)


class Timings:
    """With `own_duration`, the scenario's duration is the length of its windows."""

    def __init__(self, own_duration: bool) -> None:
        self._own_duration = own_duration
        # What each of the last starts took, over what was planned for it.
        self._paces = deque[float](maxlen=3)
        # A tunnel with a long queue of its own needs longer windows than its link does.
        self._longer_windows: dict[Scenario, float] = {}
        self._slow_starters: set[Scenario] = set()
        # An entry keeps its warm-up, so that its trials are alike. But once a baseline needs a
        # long one, all get it.
        self._warms_up_long: dict[Variant, bool] = {}
        self._all_warm_up_long = False

    def sliced(self, scenario: Scenario) -> Scenario:
        """Returns the scenario with the length of a window as its duration."""
        if self._own_duration:
            return scenario
        seconds = meter_for(scenario).slice_seconds
        if (shortest := timing.shortest_window_seconds(scenario)) or scenario.logins_per_second:
            seconds = max(seconds, shortest, _LONG_WINDOW_SECONDS)
        return replace(scenario, duration=seconds)

    def _is_long(self, entry: Variant) -> bool:
        is_slow = entry.scenario in self._slow_starters
        return self._all_warm_up_long or self._warms_up_long.get(entry, is_slow)

    def _of(self, entry: Variant) -> Timing:
        scenario = entry.scenario
        seconds = self._longer_windows.get(scenario) or self.sliced(scenario).duration
        own = timing.for_turns([replace(scenario, duration=seconds)], math.inf)[0]
        factor = _LONG_WARM_UP if self._is_long(entry) else 1
        return replace(own, warm_up_seconds=factor * own.warm_up_seconds)

    def trial_seconds(self, entry: Variant) -> float:
        pace = statistics.median_high(self._paces or [1])
        return pace * _planned_seconds(entry.scenario, self._of(entry))

    def for_start(self, entries: Sequence[Variant]) -> list[Timing]:
        """The first entry is the baseline."""
        self._all_warm_up_long = self._is_long(entries[0])
        self._warms_up_long |= {entry: self._is_long(entry) for entry in entries}
        timings = list(map(self._of, entries))
        slices = min(own.slices for own in timings)  # so that none is paused for a long window
        return [replace(own, slices=slices) for own in timings]

    def learn(self, start: Sequence[tuple[Variant, Timing, Trial]], seconds: float) -> bool:
        """Returns False if the start must be measured again, with a long warm-up."""
        planned = 0.0
        for entry, own, trial in start:
            planned += _planned_seconds(entry.scenario, own)
            if (windows := trial.windows) and windows.seconds > own.slice_seconds:
                self._longer_windows[entry.scenario] = windows.seconds
                planned += windows.warm_up_seconds + windows.count * windows.seconds
            if is_speeding_up(trial.slice) and Link.of(entry.scenario).round_trip_seconds:
                self._slow_starters.add(entry.scenario)
        self._paces.append(seconds / planned)
        if self._all_warm_up_long or start[0][0].scenario not in self._slow_starters:
            return True
        self._all_warm_up_long = True
        return False
