"""The OpenVPN tunnel. The files named openvpn_*.py and tls_polling.py hold its parts.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
node's survey has its OpenVPN build, its description for a result, and its CPU mask, the environment
that hides AES instructions from OpenSSL.

Polling is OpenVPN's checking of its TLS session on every packet, which makes a busy tunnel slower
than a fresh one. `keep_busy` starts a trickle of packets that keeps the polling going, if the
scenario wants a busy tunnel.
"""

import re
from collections.abc import Mapping

from analysis.formats.result import End, Observed, Trial
from lab.errors import MeasurementFailed
from lab.programs import openvpn_log
from lab.topology.nodes import Node, Topology
from lab.tunnels import survey
from lab.tunnels.openvpn_crowd import OpenVpnCrowd
from lab.tunnels.openvpn_ends import OpenVpnEnds
from lab.tunnels.openvpn_files import DEVICE, OpenVpnFiles
from lab.tunnels.openvpn_processes import OpenVpnProcesses
from lab.tunnels.openvpn_storm import LoginStorm
from lab.tunnels.tls_polling import TlsPolling
from lab.tunnels.tunnel import Entrance, Tunnel, TunnelWork
from scenarios.identity import plain_digest
from scenarios.scenario import Scenario
from tracing.classification.rules import DCO_WORK
from tracing.tally import Tally

_AES_SAMPLES_THAT_DISPROVE_A_MASK = 5
_NOT_CONNECTED = "The two ends did not connect"


