"""Writes the configs and secret keys of one OpenVPN tunnel to its machines' tmpfs.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
node's survey has its OpenVPN build and the environment to run it in. A visitor is a client that
only logs in. The auth hook is the lab's stand-in for a server's auth script: it admits everyone,
after the delay that a file holds.
"""

import math
from collections.abc import Mapping
from contextlib import ExitStack

from lab.errors import Unsupported
from lab.machines import confinement, memory
from lab.machines.machine import SUPERVISOR, WORKSPACE
from lab.programs import keys, logins, openvpn
from lab.programs.certificates import Authority
from lab.programs.logins import Visitors
from lab.topology.nodes import Node, Topology
from lab.tunnels.survey import OpenVpnSurvey
from scenarios.scenario import Scenario

DEVICE = "tun0"

_FEWEST_VISITORS, _MOST_VISITORS = 16, 1000
_BYTES_PER_VISITOR = 3 << 20
_MOST_CONNECTED = 4000  # the value for max-clients, whose default is 1,024


class OpenVpnFiles(ExitStack):
    def __init__(
        self, scenario: Scenario, topology: Topology, surveys: Mapping[Node, OpenVpnSurvey]
    ) -> None:
        super().__init__()
        self._scenario, self._topology, self._surveys = scenario, topology, surveys
        self._authority = Authority(scenario.certificate)
        self._static = keys.for_tunnel("static")["server"] if scenario.keying == "static" else None
        self._shared: dict[tuple[object, str, bytes], str] = {}
        self._delay_files: dict[Node, str] = {}
        self.configs: dict[Node, str] = {}
        self.pid_files: dict[Node, str] = {}

    def _file(self, node: Node, name: str, data: bytes = b"") -> str:
        return self.enter_context(confinement.openvpn_file(node.machine, name, data))

    def _shared_file(self, node: Node, name: str, data: bytes) -> str:
        """Returns the path of a file with these contents, written once for each machine."""
        if (identity := (node.machine, name, data)) not in self._shared:
            self._shared[identity] = self._file(node, name, data)
        return self._shared[identity]

    def _lines(self, node: Node, name: str, server: Node, device: str) -> list[str]:
        """Returns the base config of the peer called `name`, and writes the keys that it needs."""
        topology = self._topology
        client = node if node.role == "client" else topology.clients[0]
        secret_files = self._static or self._authority.files_for(name, node.role)
        return openvpn.config(
            self._scenario,
            node.role,
            self._surveys[node].build,
            addresses={each.role: each.address for each in (client, server)},
            inner_addresses={each.role: topology.inner_address(each) for each in (client, server)},
            port=server.port,
            device=device,
            keys={kind: self._shared_file(node, kind, data) for kind, data in secret_files.items()},
        )

    def write_config(self, node: Node, device: str) -> str:
        """Writes the node's config and keys to its machine, and returns the config's path."""
        server = node if node.role == "server" else self._topology.server_of(node)
        lines = self._lines(node, node.id, server, device)
        # OpenVPN runs in the machine's own namespace there, whose addresses and routes must not
        # change.
        if node.on_real_link:
            lines += ["ifconfig-noexec", "route-noexec"]
        if node is server and self._scenario.mode == "server":
            lines += self._server_mode_lines(node)
        # In a storm the clients must outlive their server's restart, and come back at once.
        if node is not server and self._scenario.storm == "on":
            lines += ["persist-tun", "connect-retry 1"]
        else:
            lines.append("remap-usr1 SIGTERM")  # a restart would hide a fault, so it is fatal
        self.pid_files[node] = self._file(node, f"{node.id}.pid")
        self.configs[node] = "\n".join([*lines, f"writepid {self.pid_files[node]}", ""])
        return self._file(node, f"{node.id}.conf", self.configs[node].encode())

    def _server_mode_lines(self, server: Node) -> list[str]:
        """Returns the directives for `mode=server`: fixed client addresses and the auth hook."""
        topology, scenario = self._topology, self._scenario
        pool = "".join(f"{c.id},{topology.inner_address(c)}\n" for c in topology.peers_of(server))
        lines = [f"ifconfig-pool-persist {self._file(server, 'pool', pool.encode())} 0"]
        lines.append(f"max-clients {_MOST_CONNECTED}")
        if not scenario.login_delay_ms:
            return lines
        build = self._surveys[server].build
        if scenario.login_hook == "deferred" and build.series < (2, 6):
            raise Unsupported(
                f"OpenVPN {build.version} cannot defer an auth script. Use 2.6 or later, or "
                "--login-hook blocking."
            )
        self._delay_files[server] = self._file(server, "delay")
        hook = f"{SUPERVISOR} hook {scenario.login_hook} {self._delay_files[server]}"
        lines += ["script-security 2", f"tmp-dir {WORKSPACE}", "auth-user-pass-optional"]
        return [*lines, f'auth-user-pass-verify "{hook}" via-file']

    def delay_logins(self) -> None:
        """Turns on the delay of the simulated auth script, which has had none until now."""
        for server, path in self._delay_files.items():
            server.machine.put(path, b"%d" % (self._scenario.login_delay_ms * 1e6))

    def visitors(self) -> Visitors | None:
        """Writes the configs of the clients that only log in, or returns None if there are none.

        The configs are reused. A login ends the earlier session with the same name, as a real
        user's next login does.

        There are as many as can be logging in at once, if each takes as long as is allowed.
        """
        if not (rate := self._scenario.logins_per_second):
            return None
        node, servers = self._topology.clients[0], self._topology.servers
        at_once = math.ceil(rate * (logins.GIVE_UP_SECONDS + self._scenario.login_delay_ms / 1000))
        count = min(max(at_once, _FEWEST_VISITORS), _MOST_VISITORS)
        memory.require(node.machine, count * _BYTES_PER_VISITOR, f"{rate:g} logins a second")
        configs = []
        for number in range(count):
            name, server = f"visitor-{number + 1}", servers[number % len(servers)]
            lines = [*self._lines(node, name, server, "null"), "ifconfig-noexec", "route-noexec"]
            configs.append(self._file(node, f"{name}.conf", "\n".join([*lines, ""]).encode()))
        cores = {
            each.cores.traffic for each in self._topology.clients if each.machine is node.machine
        }
        env, port = self._surveys[node].env, logins.first_port(self._scenario.proto)
        return Visitors(
            node.machine, node.link_netns, sorted(cores), node.openvpn_program, configs, env, port
        )
