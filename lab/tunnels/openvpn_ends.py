"""Starts the OpenVPN process at each node, and checks that it runs as the lab set it up.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
node is on a real link if it uses its machine's own interface, and not one that the lab made. Its
OpenVPN then runs outside the node's namespace. A node's survey has its OpenVPN build and its CPU
mask, the environment that hides AES instructions from OpenSSL.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress

from lab.errors import MeasurementFailed, Unsupported
from lab.machines import builds, counters, ports
from lab.programs import congestion, openvpn, openvpn_log
from lab.programs.ip import move_tun_device, run_ip
from lab.topology.crowd import niceness_of
from lab.topology.nodes import Node, Topology
from lab.tunnels.openvpn_files import DEVICE, OpenVpnFiles
from lab.tunnels.processes import TunnelProcesses
from lab.tunnels.survey import OpenVpnSurvey
from scenarios.scenario import Scenario


class OpenVpnEnds:
    def __init__(
        self,
        scenario: Scenario,
        topology: Topology,
        surveys: Mapping[Node, OpenVpnSurvey],
        files: OpenVpnFiles,
        processes: TunnelProcesses,
    ) -> None:
        self._scenario, self._surveys, self._files = scenario, surveys, files
        self.topology, self.processes = topology, processes
        self.running_builds: dict[Node, builds.RunningBuilds] = {}  # only for topology.first_nodes
        self._device_prefix = f"ovpnlab{secrets.token_hex(2)}"

    def start_servers(self) -> None:
        """Starts all servers, and waits until they listen."""
        processes = self.processes
        for server in self.topology.servers:
            self.spawn(server)
        processes.wait_for_each(
            self.topology.servers,
            lambda server: openvpn_log.LISTENING.search(processes.by_node[server].output.stdout),
            "The server did not start",
        )
        for server in self.topology.servers:
            # A server logs that it listens just before it does, and a refused client gives up.
            process, seconds = processes.by_node[server], processes.startup_timeout_seconds
            if self._scenario.proto == "tcp" and not ports.await_listening(
                process, server.port, seconds
            ):
                raise processes.failure("The server did not listen")
            if server.on_real_link and self.topology.link.congestion:
                self.identify_process(server)  # its connections inherit the congestion control
            self.move_device_into_namespace(server)

    def _device(self, node: Node) -> str:
        """Returns the tun device's first name, which must be unique in a machine's namespace."""
        if not node.on_real_link:
            return DEVICE
        return f"{self._device_prefix}{node.role[0]}{self.topology.index_in_role[node]:03}"

    def spawn(self, node: Node) -> None:
        """Writes the node's config and starts its OpenVPN, pinned to the node's tunnel cores."""
        # The new device would announce itself in IPv6, with packets that keep the tunnel busy.
        with suppress(Unsupported):  # the kernel may have no IPv6
            node.machine.put("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1", netns=node.netns)
        survey, config = self._surveys[node], self._files.write_config(node, self._device(node))
        command = [survey.build.program, "--config", config]
        env = {**survey.env, "TZ": "UTC0"}  # the lab reads the times in the log as UTC
        cores, nice = node.cores.of_tunnel, niceness_of(node, self.topology, self._scenario)
        self.processes.add(
            node, node.machine.spawn(command, node.link_netns, cores, env, nice=nice)
        )

    def move_device_into_namespace(self, node: Node) -> None:
        """Moves the tun device to the node's private namespace, if OpenVPN runs outside that.

        The device gets its address only there, so the machine's own routes never change.
        """
        if not node.on_real_link:
            return
        name, log = self._device(node), self.processes.by_node[node].output.stdout
        address = f"{self.topology.inner_address(node)}/{openvpn.INNER_NETWORK.prefixlen}"
        self.processes.wait_for(
            lambda: f"{name} opened".encode() in log, f"The {node.id} did not connect"
        )
        move_tun_device(node.machine, name, node.netns)
        run_ip(
            node.machine,
            node.netns,
            "set the tun device up",
            f"link set {name} name {DEVICE} mtu {self._scenario.tun_mtu}",
            f"address add {address} dev {DEVICE}",
            f"link set {DEVICE} up",
        )

    def identify_process(self, node: Node) -> None:
        """Finds the real OpenVPN by its PID file, since a wrapper script may have started it.

        It records which files that process runs, sets its congestion control on a real link, and
        checks that the CPU mask reached it.
        """
        name, survey = self.processes.name(node), self._surveys[node]
        if not (pid := node.machine.text(self._files.pid_files[node])).isdecimal():
            raise self.processes.failure(f"The {name} wrote no PID")
        self.processes.real_pids[node] = int(pid)
        if node in self.topology.first_nodes:
            self.running_builds[node] = builds.of_process(node.machine, int(pid))
        if node.on_real_link and (algorithm := self.topology.link.congestion):
            congestion.choose_for_process(node.machine, int(pid), algorithm)
        environment = node.machine.text(f"/proc/{pid}/environ").split("\0")
        for variable, value in survey.env.items():
            if f"{variable}={value}" not in environment:
                raise MeasurementFailed(
                    f"The CPU mask did not reach the {name}: its environment lacks "
                    f"{variable}={value}. If {survey.build.program} is a wrapper, let it pass."
                )

    def server_cpu_seconds(self) -> float:
        """Returns the CPU time that all server processes have used so far."""
        return sum(
            counters.cpu_seconds_of(server.machine, self.processes.pid(server))
            for server in self.topology.servers
        )
