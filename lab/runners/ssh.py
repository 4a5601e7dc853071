"""Real machines: two that share a link, or one that runs both ends in namespaces."""

import ipaddress
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from lab.errors import LabError, Unsupported
from lab.machines import cpus, ports
from lab.machines.hosts import Hosts
from lab.machines.machine import Machine
from lab.programs import openvpn
from lab.runners.netns import on_one_machine
from lab.runners.runner import Runner
from lab.session import Session
from lab.setup import packages
from lab.topology import cores, link, real_link
from lab.topology.nodes import Endpoint, Ends, Placement
from lab.tunnels import survey
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.inventory import LOCAL, Host
from scenarios.scenario import ROLES, Role, Scenario, peer_of

_FREE_PORTS = range(20000, 32000)  # below those that Linux hands out itself


class SshRunner(Runner):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._directory = cache(Hosts.given)
        # A machine that could not be reached is not tried again for every cell.
        self._machines: dict[Host, Machine | LabError] = {}
        self._ports: set[tuple[Machine, int]] = set()
        self._bare_mbps: dict[tuple[str, str], float] = {}

    def _hosts(self, scenario: Scenario) -> dict[Role, Host]:
        listed = self._directory(scenario.inventory, scenario.ssh_config).inventory
        names = {role: scenario.end(role).host for role in ROLES}
        return {role: listed.host(names[role] or names[peer_of(role)] or "") for role in ROLES}

    def machine(self, scenario: Scenario, role: Role) -> Machine:
        host = self._hosts(scenario)[role]
        known = self._machines.get(host)
        if known is None or (isinstance(known, Machine) and known.channel.lost):
            connection = self._directory(scenario.inventory, scenario.ssh_config).connect(
                host, "own"
            )
            try:
                with self.session.progress.step(f"Connecting to {host.name}"):
                    known = self.session.enter_context(connection)
            except LabError as error:
                known = error
            self._machines[host] = known
        if isinstance(known, LabError):
            raise known
        return known

    def tunnels_at_once(self, scenario: Scenario) -> int:
        hosts, most = self._hosts(scenario), super().tunnels_at_once(scenario)
        fixed = hosts["client"] != hosts["server"] and len(hosts["server"].ports)
        return min(fixed or most, most)

    def check(self, scenario: Scenario) -> None:
        here = any(host.ssh == LOCAL for host in self._hosts(scenario).values())
        packages.ensure("build", *["run"] * here)
        for role in ROLES:
            machine, end = self.machine(scenario, role), scenario.end(role)
            if end.arch not in (None, machine.architecture.name):
                raise ImpossibleScenario(
                    f"{machine.name} runs {machine.architecture.name}, not {end.arch}."
                )
            openvpn.check_offer(survey.openvpn_build(machine, end.openvpn), scenario)

    @contextmanager
    def endpoints(self, scenario: Scenario) -> Iterator[Ends]:
        hosts, machines = self._hosts(scenario), {r: self.machine(scenario, r) for r in ROLES}
        # In one order, so that two controllers cannot each hold what the other waits for.
        for machine in sorted(machines.values(), key=lambda machine: machine.boot_id):
            self.session.lock(machine)
            survey.iperf3_version(machine)
        usable = {role: _cores(hosts[role], machines[role]) for role in ROLES}
        if hosts["client"] == hosts["server"]:
            with on_one_machine(machines["client"], scenario, usable["client"]) as ends:
                yield ends
            return
        places = {role: cores.for_one_end(usable[role]) for role in ROLES}
        if (
            machines["client"].boot_id == machines["server"].boot_id
            and len({*map(tuple, usable.values())}) == 1
        ):
            places = cores.for_both_ends(usable["client"])
        with ExitStack() as stack:
            addresses = _addresses(scenario, hosts, machines)
            port = stack.enter_context(self._port(hosts["server"], machines["server"]))
            ends = {
                role: _endpoint(
                    stack, scenario, role, machines[role], addresses[role], places[role], port
                )
                for role in ROLES
            }
            for role in scenario.senders():
                ends[role] = replace(ends[role], bare_link_mbps=self._bare(ends, role))
            yield ends

    def _bare(self, ends: Ends, source: Role) -> float:
        way = ends[source].address, ends[peer_of(source)].address
        if way not in self._bare_mbps:
            with self.session.progress.step("Measuring the bare link"):
                rate = real_link.measure(ends[source], ends[peer_of(source)], source == "client")
            self._bare_mbps[way] = rate
        return self._bare_mbps[way]

    @contextmanager
    def _port(self, host: Host, machine: Machine) -> Iterator[int]:
        taken = ports.in_use(machine) | {p for m, p in self._ports if m is machine}
        free = [port for port in host.ports or random.sample(_FREE_PORTS, 64) if port not in taken]
        if not free:
            raise Unsupported(
                f"All of the ports for {host.name} are in use. List more in the inventory: a "
                "comparison needs one for each arm."
            )
        self._ports.add((machine, free[0]))
        try:
            yield free[0]
        finally:
            self._ports.discard((machine, free[0]))


def _cores(host: Host, machine: Machine) -> list[int]:
    usable = cpus.usable_cores(machine)
    if absent := sorted(set(host.cores) - set(usable)):
        raise InvalidInput(f"{host.name} has no core {absent[0]}. Correct cores in the inventory.")
    return list(host.cores) or usable


def _addresses(
    scenario: Scenario, hosts: dict[Role, Host], machines: dict[Role, Machine]
) -> dict[Role, str]:
    known = {role: real_link.address_of(hosts[role], machines[role], None) for role in ROLES}
    one_kernel, addresses = machines["client"].boot_id == machines["server"].boot_id, {}
    for role in ROLES:
        text = real_link.address_of(hosts[role], machines[role], known[peer_of(role)])
        found = ipaddress.ip_address(text) if text else None
        if not found or found.version != scenario.ip or (found.is_loopback and not one_kernel):
            raise InvalidInput(
                f"The lab knows no IPv{scenario.ip} address of {hosts[role].name} that its peer "
                f"can reach{f', only {text}' * bool(text)}. Give one in an inventory, or set --ip."
            )
        addresses[role] = str(found)
    return addresses


def _endpoint(
    stack: ExitStack,
    scenario: Scenario,
    role: Role,
    machine: Machine,
    address: str,
    place: Placement,
    port: int,
) -> Endpoint:
    netns, keys = stack.enter_context(machine.netns()), scenario.end(role)
    link.run_ip(machine, netns, "prepare a namespace", "link set lo up")
    device = real_link.device_of(machine, address)
    masked = keys.cpu != "host"
    return Endpoint(
        machine, netns, address, place, keys.openvpn, masked, device, port, outside=True
    )
