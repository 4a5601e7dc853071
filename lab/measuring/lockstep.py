"""Measures the trials of one start in lock-step turns. docs/cost.md describes the method.

The tunnels take turns three times: to be timed, with no tracer; to be sampled; and to have their
system calls counted. Only the first gives a cost. A tunnel's reference is a second tunnel with
the same scenario and a fixed build of OpenVPN, which is only timed.
"""

import random
import secrets
import signal
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from analysis.formats.base import now
from analysis.formats.result import EndCounters, Slice, Trial, Windows
from analysis.formats.trials import TrialRecord
from analysis.formats.turns import ReferenceCost, Turns
from analysis.statistics.turns import mean_per_packet, typical_per_packet
from lab.errors import MeasurementFailed
from lab.machines import counters, health
from lab.machines.machine import Machine
from lab.measuring import timing, trial, window
from lab.measuring.merged_packets import packet_size
from lab.measuring.observation import Observation, Subject
from lab.measuring.sampling import NoProfile, check_samples
from lab.measuring.system_calls import CallCounter
from lab.measuring.watch import WatchedNode, counter_names
from lab.programs import lockstep
from lab.programs.lockstep import DrivenEnd, DrivenTunnel, DriverRun, PacketsLost, TunnelTurns
from lab.workloads.workload import Testbed
from scenarios.scenario import ROLES, Role, peer_of
from tracing.attribution import SampledEnd
from tracing.tally import Tally

_WARM_UP_ROUNDS = 2  # In a tunnel's first turns, buffers are allocated and TCP's window opens.
_FEWEST_TIMED_ROUNDS = 5
_COUNTED_ROUNDS = 8
# No cost comes from the sampled turns, so the sampler may run much faster than it does otherwise.
_SAMPLE_HZ = 2999
_SPARE_SECONDS = 30  # A tracer is stopped when the turns end. This only bounds its life.


@dataclass(frozen=True)
class Reference:
    testbed: Testbed
    build: str  # This is a digest of the fixed build.


def _watched(testbed: Testbed) -> dict[Role, WatchedNode]:
    """Returns both nodes. Their namespaces are read through OpenVPN's own processes."""
    tunnel, found = testbed.tunnel, {}
    for node in testbed.topology.nodes:
        work = tunnel.work_at(node)
        found[node.role] = WatchedNode(
            node, work, tunnel.entrance(node), sent=(), received=(), anchor_pid=work.pids[0]
        )
    return found


def _driven(testbed: Testbed) -> DrivenTunnel:
    ends = {
        role: DrivenEnd(each.node.netns, each.entrance.address, each.work.pids[0])
        for role, each in _watched(testbed).items()
    }
    assert testbed.scenario.packet_bytes
    return DrivenTunnel(testbed.scenario.packet_bytes, testbed.scenario.direction, ends)


def _explained(lost: PacketsLost, testbed: Testbed) -> MeasurementFailed:
    """Returns the error for a burst that did not arrive, with the likeliest cause."""
    processes = testbed.tunnel.processes
    for node, process in processes.by_node.items():
        if process.output.code in (-signal.SIGKILL, -signal.SIGXCPU):
            return MeasurementFailed(
                f"The {processes.name(node)} was killed during its turn. The kernel does that if "
                f"it runs for {lockstep.PATIENCE_SECONDS:g} s without waiting, so that it cannot "
                "hang the machine, or if memory runs out. Measure a build that spins with "
                "--metric throughput."
            )
    return processes.failure(
        f"{lost}. Lock-step turns need every packet, so the tunnel's queues and socket buffers "
        "must hold a burst. Otherwise, use --metric throughput"
    )


def take_turns(testbeds: Sequence[Testbed], seconds: float, fewest_rounds: int) -> DriverRun:
    """Runs the driver on tunnels that share a core. The result has them in the given order."""
    node = testbeds[0].topology.clients[0]
    # The driver gets them in a random order, so that no variant's sockets always come first.
    order = random.sample(range(len(testbeds)), len(testbeds))
    driven = [_driven(testbeds[index]) for index in order]
    try:
        run = lockstep.drive(node.machine, node.cores.tunnel, driven, seconds, fewest_rounds)
    except PacketsLost as lost:
        raise _explained(lost, testbeds[order[lost.tunnel]]) from None
    tunnels = [run.tunnels[order.index(index)] for index in range(len(testbeds))]
    return DriverRun(run.real_time, run.burst, tunnels)


