"""Runs each end in a guest that Vagrant brings up on a private libvirtd."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from lab.errors import LabError, MachineLost, MeasurementFailed, Unsupported, quote
from lab.guests import libvirt
from lab.guests.network import GuestNetwork
from lab.guests.qemu import BOOT_SECONDS
from lab.guests.spec import GuestSpec
from lab.machines.machine import Machine
from lab.runners.guests import GuestRunner
from lab.setup import packages
from scenarios.scenario import Scenario

# Matches the lines of a Ruby backtrace, which would hide the cause of a failure.
_RUBY_BACKTRACE = re.compile(r"(?m)^\s*(from )?\S+:\d+:in [`'][^:]*'$")


class VagrantRunner(GuestRunner):
    def check(self, scenario: Scenario) -> None:
        super().check(scenario)
        try:
            packages.ensure("vagrant")
        except Unsupported as error:
            raise Unsupported(
                f"{error} Ubuntu 24.04 packages no Vagrant. --runner qemu needs none, and boots "
                "the same guests on the same CPUs, with KVM too."
            ) from None

    def prepare(self, network: GuestNetwork) -> None:
        libvirt.start(network)

    def project(self, specs: Sequence[GuestSpec]) -> libvirt.Project:
        return libvirt.Project(self.network, {spec: self.image(spec.arch) for spec in specs})

    def boot(self, guests: dict[GuestSpec, ExitStack]) -> Sequence[Machine]:
        """Boots the guests with one `vagrant up`, and connects to each at the address that libvirt
        leased to it. Closing a guest's ExitStack destroys that guest."""
        project = self.project(list(guests))

        def destroy(spec: GuestSpec, failure: type[BaseException] | None, *_: object) -> None:
            # After a failure, virsh is quicker than Vagrant. Errors are ignored, because the guest
            # ends with the supervisor anyway.
            with suppress(LabError):
                if failure:
                    libvirt.virsh(self.network, "destroy", project.prefix + spec.name)
                else:
                    project.vagrant("destroy", "--force", spec.name, seconds=60)

        for spec, stack in guests.items():
            stack.push(partial(destroy, spec))
        try:
            done = project.vagrant("up", "--no-destroy-on-error", seconds=BOOT_SECONDS + 60)
            said = _RUBY_BACKTRACE.sub("", done.stderr or done.stdout)
            problem = done.code and f"`vagrant up` failed:{quote(said, 12)}"
        except MeasurementFailed as error:
            problem = str(error)
        if problem:
            consoles = (f"\nThe {s.name} console ends:{quote(project.console(s))}" for s in guests)
            raise MachineLost(f"{problem}{''.join(consoles)}")

        machines = []
        for spec, stack in guests.items():
            leases = libvirt.virsh(self.network, "domifaddr", project.prefix + spec.name)
            if not (address := re.search(r"198\.18\.255\.\d+", leases)):
                raise MachineLost(f"libvirt knows no address of the {spec.name}:{quote(leases)}")
            connection = self.network.connected(
                spec, address[0], 22, partial(project.console, spec)
            )
            machines.append(stack.enter_context(connection))
        return machines


RUNNER = VagrantRunner
