"""Changes take turns with the set-up that they would change, each until its answer is clear."""

import math
from collections.abc import Sequence
from itertools import count

from analysis.judgements.advice.contender import Contender, OneWay
from analysis.judgements.advice.track import CannotRun, Turns, Variant
from analysis.judgements.advice.weighing import RACE_ERROR_RATE

_NEW_AT_ONCE = 4
_MOST_DECIDERS = 4  # starts that a winner waits for changes that might beat it


class Race:
    """`bases` has an entry for each direction. `contenders` are in the order in which they are to
    be tried."""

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
        self._deciders = 0

    @property
    def winners(self) -> list[Contender]:
        """The best comes first. A change that depends on a condition cannot enter the plan."""
        won = [c for c in self._admitted if c.wins and not c.failure]
        return sorted((c for c in won if not c.candidate.only_if), key=lambda c: -c.worth)

    def _admit(self) -> None:
        """Alternatives come in together, so that they meet in the same starts."""
        first = self._waiting[:_NEW_AT_ONCE]
        for new in [c for c in self._waiting if c in first or any(map(c.rivals, first))]:
            self._waiting.remove(new)
            self._admitted.append(new)

    def _open(self) -> list[Contender]:
        return [c for c in self._admitted if not c.failure and c.outcome == "undecided"]

    def _challengers(self, leader: Contender) -> list[Contender]:
        """Returns those that might yet prove better than the leader."""

        def threatens(other: Contender) -> bool:
            if other.failure or not (other.wins or other.outcome == "undecided"):
                return False
            if leader.rivals(other):
                duels = leader.against(other).outcome, other.against(leader).outcome
                return other.awaits_check or ("better" not in duels and "undecided" in duels)
            # What may gain half as much is worth the wait, since it could go first.
            is_unknown = not other.has_interval and other in self._connected
            is_close = is_unknown or other.worth > math.sqrt(leader.worth)
            return other.outcome == "undecided" and is_close

        return list(filter(threatens, self._admitted))

    def _next_field(self) -> list[Contender]:
        if winners := self.winners:
            challengers = self._challengers(winners[0]) if self._deciders < _MOST_DECIDERS else []
            return [winners[0], *challengers] if challengers else []
        while self._waiting and all(c.has_interval and not c.awaits_check for c in self._open()):
            self._admit()
        return self._open()

    def start(self, wanted: dict[Contender, list[OneWay]]) -> bool:
        """Measures one start in each direction that is wanted. Returns whether all of it counts."""
        number, is_whole = next(self._starts), True
        for place, base in enumerate(self.bases):
            field = [c for c, ways in wanted.items() if c.ways[place] in ways and not c.failure]
            if field:
                is_whole &= self._one_way(number, base, {c: c.ways[place] for c in field})
        so_far = "; ".join(f"{c.candidate.title}: {c.outcome}" for c in wanted)
        self._turns.track.note(f"After start {number}. {so_far}")
        return is_whole

    def _one_way(self, number: int, base: Variant, field: dict[Contender, OneWay]) -> bool:
        try:
            before, *others = self._turns.take([base, *(way.entry for way in field.values())])
        except CannotRun as error:
            if error.entry == base:
                raise
            next(c for c, way in field.items() if way.entry == error.entry).failure = str(error)
            return False
        if not before:
            return False
        for way, after in zip(field.values(), others, strict=True):
            if after:
                way.add(number, (before, after), self._error_rate)
        return all(others)

    def run(self, reserve_seconds: float, only_the_fewest: bool = False) -> None:
        """Goes on until there is a settled winner, nothing is open, or only the reserve is left.
        With `only_the_fewest`, it measures no more than an interval and a check need."""
        while field := self._next_field():
            if only_the_fewest:
                field = [c for c in field if c.awaits_check or not c.has_interval]
            if not (field := self._affordable(field, reserve_seconds)):
                return
            if new := next((each for each in field if each not in self._connected), None):
                # This takes time too, so the field is chosen again afterwards.
                new.failure = self._turns.track.refusal(new.entry.scenario)
                self._connected.add(new)
                continue
            is_deciding = bool(self.winners)
            is_whole = self.start({contender: contender.wanted_ways for contender in field})
            self._deciders += is_deciding and is_whole

    def seconds_needed(self, field: Sequence[Contender]) -> float:
        """Returns the time for one more start, or for as many as an interval still needs."""
        seconds = 0.0
        for place, base in enumerate(self.bases):
            ways = [c.ways[place] for c in field if c.ways[place] in c.wanted_ways]
            starts = [max(way.missing_starts, 1) for way in ways]
            entries = [way.entry for way, n in zip(ways, starts, strict=True) for _ in range(n)]
            seconds += self._turns.seconds([*entries, *[base] * max(starts, default=0)])
        return seconds

    def _affordable(self, field: list[Contender], reserve_seconds: float) -> list[Contender]:
        """As time runs out, the least promising go first. A new change is begun only if it can
        get an interval."""
        if not (fewest := 2 * bool(self.winners)):
            field = sorted(field, key=lambda c: (not c.awaits_check, not c.was_measured, -c.worth))
        while field and not self._turns.fits(self.seconds_needed(field), reserve_seconds):
            field = field[:-1]
        return field if len(field) >= fewest else []
