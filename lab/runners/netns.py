"""Runs both ends on this machine, in two network namespaces joined by a veth pair."""

from contextlib import AbstractContextManager

from lab.controller import local
from lab.errors import Unsupported
from lab.machines import cpus
from lab.programs import openvpn
from lab.runners.runner import Runner
from lab.setup import packages
from lab.topology.namespaces import on_one_machine
from lab.topology.nodes import Topology
from scenarios.errors import InvalidInput
from scenarios.scenario import ROLES, Scenario


class NetnsRunner(Runner):
    def check(self, scenario: Scenario) -> None:
        """Installs the packages to run and build with, and the tunnel's own programs. For OpenVPN
        it then checks that each end's program runs, and has the scenario's cipher, digest and
        DCO."""
        try:
            packages.ensure("run", "build")
        except Unsupported:
            # Without the sampler's libraries a run still measures throughput.
            if not all(map(local.which, ("iperf3", "ip", "openssl"))):
                raise
        packages.ensure_programs(scenario.programs)
        if not scenario.tunnel_uses("openvpn"):
            return
        for end in map(scenario.end, ROLES):
            build, built = end.build, self.built_source(scenario, end.role, end.arch)
            program = str(built.program) if built else build.program_outside_a_guest()
            if build.kind == "program" and not local.which(program):
                raise InvalidInput(
                    f"{program} is not a program that can be run. Give the path of an OpenVPN "
                    "build or of its source."
                )
            openvpn.check_offer(self.local_build(program), scenario)

    def _topology(self, scenario: Scenario) -> AbstractContextManager[Topology]:
        machine = self.machines.this_machine()
        return on_one_machine(machine, scenario, cpus.usable_cores(machine))


RUNNER = NetnsRunner
