"""Holds all that one command uses: machines, their locks, and the runners on them."""

import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from analysis.formats import store
from lab.controller.progress import Progress
from lab.errors import LabError
from lab.machines.held import HeldMachines
from lab.runners.runner import Runner
from lab.setup.sources import source_of
from scenarios.scenario import ROLES, Scenario


class Session(HeldMachines):
    def __init__(self, progress: Progress, time_limit_seconds: float = math.inf) -> None:
        super().__init__(progress)
        self._deadline = time.monotonic() + time_limit_seconds
        self._runners: dict[str, Runner] = {}

    def seconds_left(self) -> float:
        """Returns what is left of the time limit. Waiting for another run's lock is not counted."""
        return self._deadline + self.lock_wait_seconds - time.monotonic()

    def runner(self, scenario: Scenario) -> Runner:
        if scenario.runner not in self._runners:
            module = import_module(f"lab.runners.{scenario.runner}")
            self._runners[scenario.runner] = module.RUNNER(self)
        return self._runners[scenario.runner]

    def refuse_bad_input(self, scenarios: Iterable[Scenario]) -> None:
        """Raises InvalidInput for a bad scenario, before any result folder is made.

        What a machine cannot do is ignored here. That error comes up again when the scenario is
        measured, and is stored as its result.
        """
        for scenario in scenarios:
            with suppress(LabError):
                self.runner(scenario).check(scenario)


def hide_from_git(folder: Path, scenarios: Iterable[Scenario]) -> None:
    """Makes git ignore a new folder of results, if it lies in a checkout that is being measured."""
    sources = (source_of(scenario.end(role).build) for scenario in scenarios for role in ROLES)
    is_inside = any(source and folder.resolve().is_relative_to(source.folder) for source in sources)
    if is_inside and not os.path.lexists(folder / ".gitignore"):
        store.write(folder / ".gitignore", "*\n")
