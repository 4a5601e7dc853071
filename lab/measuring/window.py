"""The one way to measure: a window of running traffic gives a slice."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from analysis.formats.result import Slice
from analysis.formats.timeline import step_count
from lab.controller.local import Command
from lab.controller.suspension import awake_seconds
from lab.machines import counters, cpus, health
from lab.machines.channel import wait_until
from lab.machines.machine import SUPERVISOR, Machine, Process
from lab.measuring import sampling
from lab.measuring.epochs import Epochs, Stalled
from lab.measuring.sampling import Capture, NoProfile
from lab.measuring.watch import Watched, watch_arguments
from lab.workloads.traffic import Traffic
from lab.workloads.workload import Spans
from scenarios.scenario import ROLES, Role
from tracing import accounting
from tracing.attribution import SampledEnd
from tracing.tally import Tally

# A window's throughput is stored in steps. Its counters are read more often, in epochs, so that
# a short freeze shows in a long window too.
_EPOCH_SECONDS, _MOST_EPOCHS = 0.125, 14_400
_EPOCH_SECONDS_PER_FLOW, _MOST_READINGS = 0.005, 200_000

# For the readers of the counters to start: on this machine, and on another.
_LEAST_LEAD_SECONDS, _LEAST_REMOTE_LEAD_SECONDS = 0.01, 0.02
_LEAD_SECONDS_PER_NODE = 0.0002
_GRACE_SECONDS = 15


@dataclass
class Window:
    slice: Slice
    spans: Spans
    call_ms: list[float | None] = field(default_factory=list)
    tallies: dict[Role, Tally] = field(default_factory=dict)
    no_profile: dict[Role, str] = field(default_factory=dict)


def watchlist(traffic: Traffic) -> list[Watched]:
    tunnel, topology = traffic.testbed.tunnel, traffic.testbed.topology
    sent, received = defaultdict(list), defaultdict(list)
    for flow in traffic.flows:
        sent[flow.source].append(flow)
        received[flow.sink].append(flow)
    over_a_card = len({machine.boot_id for machine in topology.machines}) > 1
    return [
        Watched(
            node,
            tunnel.work_at(node),
            tunnel.entrance(node),
            sent=tuple(sent[node]),
            received=tuple(received[node]),
            in_a_crowd=len(topology.clients) > 1,
            anchor_pid=traffic.anchors.get(node),
            counts_the_link=not node.outside or node in topology.leaders,
            link_cores=cpus.layout_of(node.machine).interrupt_cores if over_a_card else (),
        )
        for node in topology.nodes
    ]


def sampled_ends(watched: Sequence[Watched], program: str) -> list[SampledEnd]:
    """The nodes of a role on one machine are sampled as one end. A server's iperf3s that run on
    its clients' cores count as theirs."""
    groups = {role: [each for each in watched if each.node.role == role] for role in ROLES}
    traffic: dict[Role, list[int]] = {role: [] for role in ROLES}
    for each in watched:
        lent = each.node.traffic_cores and groups["client"]
        traffic["client" if lent else each.node.role] += each.traffic_pids
    return [
        SampledEnd(
            name=role,
            pids=tuple(pid for each in group for pid in each.work.pids),
            program=program,
            traffic_pids=tuple(traffic[role]),
            lab_pids=tuple(pid for each in group for pid in each.relay_pids),
            cores=frozenset(core for each in group for core in each.cores),
            kernel_work=group[0].work.kernel_work,
            sends=any(each.sent for each in group),
        )
        for role, group in groups.items()
        if group
    ]


