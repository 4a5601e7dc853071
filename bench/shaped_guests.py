"""Guests in the shapes of other machines. `python -m bench.shaped_guests` records their cores."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from analysis.formats.result import Result
from bench.rig import DATA
from lab.commands.run import run_scenario
from lab.controller import local
from lab.controller.progress import Progress
from lab.guests import qemu
from lab.guests.spec import MEMORY_MIB, GuestSpec
from lab.machines import cpu_layout, cpus
from lab.machines.machine import Machine
from lab.runners.qemu import QemuRunner
from lab.runners.runner import Runner
from lab.runners.session import Session
from lab.setup import packages
from lab.topology.namespaces import on_one_machine
from lab.topology.nodes import Topology
from scenarios.parse import parse_scenario
from scenarios.scenario import Arch, Scenario

RECORDED = DATA / "recorded" / "cores"

_PORT = 2200
_BOOT_SECONDS = 900


@dataclass(frozen=True)
class Shape:
    arch: Arch
    model: str
    smp: str
    options: str = ""  # QEMU's
    kernel_arguments: str = ""
    capacities: tuple[int, ...] = ()  # of each core, for the device tree
    then: str = ""  # for the shell that lists the cores
    one_thread: bool = False  # many cores that wait for each other would otherwise fill the host


_TWO_NODES = " ".join(
    f"-object memory-backend-ram,id=m{node},size={MEMORY_MIB // 2}M "
    f"-numa node,memdev=m{node},cpus={8 * node}-{8 * node + 7}"
    for node in range(2)
)
_IN_A_CGROUP = """
mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
echo '+cpuset +cpu' >cgroup.subtree_control; mkdir box box/lab
echo 1-4 >box/cpuset.cpus; echo '150000 100000' >box/cpu.max; echo $$ >box/lab/cgroup.procs
echo 0 >/sys/devices/system/cpu/cpu2/online
"""
_CARD_ON_CORE_1 = """
for irq in $(awk -F: '/virtio.-(in|out)put/ { print $1 }' /proc/interrupts); do
    echo 1 >/proc/irq/$irq/smp_affinity_list
done
"""
FOUR_CORES = Shape("aarch64", "cortex-a72", "4")
SHAPES = {
    "four-cores": FOUR_CORES,
    "card-on-core-1": Shape("aarch64", "cortex-a72", "4", then=_CARD_ON_CORE_1),
    "big-little": Shape("aarch64", "cortex-a72", "6", capacities=(485,) * 4 + (1024,) * 2),
    "cgroup": Shape("aarch64", "cortex-a72", "6", "", "isolcpus=5", then=_IN_A_CGROUP),
    "two-nodes": Shape("x86_64", "Haswell-noTSX", "16,sockets=2,cores=4,threads=2", _TWO_NODES),
    "72-cores": Shape("x86_64", "Haswell-noTSX", "72,sockets=1,cores=72", one_thread=True),
}


class GuestSession(Session):
    """Its one guest stands in for this machine, and runs both ends of every tunnel."""

    guest: Machine

    def lock(self, machine: Machine) -> None:
        """No figure is drawn from an emulator's pace, so other runs need not be waited for."""

    def runner(self, scenario: Scenario) -> Runner:
        return _InTheGuest(self)


class _InTheGuest(Runner):
    machines: GuestSession

    def check(self, scenario: Scenario) -> None:
        """The guest was checked as it booted."""

    def _topology(self, scenario: Scenario) -> AbstractContextManager[Topology]:
        guest = self.machines.guest
        return on_one_machine(guest, scenario, cpus.usable_cores(guest))


def _device_tree(command: list[str], capacities: tuple[int, ...], path: Path) -> None:
    """QEMU's cores are all alike, but Linux takes their capacities from the device tree."""
    packages.ensure("device-tree")
    local.require("dump a device tree", [*command, "-machine", f"dumpdtb={path}"])
    for core, capacity in enumerate(capacities):
        entry = [f"/cpus/cpu@{core:x}", "capacity-dmips-mhz", str(capacity)]
        local.require("change a device tree", ["fdtput", "-tu", path, *entry])


@contextmanager
def booted(shape: Shape) -> Iterator[GuestSession]:
    with GuestSession(Progress(quiet=True)) as session, tempfile.TemporaryDirectory() as folder:
        runner, spec = QemuRunner(session), GuestSpec("both", shape.arch, shape.model)
        runner.check(parse_scenario({"runner": "qemu", "arch": shape.arch}))
        network = runner.network
        command = qemu.command(spec, runner.image(shape.arch), network.public_key, 1, _PORT)
        command[command.index("-smp") + 1] = shape.smp
        if shape.one_thread:
            command[command.index("-accel") + 1] = "tcg,thread=single"
        command[command.index("-append") + 1] += f" {shape.kernel_arguments}"
        command += shape.options.split()
        if shape.capacities:
            _device_tree(command, shape.capacities, tree := Path(folder, "tree"))
            command += ["-dtb", network.host.push(tree)]
        with network.host.spawn(command, network.netns) as process:
            qemu.await_boot(process, "the guest", _BOOT_SECONDS)
            console = partial(qemu.console, process)
            with network.connected(spec, "127.0.0.1", _PORT, console) as session.guest:
                yield session


def measured(session: GuestSession, folder: Path, **keys: object) -> Result:
    scenario = parse_scenario({"repeats": 1, **keys})
    return run_scenario(session, scenario, folder)[0]


def _record(names: list[str]) -> None:
    for name in names or SHAPES:
        with booted(SHAPES[name]) as session:
            script = f"set -e\n{SHAPES[name].then}\nset +e\n{cpu_layout.SCRIPT}"
            (RECORDED / f"{name}.txt").write_text(
                session.guest.attempt(["sh", "-c", script], 120).stdout
            )


if __name__ == "__main__":
    _record(sys.argv[1:])
