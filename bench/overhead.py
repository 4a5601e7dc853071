"""What tracing costs a tunnel: the lab's sampler, perf, and each bpftrace probe."""

import random
import statistics
import sys
import time
from bisect import bisect
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from bench.figure import Figure, ratio_of
from bench.rig import flowing, quiet_session, tunnel_pids
from lab.errors import MeasurementFailed, quote
from lab.machines import counters
from lab.machines.machine import Machine, Process
from lab.machines.privilege import local_machine
from lab.measuring import lockstep, sampling, window
from lab.measuring.trial import launched
from lab.programs import bpftrace, running_openvpn
from lab.workloads.traffic import Traffic
from scenarios.parse import parse_scenario
from scenarios.scenario import ROLES
from tracing.attribution import SampledEnd
from tracing.probes import SCRIPTS

_SWITCH = [sys.executable, str(Path(__file__).with_name("switch.py"))]
_PROBE_ROUNDS = 12


def _pairs(process: Process, seconds: int) -> list[tuple[float, float]]:
    done = process.result(2 * seconds + 30)
    if done.code:
        raise MeasurementFailed(f"Could not switch the tracer:{quote(done.stderr)}")
    return [(float(on), float(off)) for on, off in map(str.split, done.stdout.splitlines())]


@contextmanager
def _sampler(machine: Machine, *pids: int, hz: int | None = None) -> Iterator[Process]:
    with sampling.Capture(machine, [SampledEnd("all", pids)], hz=hz) as capture:
        capture.start(1200)
        yield capture.process


def _switched(
    traffic: Traffic, tracing: AbstractContextManager[Process], seconds: int
) -> list[tuple[float, float]]:
    with tracing as tracer:
        time.sleep(2)
        command = [*_SWITCH, "traffic", tracer.pid, traffic.flows[0].receiver_pid, seconds]
        with tracer.machine.spawn([str(word) for word in command], nice=-20) as switch:
            return _pairs(switch, seconds)


def _taken_from_a_spinner(machine: Machine, seconds: int = 20) -> float:
    """The share of a core that the sampler's interrupts take from a traced process."""
    with machine.scratch_file("tracer") as answer:
        command = [*_SWITCH, "spin", "ask", "0", str(seconds), answer]
        with machine.spawn(command) as spinner:
            time.sleep(1)
            with _sampler(machine, spinner.pid) as sampler:
                time.sleep(1)
                machine.put(answer, str(sampler.pid).encode())
                return statistics.median(on - off for on, off in _pairs(spinner, seconds))


def of_samplers() -> Iterator[Figure]:
    with quiet_session() as session:
        machine = session.this_machine()
        with flowing(session) as traffic:
            pids = tunnel_pids(traffic).values()
            pairs = _switched(traffic, _sampler(machine, *pids), 120)
            yield ratio_of("traced / untraced throughput", pairs, at_least=0.985)
            record = "perf record -N -e cpu-clock -F 997 --call-graph dwarf -o /dev/null -p"
            perf = machine.spawn([*record.split(), ",".join(map(str, pids))])
            yield ratio_of("the same with perf's DWARF stacks", _switched(traffic, perf, 30))
            counts = window.measure(traffic, 0.3, 10, trace=True).tallies["client"].counts
        own = counts.sampler_cpu_ns / counts.window_ns / len(ROLES)
        interrupts = _taken_from_a_spinner(machine)
    yield Figure("directly: its interrupts, % of a core", 100 * interrupts)
    yield Figure("directly: its process, % of a core for each end", 100 * own)
    yield Figure("directly: what they leave of a core", 1 - interrupts - own, at_least=0.98)


def in_lockstep(
    seconds: int = 90, hz: int | None = None, at_least: float = 0.99
) -> Iterator[Figure]:
    """One tunnel takes lock-step turns while the sampler is switched on and off. A slice's figure
    is the time per packet of the turns that lie wholly within it."""
    scenario = parse_scenario({"traffic": "lockstep"})
    with quiet_session() as session, launched(session, scenario, {}) as testbed:
        testbed.tunnel.await_ready()
        machine = session.this_machine()
        pids = [testbed.tunnel.work_at(node).pids[0] for node in testbed.topology.nodes]
        with _sampler(machine, *pids, hz=hz) as sampler:
            time.sleep(1)
            command = [*_SWITCH, "times", str(sampler.pid), "0", str(seconds)]
            with machine.spawn(command, nice=-20) as switch:
                sampler_seconds = counters.cpu_seconds_of(machine, sampler.pid)
                turns = lockstep.take_turns([testbed], seconds, 1).tunnels[0].turns
                sampler_seconds = counters.cpu_seconds_of(machine, sampler.pid) - sampler_seconds
                slices = [
                    [*map(int, line.split())] for line in switch.result(30).stdout.splitlines()
                ]
    times, pairs = [turn.at_ns for turn in turns], []
    for pair in zip(slices[::2], slices[1::2], strict=True):
        speeds = {}
        for is_on, began_ns, ended_ns in pair:
            within = turns[bisect(times, began_ns) : bisect(times, ended_ns)][:-1]
            if within:
                speeds[is_on] = sum(t.packets for t in within) / sum(t.elapsed_ns for t in within)
        pairs += [(speeds[1], speeds[0])] if len(speeds) == 2 else []
    interrupts = ratio_of("traced / untraced packets a second, by its interrupts", pairs)
    yield interrupts
    # The sampler was on for half of the time, and sampled one busy core.
    own = 2 * sampler_seconds / seconds
    yield Figure("its process, % of a core", 100 * own)
    yield Figure(
        "what both leave, if it runs on the tunnel's core",
        interrupts.value - own,
        at_least=at_least,
    )


def _global_pid(observer: Machine, traffic: Traffic) -> int:
    """The server's OpenVPN as the machine sees it, known by its network namespace."""
    inside = traffic.testbed.topology.servers[0].machine
    wanted = inside.attempt(["readlink", f"/proc/{tunnel_pids(traffic)['server']}/ns/net"]).stdout
    return next(
        int(pid)
        for pid in observer.attempt(["pidof", "openvpn"]).stdout.split()
        if observer.attempt(["readlink", f"/proc/{pid}/ns/net"]).stdout == wanted
    )


def of_probes() -> Iterator[Figure]:
    """Probes the server, because it is the limit. On the other end a cost would hardly show."""
    rates: dict[str, list[float]] = {name: [] for name in (*SCRIPTS, "")}
    with (
        quiet_session() as session,
        local_machine("observe") as observer,
        flowing(session) as traffic,
    ):
        server = running_openvpn.find(observer, _global_pid(observer, traffic))
        traffic.pause()
        for _ in range(_PROBE_ROUNDS):
            for name in random.sample(list(rates), len(rates)):
                with ExitStack() as stack:
                    if name:
                        library = server.library("libcrypto")
                        probe = bpftrace.attached(observer, SCRIPTS[name], server.pid, 0, library)
                        stack.enter_context(probe)
                    traffic.resume()
                    rates[name].append(window.measure(traffic, 0.1, 0.5, trace=False).slice.mbps)
    for name in SCRIPTS:
        pairs = list(zip(rates[name], rates[""], strict=True))
        yield ratio_of(f"throughput with probe {name} on the receiver / without", pairs)
