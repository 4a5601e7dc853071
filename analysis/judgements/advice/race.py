"""Measures changes in turns with the set-up that they would change, until each is decided.

Contenders wait in a queue, and are admitted to the race a few at a time. One wins if it proves
better than the baseline. Its score combines all its ratios into one, and above 1 is better. It
`awaits_other_direction` if it is better in one direction of the traffic, but may still hurt the
other. Its `failure` says why its tunnel did not work.

The reserve is the part of the time limit that the race must leave unused. A trial counts if neither
it nor the baseline's trial in that start was disturbed.
"""

import math
from collections.abc import Sequence
from itertools import count

from analysis.judgements.advice.contender import Contender, OneDirection
from analysis.judgements.advice.track import CannotRun, Turns, Variant
from analysis.judgements.advice.weighing import RACE_ERROR_RATE

_ADMITTED_AT_ONCE = 4
# Once there is a winner, changes that might beat it get at most this many further starts.
_MAX_TIEBREAK_STARTS = 4


class Race:
    """A comparison of several changes with one baseline.

    `bases` has the baseline's variant for each direction. `contenders` are in the order in which
    they are to be tried.
    """

    def __init__(
        self,
        turns: Turns,
        bases: Sequence[Variant],
        contenders: Sequence[Contender],
        error_rate: float = RACE_ERROR_RATE,
    ) -> None:
        self._turns, self.bases, self._error_rate = turns, bases, error_rate
        self.contenders = list(contenders)
        self._waiting = list(contenders)
        self._admitted: list[Contender] = []
        self._connected: set[Contender] = set()
        self._starts = count(1)
        self._tiebreak_starts = 0

    @property
    def winners(self) -> list[Contender]:
        """Returns the changes that won and can enter the plan of advised changes, the best first.

        A change cannot enter it if it helps only under a condition that the user must check
        (`only_if`).
        """
        won = [c for c in self._admitted if c.wins and not c.failure]
        return sorted((c for c in won if not c.candidate.only_if), key=lambda c: -c.score)

    def _admit(self) -> None:
        """Adds the next waiting changes to the race.

        Alternatives are added together, so that they can be compared in the same starts.
        """
        first = self._waiting[:_ADMITTED_AT_ONCE]
        for new in [c for c in self._waiting if c in first or any(map(c.is_alternative_to, first))]:
            self._waiting.remove(new)
            self._admitted.append(new)

    def _undecided(self) -> list[Contender]:
        return [c for c in self._admitted if not c.failure and c.outcome == "undecided"]

    def _challengers(self, leader: Contender) -> list[Contender]:
        """Returns the changes that might still prove better than the leader."""

        def may_overtake(other: Contender) -> bool:
            if other.failure or not (other.wins or other.outcome == "undecided"):
                return False
            if leader.is_alternative_to(other):
                # An alternative to the leader stays in until a direct comparison of the two is
                # decided.
                outcomes = leader.against(other).outcome, other.against(leader).outcome
                return other.awaits_other_direction or (
                    "better" not in outcomes and "undecided" in outcomes
                )
            # A change that may gain half as much as the leader is worth waiting for, since it could
            # become the plan's first step.
            is_unknown = not other.has_interval and other in self._connected
            is_close = is_unknown or other.score > math.sqrt(leader.score)
            return other.outcome == "undecided" and is_close

        return list(filter(may_overtake, self._admitted))

    def _next_to_measure(self) -> list[Contender]:
        """Returns the changes to measure in the next start, or none if the race is over.

        Once there is a winner, only it and its challengers go on, for a few starts. Until then,
        waiting changes are admitted whenever no undecided one still lacks an interval or a check of
        its other direction.
        """
        if winners := self.winners:
            challengers = (
                self._challengers(winners[0])
                if self._tiebreak_starts < _MAX_TIEBREAK_STARTS
                else []
            )
            return [winners[0], *challengers] if challengers else []
        while self._waiting and all(
            c.has_interval and not c.awaits_other_direction for c in self._undecided()
        ):
            self._admit()
        return self._undecided()

    def start(self, wanted: dict[Contender, list[OneDirection]]) -> bool:
        """Measures one start of these changes, each in its wanted directions.

        Returns whether all the trials count.
        """
        number, all_count = next(self._starts), True
        for place, base in enumerate(self.bases):
            to_measure = [
                c
                for c, directions in wanted.items()
                if c.directions[place] in directions and not c.failure
            ]
            if to_measure:
                all_count &= self._measure_direction(
                    number, base, {c: c.directions[place] for c in to_measure}
                )
        so_far = "; ".join(f"{c.candidate.title}: {c.outcome}" for c in wanted)
        self._turns.track.note(f"After start {number}. {so_far}")
        return all_count

    def _measure_direction(
        self, number: int, base: Variant, to_measure: dict[Contender, OneDirection]
    ) -> bool:
        """Measures one start in one direction, and returns whether all its trials count."""
        try:
            before, *others = self._turns.take(
                [base, *(direction.variant for direction in to_measure.values())]
            )
        except CannotRun as error:
            if error.variant == base:
                raise
            next(
                c for c, direction in to_measure.items() if direction.variant == error.variant
            ).failure = str(error)
            return False
        if not before:
            return False
        for direction, after in zip(to_measure.values(), others, strict=True):
            if after:
                direction.add(number, (before, after), self._error_rate)
        return all(others)

    def run(self, reserve_seconds: float, only_the_fewest: bool = False) -> None:
        """Measures until a winner is settled, nothing is undecided, or only the reserve is left.

        With `only_the_fewest`, it takes only the starts that are needed for an interval and for
        checking the other direction.
        """
        while to_measure := self._next_to_measure():
            if only_the_fewest:
                to_measure = [
                    c for c in to_measure if c.awaits_other_direction or not c.has_interval
                ]
            if not (to_measure := self._fitting_the_time(to_measure, reserve_seconds)):
                return
            if new := next((each for each in to_measure if each not in self._connected), None):
                # Checking that the tunnel comes up takes time too, so the changes to measure are
                # chosen again afterwards.
                new.failure = self._turns.track.refusal(new.variant.scenario)
                self._connected.add(new)
                continue
            is_deciding = bool(self.winners)
            all_count = self.start(
                {contender: contender.directions_to_measure for contender in to_measure}
            )
            self._tiebreak_starts += is_deciding and all_count

    def seconds_needed(self, to_measure: Sequence[Contender]) -> float:
        """Returns the time for one more start, or for as many as an interval still needs."""
        seconds = 0.0
        for place, base in enumerate(self.bases):
            directions = [
                c.directions[place]
                for c in to_measure
                if c.directions[place] in c.directions_to_measure
            ]
            starts = [max(direction.missing_starts, 1) for direction in directions]
            variants = [
                direction.variant
                for direction, n in zip(directions, starts, strict=True)
                for _ in range(n)
            ]
            seconds += self._turns.seconds([*variants, *[base] * max(starts, default=0)])
        return seconds

    def _fitting_the_time(
        self, to_measure: list[Contender], reserve_seconds: float
    ) -> list[Contender]:
        """Returns the changes that there is still time to measure.

        The least promising are dropped first. A new change is begun only if there is time for
        enough starts to give an interval.
        """
        # With a winner, a start is useful only if it has the winner and a challenger. They are
        # already in order, with the winner first.
        if not (fewest := 2 * bool(self.winners)):
            to_measure = sorted(
                to_measure,
                key=lambda c: (not c.awaits_other_direction, not c.was_measured, -c.score),
            )
        while to_measure and not self._turns.fits(self.seconds_needed(to_measure), reserve_seconds):
            to_measure = to_measure[:-1]
        return to_measure if len(to_measure) >= fewest else []
