"""Does `profile` name a planted fault, and does its fix work? What does `watch` cost?"""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import patches
from bench.figure import Figure
from bench.hand_made_gateway import Gateway
from bench.overhead import in_lockstep
from bench.planted_faults import FAULTS, named, planted, together
from bench.rig import PROGRAM, quiet_session
from lab.commands.watch.watcher import SAMPLE_HZ
from lab.machines.machine import Machine
from lab.machines.privilege import local_machine

_SECONDS = 4
_HEALTHY_ROUNDS = 20
_PAIRS = (
    (("socket-buffer", "under UDP"), ("firewall", "forward")),
    (("logging", "verb 5"), ("fragments", "TCP download")),
    (("tun-queue", "in the config"), ("blocked", "a connect script")),
    (("logging", "verb 6"), ("cpu-quota", "on the parent")),
)


@contextmanager
def machines() -> Iterator[tuple[Machine, Machine]]:
    """Yields the machine that runs a gateway, and the same one as an administrator sees it."""
    with quiet_session() as session, local_machine("observe") as observer:
        yield session.this_machine(), observer


def planted_causes() -> Iterator[Figure]:
    only = os.environ.get("OVPNLAB_CAUSES", "")
    with machines() as both:
        for fault in (each for each in FAULTS if re.search(only, f"{each.code} {each.form}")):
            with planted(*both, fault) as running:
                causes = running.gateway.profile(_SECONDS).causes
                title, codes = f"{fault.code}, {fault.form}", [cause.code for cause in causes]
                yield Figure(f"{title}: first of {codes}", codes[:1] == [fault.code], at_least=1)
                for cause in (each for each in causes if each.code == fault.code):
                    if fault.code == "tls-polling" and not cause.config_lines:
                        running.gateway.program = str(patches.build_without_polling())
                    running.apply(cause)
                    left = [each.code for each in running.gateway.profile(_SECONDS).causes]
                    yield Figure(f"  its fix leaves {left}", fault.code not in left, at_least=1)


def two_at_once() -> Iterator[Figure]:
    with machines() as both:
        for one, other in _PAIRS:
            with planted(*both, together(named(*one), named(*other))) as running:
                codes = [cause.code for cause in running.gateway.profile(_SECONDS).causes]
            yield Figure(
                f"{one[0]} and {other[0]}: {codes}", {one[0], other[0]} <= {*codes}, at_least=1
            )


def healthy() -> Iterator[Figure]:
    """Half load is half of the rate at which the server's core is full."""
    with machines() as both, Gateway(*both) as gateway:
        gateway.start()
        gateway.send("-u -l 1300 -b 0 -R")
        full = gateway.profile(3).load
        assert full
        half = f"-b {full.mbps / 2:.0f}M"
        for name, flags in (
            ("idle", None),
            ("UDP", f"-u -l 1300 {half}"),
            ("TCP", f"-l 16K -R {half}"),
        ):
            gateway.start()
            if flags:
                gateway.send(flags)
            profiles = [gateway.profile(2) for _ in range(_HEALTHY_ROUNDS)]
            codes = sorted({cause.code for each in profiles for cause in each.causes})
            busy = max(each.load.busy_share for each in profiles if each.load)
            title = f"{name}, up to {busy:.0%} busy: runs of {len(profiles)} with a cause {codes}"
            yield Figure(title, sum(bool(each.causes) for each in profiles), at_most=0)


@contextmanager
def _watching(gateway: Gateway) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as out:
        command = [str(PROGRAM), "watch", "--pid", str(gateway.pid), "--out", out]
        command += ["--textfile", f"{out}/metrics.prom"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                yield run.pid
            finally:
                run.send_signal(signal.SIGINT)
                run.wait(60)


def _family(pid: int) -> list[int]:
    listing = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, timeout=10).stdout
    return [pid, *(each for child in listing.split() for each in _family(int(child)))]


def _cpu_seconds(pid: int) -> float:
    """Returns the time of a process, with that of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def _megabytes(pids: list[int]) -> float:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def watch_for_an_hour() -> Iterator[Figure]:
    """The server carries a light load and is restarted every ten minutes. Memory is that of the
    command and its supervisor, and the most in the minute before each reading."""
    with (
        local_machine("own") as machine,
        local_machine("observe") as observer,
        Gateway(machine, observer) as gateway,
    ):
        gateway.start()
        gateway.send("-u -l 1200 -b 3M")
        with _watching(gateway) as pid:
            began, memory, cpu = time.monotonic(), {}, {}
            for minute in range(1, 61):
                readings = []
                while time.monotonic() < began + 60 * minute:
                    time.sleep(5)
                    readings.append(_megabytes(_family(pid)[:2]))
                memory[minute] = max(readings)
                cpu[minute] = [_cpu_seconds(each) for each in _family(pid)[:2]]
                if minute % 10 == 3:
                    gateway.start()
                    gateway.send("-u -l 1200 -b 3M")
    yield Figure(
        f"memory after an hour / after six minutes, {memory[6]:.0f} MB",
        memory[60] / memory[6],
        at_most=1.1,
    )
    for name, early, late in zip(("analysis, at nice 19", "readers"), cpu[6], cpu[60], strict=True):
        yield Figure(f"its {name}: % of a core", 100 * (late - early) / (54 * 60))


def cost_of_watching() -> Iterator[Figure]:
    """It measures the sampler at the rate of `watch`, as `cost-of-tracing` does at its own."""
    yield from in_lockstep(hz=SAMPLE_HZ, at_least=0.995)