def costs_of(run: DriverRun, own: TunnelTurns, start: str) -> Turns:
    """Returns one tunnel's costs per packet. `start` names the turns that it took part in."""
    turns = own.turns[_WARM_UP_ROUNDS:]
    packets = [turn.packets for turn in turns]
    return Turns(
        start=start,
        count=len(turns),
        packets=sum(packets),
        burst=run.burst,
        real_time=run.real_time,
        client_ns=mean_per_packet([turn.cpu_ns["client"] for turn in turns], packets),
        server_ns=mean_per_packet([turn.cpu_ns["server"] for turn in turns], packets),
        typical_ns=typical_per_packet([sum(turn.cpu_ns.values()) for turn in turns], packets),
        elapsed_ns=mean_per_packet([turn.elapsed_ns for turn in turns], packets),
    )


def _slice(testbed: Testbed, ends: dict[Role, EndCounters], packets: int, turns: Turns) -> Slice:
    """Returns a trial's figures, after checking that all `packets` crossed both tun devices."""
    scenario, machine = testbed.scenario, testbed.topology.machines[0]
    assert scenario.packet_bytes
    for role, end in ends.items():
        if end.tun_bytes_in + end.tun_bytes_out < packets * scenario.packet_bytes:
            raise MeasurementFailed(f"The packets did not cross the {role}'s end of the tunnel.")
    for sender in scenario.senders():
        payload_bytes = packets * scenario.packet_bytes // len(scenario.senders())
        ends[peer_of(sender)].payload_bytes = payload_bytes
    if size := packet_size(scenario, None):
        ends = {role: size.corrected(end) for role, end in ends.items()}
    seconds = ends["client"].seconds
    mbps = packets * scenario.packet_bytes * 8 / seconds / 1e6
    found = Slice(
        seconds=seconds,
        mbps=mbps,
        series_mbps=[mbps],
        round_trip_ms=None,
        mss_bytes=None,
        ends=ends,
        turns=turns,
        disturbances=list(filter(None, [testbed.tunnel.state.unplanned_rest()])),
    )
    if instruction_ns := machine.ns_per_instruction:
        found.instructions_per_byte = turns.ns_per_packet / instruction_ns / scenario.packet_bytes
    return found


def _timed(testbeds: Sequence[Testbed], references: Sequence[Reference | None]) -> list[Slice]:
    """Times the turns of the tunnels and of their references, and returns each tunnel's slice."""
    topology, start = testbeds[0].topology, secrets.token_hex(4)
    watched = [_watched(testbed) for testbed in testbeds]
    names = counter_names([each for nodes in watched for each in nodes.values()])
    everyone = [*testbeds, *(reference.testbed for reference in references if reference)]
    seconds = sum(testbed.scenario.duration for testbed in everyone)

    sensors, first = window.read_sensors(topology), counters.read_once(topology.machines[0], names)
    run = take_turns(everyone, seconds, _WARM_UP_ROUNDS + _FEWEST_TIMED_ROUNDS)
    last, later = counters.read_once(topology.machines[0], names), window.read_sensors(topology)

    slices, of_references = [], iter(run.tunnels[len(testbeds) :])
    for testbed, nodes, reference, own in zip(
        testbeds, watched, references, run.tunnels, strict=False
    ):
        testbed.tunnel.processes.check()
        turns = costs_of(run, own, start)
        if reference:
            reference.testbed.tunnel.processes.check()
            reference_ns = costs_of(run, next(of_references), start).ns_per_packet
            turns.reference = ReferenceCost(build=reference.build, ns_per_packet=reference_ns)
        try:
            ends = {role: nodes[role].gained(first, last) for role in ROLES}
        except LookupError:
            raise testbed.tunnel.processes.failure("The counters could not be read") from None
        slices.append(_slice(testbed, ends, own.packets, turns))
        if reference and (rest := reference.testbed.tunnel.state.unplanned_rest()):
            slices[-1].disturbances.append(rest)
        slices[-1].health = {role: health.between(sensors[role], later[role]) for role in later}
    return slices


