"""Runs two real OpenVPNs with the data-path directives of the user's configs.

This shows whether they connect. The device, the addresses and the keys are the lab's own.

A pairing is one client config and one server config. Their data-path directives are those that
affect how packets are carried, such as ciphers and compression. A node's survey has its OpenVPN
build.
"""

from analysis.formats.result import End, Observed
from lab.errors import MeasurementFailed
from lab.machines import confinement
from lab.programs import echo, keys, openvpn, openvpn_log
from lab.programs.echo import Echoes
from lab.topology.nodes import Node, Topology
from lab.tunnels import survey
from lab.tunnels.openvpn_processes import OpenVpnProcesses
from lab.tunnels.tunnel import Entrance, Tunnel, TunnelWork
from scenarios import ciphers
from scenarios.advice.pairings import Pairing
from scenarios.scenario import Scenario

_DEVICE = "tun0"
PAYLOAD_BYTES = 500  # the ping's payload is zeros, so an end with compression on compresses it
_EVERY_SECONDS = 0.05


class PairedTunnel(Tunnel):
    processes_class = OpenVpnProcesses

    def __init__(self, scenario: Scenario, topology: Topology, pairing: Pairing) -> None:
        super().__init__(scenario, topology)
        (self._server,), (self._client,) = topology.servers, topology.clients
        self._pairing = pairing
        self._surveys = {node: survey.for_openvpn(node, scenario) for node in topology.nodes}
        self._configs: dict[Node, str] = {}

    def _lines(self, node: Node) -> list[str]:
        """Returns one end's config: the lab's lines for the device and the addresses, and then the
        user's, as this version of OpenVPN takes them."""
        scenario, build = self._scenario, self._surveys[node].build
        own = self._pairing.lines(node.role, build.release)
        proto = f"tcp-{node.role}" if scenario.proto == "tcp" else "udp"
        lines = [f"dev {_DEVICE}", f"proto {proto}", "verb 4", "remap-usr1 SIGTERM"]
        if node is self._server:
            lines += [f"local {node.address}", f"lport {node.port}"]
        else:
            lines += [f"remote {self._server.address} {self._server.port}", "nobind"]
        (peer,) = self._topology.peers_of(node)
        if scenario.mode == "p2p":
            inner = (self._topology.inner_address(each) for each in (node, peer))
            lines.append(f"ifconfig {' '.join(inner)}")
        elif node is self._server:
            network = openvpn.INNER_NETWORK
            lines.append(f"server {network.network_address} {network.netmask}")
        else:
            lines.append("client")
        if scenario.keying == "tls":
            lines += [f"tls-{node.role}", *(["dh none"] if node is self._server else [])]
        elif build.series >= (2, 7):
            lines.append(openvpn.STATIC_KEY_CONSENT)
        # Any cipher in the user's lists may be an old one that needs OpenSSL's legacy provider.
        named = [name for line in own for name in line.split()[-1].split(":")]
        if build.has_legacy_provider and any(
            map(ciphers.needs_legacy_provider, [scenario.cipher, *named])
        ):
            lines.append("providers legacy default")
        if build.has_dco and scenario.dco == "off":
            lines.append("disable-dco")
        return [*lines, *own]

    def _spawn(self, node: Node, secret_files: dict[str, bytes]) -> None:
        """Writes the node's config and its secret files, which are given by directive, and starts
        its OpenVPN."""

        def file(name: str, data: bytes) -> str:
            return self.enter_context(confinement.openvpn_file(node.machine, name, data))

        named = [f"{name} {file(name, data)}" for name, data in secret_files.items()]
        self._configs[node] = "\n".join([*self._lines(node), *named, ""])
        config = file(f"{node.id}.conf", self._configs[node].encode())
        self.processes.add(
            node, node.machine.spawn([node.openvpn_program, "--config", config], node.netns)
        )

    def start(self) -> None:
        secret_files = keys.for_tunnel(self._scenario.keying)
        self._spawn(self._server, secret_files["server"])
        log = self.processes.by_node[self._server].output.stdout
        self.processes.wait_for(
            lambda: openvpn_log.LISTENING.search(log), "The server did not start"
        )
        self._spawn(self._client, secret_files["client"])

    def verify(self) -> Observed:
        """Waits until a ping has come back through the tunnel, and returns what the client runs."""
        self.processes.wait_for(
            lambda: all(
                openvpn_log.observe(self.processes.log(node)) for node in self.processes.by_node
            ),
            "The two ends did not connect",
        )
        now_ns, seconds = self._client.machine.now_ns(), self.processes.startup_timeout_seconds
        echoes = Echoes(now_ns, seconds, _EVERY_SECONDS, replies=1, payload_bytes=PAYLOAD_BYTES)
        with self.start_echoes(self._client, echoes) as probe:
            self.processes.wait_for(lambda: echo.answers(probe.stdout), "No packet came back")
        client, server = (
            openvpn_log.observe(self.processes.log(node)) for node in self._topology.nodes
        )
        assert client and server
        if self._scenario.dco == "on" and server.data_path != "dco":
            raise MeasurementFailed(
                f"The server did not offload:{self.processes.log_excerpt(self._server)}"
            )
        return client

    def entrance(self, node: Node) -> Entrance:
        return Entrance(node.netns, _DEVICE, self._topology.inner_address(node))

    def work_at(self, node: Node) -> TunnelWork:
        return TunnelWork((self.processes.pid(node),), (node.cores.tunnel,))

    def describe(self, node: Node) -> End:
        return self._surveys[node].end

    def files(self) -> dict[str, str]:
        return super().files() | {f"{node.id}.conf": text for node, text in self._configs.items()}
