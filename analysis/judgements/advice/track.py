"""Defines how a search takes its trials, and keeps count of its time and of disturbed trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from analysis.formats.result import Disturbance, Result
from analysis.judgements.advice.weighing import Figures
from scenarios.scenario import Scenario

# The search gives up after this many disturbed starts in a row. A machine that is this busy will
# not become quiet soon.
_MOST_USELESS_STARTS = 10


@dataclass(frozen=True)
class Variant:
    """A scenario that the search measures."""

    folder: str  # Its result is saved in this folder.
    scenario: Scenario
    title: str = field(default="", compare=False)

    @property
    def uploading(self) -> "Variant":
        scenario = replace(self.scenario, direction="up")
        return Variant(f"{self.folder}-upload", scenario, self.title)


class CannotRun(Exception):
    """A variant's tunnel did not come up, or carried no traffic."""

    def __init__(self, variant: Variant, why: str, stalled: bool) -> None:
        super().__init__(why)
        self.variant = variant
        # This is True if the traffic stalled because the link drops IP fragments.
        self.stalled = stalled


class TooDisturbed(Exception):
    """So many starts were disturbed that the search cannot go on."""


class Track(Protocol):
    """The interface through which a search measures.

    The lab's implementation runs real tunnels, and the tests' returns prepared figures.
    """

    def seconds_left(self) -> float: ...

    def trial_seconds(self, variant: Variant) -> float:
        """Returns how long a trial is likely to take, including the start of its tunnel."""

    def refusal(self, scenario: Scenario) -> str | None:
        """Returns why the scenario's tunnel does not come up, or None if it does."""

    def take_turns(self, variants: Sequence[Variant]) -> list[Figures]:
        """Measures one start of all the variants, in turns.

        Returns an empty list if the start is unusable and must be measured again. Raises CannotRun
        for a variant that also fails when it runs alone.
        """

    def evidence(self, variant: Variant) -> Result | None:
        """Returns the result of a variant's undisturbed trials, if it has any."""

    def note(self, text: str) -> None: ...


class Turns:
    """Measures starts on a track, and passes on only the figures of undisturbed trials."""

    def __init__(self, track: Track) -> None:
        self.track = track
        self.trials = 0
        self.disturbances: list[Disturbance] = []  # This has one variant for each disturbed trial.
        self.lost_seconds = 0.0  # This time was spent on trials that do not count.
        self._useless_starts = 0

    def seconds(self, variants: Sequence[Variant]) -> float:
        return sum(self.track.trial_seconds(variant) for variant in variants)

    def fits(self, seconds: float, reserve_seconds: float = 0) -> bool:
        return seconds <= self.track.seconds_left() - reserve_seconds

    def take(self, variants: Sequence[Variant]) -> list[Figures | None]:
        """Measures one start, and returns each variant's figures, or None if its trial does not
        count.

        The others are compared with the first, so none counts if the first was disturbed. Raises
        TooDisturbed after too many useless starts in a row.
        """
        if not (figures := self.track.take_turns(variants)):
            return [None] * len(variants)
        counted = [None if f.disturbance or figures[0].disturbance else f for f in figures]
        self.trials += len(figures)
        self.disturbances += [each.disturbance for each in figures if each.disturbance]
        is_useless = not any(counted[1:] or counted)
        lost = [e for e, own in zip(variants, counted, strict=True) if is_useless or not own]
        self.lost_seconds += self.seconds(lost)
        self._useless_starts = self._useless_starts + 1 if is_useless else 0
        if self._useless_starts >= _MOST_USELESS_STARTS:
            raise TooDisturbed
        if is_useless:
            self.track.note("That start was disturbed, so it does not count.")
        return counted