def _sampled(machine: Machine, testbeds: Sequence[Testbed]) -> list[dict[Role, Tally]]:
    """Samples further turns, and returns each tunnel's tallies. Raises NoProfile if that fails."""
    ends = [
        SampledEnd(f"{role} {index}", each.work.pids)
        for index, testbed in enumerate(testbeds)
        for role, each in _watched(testbed).items()
    ]
    seconds = sum(timing.sampled_turn_seconds(testbed.scenario) for testbed in testbeds)
    hz = None if machine.is_emulated else _SAMPLE_HZ
    subject = Subject(machine, [f"time:{ends[0].pids[0]}"], ends, sample_hz=hz)
    with Observation([subject], seconds + _SPARE_SECONDS, epochs=1) as observation:
        observation.load_samplers()
        begins_ns = observation.begin()[machine]
        while (left_ns := begins_ns - machine.now_ns()) > 0:
            time.sleep(left_ns / 1e9)
        run = take_turns(testbeds, seconds, 1)
        observation.stop_early()
        tallies = observation.tallies(machine)
    found = [{role: tallies[f"{role} {index}"] for role in ROLES} for index in range(len(testbeds))]
    for own, turns in zip(found, run.tunnels, strict=True):
        for role, tally in own.items():
            window_ns = tally.counts.window_ns
            check_samples(tally, machine, window_ns / 1e9, turns.cpu_ns[role] / window_ns)
            tally.counts.packets, tally.steps = turns.packets, [tally.stacks]
    return found


def _add_samples(machine: Machine, records: Mapping[Testbed, TrialRecord]) -> None:
    """Adds the tallies to the trials that ask for them, or else the reason why they have none.

    The samples say only how an end's cost is divided. Its amount is that of the timed turns.
    """
    if not (traced := [testbed for testbed in records if testbed.scenario.trace == "on"]):
        return
    try:
        tallies = _sampled(machine, traced)
    except NoProfile as error:
        for end in (end for testbed in traced for end in records[testbed].ends.values()):
            end.no_profile = str(error)
        return
    for testbed, own in zip(traced, tallies, strict=True):
        record = records[testbed]
        assert record.trial.slice.turns
        for role, tally in own.items():
            testbed.tunnel.check_samples(testbed.topology.of_role(role)[0], tally)
            untraced_ns = record.trial.slice.turns.ns_at(role) * tally.counts.packets
            tally.counts.untraced_ns = untraced_ns
            if machine.ns_per_instruction:
                tally.counts.instructions = untraced_ns / machine.ns_per_instruction
        record.tallies = own


def _add_system_calls(records: Mapping[Testbed, TrialRecord]) -> None:
    if not (traced := [testbed for testbed in records if testbed.scenario.trace == "on"]):
        return
    watched = [each for testbed in traced for each in _watched(testbed).values()]
    with CallCounter(watched, _SPARE_SECONDS) as counter:
        take_turns(traced, 0, _COUNTED_ROUNDS)
        counter.stop()
        calls = counter.calls(
            {n: packet_size(t.scenario, None) for t in traced for n in t.topology.nodes}
        )
    for testbed in traced:
        nodes = testbed.topology.nodes
        records[testbed].trial.syscalls = {
            node.role: calls[node] for node in nodes if node in calls
        }


def measure_trials(
    testbeds: Sequence[Testbed],
    references: Sequence[Reference | None],
    counts_calls: bool,
    is_comparison: bool,
) -> list[TrialRecord]:
    """Measures one trial on each tunnel. The tunnels must be ready.

    Only tunnels on one machine can take turns. Others are measured one machine after another,
    which is fair only under the instruction clock.
    """
    on_machine: dict[Machine, dict[Testbed, Reference | None]] = defaultdict(dict)
    for testbed, reference in zip(testbeds, references, strict=True):
        on_machine[testbed.topology.machines[0]][testbed] = reference
    every_record: dict[Testbed, TrialRecord] = {}
    for machine, own in on_machine.items():
        started_at, records = now(), {}
        for testbed, timed in zip(own, _timed(list(own), list(own.values())), strict=True):
            measured = Trial(
                started_at=started_at,
                observed=testbed.tunnel.verify(),
                slice=timed,
                iperf3_mbps=None,
                idle_round_trip_ms=None,
                windows=Windows(
                    warm_up_seconds=0,
                    seconds=testbed.scenario.duration,
                    count=1,
                    interleaved=is_comparison,
                ),
            )
            ends = {role: trial.describe(testbed, role) for role in ROLES}
            records[testbed] = TrialRecord(measured, ends, {})
        _add_samples(machine, records)
        if counts_calls:
            _add_system_calls(records)
        every_record |= records
    return [every_record[testbed] for testbed in testbeds]
