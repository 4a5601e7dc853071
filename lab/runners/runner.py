"""The interface that every runner implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial

from lab.controller import local
from lab.errors import Unsupported
from lab.machines.held import HeldMachines
from lab.programs import openvpn
from lab.setup import source_builds
from lab.setup.source_builds import Built, Target
from lab.setup.sources import Source, source_of
from lab.topology import cores
from lab.topology.nodes import Node, Topology
from scenarios.errors import ImpossibleScenario
from scenarios.scenario import ROLES, Role, Scenario, peer_of


class Runner(ABC):
    """Provides the machines and the link for a scenario, and the OpenVPN to run on them.

    A subclass must implement `check` and `_topology`. The other methods have defaults.
    """

    def __init__(self, machines: HeldMachines) -> None:
        self.machines = machines
        self.local_build = cache(partial(openvpn.inspect, local.attempt))
        # A source is read once, so that an edit or a commit during a command changes no trial.
        self._snapshot_of = cache(Source.snapshot)
        self._built: dict[tuple[Source, Target], Built] = {}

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
    def _topology(self, scenario: Scenario) -> AbstractContextManager[Topology]:
        """Builds the nodes and their link."""

    @contextmanager
    def topology(self, scenario: Scenario) -> Iterator[Topology]:
        """Builds a new topology. Several may be in use at once, also for different scenarios."""
        with self._topology(scenario) as given:
            nodes = [self._with_build(node, scenario) for node in given.nodes]
            if scenario.cores_per_end > 1:
                nodes = [_with_more_cores(node, given, scenario.cores_per_end) for node in nodes]
            yield Topology.of(nodes, given.link, given.line)

    def built_source(self, scenario: Scenario, role: Role, arch: str | None) -> Built | None:
        """Builds an end's OpenVPN if the scenario names a source for it, or else returns None."""
        wanted = scenario.end(role).build
        if not (source := source_of(wanted)):
            has_none = not any(source_of(scenario.end(each).build) for each in ROLES)
            if has_none and scenario.crypto_library != Scenario.crypto_library:
                raise ImpossibleScenario(
                    f"crypto_library={scenario.crypto_library} says what a source is built "
                    "against. Add --openvpn with a source folder, or with debian:trixie."
                )
            return None
        if not arch:
            raise Unsupported("The lab builds OpenVPN only for x86_64, aarch64 and armv7.")
        target = Target(arch, scenario.crypto_library, not scenario.runner_row.is_this_machine)
        if (source, target) not in self._built:
            snapshot, progress = self._snapshot_of(source), self.machines.progress
            self._built[source, target] = source_builds.built(
                snapshot, wanted.text, target, progress
            )
        return self._built[source, target]

    def _with_build(self, node: Node, scenario: Scenario) -> Node:
        """Returns the node with the program that was built for it, if its build is a source."""
        if not (built := self.built_source(scenario, node.role, node.machine.architecture.name)):
            return node
        is_here = scenario.runner_row.is_this_machine
        program = str(built.program) if is_here else node.machine.push(built.program)
        return replace(node, openvpn_program=program, source=built.source)


def _with_more_cores(node: Node, topology: Topology, count: int) -> Node:
    peer = topology.of_role(peer_of(node.role))[0]
    peers_cores = peer.cores if peer.machine.boot_id == node.machine.boot_id else None
    if not (more := cores.with_more_cores(node.cores, peers_cores, count)):
        raise Unsupported(
            f"{node.machine.name} has fewer than {count} cores for the lab. Lower cores_per_end."
        )
    return replace(node, cores=more)
