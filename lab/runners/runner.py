"""What a runner has to provide."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache, partial

from lab import local
from lab.programs import openvpn
from lab.session import Session
from lab.topology.nodes import Ends
from scenarios.scenario import Scenario


class Runner(ABC):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.local_build = cache(partial(openvpn.inspect, local.attempt))

    @abstractmethod
    def check(self, scenario: Scenario) -> None:
        """Refuses what can be refused before anything starts, and installs what is needed."""

    def tunnels_at_once(self, scenario: Scenario) -> int:
        return 16

    @abstractmethod
    def endpoints(self, scenario: Scenario) -> AbstractContextManager[Ends]:
        """A fresh pair. Several may be in use at once, for different scenarios too."""
