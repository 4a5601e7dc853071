"""iperf3 traffic through a tunnel, which can be paused while another tunnel is measured."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from lab.errors import MeasurementFailed, quote
from lab.local import Command
from lab.machines import counters, ports
from lab.machines.channel import wait_until
from lab.machines.machine import Process
from lab.programs import iperf3
from lab.programs.openvpn import INNER_ADDRESS
from lab.tunnels.openvpn import DEVICE, Tunnel
from scenarios.scenario import Role, peer_of

_POLL_SECONDS = 0.005
_FLOWING_BYTES = 8192  # more than iperf3's greeting
_END_SECONDS = 5


@dataclass
class Flow:
    name: str
    source: Role
    sender: Process
    receiver: Process


class Traffic(ExitStack):
    """Each direction has an iperf3 pair of its own, whose client sends."""

    def __init__(self, tunnel: Tunnel, lifetime_seconds: float) -> None:
        super().__init__()
        self.tunnel = tunnel
        self.flows: list[Flow] = []
        self._lifetime = lifetime_seconds + 60 * tunnel.timeout_scale
        self._processes: dict[str, Process] = {}
        self._halted = False

    def start(self) -> None:
        for source in self.tunnel.scenario.senders():
            self._start_flow(source)

    def _start_flow(self, source: Role) -> None:
        scenario, sink = self.tunnel.scenario, peer_of(source)
        name, address = "up" if source == "client" else "down", INNER_ADDRESS[sink]
        receiver = self._spawn(
            f"{name}-receiver", sink, iperf3.receiver(address, iperf3.PORT, self._lifetime)
        )
        self._poll(
            lambda: iperf3.PORT in ports.listening(receiver), "iperf3 hangs: it did not listen"
        )
        before = self._received(receiver)
        # A UDP flood takes all the CPU that it is given, so it gets only what OpenVPN leaves.
        sender = self._spawn(
            f"{name}-sender",
            source,
            iperf3.sender(scenario, address, iperf3.PORT, self._lifetime),
            nice=19 if scenario.traffic == "udp" else 0,
        )
        self.flows.append(Flow(name, source, sender, receiver))
        self._poll(
            lambda: self._received(receiver) > before + _FLOWING_BYTES,
            "iperf3 hangs: no traffic came through the tun device",
        )

    def _spawn(self, name: str, role: Role, command: Command, nice: int = 0) -> Process:
        end = self.tunnel.ends[role]
        # Otherwise every pause would send TCP back to slow start.
        end.machine.put("/proc/sys/net/ipv4/tcp_slow_start_after_idle", b"0", netns=end.netns)
        process = end.machine.spawn(command, end.netns, [end.cores.iperf3], nice=nice)
        self._processes[name] = self.enter_context(process)
        return process

    def _received(self, receiver: Process) -> int:
        devices = counters.parse_devices(receiver.machine.text(f"/proc/{receiver.pid}/net/dev"))
        return devices[DEVICE].rx_bytes if DEVICE in devices else 0

    def _poll(self, happened: Callable[[], bool], problem: str) -> None:
        deadline = time.monotonic() + self.tunnel.patience * self.tunnel.timeout_scale
        while not happened():
            wait_until(lambda: self.broken, _POLL_SECONDS * self.tunnel.timeout_scale)
            self.check()
            if time.monotonic() > deadline:
                raise self.failure(problem)

    def halt(self) -> None:
        self._halted = True
        self._signal_senders(signal.SIGSTOP)

    def drain(self) -> None:
        """After `halt`, waits for what was queued, so that it disturbs no other tunnel."""
        scenario = self.tunnel.scenario
        quiet = 0.008 * self.tunnel.timeout_scale**0.5 + 2.5e-3 * scenario.link_delay_ms
        seen = [-1]

        def drained() -> bool:
            time.sleep(quiet)
            seen.append(sum(self._received(flow.receiver) for flow in self.flows))
            return seen[-1] == seen[-2]

        self._poll(drained, "The tunnel did not drain")

    def resume(self) -> None:
        self._halted = False
        self._signal_senders(signal.SIGCONT)

    def _signal_senders(self, number: int) -> None:
        for flow in self.flows:
            flow.sender.signal(number)

    def finish(self) -> dict[Role, iperf3.Report]:
        """Ends the traffic, and returns the report of each end that received."""
        self.check()
        # A stopped sender cannot race the receiver to end the test.
        self.halt()
        reports = {}
        for flow in self.flows:
            for process in (flow.receiver, flow.sender):
                process.signal(signal.SIGINT)
                if process is flow.sender:
                    process.signal(signal.SIGCONT)
                if not process.wait(_END_SECONDS) and process is flow.receiver:
                    raise MeasurementFailed("iperf3 hangs: it did not end when it was told to.")
            report = iperf3.parse_report(flow.receiver.stdout)
            if report.error:
                raise MeasurementFailed(f"iperf3's receiver failed:{_words(flow.receiver)}")
            reports[peer_of(flow.source)] = report
        return reports

    @property
    def broken(self) -> bool:
        return self.tunnel.broken or any(process.ended for process in self._processes.values())

    def check(self) -> None:
        self.tunnel.check()
        if ended := [(name, p) for name, p in self._processes.items() if p.ended]:
            fates = "".join(f"\nThe {name} {p.fate()}:{_words(p)}" for name, p in ended)
            raise MeasurementFailed(f"iperf3 ended before the measurement did.{fates}")

    def hung(self) -> bool:
        stopped = (p.machine.is_stopped(p.pid) for p in self._processes.values())
        return bool(self.tunnel.hung()) or any(stopped)

    def failure(self, problem: str) -> MeasurementFailed:
        self.check()
        for name, process in self._processes.items():
            by_us = self._halted and name.endswith("sender")
            if not by_us and process.machine.is_stopped(process.pid):
                problem += f": iperf3's {name} hangs, stopped by a signal"
        return self.tunnel.failure(problem)

    def files(self) -> dict[str, str]:
        return {
            f"iperf3-{name}.{kind}": text
            for name, process in self._processes.items()
            for kind, text in (("json", process.stdout), ("log", process.stderr))
            if text
        }


def _words(process: Process) -> str:
    error = iperf3.parse_report(process.stdout).error or "it was interrupted"
    return quote(f"{process.stderr}\n{error}", 4)
