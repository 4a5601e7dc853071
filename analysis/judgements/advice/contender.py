"""Holds a change that is being measured, with its figures in each direction of the traffic."""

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
class OneWay:
    """The figures of a change and its baseline in one direction, from the undisturbed starts."""

    entry: Variant
    pairs: dict[int, Pair] = field(default_factory=dict)  # The key is the number of the start.
    weighing: Weighing = field(default_factory=lambda: weigh([]))

    def add(self, start: int, pair: Pair, error_rate: float) -> None:
        self.pairs[start] = pair
        self.weighing = weigh(list(self.pairs.values()), error_rate)

    @property
    def missing_starts(self) -> int:
        """Returns how many more starts are needed for a confidence interval."""
        return max(FEWEST_STARTS - len(self.pairs), 0)

    def against(self, other: "OneWay") -> "OneWay":
        """Returns this change's figures with `other` as the baseline, from the starts that both
        had."""
        shared = sorted(self.pairs.keys() & other.pairs.keys())
        pairs = {start: (other.pairs[start][1], self.pairs[start][1]) for start in shared}
        return OneWay(self.entry, pairs, weigh(list(pairs.values())))


@dataclass(eq=False)
class Contender:
    """A candidate change in a race, with its measurements.

    `ways` has the scenario's own direction, and then uploads if they are judged too. Gains are
    sought in the first `raced` directions. The others are measured only to check that a gain does
    not hurt them.
    """

    candidate: Candidate
    ways: Sequence[OneWay]
    on_top_of: list[str]
    raced: int = 1
    failure: str | None = None

    @property
    def entry(self) -> Variant:
        return self.ways[0].entry

    @property
    def weighings(self) -> list[Weighing]:
        return [way.weighing for way in self.ways]

    @property
    def outcome(self) -> Outcome:
        return weighing.outcome_of(self.weighings, self.raced)

    @property
    def worth(self) -> float:
        """Returns the ratios of all metrics and directions, combined into one.

        Above 1 is better.
        """
        return math.prod(each.worth for each in self.weighings)

    @property
    def is_worthwhile(self) -> bool:
        return weighing.is_worthwhile(self.worth)

    @property
    def wins(self) -> bool:
        """Tells whether the change is better, or gains much more in one direction than it loses in
        the other."""
        if self.outcome == "mixed":
            return weighing.is_good_trade(self.weighings)
        return self.outcome == "better"

    @property
    def was_measured(self) -> bool:
        return any(way.pairs for way in self.ways)

    @property
    def has_interval(self) -> bool:
        return not any(way.missing_starts for way in self.ways[: self.raced])

    @property
    def awaits_check(self) -> bool:
        """Tells whether the change is better in one direction, but may still hurt the other."""
        return self.outcome == "undecided" and any(w.outcome == "better" for w in self.weighings)

    @property
    def is_unconfirmed(self) -> bool:
        """Tells whether the change looks better, but on too little evidence to enter the plan."""
        return self.outcome == "undecided" and any(w.looks_better for w in self.weighings)

    @property
    def wanted_ways(self) -> list[OneWay]:
        """Returns the directions in which another start would help to decide."""
        if self.awaits_check:
            return [way for way in self.ways if way.weighing.outcome != "better"]
        raced = list(self.ways[: self.raced])
        if self.outcome != "undecided":
            return raced
        return [way for way in raced if way.weighing.outcome == "undecided"]

    def against(self, other: "Contender") -> "Contender":
        """Compares this change directly with another, in the starts that both took part in."""
        ways = [own.against(theirs) for own, theirs in zip(self.ways, other.ways, strict=True)]
        return Contender(self.candidate, ways[: self.raced], [], self.raced)

    def rivals(self, other: "Contender") -> bool:
        """Tells whether the other change is an alternative to this one, such as another cipher."""
        return other is not self and other.candidate.topic == self.candidate.topic
