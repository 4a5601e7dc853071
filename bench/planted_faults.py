"""The faults that are planted in a hand-made gateway, in at least two forms for each cause."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats.causes import Cause, CauseCode
from bench.hand_made_gateway import Gateway
from lab.machines.machine import Machine

_UP, _DOWN = "-u -l 1200 -b 60M", "-u -l 1200 -b 60M -R"
_TCP_UP, _TCP_DOWN = "-b 60M -l 16K", "-b 60M -l 16K -R"
_FLOOD = "-u -l 1200 -b 0 -R"
_NO_AES = "~0x200000200000000:~0x60000000000"
# With large packets, the cipher is most of the cost. They go from the server to the client.
_JUMBO = "tun-mtu 8800", "mssfix 0"
_JUMBO_TRAFFIC = "-u -l 8000 -R -b"

Step = Callable[[Gateway], object]


def _nothing(_gateway: Gateway) -> None:
    """This fault needs no such step."""


@dataclass(frozen=True)
class Fault:
    code: CauseCode
    form: str
    traffic: str  # These are iperf3's flags. If they end in -b, the rate is just too much.
    server_lines: tuple[str, ...] = ()
    client_lines: tuple[str, ...] = ()
    link_mtu: int = 1500
    before_start: Step = _nothing
    once_running: Step = _nothing  # It runs again after a restart.
    is_fixed_by_config: bool = True  # Otherwise the fix's commands suffice, with no restart.


def _rules(hook: str, count: int) -> Step:
    rules = (f"ip saddr 203.0.113.{n % 250} udp dport {n + 1} drop" for n in range(count))
    chain = "\n".join([f"type filter hook {hook} priority 0;", *rules])
    return lambda gateway: gateway.nft(f"table inet office {{\nchain {hook} {{\n{chain}\n}}\n}}")


def _hogs(count: int) -> Step:
    spin = ["sh", "-c", "while :; do :; done"]
    return lambda gateway: [gateway.spawn("lan", spin, gateway.server_core) for _ in range(count)]


def _quota(share: float, on_parent: bool) -> Step:
    """Puts the server into a control group that is made for it, and removed afterwards."""

    def plant(gateway: Gateway) -> None:
        old = Path("/sys/fs/cgroup/cpu")
        parent = (old if old.is_dir() else old.parent) / f"ovpnlab-{gateway.folder.name}"
        limited = parent if on_parent else parent / "server"
        (parent / "server").mkdir(parents=True)
        gateway.callback(_remove_groups, parent)
        if old.is_dir():
            (limited / "cpu.cfs_quota_us").write_text(str(int(share * 100_000)))
        else:
            (parent / "cgroup.subtree_control").write_text("+cpu")
            (limited / "cpu.max").write_text(f"{int(share * 100_000)} 100000")
        (parent / "server/cgroup.procs").write_text(str(gateway.pid))

    return plant


def _remove_groups(parent: Path) -> None:
    for pid in (parent / "server/cgroup.procs").read_text().split():
        with suppress(OSError):
            (parent.parent / "cgroup.procs").write_text(pid)
    (parent / "server").rmdir()
    parent.rmdir()


def _slow_script(directive: str, method: str = "") -> Step:
    def plant(gateway: Gateway) -> None:
        (script := gateway.folder / "look-up.sh").write_text("#!/bin/sh\nsleep 0.7\n")
        script.chmod(0o755)
        (password := gateway.folder / "password").write_text(f"user\n{os.urandom(8).hex()}\n")
        gateway.lines["server"].append(f"{directive} {script} {method}")
        gateway.lines["client"] += [f"auth-user-pass {password}"] * bool(method)

    return plant


def _logins(gateway: Gateway) -> None:
    """Another client logs in every 1.5 s."""
    client = f"openvpn --config {gateway.config('client')} --dev tun1 --route-nopull"
    loop = f"for n in $(seq 40); do timeout 1.5 {client} --ifconfig-noexec; done"
    gateway.spawn("client", ["sh", "-c", loop])


def _log_that_nobody_reads(gateway: Gateway) -> None:
    os.mkfifo(pipe := gateway.folder / "log")
    gateway.callback(os.close, os.open(pipe, os.O_RDWR))
    gateway.lines["server"] += [f"log {pipe}", "verb 5"]


def _stop(gateway: Gateway) -> None:
    os.kill(gateway.pid, signal.SIGSTOP)


def _log_file(gateway: Gateway) -> None:
    gateway.lines["server"].append(f"log {gateway.folder}/log")


def _without_aes(gateway: Gateway) -> None:
    gateway.server_env = {"OPENSSL_ia32cap": _NO_AES}


def _short_queue(gateway: Gateway) -> None:
    gateway.ip("server", "link set tun0 txqueuelen 2")


_CBC = "data-ciphers AES-256-CBC:AES-256-GCM", "auth SHA512", *_JUMBO
FAULTS = (
    Fault("cpu", "AES in software", _JUMBO_TRAFFIC, _JUMBO, _JUMBO, 9000, _without_aes),
    Fault("cpu", "CBC with SHA-512", _JUMBO_TRAFFIC, _CBC, _CBC, 9000),
    Fault(
        "cpu-contention", "eight busy tasks", _UP, once_running=_hogs(8), is_fixed_by_config=False
    ),
    Fault(
        "cpu-contention",
        "nice 19",
        _DOWN,
        ("nice 19",),
        once_running=_hogs(5),
        is_fixed_by_config=False,
    ),
    Fault(
        "cpu-quota", "on its group", _UP, once_running=_quota(0.05, False), is_fixed_by_config=False
    ),
    Fault(
        "cpu-quota",
        "on the parent",
        _TCP_DOWN,
        once_running=_quota(0.08, True),
        is_fixed_by_config=False,
    ),
    Fault("socket-buffer", "under UDP", _UP, ("rcvbuf 4096",)),
    Fault("socket-buffer", "under TCP", _TCP_UP, ("rcvbuf 8192",)),
    Fault("tun-queue", "in the config", _TCP_DOWN, ("txqueuelen 4",)),
    Fault("tun-queue", "by ip link", _DOWN, once_running=_short_queue, is_fixed_by_config=False),
    Fault("fragments", "TCP download", _TCP_DOWN, link_mtu=1300),
    Fault("fragments", "UDP upload", "-u -l 1400 -b 60M", link_mtu=1400),
    Fault(
        "blocked",
        "a password script",
        _UP,
        before_start=_slow_script("auth-user-pass-verify", "via-file"),
        once_running=_logins,
    ),
    Fault(
        "blocked",
        "a connect script",
        _TCP_DOWN,
        before_start=_slow_script("client-connect"),
        once_running=_logins,
    ),
    Fault("blocked", "a full log pipe", "-u -l 100 -b 25M", before_start=_log_that_nobody_reads),
    Fault("blocked", "stopped", _UP, once_running=_stop, is_fixed_by_config=False),
    Fault("logging", "verb 6", _UP, ("verb 6",), before_start=_log_file),
    Fault("logging", "verb 5", _TCP_DOWN, ("verb 5",), before_start=_log_file),
    Fault(
        "firewall", "forward", _UP, before_start=_rules("forward", 2000), is_fixed_by_config=False
    ),
    Fault(
        "firewall",
        "output",
        _TCP_DOWN,
        before_start=_rules("output", 3000),
        is_fixed_by_config=False,
    ),
    Fault("tls-polling", "large packets", _FLOOD),
    Fault("tls-polling", "small packets", "-u -l 200 -b 0 -R", ("data-ciphers AES-128-GCM",)),
)


def named(code: str, form: str) -> Fault:
    return next(fault for fault in FAULTS if (fault.code, fault.form) == (code, form))


def together(one: Fault, other: Fault) -> Fault:
    """Returns both faults at once, under the first one's traffic."""
    return replace(
        one,
        server_lines=one.server_lines + other.server_lines,
        link_mtu=min(one.link_mtu, other.link_mtu),
        before_start=lambda gateway: (one.before_start(gateway), other.before_start(gateway)),
        once_running=lambda gateway: (one.once_running(gateway), other.once_running(gateway)),
    )


@dataclass
class Planted:
    gateway: Gateway
    fault: Fault
    traffic: str

    def start(self) -> None:
        self.gateway.start()
        self.gateway.send(self.traffic)
        time.sleep(0.5)
        self.fault.once_running(self.gateway)

    def apply(self, cause: Cause) -> None:
        """Does what the printed fix says."""
        self.gateway.run_commands(cause)
        if self.fault.is_fixed_by_config:
            self.gateway.add_config_lines(cause)
            self.start()
        time.sleep(0.3)


@contextmanager
def planted(machine: Machine, observer: Machine, fault: Fault) -> Iterator[Planted]:
    with Gateway(machine, observer, fault.link_mtu) as gateway:
        gateway.lines["server"] += fault.server_lines
        gateway.lines["client"] += fault.client_lines
        fault.before_start(gateway)
        running = Planted(gateway, fault, fault.traffic)
        if fault.traffic.endswith("-b"):
            Planted(gateway, fault, f"{fault.traffic} 0").start()
            load = gateway.profile(1).load
            assert load
            running.traffic += f" {1.2 * load.mbps:.0f}M"
        running.start()
        yield running
