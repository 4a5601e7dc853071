"""Implements the kernel's WireGuard, and the base class for all WireGuard implementations.

A node is the place where one client or server runs: a machine, a network namespace and cores. Its
inner address is the one inside the tunnel.
"""

import re
import secrets
from abc import abstractmethod
from functools import cache

from analysis.formats.result import DataPath, End, Observed
from lab.controller.local import Command
from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import confinement, cpus
from lab.machines.facts import machine_facts
from lab.machines.machine import WORKSPACE, Machine
from lab.programs import ip, keys
from lab.topology import gateway
from lab.topology.nodes import Node, Topology
from lab.tunnels import survey
from lab.tunnels.tunnel import Entrance, Tunnel, TunnelWork
from scenarios.scenario import Scenario
from tracing.classification.rules import WIREGUARD_WORK


class WireGuardTunnel(Tunnel):
    """A subclass makes the device. `wg` then configures it, and reports its handshakes."""

    device_kind: str  # the link type that `ip -details link` shows
    data_path: DataPath

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__(scenario, topology)
        self._devices = {node: f"ovpnlab{secrets.token_hex(4)}" for node in topology.nodes}
        # Each node has a public key and a private key, in that order.
        self._keys = {node: keys.for_wireguard() for node in topology.nodes}
        self._shown: dict[Node, str] = {}

    @abstractmethod
    def _make_device(self, node: Node, name: str) -> None:
        """Creates the device in the node's namespace, with its UDP socket on the link."""

    def _wg_command(self, *words: str) -> Command:
        return ["wg", *words]

    def _wg(self, node: Node, purpose: str, *words: str) -> str:
        """Runs `wg` in the node's namespace, and returns its output. `purpose` completes "could not
        ..." in the error, which also quotes any denial by AppArmor or SELinux."""
        done = node.machine.attempt(self._wg_command(*words), netns=node.netns)
        if done.code:
            said = quote(done.stderr) + confinement.refusals(node.machine, "wg")
            raise self.processes.failure(f"`wg` could not {purpose} at the {node.id}:{said}\n")
        return done.stdout

    def start(self) -> None:
        """Makes and configures each node's device, the servers' first. The config goes into a
        folder where AppArmor lets `wg` read it."""
        for node in self._topology.servers + self._topology.clients:
            name = self._devices[node]
            self._make_device(node, name)
            folder = confinement.folder(node.machine, confinement.WIREGUARD)
            config = self._config(node).encode()
            with node.machine.scratch_file("wg.conf", config, folder=folder) as file:
                # A bind mount hides the workspace's path from wireguard-go's `wg`, so the path is
                # relative to the working folder.
                self._wg(node, "set the keys", "setconf", name, file.removeprefix(f"{WORKSPACE}/"))
            ip.run_ip(
                node.machine,
                node.netns,
                "set WireGuard's device up",
                f"address add {self._topology.inner_address(node)}/16 dev {name}",
                f"link set {name} mtu {self._scenario.tun_mtu} up",
            )

    def _config(self, node: Node) -> str:
        """Returns the node's config for `wg setconf`. Only a server has a fixed port, so only
        clients get an endpoint."""
        lines = ["[Interface]", f"PrivateKey = {self._keys[node][1]}"]
        if node.role == "server":
            lines.append(f"ListenPort = {node.port}")
        for peer in self._topology.peers_of(node):
            lines += ["[Peer]", f"PublicKey = {self._keys[peer][0]}"]
            lines.append(f"AllowedIPs = {self._topology.inner_address(peer)}/32")
            if peer.host:
                lines.append(f"AllowedIPs = {gateway.HOST_ADDRESS}/32")
            if peer.role == "server":
                host = f"[{peer.address}]" if ":" in peer.address else peer.address
                lines.append(f"Endpoint = {host}:{peer.port}")
        return "\n".join([*lines, ""])

    def verify(self) -> Observed:
        """Checks the device's kind and the handshake. That is enough: WireGuard has one cipher."""
        for node, name in self._devices.items():
            if (
                kind := ip.device_kinds(node.machine, node.netns, name).get(name)
            ) != self.device_kind:
                raise MeasurementFailed(
                    f"The {node.id}'s device is of the kind {kind}, not {self.device_kind}."
                )
            # `wg show` hides the private key, so its output is safe to save.
            self._shown[node] = self._wg(node, "show the device", "show", name)
            for peer in self._topology.peers_of(node):
                shown = rf"peer: {re.escape(self._keys[peer][0])}\n(  .*\n)*?  latest handshake: "
                if not re.search(shown, self._shown[node]):
                    raise self.processes.failure(
                        f"The {node.id} shows no handshake with the {peer.id}"
                    )
        return Observed(cipher=self._scenario.cipher, data_path=self.data_path)

    def entrance(self, node: Node) -> Entrance:
        return Entrance(node.netns, self._devices[node], self._topology.inner_address(node))

    def files(self) -> dict[str, str]:
        logs = {
            node: self.processes.log(node) + self._shown.get(node, "") for node in self._devices
        }
        return {f"{node.id}.log": text for node, text in logs.items() if text}


@cache
def check_module(machine: Machine) -> None:
    if ip.refusal(machine, "link", "add", "probe", "type", "wireguard"):
        raise Unsupported(
            f"The kernel of {machine.name} has no WireGuard. Load its wireguard module; or use "
            "--tunnel wireguard-go, which needs none; or --runner qemu, whose guests have it."
        )


class KernelWireGuard(WireGuardTunnel):
    device_kind = "wireguard"
    data_path = "kernel"

    def _make_device(self, node: Node, name: str) -> None:
        check_module(node.machine)
        # The device's UDP socket stays in the namespace from which the device was created.
        making = f"link add {name} netns {node.netns.path} type wireguard"
        ip.run_ip(node.machine, node.link_netns, "make a WireGuard device", making)

    def work_at(self, node: Node) -> TunnelWork:
        """Names all cores, since the kernel encrypts in workers on each and cannot be limited."""
        return TunnelWork((), cpus.online_cores(node.machine), WIREGUARD_WORK)

    def describe(self, node: Node) -> End:
        software = f"WireGuard in Linux {machine_facts(node.machine).kernel}"
        return survey.describe(node, software, self.work_at(node).cores)


TUNNEL = KernelWireGuard
