"""A Tunnel: two OpenVPN processes on a pair of endpoints, and the proof of what they run."""

import re
import secrets
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

from analysis.formats.result import Observed
from lab.errors import MeasurementFailed
from lab.machines.channel import wait_until
from lab.machines.machine import Process
from lab.programs import echo, keys, openvpn, openvpn_log
from lab.topology import link
from lab.topology.nodes import Ends
from lab.tunnels.survey import survey
from scenarios.scenario import ROLES, Role, Scenario, peer_of

DEVICE = "tun0"

_START_SECONDS = 15
# OpenVPN polls its TLS session on every packet until 2 s after the last control packet
# (TLS_MULTI_HORIZON), which costs it a tenth of its time. A data packet that waits to be sent
# during a poll counts as one too, so under load the polling never ends (docs/method.md).
_SETTLE_SECONDS = 2.0


class Tunnel(ExitStack):
    """`launch` returns at once, so that several can start together; `await_ready` then waits."""

    def __init__(self, scenario: Scenario, ends: Ends) -> None:
        super().__init__()
        self.scenario = scenario
        self.ends = ends
        self.surveys = {role: survey(ends[role], scenario, role) for role in ROLES}
        self.processes: dict[Role, Process] = {}
        self.pids: dict[Role, int] = {}  # a wrapper script's child, if there is one
        self._configs: dict[Role, str] = {}
        self._pid_files: dict[Role, str] = {}
        self._first_echo: Process | None = None
        self._up_by_ns = 0
        self._outer_device = f"ovpnlab{secrets.token_hex(3)}"
        self.timeout_scale = max(end.machine.timeout_scale for end in ends.values())
        # Each lost packet of a handshake costs a doubling time-out.
        self.patience = _START_SECONDS + 3 * scenario.link_loss_percent
        self.patience += scenario.link_delay_ms / 50

    def launch(self) -> None:
        material = keys.for_tunnel(self.scenario.keying)
        self._start("server", material["server"])
        log = self.processes["server"].output.stdout
        self.wait_for(lambda: openvpn_log.LISTENING.search(log), "The server did not start")
        self._take_device_in("server")
        self._start("client", material["client"])
        self._take_device_in("client")
        self._first_echo = self.enter_context(
            self._echo(self.patience * self.timeout_scale, 0.05, 1)
        )

    def _start(self, role: Role, material: dict[str, bytes]) -> None:
        end, found = self.ends[role], self.surveys[role]

        def file(name: str, data: bytes = b"") -> str:
            return self.enter_context(end.machine.scratch_file(name, data))

        self._pid_files[role] = file("pid")
        lines = openvpn.config(
            self.scenario,
            role,
            found.build,
            addresses={role: self.ends[role].address for role in ROLES},
            port=self.ends["server"].port,
            device=self._outer_device if end.outside else DEVICE,
            keys={name: file(name, data) for name, data in material.items()},
        )
        lines += ["ifconfig-noexec", "route-noexec"] * end.outside
        self._configs[role] = "\n".join([*lines, f"writepid {self._pid_files[role]}", ""])
        command = [end.openvpn, "--config", file(f"{role}.conf", self._configs[role].encode())]
        self.processes[role] = self.enter_context(
            end.machine.spawn(
                command, None if end.outside else end.netns, [end.cores.openvpn], found.env
            )
        )

    def _take_device_in(self, role: Role) -> None:
        """On a real machine the tun device gets its address only inside the private namespace,
        so the machine's own routes never change."""
        end, name = self.ends[role], self._outer_device
        if not end.outside:
            return
        self.wait_for(lambda: f"{name} opened" in self.log(role), f"The {role} did not connect")
        link.run_ip(
            end.machine, None, "move the tun device", f"link set {name} netns {end.netns.path}"
        )
        own, peer = (openvpn.INNER_ADDRESS[r] for r in (role, peer_of(role)))
        link.run_ip(
            end.machine,
            end.netns,
            "set the tun device up",
            f"link set {name} name {DEVICE} mtu {self.scenario.tun_mtu}",
            f"address add {own} peer {peer} dev {DEVICE}",
            f"link set {DEVICE} up",
        )

    def _echo(self, seconds: float, every_seconds: float, replies: int) -> Process:
        end = self.ends["client"]
        return echo.start(
            end.machine,
            end.netns,
            openvpn.INNER_ADDRESS["server"],
            start_ns=end.machine.now_ns(),
            seconds=seconds,
            every_seconds=every_seconds,
            replies=replies,
        )

    def await_ready(self) -> Observed:
        """Ready means that a packet came back through the tunnel; a log line can come sooner."""
        if self.pids:
            return self.observed()
        first = self._first_echo
        assert first
        problem = "No packet came back through the tunnel"
        self.wait_for(lambda: echo.answered_ns(first.stdout), problem)
        self.wait_for(
            lambda: all(openvpn_log.observe(self.log(role)) for role in ROLES),
            "OpenVPN did not log which cipher it runs",
        )
        # The handshake's last packets can follow the first answer by a second.
        self._up_by_ns = min(
            self.ends["client"].machine.now_ns(), echo.answered_ns(first.stdout)[0][1] + 10**9
        )
        for role in ROLES:
            self._check_process(role)
        return self.observed()

    def _check_process(self, role: Role) -> None:
        machine = self.ends[role].machine
        if not (pid := machine.text(self._pid_files[role])).isdecimal():
            raise self.failure(f"The {role}'s OpenVPN wrote no PID")
        self.pids[role] = int(pid)
        environment = machine.text(f"/proc/{pid}/environ").split("\0")
        for name, value in self.surveys[role].env.items():
            if f"{name}={value}" not in environment:
                raise MeasurementFailed(
                    f"The CPU mask did not reach the {role}'s OpenVPN: its environment lacks "
                    f"{name}={value}. If {self.ends[role].openvpn} is a wrapper, let it pass."
                )

    def observed(self) -> Observed:
        """What both ends run, which must be what was asked for."""
        asked = self.scenario
        path = "dco" if asked.dco == "on" else "userspace"
        for role in ROLES:
            seen = openvpn_log.observe(self.log(role))
            assert seen
            for what, wanted, got, same in (
                ("cipher", asked.cipher, seen.cipher, asked.cipher == seen.cipher),
                ("data path", path, seen.data_path, path == seen.data_path),
                ("digest", asked.auth, seen.auth, openvpn_log.same_digest(asked.auth, seen.auth)),
            ):
                if not same:
                    why = re.findall(r"(?im)^.*disabling data channel offload.*$", self.log(role))
                    raise MeasurementFailed(
                        f"The {role} runs the {what} {got or 'none'}, not {wanted or 'none'}, so "
                        f"nothing was measured. {' '.join(why)}".strip()
                    )
        assert seen
        return seen.model_copy(update={"auth": asked.auth})

    def settle(self, anew: bool = False) -> None:
        """Waits out the polling of TLS after the handshake; or `anew`, after traffic."""
        if self.scenario.keying == "static":
            return
        machine = self.ends["client"].machine
        since_ns = machine.now_ns() if anew else self._up_by_ns
        while (left := _SETTLE_SECONDS - (machine.now_ns() - since_ns) / 1e9) > 0:
            time.sleep(min(left, _SETTLE_SECONDS))

    def idle_round_trip_ms(self) -> float:
        with self._echo(self.patience, 0.003, 9) as process:
            self.wait_for(lambda: process.ended, "The tunnel stopped answering", self.patience + 2)
            if not (times := echo.round_trips_ms(process.stdout)):
                raise self.failure("The tunnel stopped answering")
        return statistics.median(times)

    def log(self, role: Role) -> str:
        process = self.processes.get(role)
        return process.stdout + process.stderr if process else ""

    def files(self) -> dict[str, str]:
        return {
            f"{role}.{kind}": text
            for role, config in self._configs.items()
            for kind, text in (("conf", config), ("log", self.log(role)))
        }

    @property
    def broken(self) -> bool:
        return any(process.ended for process in self.processes.values())

    def check(self) -> None:
        for end in self.ends.values():
            end.machine.check()
        # The end that was killed is the cause; the other only noticed.
        for role, process in sorted(self.processes.items(), key=lambda p: p[1].output.code or 0):
            if process.ended:
                raise MeasurementFailed(
                    f"The {role}'s OpenVPN {process.fate()}. Its log says:"
                    f"{openvpn_log.explain(self.log(role))}"
                )

    def wait_for(
        self, happened: Callable[[], object], problem: str, seconds: float | None = None
    ) -> None:
        seconds = (seconds or self.patience) * self.timeout_scale
        in_time = wait_until(lambda: self.broken or happened(), seconds)
        self.check()
        if not in_time:
            raise self.failure(f"{problem} within {seconds:.0f} s")

    def hung(self) -> list[Role]:
        return [
            role
            for role, process in self.processes.items()
            if process.machine.is_stopped(self.pids.get(role, process.pid))
        ]

    def failure(self, problem: str) -> MeasurementFailed:
        self.check()
        for role in self.hung():
            problem += f": the {role}'s OpenVPN hangs, stopped by a signal"
        logs = "".join(
            f"\nThe {role}'s log says:{openvpn_log.explain(self.log(role)) or ' nothing.'}"
            for role in self.processes
        )
        return MeasurementFailed(f"{problem}.{logs}")
