"""Measures one window: it observes a tunnel while the workloads run, and returns a slice.

A node is the place where one client or server runs: a machine, a network namespace and cores. A
flow is the payload from a process at one node, its source, to one at another, its sink. An epoch is
the time between two readings of the counters. `trace` says whether to take CPU samples.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from analysis.formats.result import EndCounters, Slice
from lab.machines import cpus, health
from lab.machines.machine import Machine
from lab.measuring.epochs import Epochs, Stalled
from lab.measuring.observation import Observation, Subject, steps_and_epochs
from lab.measuring.sampling import FAST_SAMPLE_HZ, NoProfile, check_samples
from lab.measuring.watch import WatchedNode, counter_names
from lab.topology.nodes import Topology
from lab.workloads.traffic import Traffic
from lab.workloads.workload import Spans
from scenarios.scenario import ROLES, Role
from tracing import accounting
from tracing.attribution import SampledEnd
from tracing.tally import Tally

_LEAD_SECONDS_PER_NODE = 0.0002  # The reader of the counters starts later with many nodes.
_BRIEF_SECONDS = 10  # A scenario that is measured for less than this is sampled more often.


@dataclass
class Window:
    slice: Slice
    spans: Spans  # This has each flow's count of received bytes at the start and at the end.
    # These are the round trips of the call's packets, with None for a lost one.
    call_ms: list[float | None] = field(default_factory=list)
    tallies: dict[Role, Tally] = field(default_factory=dict)
    no_profile: dict[Role, str] = field(default_factory=dict)  # This says why an end has no tally.


def watchlist(traffic: Traffic) -> list[WatchedNode]:
    """Returns every node of the topology, with the tunnel's work and the flows there."""
    tunnel, topology = traffic.testbed.tunnel, traffic.testbed.topology
    sent, received = defaultdict(list), defaultdict(list)
    for flow in traffic.flows:
        sent[flow.source].append(flow)
        received[flow.sink].append(flow)
    has_real_link = len({machine.boot_id for machine in topology.machines}) > 1
    return [
        WatchedNode(
            node,
            tunnel.work_at(node),
            tunnel.entrance(node),
            sent=tuple(sent[node]),
            received=tuple(received[node]),
            in_a_crowd=len(topology.clients) > 1,
            # An anchor is an idle process through which a namespace's counters are read.
            anchor_pid=traffic.anchors.get(node),
            # Nodes on one real interface share its counters, so only the first counts them.
            counts_the_link=not node.on_real_link or node in topology.first_nodes,
            link_cores=cpus.layout_of(node.machine).interrupt_cores if has_real_link else (),
        )
        for node in topology.nodes
    ]


def sampled_ends(watched: Sequence[WatchedNode], program: str) -> list[SampledEnd]:
    """Groups the nodes of one machine into one sampled end for each role.

    If a server's traffic generators run on its clients' cores, they count as the clients'.
    """
    groups = {role: [each for each in watched if each.node.role == role] for role in ROLES}
    traffic_pids: dict[Role, list[int]] = {role: [] for role in ROLES}
    for each in watched:
        on_clients_cores = each.node.traffic_cores and groups["client"]
        traffic_pids["client" if on_clients_cores else each.node.role] += each.traffic_pids
    return [
        SampledEnd(
            name=role,
            pids=tuple(pid for each in group for pid in each.work.pids),
            program=program,
            traffic_pids=tuple(traffic_pids[role]),
            lab_pids=tuple(pid for each in group for pid in each.relay_pids),
            cores=frozenset(core for each in group for core in each.cores),
            kernel_work=group[0].work.kernel_work,
            sends=any(each.sent for each in group),
            has_host_behind=bool(group[0].node.host),
        )
        for role, group in groups.items()
        if group
    ]


def _subject(traffic: Traffic, own: Sequence[WatchedNode], trace: bool) -> Subject:
    """Returns what to observe on the machine that has the nodes `own`.

    Clients are not sampled if they are spread over several machines, nor if they have dropped out.
    """
    scenario, ends = traffic.testbed.scenario, list[SampledEnd]()
    if trace and not (len(scenario.client_host_names) > 1 and own[0].node.role == "client"):
        dropouts = traffic.dropouts()
        ends = sampled_ends([each for each in own if each.node not in dropouts], scenario.tunnel)
    # Reading many flows takes time, which must not come from a server's core.
    reader_cores = {each.node.cores.traffic for each in own if each.in_a_crowd}
    is_brief = scenario.duration * scenario.repeats < _BRIEF_SECONDS
    hz = FAST_SAMPLE_HZ if is_brief else None
    return Subject(own[0].node.machine, counter_names(own), ends, reader_cores, sample_hz=hz)


