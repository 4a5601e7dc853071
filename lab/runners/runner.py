"""What a runner has to provide."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache, partial

from lab.controller import local
from lab.machines.held import HeldMachines
from lab.programs import openvpn
from lab.topology.nodes import Topology
from scenarios.scenario import Scenario


class Runner(ABC):
    def __init__(self, machines: HeldMachines) -> None:
        self.machines = machines
        self.local_build = cache(partial(openvpn.inspect, local.attempt))

    @abstractmethod
    def check(self, scenario: Scenario) -> None:
        """Refuses what can be refused before anything starts, and installs what is needed."""

    def lock(self, scenario: Scenario) -> None:
        """Waits until no other run uses the machines that this scenario needs."""
        self.machines.this_machine()

    def tunnels_at_once(self, scenario: Scenario) -> int:
        return 16

    @abstractmethod
    def topology(self, scenario: Scenario) -> AbstractContextManager[Topology]:
        """A fresh one. Several may be in use at once, for different scenarios too."""
