"""Runs the ends on real machines: on two that share a link, or in two namespaces on one.

The inventory is the user's file of hosts, which may give each one's address, cores and ports. A
node is the place where one client or server runs: a machine, a network namespace and cores. The
bare link is the link without a tunnel.
"""

import ipaddress
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from lab.errors import LabError, Unsupported
from lab.machines import cpus, ports
from lab.machines.held import HeldMachines
from lab.machines.hosts import Hosts, ensure_programs
from lab.machines.machine import Machine
from lab.programs import iperf3, openvpn
from lab.programs.ip import run_ip
from lab.runners.runner import Runner
from lab.setup import packages
from lab.topology import cores, real_link
from lab.topology.link import Link
from lab.topology.namespaces import on_one_machine
from lab.topology.nodes import Node, Topology
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.inventory import LOCAL, Host
from scenarios.scenario import ROLES, Role, Scenario, peer_of

_FREE_PORTS = range(20000, 32000)  # below Linux's range of ephemeral ports


class SshRunner(Runner):
    def __init__(self, machines: HeldMachines) -> None:
        super().__init__(machines)
        self._load_hosts = cache(Hosts.given)
        # A machine that could not be reached is not tried again for every cell.
        self._reached: dict[Host, Machine | LabError] = {}
        self._ports: set[tuple[Machine, int]] = set()
        self._bare_mbps: dict[tuple[str, str], float] = {}

    def _hosts(self, scenario: Scenario) -> dict[Role, Host]:
        """Returns each role's host. If the scenario names only one, it runs both ends."""
        listed = self._load_hosts(scenario.inventory, scenario.ssh_config).inventory
        names = {role: scenario.end(role).host for role in ROLES}
        return {role: listed.host(names[role] or names[peer_of(role)] or "") for role in ROLES}

    def _every_host(self, scenario: Scenario) -> list[tuple[Role, Host]]:
        """Returns every host with its role: the first client, the server, then other clients."""
        listed = self._load_hosts(scenario.inventory, scenario.ssh_config).inventory
        further = [listed.host(name) for name in scenario.client_host_names[1:]]
        return [*self._hosts(scenario).items(), *(("client", host) for host in further)]

    def machine(self, scenario: Scenario, role: Role) -> Machine:
        return self._reach(scenario, self._hosts(scenario)[role])

    def _reach(self, scenario: Scenario, host: Host) -> Machine:
        """Returns the host's machine.

        It connects on first use, and again after a lost connection.
        """
        known = self._reached.get(host)
        if known is None or (isinstance(known, Machine) and known.channel.lost):
            connection = self._load_hosts(scenario.inventory, scenario.ssh_config).connect(
                host, "own"
            )
            try:
                with self.machines.progress.step(f"Connecting to {host.name}"):
                    known = self.machines.enter_context(connection)
            except LabError as error:
                known = error
            self._reached[host] = known
        if isinstance(known, LabError):
            raise known
        return known

    def tunnels_at_once(self, scenario: Scenario) -> int:
        """Between two hosts, each tunnel needs one of the server's ports, if the inventory lists
        any."""
        hosts, most = self._hosts(scenario), super().tunnels_at_once(scenario)
        fixed = hosts["client"] != hosts["server"] and len(hosts["server"].ports)
        return min(fixed or most, most)

    def check(self, scenario: Scenario) -> None:
        """Connects to every host, installs the tunnel's programs there, and checks its architecture
        and its OpenVPN against the scenario."""
        packages.ensure("build")
        if any(host.ssh == LOCAL for _, host in self._every_host(scenario)):
            packages.ensure("run")
        for role, host in self._every_host(scenario):
            machine, end = self._reach(scenario, host), scenario.end(role)
            if end.arch not in (None, machine.architecture.name):
                raise ImpossibleScenario(
                    f"{machine.name} runs {machine.architecture.name}, not {end.arch}."
                )
            ensure_programs(machine, scenario.programs, self.machines.progress)
            if scenario.tunnel_uses("openvpn"):
                built = self.built_source(scenario, role, machine.architecture.name)
                program = (
                    machine.push(built.program) if built else end.build.program_outside_a_guest()
                )
                openvpn.check_offer(openvpn.build_on(machine, program), scenario)

    def lock(self, scenario: Scenario) -> None:
        machines = [self._reach(scenario, host) for _, host in self._every_host(scenario)]
        # All controllers lock in the same order, so that two of them cannot deadlock.
        for machine in sorted(machines, key=lambda machine: machine.boot_id):
            self.machines.lock(machine)

    @contextmanager
    def _topology(self, scenario: Scenario) -> Iterator[Topology]:
        """Locks the hosts, and yields a topology on them. A single host gets two namespaces.

        Otherwise there is a node for each client host and each server process, on the real link.
        Each sending node gets the bare link's rate, and a server that of its fastest client.
        """
        self.lock(scenario)
        hosts, machines = self._hosts(scenario), {r: self.machine(scenario, r) for r in ROLES}
        for machine in machines.values():
            iperf3.version(machine)
        if hosts["client"] == hosts["server"]:
            usable = _cores(hosts["client"], machines["client"], ends=2)
            with on_one_machine(machines["client"], scenario, usable) as topology:
                yield topology
            return
        with ExitStack() as stack:
            nodes = [
                self._node(stack, scenario, role, host) for role, host in self._every_host(scenario)
            ]
            server, clients = nodes.pop(1), nodes
            if "client" in scenario.senders():
                clients = [
                    replace(each, bare_link_mbps=self._bare_link_mbps(each, server))
                    for each in clients
                ]
            if "server" in scenario.senders():
                rates = [self._bare_link_mbps(server, each) for each in clients]
                server = replace(server, bare_link_mbps=max(rates))
            further = [
                replace(
                    server,
                    port=stack.enter_context(self._port(hosts["server"], server.machine, "server")),
                )
                for _ in range(scenario.servers - 1)
            ]
            yield Topology.of([*clients, server, *further], Link.of(scenario))

    def _node(self, stack: ExitStack, scenario: Scenario, role: Role, host: Host) -> Node:
        """Returns a node on the host, with its address, cores, a free port and a new namespace for
        the tunnel's device. Two hosts that turn out to share a kernel divide its cores."""
        hosts = self._hosts(scenario) | {role: host}
        machines = {each: self._reach(scenario, hosts[each]) for each in ROLES}
        one_kernel = machines["client"].boot_id == machines["server"].boot_id
        usable = {r: _cores(hosts[r], machines[r], ends=2 if one_kernel else 1) for r in ROLES}
        machine, wanted = machines[role], scenario.end(role)
        own_cores, address = (
            cores.for_one_end(usable[role]),
            _addresses(scenario, hosts, machines)[role],
        )
        if one_kernel and usable["client"] == usable["server"]:
            own_cores = cores.for_both_ends(usable[role])[role]
        netns = stack.enter_context(machine.netns())
        run_ip(machine, netns, "prepare a namespace", "link set lo up")
        return Node(
            id=role,
            role=role,
            machine=machine,
            netns=netns,
            address=address,
            cores=own_cores,
            openvpn_program=wanted.build.text,
            hides_aes_from_openssl=wanted.cpu != "host",
            device=real_link.device_of(machine, address),
            port=stack.enter_context(self._port(host, machine, role)),
            on_real_link=True,
        )

    def _bare_link_mbps(self, source: Node, sink: Node) -> float:
        """Returns the link's rate without a tunnel. Each direction is measured only once."""
        if (way := (source.address, sink.address)) not in self._bare_mbps:
            with self.machines.progress.step("Measuring the bare link"):
                self._bare_mbps[way] = real_link.measure(source, sink, source.role == "client")
        return self._bare_mbps[way]

    @contextmanager
    def _port(self, host: Host, machine: Machine, role: Role) -> Iterator[int]:
        """Reserves a free port on the machine, from the inventory's ports if it lists any."""
        taken = ports.in_use(machine) | {p for m, p in self._ports if m is machine}
        offered = list(host.ports)
        # A client listens only for downloads on the bare link, so it may fall back to any port.
        if not offered or role == "client":
            offered += random.sample(_FREE_PORTS, 64)
        free = [port for port in offered if port not in taken]
        if not free:
            raise Unsupported(
                f"All of the ports for {host.name} are in use. List more in the inventory: a "
                "comparison needs one for each arm, and each server process needs one."
            )
        self._ports.add((machine, free[0]))
        try:
            yield free[0]
        finally:
            self._ports.discard((machine, free[0]))