def _steps_and_epochs(seconds: float, flows: int) -> tuple[int, int]:
    steps, epoch_seconds = step_count(seconds), max(_EPOCH_SECONDS, flows * _EPOCH_SECONDS_PER_FLOW)
    most = min(_MOST_EPOCHS, _MOST_READINGS // flows)
    return steps, steps * max(min(math.ceil(seconds / steps / epoch_seconds), most // steps), 1)


def _watcher_cores(own: Sequence[Watched]) -> set[int]:
    """Reading many flows takes time, which must not be a server's."""
    return {each.node.cores.traffic for each in own if each.in_a_crowd}


def _sensors(traffic: Traffic) -> dict[Role, health.SensorReading]:
    nodes = {role: traffic.testbed.topology.of_role(role)[0] for role in ROLES}
    found = {role: health.read(node.machine, node.cores.tunnel) for role, node in nodes.items()}
    return {role: reading for role, reading in found.items() if reading}


def measure(
    traffic: Traffic, lead_seconds: float, seconds: float, trace: bool, pace: float = 1
) -> Window:
    """Lets the traffic run for `lead_seconds`, measures it for `seconds`, and pauses it.

    `pace` is how many of the controller's seconds one of the machines' may take.
    """
    topology, watched = traffic.testbed.topology, watchlist(traffic)
    on_machine = {
        m: [each for each in watched if each.node.machine is m] for m in topology.machines
    }
    steps, epochs = _steps_and_epochs(seconds, len(traffic.flows))
    arguments = {machine: watch_arguments(own) for machine, own in on_machine.items()}
    watchers: dict[Machine, Process] = {}
    captures: dict[Machine, Capture | NoProfile] = {}

    with ExitStack() as stack:
        warm_at = {machine: machine.now_ns() + int(lead_seconds * 1e9) for machine in on_machine}
        if trace:
            captures = _ready_captures(stack, on_machine, traffic)
        remote = any(machine.remote for machine in on_machine)
        least_seconds = _LEAST_REMOTE_LEAD_SECONDS if remote else _LEAST_LEAD_SECONDS
        least_seconds += _LEAD_SECONDS_PER_NODE * len(watched)
        before, least_ns = _sensors(traffic), int(least_seconds * topology.timeout_scale * 1e9)
        nows = {machine: machine.now_ns() for machine in on_machine}
        lead_ns = max(least_ns, *(warm_at[machine] - now for machine, now in nows.items()))
        starts = {machine: now + lead_ns for machine, now in nows.items()}
        for machine, own in on_machine.items():
            start, end = starts[machine], starts[machine] + int(seconds * 1e9)
            if isinstance(capture := captures.get(machine), Capture):
                capture.schedule(start, seconds)
            timing = (start, (end - start) // epochs, epochs)
            # It must wake on time on a saturated core.
            command: Command = [SUPERVISOR, "watch", *timing, *arguments[machine]]
            watcher = machine.spawn(command, cores=_watcher_cores(own), nice=-20)
            watchers[machine] = stack.enter_context(watcher)
        traffic.open_window(starts, seconds)

        in_time = _wait(
            lambda: traffic.broken or all(watcher.ended for watcher in watchers.values()),
            (lead_ns / 1e9 + seconds) * pace + _GRACE_SECONDS * topology.timeout_scale,
            [each for each in captures.values() if isinstance(each, Capture)],
        )
        traffic.check()
        if not in_time:
            raise traffic.failure("The counters did not come back")
        after = _sensors(traffic)
        window = _read(traffic, watched, watchers, steps, seconds / epochs)
        window.slice.health = {role: health.between(before[role], after[role]) for role in after}
        traffic.close_window(window.slice)
        window.call_ms = traffic.call.last_window_ms
        _add_profiles(window, captures, on_machine, seconds)
    return window


def _wait(happened: Callable[[], object], seconds: float, captures: Sequence[Capture]) -> bool:
    deadline = awake_seconds() + seconds
    while not wait_until(happened, sampling.PACE_SECONDS if captures else seconds):
        if awake_seconds() >= deadline:
            return False
        for capture in captures:
            capture.keep_up()
    return True


def _ready_captures(
    stack: ExitStack, on_machine: Mapping[Machine, Sequence[Watched]], traffic: Traffic
) -> dict[Machine, Capture | NoProfile]:
    captures: dict[Machine, Capture | NoProfile] = {}
    scenario, gone = traffic.testbed.scenario, traffic.dropouts()
    for machine, own in on_machine.items():
        try:
            if len(scenario.client_host_names) > 1 and own[0].node.role == "client":
                raise NoProfile("the clients run on several machines")
            ends = sampled_ends([each for each in own if each.node not in gone], scenario.tunnel)
            captures[machine] = stack.enter_context(Capture(machine, ends))
        except NoProfile as error:
            captures[machine] = error
    for capture in captures.values():
        if isinstance(capture, Capture):
            capture.await_ready()
    return captures


def _read(
    traffic: Traffic,
    watched: Sequence[Watched],
    watchers: Mapping[Machine, Process],
    steps: int,
    epoch_seconds: float,
) -> Window:
    traffic.pause()
    try:
        snapshots = {machine: counters.parse_watch(p.stdout) for machine, p in watchers.items()}
        epochs = Epochs(traffic.testbed, watched, snapshots, epoch_seconds)
        window = Window(epochs.to_slice(steps), epochs.spans())
        epochs.check_flows(window.slice, traffic.hangs)
        epochs.check_congestion(window.slice)
    except Stalled as stall:
        raise traffic.failure(str(stall)) from None
    except (ValueError, LookupError, ArithmeticError):
        said = " ".join(watcher.stderr for watcher in watchers.values()).strip()
        raise traffic.failure(f"The counters could not be read ({said or 'malformed'})") from None
    return window


def _add_profiles(
    window: Window,
    captures: Mapping[Machine, Capture | NoProfile],
    on_machine: Mapping[Machine, Sequence[Watched]],
    seconds: float,
) -> None:
    for machine, capture in captures.items():
        roles = list(dict.fromkeys(each.node.role for each in on_machine[machine]))
        try:
            if isinstance(capture, NoProfile):
                raise capture
            tallies = capture.finish()
            for role in roles:
                cpu_seconds = window.slice.ends[role].openvpn_cpu_seconds
                sampling.check_whole(
                    tallies[role], seconds, cpu_seconds, machine.timeout_scale, machine.is_emulated
                )
        except NoProfile as error:
            window.no_profile.update(dict.fromkeys(roles, str(error)))
            continue
        for role in roles:
            window.tallies[role], load = tallies[role], window.slice.ends[role]
            counts = tallies[role].counts
            scale = load.seconds / (counts.window_ns / 1e9)
            counts.packets = load.tun_packets / scale
            # An emulated kernel also counts the time in which its core waits for the host.
            if load.openvpn_cpu_seconds is not None and not machine.is_emulated:
                counts.kernel_ns = load.openvpn_cpu_seconds * 1e9 / scale
            if not accounting.overstates_time(tallies[role]):
                load.tunnel_cpu_seconds = accounting.tunnel_ns(tallies[role]) / 1e9 * scale
            # Where the kernel counts idle time by its own tick, that can be far out.
            for core in load.core_busy_seconds.keys() & counts.bystanders.keys():
                load.core_busy_seconds[core] = min(
                    tallies[role].busy_seconds(core) * scale, load.seconds
                )
