"""A VPN gateway as an administrator would type it, with one client and one host behind it.

It shares nothing with the lab's own tunnels but the keys and the supervisor, which ends it all.
"""

import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from analysis.formats.causes import Cause
from analysis.formats.process_profile import ProcessProfile
from lab.commands.profile import find_servers, profile_servers
from lab.errors import MeasurementFailed, quote
from lab.machines import cpus
from lab.machines.channel import wait_until
from lab.machines.machine import SUPERVISOR, WORKSPACE, Machine, Process
from lab.measuring.running_server import RunningServer
from lab.programs import keys
from lab.programs.ip import run_ip
from scenarios.scenario import Role

LAN_HOST = "198.18.1.2"
_CONFIGS = {
    "server": "dev tun0\nserver 198.19.0.0 255.255.255.0\ntopology subnet\ndh none\nduplicate-cn\n"
    'push "route 198.18.1.0 255.255.255.0"\nscript-security 2\nverb 3\nkeepalive 5 60',
    "client": "dev tun0\nclient\nremote 198.18.0.1\nnobind\nverb 3",
}
_NAT = """table ip nat {
    chain out { type nat hook postrouting priority 100; oifname "lan" masquerade; }
}"""
_LONGEST_SECONDS = 4000


class Gateway(ExitStack):
    """`machine` runs it in a PID namespace, as a container does. `observer` is outside that."""

    def __init__(self, machine: Machine, observer: Machine, link_mtu: int = 1500) -> None:
        super().__init__()
        self.machine, self.observer = machine, observer
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.spaces = {n: self.enter_context(machine.netns()) for n in ("server", "client", "lan")}
        cores = cpus.usable_cores(machine)
        self.server_core, self.other_core = cores[0], cores[-1]
        self.lines: dict[Role, list[str]] = {"server": [], "client": []}
        self.server_env: Mapping[str, str] = {}
        self.program = "openvpn"
        self.processes: dict[Role, Process] = {}
        self._running = self.enter_context(ExitStack())
        self._wire(link_mtu)
        for role, files in keys.for_tunnel("tls").items():
            for name, data in files.items():
                path = self.enter_context(machine.scratch_file(name, data, folder=WORKSPACE))
                self.lines[role].append(f"{name} {path}")

    def _wire(self, mtu: int) -> None:
        spaces, links = self.spaces, (("wan", "client", mtu), ("lan", "lan", max(mtu, 1500)))
        pair = "link add {0} mtu {2} type veth peer name eth0 mtu {2} netns {1}"
        self.ip(
            "server",
            *(pair.format(name, spaces[peer].path, size) for name, peer, size in links),
            "address add 198.18.0.1/24 dev wan",
            "address add 198.18.1.1/24 dev lan",
            *(f"link set {device} up" for device in ("lo", "wan", "lan")),
        )
        for name, address in (("client", "198.18.0.2"), ("lan", LAN_HOST)):
            self.ip(name, f"address add {address}/24 dev eth0", "link set eth0 up")
        self.machine.put("/proc/sys/net/ipv4/ip_forward", b"1", netns=spaces["server"])
        self.nft(_NAT)

    def ip(self, space: str, *commands: str) -> None:
        run_ip(self.machine, self.spaces[space], "wire the gateway", *commands)

    def nft(self, rules: str) -> None:
        with self.machine.scratch_file("rules", rules.encode()) as path:
            self.machine.require("load the rules", ["nft", "-f", path], self.spaces["server"])

    def steer(self) -> None:
        """Makes each device receive on its owner's core, as a network card's interrupts would."""
        for space, device in (
            ("server", "wan"),
            ("server", "lan"),
            ("client", "eth0"),
            ("lan", "eth0"),
        ):
            mask = f"{1 << (self.server_core if space == 'server' else self.other_core):x}"
            self.machine.require("steer", [SUPERVISOR, "steer", device, mask], self.spaces[space])

    def config(self, role: Role) -> Path:
        return self.folder / f"{role}.conf"

    def spawn(self, space: str, command: Iterable[object], core: int | None = None) -> Process:
        """Starts a program that ends when the server is restarted."""
        words = ["timeout", str(_LONGEST_SECONDS), *map(str, command)]
        cores = [self.other_core if core is None else core]
        return self._running.enter_context(self.machine.spawn(words, self.spaces[space], cores))

    def start(self) -> None:
        """Starts both ends, or starts them again, and waits for the tunnel."""
        self._running.close()
        self._start("server", self.server_core)
        self._start("client", self.other_core)

    def _start(self, role: Role, core: int) -> None:
        self.config(role).write_text("\n".join([_CONFIGS[role], *self.lines[role], ""]))
        env = self.server_env if role == "server" else {}
        command = [self.program, "--config", str(self.config(role))]
        process = self.machine.spawn(command, self.spaces[role], [core], env)
        self.processes[role] = self._running.enter_context(process)
        deadline = time.monotonic() + 30
        # The log may go to a file, so the route shows when an end is ready.
        route = "198.19.0.0/24" if role == "server" else "198.18.1.0/24"
        while not self.machine.attempt(
            ["ip", "route", "show", route], netns=self.spaces[role]
        ).stdout:
            if wait_until(lambda: process.ended, 0.05) or time.monotonic() > deadline:
                raise MeasurementFailed(f"The {role} did not start:{quote(process.stdout)}")

    def send(self, flags: str) -> Process:
        """Starts iperf3 from the client to the host behind the gateway."""
        server = self.spawn("lan", ["iperf3", "-s", "-i", "0", "--forceflush"])
        wait_until(lambda: "listening" in server.stdout, 10)
        return self.spawn(
            "client", ["iperf3", "-c", LAN_HOST, "-i", "0", "-t", 3900, *flags.split()]
        )

    @property
    def pid(self) -> int:
        """Returns the server's PID as the machine sees it."""
        found = self.observer.require(
            "find it", ["pgrep", "-o", "-f", f"config {self.config('server')}"]
        )
        return int(found)

    def profile(self, seconds: float) -> ProcessProfile:
        servers = list(map(RunningServer, find_servers(self.observer, [self.pid])))
        return profile_servers(servers, seconds).processes[0].profile

    def _in_its_folder(self, text: str) -> str:
        return text.replace("/etc/openvpn", str(self.folder)).replace("/var/log", str(self.folder))

    def run_commands(self, cause: Cause) -> None:
        """Runs a fix's commands, except those that would change the machine's own settings."""
        for command in cause.commands:
            if "sysctl" not in command:
                self.observer.require("apply the fix", ["sh", "-c", self._in_its_folder(command)])

    def add_config_lines(self, cause: Cause) -> None:
        if "Remove any other `log`" in cause.advice:
            self.lines["server"] = [line for line in self.lines["server"] if line[:4] != "log "]
        self.lines["server"] += map(self._in_its_folder, cause.config_lines)
