"""What a search measures with, and the account that it keeps of time and of disturbed trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from analysis.formats.result import Disturbance, Result
from analysis.judgements.advice.weighing import Figures
from scenarios.scenario import Scenario

_MOST_USELESS_STARTS = 10  # in a row; a machine that is this busy will not become quiet soon


@dataclass(frozen=True)
class Variant:
    folder: str  # of its result
    scenario: Scenario
    title: str = field(default="", compare=False)

    @property
    def uploading(self) -> "Variant":
        scenario = replace(self.scenario, direction="up")
        return Variant(f"{self.folder}-upload", scenario, self.title)


class CannotRun(Exception):
    def __init__(self, entry: Variant, why: str, stalled: bool) -> None:
        super().__init__(why)
        self.entry = entry
        self.stalled = stalled  # on fragments that the link drops


class TooDisturbed(Exception):
    """Start after start was disturbed."""


class Track(Protocol):
    """A track measures. The lab's runs real tunnels, and a test's has its figures planted."""

    def seconds_left(self) -> float: ...

    def trial_seconds(self, entry: Variant) -> float:
        """Returns what a trial is likely to take, with starting its tunnel."""

    def refusal(self, scenario: Scenario) -> str | None:
        """Returns why its tunnel does not come up, if it does not."""

    def take_turns(self, entries: Sequence[Variant]) -> list[Figures]:
        """Measures one start of them all. Raises CannotRun for one that fails on its own too.
        Returns nothing for a start that is of no use, and must be measured again."""

    def evidence(self, entry: Variant) -> Result | None:
        """Returns the result of its clean trials, if it has any."""

    def note(self, text: str) -> None: ...


class Turns:
    """Takes turns on a track, and hands on only the figures of clean trials."""

    def __init__(self, track: Track) -> None:
        self.track = track
        self.trials = 0
        self.disturbances: list[Disturbance] = []  # one for each disturbed trial
        self.lost_seconds = 0.0  # on trials that do not count
        self._useless_starts = 0

    def seconds(self, entries: Sequence[Variant]) -> float:
        return sum(self.track.trial_seconds(entry) for entry in entries)

    def fits(self, seconds: float, reserve_seconds: float = 0) -> bool:
        return seconds <= self.track.seconds_left() - reserve_seconds

    def take(self, entries: Sequence[Variant]) -> list[Figures | None]:
        """Returns None for a trial that does not count. The others are compared with the first,
        so none counts if that was disturbed. Raises TooDisturbed."""
        if not (figures := self.track.take_turns(entries)):
            return [None] * len(entries)
        counted = [None if f.disturbance or figures[0].disturbance else f for f in figures]
        self.trials += len(figures)
        self.disturbances += [each.disturbance for each in figures if each.disturbance]
        is_useless = not any(counted[1:] or counted)
        lost = [e for e, own in zip(entries, counted, strict=True) if is_useless or not own]
        self.lost_seconds += self.seconds(lost)
        self._useless_starts = self._useless_starts + 1 if is_useless else 0
        if self._useless_starts >= _MOST_USELESS_STARTS:
            raise TooDisturbed
        if is_useless:
            self.track.note("That start was disturbed, so it does not count.")
        return counted