class OpenVpnTunnel(Tunnel):
    processes_class = OpenVpnProcesses

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__(scenario, topology)
        self._surveys = {node: survey.for_openvpn(node, scenario) for node in topology.nodes}
        self.config_files = self.enter_context(OpenVpnFiles(scenario, topology, self._surveys))
        self.ends = OpenVpnEnds(
            scenario, topology, self._surveys, self.config_files, self.processes
        )
        self.state = self._polling = self.enter_context(TlsPolling(scenario, topology, DEVICE))
        self.processes.further_checks.append(self._polling.check)
        self._crowd = OpenVpnCrowd(self.ends, self._polling) if len(topology.clients) > 1 else None
        self._storm = LoginStorm(self.ends, over_tcp=scenario.proto == "tcp")

    def start(self) -> None:
        """Starts the servers and then the clients. Only a crowd is waited for.

        On a real link, OpenVPN runs in the machine's own namespace, and its tun device is then
        moved into the node's.
        """
        self.ends.start_servers()
        if self._crowd:
            self._crowd.connect(self.progress)
            return
        (client,) = self._topology.clients
        if client.on_real_link:
            self._keep_busy()  # the handshake may end long before the device has been moved
        self.ends.spawn(client)
        self.ends.move_device_into_namespace(client)
        self._keep_busy()

    def _keep_busy(self) -> None:
        for node in self._topology.nodes:
            self._polling.keep_busy(node)

    def await_connected(self) -> None:
        """Waits until every log shows the cipher, and notes when each handshake ended, since the
        polling lasts from then."""
        if self._scenario.keying == "static":
            self.await_ready()  # there is no handshake, so only a packet proves the connection
            return
        self.verify()
        for node in self._topology.nodes:
            self._polling.note_handshake(node, self.processes.log(node))

    def await_quiet(self) -> None:
        """Waits until the handshake can no longer disturb another tunnel's measurement."""
        if self._scenario.mode != "p2p" or self._scenario.keying != "tls":
            self.await_connected()
            return
        # Two peers derive their keys only a second after the handshake. That takes 0.3 ms, which
        # disturbs nothing, so it is not waited for here.
        self.processes.wait_for_each(
            self.processes.by_node,
            lambda node: openvpn_log.KEYED.search(self.processes.log(node)),
            _NOT_CONNECTED,
        )

    def await_ready(self) -> None:
        """Waits until a ping has come back. A fresh tunnel first waits for the polling to end,
        which a ping would prolong."""
        if not self.processes.is_ready and self._scenario.keying != "static":
            self.await_connected()
            running = self.ends.running_builds.items()
            self._polling.await_first_packet({node: builds.program for node, builds in running})
        super().await_ready()

    def verify(self) -> Observed:
        """Waits until every node's log shows its cipher, and checks the logs against the scenario.
        Returns what the last server runs.

        It also finds each real OpenVPN process, which a wrapper script may have started.
        """
        processes = self.processes
        processes.wait_for_each(
            processes.by_node, lambda node: openvpn_log.observe(processes.log(node)), _NOT_CONNECTED
        )
        for node in processes.by_node.keys() - processes.real_pids.keys():
            self.ends.identify_process(node)
        seen = [self._verify_log(node) for node in self._topology.nodes]
        # In some handshakes only the client's log names the TLS group.
        group = next(filter(None, (each.key_exchange for each in seen)), None)
        return seen[-1].model_copy(update={"auth": self._scenario.auth, "key_exchange": group})

    def _verify_log(self, node: Node) -> Observed:
        """Compares the cipher, the data path and the digest in a node's log with the scenario."""
        asked, log = self._scenario, self.processes.log(node)
        path = "dco" if asked.dco == "on" else "userspace"
        seen = openvpn_log.observe(log)
        assert seen
        for what, wanted, got, same in (
            ("cipher", asked.cipher, seen.cipher, asked.cipher == seen.cipher),
            ("data path", path, seen.data_path, path == seen.data_path),
            ("digest", asked.auth, seen.auth, plain_digest(asked.auth) == plain_digest(seen.auth)),
        ):
            if not same:
                why = re.findall(r"(?im)^.*disabling data channel offload.*$", log)
                raise MeasurementFailed(
                    f"The {node.id} runs the {what} {got or 'none'}, not {wanted or 'none'}, "
                    f"so nothing was measured. {' '.join(why)}".strip()
                )
        return seen

    def entrance(self, node: Node) -> Entrance:
        address, in_userspace = self._topology.inner_address(node), self._scenario.dco == "off"
        return Entrance(node.netns, DEVICE, address, merges_datagrams=in_userspace)

    def work_at(self, node: Node) -> TunnelWork:
        kernel_work = DCO_WORK if self._scenario.dco == "on" else None
        cores = survey.cores_of_openvpn(node, self._scenario)
        return TunnelWork((self.processes.pid(node),), cores, kernel_work)

    def describe(self, node: Node) -> End:
        """Returns the node's description for a result, with the files that its process really runs
        and two facts from its log: any rekeying limit that OpenVPN set itself, and how far packets
        were reordered if it refused some as too old."""
        log, running = self.processes.log(node), self.ends.running_builds[node]
        return self._surveys[node].end.model_copy(
            update={
                "renegotiates_every_mb": openvpn_log.renegotiates_every_mb(log),
                "replay_window_passed_by": openvpn_log.replay_window_passed_by(log),
                "build": running.program,
                "crypto_build": running.crypto_library,
            }
        )

    def check_samples(self, node: Node, tally: Tally) -> None:
        """Fails if the samples caught AES instructions that a CPU mask should have hidden.

        It also notes whether the node's build has gone on polling.
        """
        if self._scenario.dco == "on":
            return  # only a guest's CPU can be masked then, and it cannot run what it lacks
        build = self.ends.running_builds[node].program
        self._polling.note_samples(node, build, tally, self.processes.log(node))
        # These are the samples in the cipher whose code has AES instructions.
        caught = tally.counts.cipher_code["aes"]
        if self._surveys[node].end.cpu_mask and caught >= _AES_SAMPLES_THAT_DISPROVE_A_MASK:
            raise MeasurementFailed(
                f"The CPU mask had no effect: {caught} samples caught the {node.id} at AES "
                "instructions. Hide them in the CPU instead, with --runner qemu."
            )

    def add_to_trial(self, trial: Trial, dropouts: Mapping[Node, str]) -> None:
        """Adds a crowd's figures. If the scenario asks for a storm, it restarts the servers now and
        measures that."""
        if self._crowd:
            trial.crowd = self._crowd.record(dropouts)
        if self._scenario.storm == "on":
            trial.storm = self._storm.measure()

    def files(self) -> dict[str, str]:
        """Returns the logs and configs to save, by file name. Of a crowd's clients, it has only the
        first and those that ended. A storm restarts the servers, so their logs from before it are
        added."""
        files, configs = super().files(), self.config_files.configs
        files |= {f"{node.id}.conf": configs[node] for node in self.processes.nodes_worth_logging()}
        logs_before_restart = self._storm.logs_before_restart.items()
        return files | {f"{node.id}-before-the-storm.log": log for node, log in logs_before_restart}


TUNNEL = OpenVpnTunnel
