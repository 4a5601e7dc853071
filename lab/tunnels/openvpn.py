"""OpenVPN: a process at each end, and the proof of what they run."""

import re
import secrets
import signal
import time
from contextlib import suppress

from analysis.formats.cautions import caution
from analysis.formats.crowd import CrowdRecord, Dropout, Storm
from analysis.formats.result import Disturbance, End, Observed
from lab.errors import MeasurementFailed, Unsupported
from lab.machines import builds, confinement, memory, ports
from lab.machines.channel import poll_until
from lab.programs import congestion, openvpn, openvpn_log
from lab.programs.ip import move_tun_device, run_ip
from lab.programs.logins import Visitors
from lab.topology.line import FragmentsDropped
from lab.topology.nodes import Node, Topology
from lab.tunnels import polling, survey
from lab.tunnels.openvpn_files import DEVICE, OpenVpnFiles
from lab.tunnels.storm import time_storm
from lab.tunnels.trickle import Trickles
from lab.tunnels.tunnel import Entrance, Subject, Tunnel
from scenarios.identity import plain_digest
from scenarios.scenario import Scenario
from tracing.classification.classify import label_of
from tracing.classification.rules import DCO_WORK
from tracing.tally import Tally

_AES_SAMPLES = 5
# More would overflow the server's socket, and each lost packet costs its client 2 s.
_CONNECTING_AT_ONCE = 16
_TOLD_EVERY_CLIENTS = 100
_END_SECONDS = 30


