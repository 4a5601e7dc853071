"""The interface that every runner implements."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache, partial

from lab.controller import local
from lab.machines.held import HeldMachines
from lab.programs import openvpn
from lab.topology.nodes import Topology
from scenarios.scenario import Scenario


class Runner(ABC):
    """Provides the machines and the link for a scenario.

    A subclass must implement `check` and `topology`. The other methods have defaults.
    """

    def __init__(self, machines: HeldMachines) -> None:
        self.machines = machines
        self.local_build = cache(partial(openvpn.inspect, local.attempt))

    @abstractmethod
    def check(self, scenario: Scenario) -> None:
        """Installs what the scenario needs, and raises early if this runner cannot run it."""

    def lock(self, scenario: Scenario) -> None:
        """Waits until no other run uses the machines that this scenario needs."""
        self.machines.this_machine()

    def tunnels_at_once(self, scenario: Scenario) -> int:
        """Returns how many tunnels may be up at the same time."""
        return 16

    @abstractmethod
    def topology(self, scenario: Scenario) -> AbstractContextManager[Topology]:
        """Builds a new topology. Several may be in use at once, also for different scenarios."""
