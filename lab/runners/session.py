"""All that one command holds: machines, their locks, and the runners on them."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from lab.controller.progress import Progress
from lab.errors import LabError
from lab.machines.held import HeldMachines
from lab.runners.runner import Runner
from scenarios.scenario import Scenario


class Session(HeldMachines):
    def __init__(self, progress: Progress, budget_seconds: float = math.inf) -> None:
        super().__init__(progress)
        self._deadline = time.monotonic() + budget_seconds
        self._runners: dict[str, Runner] = {}

    def seconds_left(self) -> float:
        """Of the budget. Waiting for another run's lock does not count against it."""
        return self._deadline + self.lock_wait_seconds - time.monotonic()

    def runner(self, scenario: Scenario) -> Runner:
        if scenario.runner not in self._runners:
            module = import_module(f"lab.runners.{scenario.runner}")
            self._runners[scenario.runner] = module.RUNNER(self)
        return self._runners[scenario.runner]

    def refuse_bad_input(self, scenarios: Iterable[Scenario]) -> None:
        """Before a folder is made. What a machine cannot do is a result, and comes up again."""
        for scenario in scenarios:
            with suppress(LabError):
                self.runner(scenario).check(scenario)