def read_sensors(topology: Topology) -> dict[Role, health.SensorReading]:
    nodes = {role: topology.of_role(role)[0] for role in ROLES}
    found = {role: health.read(node.machine, node.cores.tunnel) for role, node in nodes.items()}
    return {role: reading for role, reading in found.items() if reading}


def measure(
    traffic: Traffic, lead_seconds: float, seconds: float, trace: bool, pace: float = 1
) -> Window:
    """Lets the traffic run for `lead_seconds`, measures it for `seconds`, and pauses it.

    One second on the machines may take `pace` seconds on the controller.

    The window also gets the sensors' readings of heat and throttling, the call's round trips, and
    with `trace` the tallies. It ends early, with an error, if a process that it needs has ended.
    """
    machines, watched = traffic.testbed.topology.machines, watchlist(traffic)
    on_machine = {m: [each for each in watched if each.node.machine is m] for m in machines}
    subjects = [_subject(traffic, own, trace) for own in on_machine.values()]
    steps, epochs = steps_and_epochs(seconds, len(traffic.flows))
    warm_at_ns = {machine: machine.now_ns() + int(lead_seconds * 1e9) for machine in machines}

    with Observation(subjects, seconds, epochs) as observation:
        observation.load_samplers()
        before = read_sensors(traffic.testbed.topology)
        starts_ns = observation.begin(warm_at_ns, _LEAD_SECONDS_PER_NODE * len(watched))
        traffic.open_window(starts_ns, seconds)
        in_time = observation.wait(lambda: traffic.broken, pace)
        traffic.check()
        if not in_time:
            raise traffic.failure("The counters did not come back")
        after = read_sensors(traffic.testbed.topology)
        traffic.pause()

        window = _from_counters(observation, traffic, watched, steps, seconds / epochs)
        window.slice.health = {role: health.between(before[role], after[role]) for role in after}
        traffic.close_window(window.slice)
        window.call_ms = traffic.call.last_window_ms
        for subject in subjects:
            roles = list(dict.fromkeys(each.node.role for each in on_machine[subject.machine]))
            if subject.sampled_ends:
                _add_samples(window, observation, subject.machine, roles, seconds)
            elif trace:
                is_spread = len(traffic.testbed.scenario.client_host_names) > 1
                why = "run on several machines" if is_spread else "have all dropped out"
                window.no_profile["client"] = f"the clients {why}"
    return window


def _from_counters(
    observation: Observation,
    traffic: Traffic,
    watched: Sequence[WatchedNode],
    steps: int,
    epoch_seconds: float,
) -> Window:
    """Turns the counters into a window. Raises MeasurementFailed if the traffic stalled."""
    try:
        epochs = Epochs(traffic.testbed, watched, observation.snapshots(), epoch_seconds)
        window = Window(epochs.to_slice(steps), epochs.spans())
        epochs.check_flows(window.slice, traffic.hangs)
        epochs.check_congestion(window.slice)
    except Stalled as stall:
        raise traffic.failure(str(stall)) from None
    except (ValueError, LookupError, ArithmeticError):
        why = observation.reader_errors or "malformed"
        raise traffic.failure(f"The counters could not be read ({why})") from None
    return window


def _add_samples(
    window: Window, observation: Observation, machine: Machine, roles: list[Role], seconds: float
) -> None:
    """Adds the tallies of one machine's ends to the window, or else the reason why it has none."""
    try:
        tallies = observation.tallies(machine)
        for role in roles:
            end_counters = window.slice.ends[role]
            cpu_share = (
                end_counters.openvpn_cpu_seconds
                and end_counters.openvpn_cpu_seconds / end_counters.seconds
            )
            check_samples(tallies[role], machine, seconds, cpu_share)
    except NoProfile as error:
        window.no_profile.update(dict.fromkeys(roles, str(error)))
        return
    for role in roles:
        window.tallies[role] = tallies[role]
        _combine(tallies[role], window.slice.ends[role])


def _combine(tally: Tally, end_counters: EndCounters) -> None:
    """Gives the tally its number of packets, and gives the counters the times that were sampled."""
    scale = end_counters.seconds / (tally.counts.window_ns / 1e9)
    tally.counts.packets = end_counters.tun_packets / scale
    # The sampled time is not used if it far exceeds the kernel's count, as when a hypervisor took
    # the core away.
    if not accounting.overstates_time(tally):
        end_counters.tunnel_cpu_seconds = accounting.tunnel_ns(tally) / 1e9 * scale
    # A kernel that counts idle time by its own tick can be far out, so the samples are preferred.
    # `bystanders` has an entry for every core that was sampled.
    for core in end_counters.core_busy_seconds.keys() & tally.counts.bystanders.keys():
        end_counters.core_busy_seconds[core] = min(
            tally.busy_seconds(core) * scale, end_counters.seconds
        )
