"""Holds a change that is being measured, with its figures in each direction of the traffic.

A change is judged on three metrics: throughput, payload per CPU second, and a call's latency. A
`Weighing` is that judgement for one direction. Its outcome is `better`, `worse`, `no gain` or
`undecided`. Over two directions it can also be `mixed`: better in one, and worse in the other. A
pair holds the figures of one start, first without the change and then with it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from analysis.formats.advice import Outcome
from analysis.judgements.advice import weighing
from analysis.judgements.advice.track import Variant
from analysis.judgements.advice.weighing import Pair, Weighing, weigh
from analysis.statistics.ratios import FEWEST_STARTS
from scenarios.advice.setup import Candidate


@dataclass(eq=False)
class OneDirection:
    """The figures of a change and its baseline in one direction, from the undisturbed starts."""

    variant: Variant
    pairs: dict[int, Pair] = field(default_factory=dict)  # The key is the number of the start.
    weighing: Weighing = field(default_factory=lambda: weigh([]))

    def add(self, start: int, pair: Pair, error_rate: float) -> None:
        self.pairs[start] = pair
        self.weighing = weigh(list(self.pairs.values()), error_rate)

    @property
    def missing_starts(self) -> int:
        """Returns how many more starts are needed for a confidence interval."""
        return max(FEWEST_STARTS - len(self.pairs), 0)

    def against(self, other: "OneDirection") -> "OneDirection":
        """Returns this change's figures with `other` as the baseline, from the starts that both
        had."""
        shared = sorted(self.pairs.keys() & other.pairs.keys())
        pairs = {start: (other.pairs[start][1], self.pairs[start][1]) for start in shared}
        return OneDirection(self.variant, pairs, weigh(list(pairs.values())))


@dataclass(eq=False)
class Contender:
    """A candidate change in a race, with its measurements.

    `directions` has the scenario's own direction, and then uploads if they are judged too. Gains
    are sought in the first `raced_count` of them. The others are measured only to check that a gain
    does not hurt them.
    """

    candidate: Candidate
    directions: Sequence[OneDirection]
    on_top_of: list[str]  # These are the titles of the changes that its baseline already has.
    raced_count: int = 1
    failure: str | None = None  # If its tunnel did not work, this says why.

    @property
    def variant(self) -> Variant:
        return self.directions[0].variant

    @property
    def weighings(self) -> list[Weighing]:
        return [direction.weighing for direction in self.directions]

    @property
    def outcome(self) -> Outcome:
        return weighing.outcome_of(self.weighings, self.raced_count)

    @property
    def score(self) -> float:
        """Returns the ratios of all metrics and directions, combined into one.

        Above 1 is better.
        """
        return math.prod(each.score for each in self.weighings)

    @property
    def is_worthwhile(self) -> bool:
        return weighing.is_worthwhile(self.score)

    @property
    def wins(self) -> bool:
        """Tells whether the change is better, or gains much more in one direction than it loses in
        the other."""
        if self.outcome == "mixed":
            return weighing.is_good_trade(self.weighings)
        return self.outcome == "better"

    @property
    def was_measured(self) -> bool:
        return any(direction.pairs for direction in self.directions)

    @property
    def has_interval(self) -> bool:
        return not any(
            direction.missing_starts for direction in self.directions[: self.raced_count]
        )

    @property
    def awaits_other_direction(self) -> bool:
        """Tells whether the change is better in one direction, but may still hurt the other."""
        return self.outcome == "undecided" and any(w.outcome == "better" for w in self.weighings)

    @property
    def is_unconfirmed(self) -> bool:
        """Tells whether the change looks better, but on too little evidence to enter the plan."""
        return self.outcome == "undecided" and any(w.looks_better for w in self.weighings)

    @property
    def directions_to_measure(self) -> list[OneDirection]:
        """Returns the directions in which another start would help to decide."""
        if self.awaits_other_direction:
            return [
                direction for direction in self.directions if direction.weighing.outcome != "better"
            ]
        raced_count = list(self.directions[: self.raced_count])
        if self.outcome != "undecided":
            return raced_count
        return [direction for direction in raced_count if direction.weighing.outcome == "undecided"]

    def against(self, other: "Contender") -> "Contender":
        """Compares this change directly with another, in the starts that both took part in."""
        directions = [
            own.against(theirs)
            for own, theirs in zip(self.directions, other.directions, strict=True)
        ]
        return Contender(self.candidate, directions[: self.raced_count], [], self.raced_count)

    def is_alternative_to(self, other: "Contender") -> bool:
        """Tells whether the other change is an alternative to this one, such as another cipher."""
        return other is not self and other.candidate.topic == self.candidate.topic