def _cores(host: Host, machine: Machine, ends: int) -> list[int]:
    """Returns the cores that the inventory names for the host, or else the lab's own ranking."""
    if absent := [core for core in host.cores if not cpus.can_use(machine, core)]:
        raise InvalidInput(
            f"{host.name} has no core {absent[0]} for the lab. Correct cores in the inventory."
        )
    return list(host.cores) or cpus.usable_cores(machine, ends)


def _addresses(
    scenario: Scenario, hosts: dict[Role, Host], machines: dict[Role, Machine]
) -> dict[Role, str]:
    """Returns each end's address on the link. Raises InvalidInput if one has no usable address.

    It asks twice, because this machine's address is found from its route to the peer's.
    """
    known = {role: real_link.address_of(hosts[role], machines[role], None) for role in ROLES}
    one_kernel, addresses = machines["client"].boot_id == machines["server"].boot_id, {}
    for role in ROLES:
        text = real_link.address_of(hosts[role], machines[role], known[peer_of(role)])
        found = ipaddress.ip_address(text) if text else None
        if not found or found.version != scenario.ip or (found.is_loopback and not one_kernel):
            only = f", only {text}" if text else ""
            raise InvalidInput(
                f"The lab knows no IPv{scenario.ip} address of {hosts[role].name} that its peer "
                f"can reach{only}. Give one in an inventory, or set --ip."
            )
        addresses[role] = str(found)
    return addresses


RUNNER = SshRunner
