"""Runs each end in a QEMU guest. A bridge in a private network namespace joins the guests."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab.guests import qemu
from lab.guests.network import GuestNetwork, name_of, trunk_mac
from lab.guests.spec import TRUNK_MTU, GuestSpec
from lab.machines.machine import WORKSPACE, Machine, Process
from lab.programs.ip import run_ip
from lab.runners.guests import GuestRunner

_FIRST_PORT = 2200


class QemuRunner(GuestRunner):
    def prepare(self, network: GuestNetwork) -> None:
        bridge = ("link add bridge type bridge", "link set dev bridge up")
        run_ip(network.host, network.netns, "make a bridge", *bridge)

    def start(self, spec: GuestSpec) -> tuple[Process, int]:
        """Starts QEMU, and returns its process and the port that leads to the guest's sshd.

        The port is in the namespace of the guests' network.
        """
        network = self.network
        number, own_cores = next(network.numbers), network.cores_of(spec)
        port = _FIRST_PORT + number
        command = qemu.command(
            spec, self.image(spec.arch), network.public_key, len(own_cores), port
        )
        # A guest that counts instructions holds both ends. Any other gets a trunk, an interface on
        # the bridge that carries the tunnels.
        if not spec.counts_instructions:
            tap = f"tap{number}"
            joining = f"link set {tap} mtu {TRUNK_MTU} master bridge up"
            run_ip(network.host, network.netns, "make a tap", f"tuntap add {tap} mode tap", joining)
            vhost = spec.kvm and Path("/dev/vhost-net").exists()
            command += qemu.trunk(tap, trunk_mac(number), vhost)
        return network.host.spawn(command, network.netns, own_cores, {"TMPDIR": WORKSPACE}), port

    def boot(self, guests: dict[GuestSpec, ExitStack]) -> Sequence[Machine]:
        """Starts all the guests, and then waits for each and connects to it. Each guest's ExitStack
        gets what ends that guest."""
        started = {}
        for spec, stack in guests.items():
            started[spec] = self.start(spec)
            stack.enter_context(started[spec][0])
        machines = []
        for spec, (process, port) in started.items():
            qemu.await_boot(process, name_of(spec))
            connection = self.network.connected(
                spec, "127.0.0.1", port, partial(qemu.console, process)
            )
            machines.append(guests[spec].enter_context(connection))
        return machines


RUNNER = QemuRunner
