"""What a search covers: the end that the user can change, and the directions of the traffic."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from scenarios.advice.one_end import for_one_end
from scenarios.advice.setup import Candidate, Setup
from scenarios.candidates import ChangedEnd, candidates_for
from scenarios.scenario import KEYS, Scenario


def has_line(scenario: Scenario) -> bool:
    """Returns whether anything but a perfect wire lies between the ends."""
    link_keys = [key for key in KEYS if key.startswith("link_")]
    is_real = bool(scenario.client_host and scenario.server_host)
    return is_real or any(getattr(scenario, key) != KEYS[key].default for key in link_keys)


@dataclass(frozen=True)
class Scope:
    change: ChangedEnd = "both"
    uploads_too: bool = False  # the scenario itself then downloads

    @classmethod
    def choose(
        cls, setup: Setup, change: ChangedEnd | None, given_keys: Collection[str]
    ) -> tuple[Setup, Self]:
        """Fills in what the user left open. Returns the set-up in its main direction too."""
        uploads_too = "direction" not in given_keys and has_line(setup.scenario)
        if uploads_too:
            setup = replace(setup, scenario=replace(setup.scenario, direction="down"))
        default: ChangedEnd = "both" if setup.sides["server"].given else "client"
        return setup, cls(change or default, uploads_too)

    def _within_reach(self, setup: Setup, candidate: Candidate) -> Candidate | None:
        return candidate if self.change == "both" else for_one_end(setup, candidate, self.change)

    def candidates(self, setup: Setup) -> list[Candidate]:
        """Returns the changes that the user can make, each as the user's end would make it."""
        found = (self._within_reach(setup, candidate) for candidate in candidates_for(setup))
        return [candidate for candidate in found if candidate]

    def out_of_reach(self, setup: Setup) -> list[Candidate]:
        """Returns the changes that need the end which the user cannot change."""
        return [each for each in candidates_for(setup) if not self._within_reach(setup, each)]
