"""Implements what the QEMU and Vagrant runners share: a pool of guests, and links between them.

A `GuestSpec` describes one guest, and scenarios with the same spec reuse it. Each guest has one
interface towards the others, the trunk. The relay is the lab's process that emulates a line, by
copying frames between two tap devices.
"""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats.result import Guest
from lab.guests import qemu
from lab.guests.image import PROGRAM_OF_VERSION, Image, image_for
from lab.guests.network import GuestNetwork, name_of
from lab.guests.spec import TRUNK_MTU, GuestSpec, guests_for, needs_openssl_mask
from lab.machines import cpus
from lab.machines.facts import machine_facts
from lab.machines.held import HeldMachines
from lab.machines.machine import Machine, Netns
from lab.programs import openvpn
from lab.programs.ip import run_ip
from lab.runners.runner import Runner
from lab.setup import packages
from lab.setup.build import built_program
from lab.setup.sources import source_of
from lab.topology import cores, namespaces
from lab.topology.line import Line
from lab.topology.link import DEVICE, Link
from lab.topology.namespaces import on_one_machine
from lab.topology.nodes import Node, Topology
from lab.topology.relay import RelayLine
from scenarios.builds import WantedBuild
from scenarios.cpus import host_arch
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.scenario import ROLES, Arch, Role, Scenario, peer_of
from tracing.machine_code.architecture import of_elf_header

_MOST_GUESTS = 6


@dataclass
class _Booted:
    machine: Machine
    stack: ExitStack
    users: int = 0  # This many ends of running tunnels are in it.


class GuestRunner(Runner):
    def __init__(self, machines: HeldMachines) -> None:
        super().__init__(machines)
        self._network: GuestNetwork | None = None
        self._pool: dict[GuestSpec, _Booted] = {}  # the least recently used comes first
        self._vlans = itertools.cycle(range(2, 4095))

    @abstractmethod
    def boot(self, guests: dict[GuestSpec, ExitStack]) -> Sequence[Machine]:
        """Boots the guests in parallel. Closing a guest's ExitStack shuts that guest down."""

    def prepare(self, network: GuestNetwork) -> None:
        """Sets up what the runner needs on the host. It is called once, before the first boot."""

    @property
    def network(self) -> GuestNetwork:
        """Returns the guests' network namespace on this machine. It is made on first use, and again
        if this machine's supervisor had to be restarted."""
        host = self.machines.this_machine()
        if self._network is None or self._network.host is not host:
            network = self.machines.enter_context(GuestNetwork(host))
            self.prepare(network)
            network.callback(self._end_guests)
            self._network = network
        return self._network

    def image(self, arch: Arch) -> Image:
        return image_for(arch, self.machines.progress)

    def has_kvm(self) -> bool:
        arch = host_arch()
        assert arch
        return qemu.kvm_works(self.network.host, self.network.netns, self.image(arch))

    def check(self, scenario: Scenario) -> None:
        """Installs QEMU, builds the images, and refuses what the guests cannot run. It boots
        none."""
        ends = [scenario.end(role) for role in ROLES]
        packages.ensure("run", "build", "ssh", *(f"qemu-{end.arch}" for end in ends))
        # This refuses a CPU that QEMU does not have.
        guests_for(scenario, lambda: False)
        for end in ends:
            if not self.built_source(scenario, end.role, end.arch):
                _check_build(end.build, end.arch)
            if scenario.dco == "on" and end.build.version == "2.6":
                raise ImpossibleScenario("The guests' DCO needs OpenVPN 2.7. Use --openvpn 2.7.")
        if scenario.link_mtu > TRUNK_MTU:
            raise ImpossibleScenario(f"Between guests, link_mtu is {TRUNK_MTU} at most.")
        # The guest's own OpenVPN is checked later. This finds a misspelt cipher before an image is
        # built.
        if scenario.tunnel_uses("cipher"):
            openvpn.check_names(self.local_build("openvpn"), scenario)
        for end in ends:
            assert end.arch
            self.image(end.arch).check_offer(end.build.version, scenario.dco == "on")

    def tunnels_at_once(self, scenario: Scenario) -> int:
        return 8

    def _end_guests(self, keep: int = 0) -> None:
        """Shuts down lost guests, and unused ones until `keep` are left. 0 shuts down all."""
        for spec, booted in list(self._pool.items()):
            spare = len(self._pool) > keep and not booted.users
            if spare or not keep or booted.machine.channel.lost:
                self._pool.pop(spec).stack.close()

    @contextmanager
    def _guests(self, specs: dict[Role, GuestSpec]) -> Iterator[dict[Role, Machine]]:
        """Yields each role's guest, and boots those that are not in the pool.

        A guest that is in use is never shut down. It stays in the pool afterwards, for later
        trials.
        """
        wanted = list(dict.fromkeys(specs.values()))
        for spec in wanted:
            if spec in self._pool:
                self._pool[spec] = self._pool.pop(spec)
        self._end_guests(keep=_MOST_GUESTS)
        if new := [spec for spec in wanted if spec not in self._pool]:
            for spec in new:
                self.image(spec.arch)
                built_program("supervisor", spec.arch)
            names = " and ".join(map(name_of, new))
            with ExitStack() as failing, self.machines.progress.step(f"Booting {names}"):
                stacks = {spec: failing.enter_context(ExitStack()) for spec in new}
                for spec, machine in zip(new, self.boot(stacks), strict=True):
                    self._pool[spec] = _Booted(machine, stacks[spec].pop_all())
        held = {role: self._pool[spec] for role, spec in specs.items()}
        for booted in held.values():
            booted.users += 1
        try:
            yield {role: booted.machine for role, booted in held.items()}
        finally:
            for booted in held.values():
                booted.users -= 1

    @contextmanager
    def _topology(self, scenario: Scenario) -> Iterator[Topology]:
        specs = guests_for(scenario, self.has_kvm)
        with self._guests(specs) as machines, self._linked(machines, scenario) as linked:
            nodes = [self._in_guest(node, specs[node.role], scenario) for node in linked.nodes]
            yield Topology.of(nodes, linked.link, linked.line)

    def _in_guest(self, node: Node, spec: GuestSpec, scenario: Scenario) -> Node:
        """Returns the node with its guest's OpenVPN program, CPU mask and description added."""
        wanted, flags = scenario.end(node.role), machine_facts(node.machine).cpu_flags
        return replace(
            node,
            openvpn_program=_program_in_guest(wanted.build, node.machine),
            hides_aes_from_openssl=needs_openssl_mask(spec, wanted.cpu, flags),
            guest=Guest(
                accelerator="kvm" if spec.kvm else "tcg",
                cpu_model=spec.model,
                hidden_flags=list(spec.hidden_flags),
                host_cores=self.network.cores_of(spec),
                packages=self.image(spec.arch).packages,
                host=machine_facts(self.network.host, tuple(self.network.cores_of(spec))),
            ),
        )

    @contextmanager
    def _linked(self, machines: dict[Role, Machine], scenario: Scenario) -> Iterator[Topology]:
        """Yields a topology that links the two guests, or two namespaces in a single guest."""
        if machines["client"] is machines["server"]:
            with on_one_machine(machines["client"], scenario, [0]) as topology:
                yield topology
            return
        # Each tunnel has a VLAN of its own on the guests' shared trunk.
        vlan, link = next(self._vlans), Link.of(scenario)
        placements = {r: cores.for_one_end(cpus.usable_cores(m, 1)) for r, m in machines.items()}
        relay_role = namespaces.role_with_relay(scenario, machines.values())
        line: Line | None = None
        with ExitStack() as stack:
            places = {role: (m, stack.enter_context(m.netns())) for role, m in machines.items()}
            for role, (machine, netns) in places.items():
                if role != relay_role:
                    _add_vlan(machine, netns, DEVICE, vlan)
                    continue
                # The relay joins this end's namespace to a second one in the same guest, which is
                # bridged to the VLAN.
                between = stack.enter_context(machine.netns())
                spaces = {role: netns, peer_of(role): between}
                relay = RelayLine(machine, spaces, link, placements[role].spare, scenario.link_seed)
                line = stack.enter_context(relay)
                relay.await_ready()
                _bridge_to_vlan(machine, between, link, vlan)
            namespaces.configure_pair(places, link, vlan)
            # Without a relay, the kernel's qdiscs make the line, if the link needs one.
            line = line or namespaces.shaped(places, link)
            nodes = [
                Node(
                    id=role,
                    role=role,
                    machine=machine,
                    netns=netns,
                    address=namespaces.address_of(role, link),
                    cores=placements[role],
                    relay=line.relay if line and role == relay_role else None,
                )
                for role, (machine, netns) in places.items()
            ]
            yield Topology.of(nodes, link, line)


