"""Both ends on this machine, in two network namespaces joined by a veth pair."""

from collections.abc import Iterator
from contextlib import contextmanager

from lab import local
from lab.errors import Unsupported
from lab.machines import cpus
from lab.machines.machine import Machine
from lab.programs import openvpn
from lab.runners.runner import Runner
from lab.setup import packages
from lab.topology import cores, link
from lab.topology.nodes import Endpoint, Ends
from scenarios.errors import InvalidInput
from scenarios.scenario import ROLES, Scenario


class NetnsRunner(Runner):
    def check(self, scenario: Scenario) -> None:
        try:
            packages.ensure("run", "build")
        except Unsupported:
            # Without the sampler's libraries a run still measures throughput.
            if not all(map(local.which, ("iperf3", "ip", "openssl"))):
                raise
        for program in {scenario.end(role).openvpn for role in ROLES}:
            if program != "openvpn" and not local.which(program):
                raise InvalidInput(
                    f"{program} is not a program that can be run. Give the path of an OpenVPN "
                    "build; a bare version number needs --runner qemu."
                )
            openvpn.check_offer(self.local_build(program), scenario)

    @contextmanager
    def endpoints(self, scenario: Scenario) -> Iterator[Ends]:
        machine = self.session.this_machine()
        with on_one_machine(machine, scenario, cpus.usable_cores(machine)) as ends:
            yield ends


@contextmanager
def on_one_machine(machine: Machine, scenario: Scenario, usable: list[int]) -> Iterator[Ends]:
    placements = cores.for_both_ends(usable)
    with link.linked_namespaces(machine, scenario) as spaces:
        yield {
            role: Endpoint(
                machine,
                spaces[role],
                link.address_of(role, scenario),
                placements[role],
                scenario.end(role).openvpn,
                mask_openssl=scenario.end(role).cpu != "host",
            )
            for role in ROLES
        }
