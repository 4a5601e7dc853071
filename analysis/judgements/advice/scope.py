"""Defines what a search covers: the end that the user can change, and the traffic's directions.

A `Setup` holds the user's two configs, as `sides`, and the scenario that reproduces them in the
lab.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from scenarios.advice.one_end import for_one_end
from scenarios.advice.setup import Candidate, Setup
from scenarios.candidates import ChangedEnd, candidates_for
from scenarios.scenario import KEYS, Scenario


def has_line(scenario: Scenario) -> bool:
    """Tells whether the link is a real one, or an emulated one with any limit or impairment."""
    link_keys = [key for key in KEYS if key.startswith("link_")]
    is_real = bool(scenario.client_host and scenario.server_host)
    return is_real or any(getattr(scenario, key) != KEYS[key].default for key in link_keys)


@dataclass(frozen=True)
class Scope:
    change: ChangedEnd = "both"
    uploads_too: bool = False  # If this is True, the scenario itself measures downloads.

    @classmethod
    def choose(
        cls, setup: Setup, change: ChangedEnd | None, given_keys: Collection[str]
    ) -> tuple[Setup, Self]:
        """Chooses the scope, with defaults for what the user did not give.

        It also returns the set-up, with its main direction filled in.

        On a line, downloads and uploads are both judged unless the user gave a direction. A user
        who gave no server config is assumed to be able to change only the client.
        """
        uploads_too = "direction" not in given_keys and has_line(setup.scenario)
        if uploads_too:
            setup = replace(setup, scenario=replace(setup.scenario, direction="down"))
        default: ChangedEnd = "both" if setup.sides["server"].given else "client"
        return setup, cls(change or default, uploads_too)

    def _as_user_can_make_it(self, setup: Setup, candidate: Candidate) -> Candidate | None:
        """Returns the change as the user's end can make it, or None if it needs the other end."""
        return candidate if self.change == "both" else for_one_end(setup, candidate, self.change)

    def candidates(self, setup: Setup) -> list[Candidate]:
        """Returns the changes that the user can make, each as the user's end would make it."""
        found = (self._as_user_can_make_it(setup, candidate) for candidate in candidates_for(setup))
        return [candidate for candidate in found if candidate]

    def out_of_reach(self, setup: Setup) -> list[Candidate]:
        """Returns the changes that need the end which the user cannot change."""
        return [
            each for each in candidates_for(setup) if not self._as_user_can_make_it(setup, each)
        ]