def _add_vlan(machine: Machine, netns: Netns, name: str, vlan: int) -> None:
    run_ip(
        machine,
        None,
        "make the link",
        f"link set trunk mtu {TRUNK_MTU} up",
        f"link add {name} link trunk netns {netns.path} type vlan id {vlan}",
    )


def _bridge_to_vlan(machine: Machine, netns: Netns, link: Link, vlan: int) -> None:
    """Bridges the relay's second tap device to the VLAN that leads to the other guest."""
    _add_vlan(machine, netns, "peer", vlan)
    run_ip(
        machine,
        netns,
        "join the relay to the other guest",
        "link add between type bridge",
        *(f"link set {port} mtu {link.mtu} master between up" for port in (DEVICE, "peer")),
        "link set between up",
    )


def _program_in_guest(build: WantedBuild, guest: Machine) -> str:
    """Returns the program in the guest's image, or copies the user's own build into the guest."""
    if build.kind == "program" and not source_of(build):
        return guest.push(Path(build.text))
    return PROGRAM_OF_VERSION[build.version] if build.version else build.text


def _check_build(build: WantedBuild, arch: str | None) -> None:
    """Refuses an OpenVPN build that the guests neither have nor can run.

    A build is the installed OpenVPN, a version number, or a program whose path is `build.text`.
    """
    if build.kind == "installed" or build.version in PROGRAM_OF_VERSION:
        return
    program = build.text
    try:
        with Path(program).open("rb") as file:
            found = of_elf_header(file.read(20))
    except OSError:
        raise InvalidInput(
            f"The guests have OpenVPN 2.7 and 2.6, and {program} is neither, nor a file. "
            "Give one of those versions, or the path of a build or of a source."
        ) from None
    if not found or found.name != arch:
        raise ImpossibleScenario(f"{program} is not a program for {arch}. Give a build for it.")
