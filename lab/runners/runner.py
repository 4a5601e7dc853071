"""What a runner has to provide."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache, partial

from lab import local
from lab.machines.endpoint import Ends
from lab.programs import openvpn
from lab.workshop import Workshop
from scenarios.scenario import Scenario


class Runner(ABC):
    def __init__(self, workshop: Workshop) -> None:
        self.workshop = workshop
        self.local_build = cache(partial(openvpn.inspect, local.attempt))

    @abstractmethod
    def check(self, scenario: Scenario) -> None:
        """Refuses what can be refused before anything starts, and installs what is needed."""

    def tunnels_at_once(self, scenario: Scenario) -> int:
        return 16

    @abstractmethod
    def endpoints(self, scenario: Scenario) -> AbstractContextManager[Ends]:
        """A fresh pair. Several may be in use at once, for different scenarios too."""