class OpenVpnTunnel(Tunnel):
    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        super().__init__(scenario, topology)
        self._surveys = {node: survey.for_openvpn(node, scenario) for node in topology.nodes}
        self._files = self.enter_context(OpenVpnFiles(scenario, topology, self._surveys))
        self._pids: dict[Node, int] = {}  # a wrapper script's child, if there is one
        self._last_control: dict[Node, float] = {}  # the handshake's end, on each node's calendar
        self._trickles = self.enter_context(Trickles(scenario, topology, DEVICE))
        self._builds: dict[Node, builds.Builds] = {}
        self._earlier_logs: dict[Node, str] = {}  # of a server that was started again
        self._outer_device = f"ovpnlab{secrets.token_hex(2)}"
        self._connect_seconds = 0.0
        self._empty_bytes = self._full_bytes = 0  # the servers' memory, without and with clients

    def start(self) -> None:
        self._start_servers()
        if len(self._topology.clients) > 1:
            self._start_crowd()
        else:
            if self._topology.clients[0].outside:
                self.keep_busy()  # the handshake may end long before this method does
            self._spawn(self._topology.clients[0])
            self._take_device_in(self._topology.clients[0])

    def _start_servers(self) -> None:
        for server in self._topology.servers:
            self._spawn(server)
        self._wait_for_each(
            self._topology.servers,
            lambda server: openvpn_log.LISTENING.search(self._processes[server].output.stdout),
            "The server did not start",
        )
        for server in self._topology.servers:
            # It logs that it listens just before it does, and a refused client gives up.
            process, seconds = self._processes[server], self.startup_timeout_seconds
            if self._scenario.proto == "tcp" and not ports.await_listening(
                process, server.port, seconds
            ):
                raise self.failure("The server did not listen")
            if server.outside and self._topology.link.congestion:
                self._check_process(server)  # its connections inherit the congestion control
            self._take_device_in(server)

    def _start_crowd(self) -> None:
        for server in self._topology.servers:
            self._check_process(server)
            self._keep_node_busy(server)
        self.callback(self._end_crowd)
        clients, self._empty_bytes = self._topology.clients, self._server_bytes()
        began, connecting, connected = time.monotonic(), list[Node](), 0
        while connected < len(clients):
            for client in clients[connected + len(connecting) : connected + _CONNECTING_AT_ONCE]:
                self._keep_node_busy(client)
                self._spawn(client)
                connecting.append(client)
            left = self._wait_for_any(
                connecting,
                lambda client: openvpn_log.LOGGED_IN in self._processes[client].output.stdout,
                "The clients did not connect",
            )
            for client in (each for each in connecting if each not in left):
                self._take_device_in(client)
                if (connected := connected + 1) % _TOLD_EVERY_CLIENTS == 0:
                    self.progress.note(f"{connected:,} of {len(clients):,} clients are connected")
            connecting = left
        self._connect_seconds, self._full_bytes = time.monotonic() - began, self._server_bytes()

    def _end_crowd(self) -> None:
        """Removing their devices takes the kernel a while, which would disturb the next tunnel."""
        clients = [process for node, process in self._processes.items() if node.role == "client"]
        poll_until(lambda: all(process.ended for process in clients), _END_SECONDS, 0.05)

    def _server_bytes(self) -> int:
        return sum(memory.own_bytes(n.machine, self._pid(n)) for n in self._topology.servers)

    def _device(self, node: Node) -> str:
        """In a machine's own namespace it needs a name that nothing else has."""
        if not node.outside:
            return DEVICE
        return f"{self._outer_device}{node.role[0]}{self._topology.places[node]:03}"

    def _spawn(self, node: Node) -> None:
        # The new device would announce itself in IPv6, with packets that prolong the polling.
        with suppress(Unsupported):  # a kernel without IPv6
            node.machine.put("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1", netns=node.netns)
        command = [node.openvpn, "--config", self._files.config_for(node, self._device(node))]
        env = {**self._surveys[node].env, "TZ": "UTC0"}  # for the times in its log
        cores, nice = [node.cores.tunnel], self._niceness(node)
        self._keep(node, node.machine.spawn(command, node.link_netns, cores, env, nice=nice))

    def _take_device_in(self, node: Node) -> None:
        """On a real machine the tun device gets its address only inside the private namespace,
        so the machine's own routes never change."""
        if not node.outside:
            return
        name, log = self._device(node), self._processes[node].output.stdout
        address = f"{self._topology.inner_address(node)}/{openvpn.INNER_NETWORK.prefixlen}"
        self.wait_for(lambda: f"{name} opened".encode() in log, f"The {node.id} did not connect")
        move_tun_device(node.machine, name, node.netns)
        run_ip(
            node.machine,
            node.netns,
            "set the tun device up",
            f"link set {name} name {DEVICE} mtu {self._scenario.tun_mtu}",
            f"address add {address} dev {DEVICE}",
            f"link set {DEVICE} up",
        )

    def keep_busy(self) -> None:
        for node in self._topology.nodes:
            self._keep_node_busy(node)

    def _keep_node_busy(self, node: Node) -> None:
        if self._scenario.state == "busy" and polling.may_poll(self._scenario):
            self._trickles.start(node)

    def unplanned_rest(self) -> Disturbance | None:
        for node, last_control in self._last_control.items():
            if seconds := self._trickles.rest_seconds(node, last_control):
                evidence = (
                    f"the {self._name(node)} was held up, and sent nothing for up to {seconds} s. "
                    "After such a rest the tunnel is no longer busy."
                )
                return Disturbance(kind="freeze", at_seconds=0, seconds=seconds, evidence=evidence)
        return None

    def check(self) -> None:
        super().check()
        self._trickles.check()

    def visitors(self) -> Visitors | None:
        return self._files.visitors()

    def delay_logins(self) -> None:
        self._files.delay_logins()

    def crowd_record(self, dropouts: list[Dropout]) -> CrowdRecord | None:
        if len(clients := self._topology.clients) == 1:
            return None
        return CrowdRecord(
            connect_seconds=self._connect_seconds,
            bytes_per_client=max(self._full_bytes - self._empty_bytes, 0) / len(clients),
            renegotiations=sum(openvpn_log.renegotiations(self._log(each)) for each in clients),
            dropouts=dropouts,
        )

    def storm(self) -> Storm | None:
        if self._scenario.storm == "off":
            return None
        clients = {n: p for n in self._topology.clients if not (p := self._processes[n]).ended}
        over_tcp = self._scenario.proto == "tcp"
        storm = time_storm(clients, self._restart_servers, self.server_cpu_seconds, over_tcp)
        logs = map(self._log, self._topology.servers)
        storm.rate_limited = any(map(openvpn_log.limited_handshakes, logs))
        return storm

    def _restart_servers(self) -> None:
        for server in self._topology.servers:
            self._processes[server].signal(signal.SIGKILL)
        for server in self._topology.servers:
            self._processes[server].result(_END_SECONDS)
            self._earlier_logs[server] = self._log(server)
        self._start_servers()
        for server in self._topology.servers:
            self._check_process(server)

    def await_connected(self) -> None:
        if self._scenario.keying == "static":
            self.await_ready()
        else:
            self._await_handshakes()

    def await_quiet(self) -> None:
        """Two peers derive their keys a second after the handshake, which takes 0.3 ms."""
        if self._scenario.mode != "p2p" or self._scenario.keying != "tls":
            self.await_connected()
            return
        self._wait_for_each(
            self._processes,
            lambda node: openvpn_log.KEYED.search(self._log(node)),
            "The two ends did not connect",
        )

    def _await_handshakes(self) -> None:
        self.observe()
        for node in self._processes.keys() - self._last_control.keys():
            self._last_control[node] = polling.last_control_time(node.machine, self._log(node))

    def _prepare_first_packet(self) -> None:
        """In a fresh tunnel it must wait for the end of the polling, or it would prolong that."""
        if self._scenario.keying == "static":
            return
        self._await_handshakes()
        if self._scenario.state == "fresh":
            polling.await_end(self._topology, self._last_control)

    def _check_process(self, node: Node) -> None:
        if not (pid := node.machine.text(self._files.pid_files[node])).isdecimal():
            raise self.failure(f"The {self._name(node)} wrote no PID")
        self._pids[node] = int(pid)
        if node in self._topology.leaders:
            self._builds[node] = builds.of_process(node.machine, int(pid))
        if node.outside and (algorithm := self._topology.link.congestion):
            congestion.choose_for_process(node.machine, int(pid), algorithm)
        environment = node.machine.text(f"/proc/{pid}/environ").split("\0")
        for name, value in self._surveys[node].env.items():
            if f"{name}={value}" not in environment:
                raise MeasurementFailed(
                    f"The CPU mask did not reach the {self._name(node)}: its environment lacks "
                    f"{name}={value}. If {node.openvpn} is a wrapper, let it pass."
                )

    def observe(self) -> Observed:
        self._wait_for_each(
            self._processes,
            lambda node: openvpn_log.observe(self._log(node)),
            "The two ends did not connect",
        )
        for node in self._processes.keys() - self._pids.keys():
            self._check_process(node)
        asked = self._scenario
        path = "dco" if asked.dco == "on" else "userspace"
        for node in self._topology.nodes:
            seen = openvpn_log.observe(self._log(node))
            assert seen
            for what, wanted, got, same in (
                ("cipher", asked.cipher, seen.cipher, asked.cipher == seen.cipher),
                ("data path", path, seen.data_path, path == seen.data_path),
                (
                    "digest",
                    asked.auth,
                    seen.auth,
                    plain_digest(asked.auth) == plain_digest(seen.auth),
                ),
            ):
                if not same:
                    why = re.findall(r"(?im)^.*disabling data channel offload.*$", self._log(node))
                    raise MeasurementFailed(
                        f"The {node.id} runs the {what} {got or 'none'}, not {wanted or 'none'}, "
                        f"so nothing was measured. {' '.join(why)}".strip()
                    )
        assert seen
        return seen.model_copy(update={"auth": asked.auth})

    def entrance(self, node: Node) -> Entrance:
        return Entrance(node.netns, DEVICE, self._topology.inner_address(node))

    def subject(self, node: Node) -> Subject:
        kernel_work = DCO_WORK if self._scenario.dco == "on" else None
        return Subject(
            (self._pid(node),), survey.cores_of_openvpn(node, self._scenario), kernel_work
        )

    def _describe(self, node: Node) -> End:
        limit = openvpn_log.renegotiates_every_mb(self._log(node))
        return self._surveys[node].end.model_copy(
            update={
                "renegotiates_every_mb": limit,
                "replay_window_passed_by": openvpn_log.replay_window_passed_by(self._log(node)),
                "build": self._builds[node].program,
                "crypto_build": self._builds[node].crypto_library,
            }
        )

    def rest(self) -> None:
        if self._scenario.keying != "static":
            times = {node: node.machine.calendar_seconds() for node in self._processes}
            polling.await_end(self._topology, times)

    def needs_rest(self, tally: Tally) -> bool:
        """The polling of TLS, once begun, goes on at every packet."""
        if self._scenario.state == "busy":
            return False
        ticks = (
            n for (_, frames), n in tally.stacks.items() if label_of(frames) == "control-channel"
        )
        return sum(ticks) > 0.01 * tally.stacks.total()

    def check_samples(self, node: Node, tally: Tally) -> None:
        """The last word on a CPU mask: which instructions the samples caught."""
        super().check_samples(node, tally)
        if self._scenario.dco == "on":
            return  # only a guest's CPU can be masked then, and it cannot run what it lacks
        caught = tally.counts.cipher_code["aes"]
        if self._surveys[node].end.cpu_mask and caught >= _AES_SAMPLES:
            raise MeasurementFailed(
                f"The CPU mask had no effect: {caught} samples caught the {node.id} at AES "
                "instructions. Hide them in the CPU instead, with --runner qemu."
            )

    def files(self) -> dict[str, str]:
        files = super().files()
        files |= {f"{node.id}.conf": self._files.configs[node] for node in self._notable()}
        return files | {
            f"{n.id}-before-the-storm.log": log for n, log in self._earlier_logs.items()
        }

    def failure(self, problem: str) -> MeasurementFailed:
        limits = (openvpn_log.renegotiates_every_mb(self._log(node)) for node in self._processes)
        failure, limit = super().failure(problem), next(filter(None, limits), None)
        if self._ready and limit and not isinstance(failure, FragmentsDropped):
            return MeasurementFailed(f"{failure}\n{caution('renegotiation', megabytes=limit)}")
        return failure

    def _explain(self, node: Node) -> str:
        return openvpn_log.explain(self._log(node)) + confinement.refusals(node.machine, "openvpn")

    def _pid(self, node: Node) -> int:
        return self._pids.get(node, self._processes[node].pid)


TUNNEL = OpenVpnTunnel
