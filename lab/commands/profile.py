"""`ovpnlab profile`: observes OpenVPNs that are already running, and finds why they are slow.

A snapshot is one reading of the kernel's counters, and an epoch is the time between two. A step of
the timeline holds a whole number of epochs. `openvpn.carried(snapshot)` gives the packets and bytes
that OpenVPN's devices had carried by then, or None if a device was missing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise, takewhile

from analysis.formats.base import now
from analysis.formats.cautions import caution
from analysis.formats.process_profile import ProcessEntry, ProcessProfile
from analysis.formats.profile_folder import SampledProcess
from analysis.judgements.causes import diagnose
from analysis.judgements.causes.evidence import findings
from analysis.judgements.causes.sampled import sampled_shares
from analysis.judgements.process_limit import busiest_core, judge
from analysis.judgements.result.cautions import about_live_polling, about_profile
from analysis.judgements.result.timeline import over_time, withhold_shares
from lab.errors import MeasurementFailed
from lab.machines import builds
from lab.machines.counters import Snapshot
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.machines.mappings import code_mappings
from lab.measuring import sampling
from lab.measuring.binaries import load_binary
from lab.measuring.observation import Observation, Subject, steps_and_epochs
from lab.measuring.running_server import RunningServer
from lab.measuring.sampling import check_samples
from lab.programs import running_openvpn
from lab.programs.running_openvpn import RunningOpenVPN, packets_between
from scenarios.errors import InvalidInput
from tracing.attribution import SampledEnd
from tracing.classification.rules import DCO_WORK
from tracing.profile import FEWEST_SAMPLES, build_profile
from tracing.tally import Tally

_NAME = "process"
_EXTRA_LEAD_SECONDS = 0.01  # A server in production may be slow to start the counters' reader.
MOST_PROCESSES = 64
# A short observation is sampled more often, so that a lightly loaded server gets its shares too.
_FEWEST_TICKS = 1000


@dataclass(frozen=True)
class Rates:
    """How closely to look. By default that is as closely as at one of the lab's own tunnels."""

    sample_hz: int = sampling.SAMPLE_HZ
    step_seconds: float | None = None  # The counters are then read once in each step.


@dataclass(frozen=True)
class _Observed:
    started_at: datetime
    seconds: float  # as it was asked for
    steps: int
    epochs_per_step: int
    snapshots: list[Snapshot]
    tallies: dict[str, Tally]  # by PID
    interrupted: bool


@dataclass(frozen=True)
class Profiled:
    processes: list[SampledProcess]  # The first is the slowest, or else the busiest.
    interrupted: bool  # Ctrl-C ended the observation early.


def find_servers(machine: Machine, pids: Sequence[int]) -> list[RunningOpenVPN]:
    """Returns the OpenVPNs with these PIDs, or every running one if none is given."""
    if len(set(pids)) > MOST_PROCESSES:
        raise InvalidInput(f"Give --pid at most {MOST_PROCESSES} times.")
    found = [running_openvpn.find(machine, pid) for pid in dict.fromkeys(pids)]
    if len(found := found or running_openvpn.find_all(machine)) > MOST_PROCESSES:
        raise InvalidInput(f"{len(found)} OpenVPNs run. Choose up to {MOST_PROCESSES} with --pid.")
    return found


def _preload_binaries(machine: Machine, pids: Sequence[int]) -> sampling.BinaryLoader:
    """Loads all of the processes' code now, because their files can be reached only while they
    run."""
    loaded = {
        (pid, each): load_binary(machine, pid, each)
        for pid in pids
        for each in code_mappings(machine, pid, vdso=True)
    }
    for binary in filter(None, loaded.values()):
        binary.names.at(0)  # This reads its debug file.
    return lambda pid, mapping: loaded.get((pid, mapping)) or load_binary(machine, pid, mapping)


def _subject(servers: Sequence[RunningServer], sample_hz: int | None) -> Subject:
    """The kernel's work for DCO does not show whose it is, so the first such server gets it all."""
    machine, pids = servers[0].openvpn.machine, [server.pid for server in servers]
    sampling.prepare(machine, pids)
    offloaded = next((server.pid for server in servers if server.openvpn.uses_dco), None)
    ends = [
        SampledEnd(str(p), (p,), kernel_work=DCO_WORK if p == offloaded else None) for p in pids
    ]
    each_epoch = (name for server in servers for name in server.names_each_epoch)
    at_the_edges = (name for server in servers for name in server.names_at_the_edges)
    names = list(dict.fromkeys([*each_epoch, "--", *at_the_edges]))
    return Subject(machine, names, ends, (), _preload_binaries(machine, pids), sample_hz)


def _observe(servers: Sequence[RunningServer], seconds: float, rates: Rates) -> _Observed:
    """Observes the servers until the time is up, all have ended, or the user presses Ctrl-C."""
    sample_hz = min(
        max(rates.sample_hz, round(_FEWEST_TICKS / seconds) | 1), sampling.FAST_SAMPLE_HZ
    )
    subject, interrupted = _subject(servers, sample_hz), False
    steps, epochs = steps_and_epochs(seconds, len(servers))
    if rates.step_seconds:
        steps = epochs = min(steps, math.ceil(seconds / rates.step_seconds))

    def have_all_ended() -> bool:
        return all(server.openvpn.has_ended() for server in servers)

    with Observation([subject], seconds, epochs, steps) as observation:
        observation.load_samplers()
        started_at = now()
        observation.begin(extra_lead_seconds=_EXTRA_LEAD_SECONDS)
        try:
            observation.wait(
                lambda: observation.has_lost_a_sampler,
                poll=have_all_ended,
                poll_seconds=rates.step_seconds or sampling.PACE_SECONDS,
            )
        except KeyboardInterrupt:
            interrupted = True
        observation.stop_early()
        try:
            snapshots = observation.snapshots()[subject.machine]
        except (ValueError, LookupError):
            snapshots = []
        if not any(
            server.pid in snapshot.times for server in servers for snapshot in snapshots[1:]
        ):
            if interrupted:
                raise KeyboardInterrupt
            servers[0].openvpn.check()
            observation.tallies(subject.machine)  # If the sampler failed, this says why.
            raise MeasurementFailed(f"The counters of {subject.machine.name} could not be read.")
        tallies = observation.tallies(subject.machine)
    return _Observed(started_at, seconds, steps, epochs // steps, snapshots, tallies, interrupted)


def _packets_per_second(
    openvpn: RunningOpenVPN, snapshots: Sequence[Snapshot], window_ns: int
) -> float | None:
    """Returns the mean packet rate over the window, or None if the device was ever replaced.

    An OpenVPN that is shutting down closes its device first. No packet passes after that.
    """
    readings = [openvpn.carried(snapshot) for snapshot in snapshots]
    if any(late and packets_between(early, late) is None for early, late in pairwise(readings)):
        return None
    last = len(list(filter(None, readings))) - 1
    if last < 1 or (packets := packets_between(readings[0], readings[last])) is None:
        return None
    times_ns = [snapshot.at_ns - snapshots[0].at_ns for snapshot in snapshots[last : last + 2]]
    # If the device was closed, that is taken to be halfway between two snapshots.
    open_ns = sum(times_ns) / 2 if len(times_ns) == 2 else window_ns
    return packets * 1e9 / times_ns[0] * min(open_ns / window_ns, 1)


def _mbps(openvpn: RunningOpenVPN, early: Snapshot, late: Snapshot) -> float | None:
    """Returns the devices' rate between two snapshots, or None if one was missing or made anew."""
    before, after = openvpn.carried(early), openvpn.carried(late)
    if not before or not after or after.bytes < before.bytes or late.at_ns <= early.at_ns:
        return None
    return (after.bytes - before.bytes) * 8e3 / (late.at_ns - early.at_ns)


def _mbps_in_each_step(
    openvpn: RunningOpenVPN, snapshots: list[Snapshot], epochs_per_step: int
) -> list[float | None]:
    edges = [*snapshots[:-1:epochs_per_step], snapshots[-1]]
    return [_mbps(openvpn, early, late) for early, late in pairwise(edges)]


def _sampled_process(
    openvpn: RunningOpenVPN, observed: _Observed, snapshots: list[Snapshot]
) -> SampledProcess:
    """Works out where one process's CPU time went. `snapshots` are those from while it ran."""
    machine, pid, seconds, steps = openvpn.machine, openvpn.pid, observed.seconds, observed.steps
    tally, has_ended = observed.tallies[str(pid)], len(snapshots) < len(observed.snapshots)
    if has_ended:  # That was between two readings.
        ended_at_ns = (snapshots[-1].at_ns + observed.snapshots[len(snapshots)].at_ns) // 2
        tally.counts.window_ns = min(tally.counts.window_ns, ended_at_ns - snapshots[0].at_ns)
    window_ns, first, last = tally.counts.window_ns, snapshots[0], snapshots[-1]
    # The counters cover a slightly different time than the samples, so they are scaled to the
    # samples' window.
    scale = window_ns / (last.at_ns - first.at_ns)
    ran = (last.times[pid].seconds - first.times[pid].seconds) * scale
    waited = last.times[pid].waited_seconds
    waited = waited and (waited - (first.times[pid].waited_seconds or 0)) * scale
    try:
        check_samples(tally, machine, window_ns / 1e9, ran * 1e9 / window_ns)
    except sampling.NoProfile as error:
        # Too many samples are missing. `blind` is the reason why the profile gives no shares of CPU
        # time.
        tally.counts.blind = tally.counts.blind or str(error).rstrip(".")

    rates = _mbps_in_each_step(openvpn, snapshots, observed.epochs_per_step)
    # If the observation ended early, the steps with neither samples nor a rate are dropped.
    sampled_steps = max((number for number, step in enumerate(tally.steps, 1) if step), default=0)
    del tally.steps[max(sampled_steps, len(rates)) :]
    rates = (rates + [None] * steps)[: len(tally.steps)]
    # `changes` has the lasting changes in how the CPU time is split among categories.
    timeline, changes = over_time(rates, seconds / steps, {_NAME: tally})
    profile = build_profile(tally, _packets_per_second(openvpn, snapshots, window_ns))
    # The profile has enough samples but does not trust their categories, so the timeline must not
    # show them either.
    if profile.unknown and profile.samples >= FEWEST_SAMPLES:
        withhold_shares(timeline, changes, _NAME)
    bottleneck, evidence = judge(profile, openvpn.uses_dco, ran, waited)
    share = profile.crypto_share

    cautions = [*about_profile(_NAME, profile), *about_live_polling(profile)]
    if profile.packets is None:
        code = "device-replaced" if openvpn.carried(first) else "device-elsewhere"
        cautions.append(caution(code))
    if openvpn.may_count_other_tunnels:
        cautions.append(caution("several-dco-tunnels", count=len(openvpn.devices)))
    if has_ended:
        lived = profile.window_seconds
        cautions.insert(0, caution("process-ended", seconds=lived, asked_seconds=seconds))
    document = ProcessProfile(
        **dict(profile),
        started_at=observed.started_at,
        pid=pid,
        openvpn_version=openvpn.version,
        data_path="dco" if openvpn.uses_dco else "userspace",
        devices=openvpn.devices,
        machine=machine_facts(machine, tuple(sorted({core for core, _ in tally.stacks}))),
        openvpn_cpu_seconds=ran,
        openvpn_wait_seconds=waited,
        bottleneck=bottleneck,
        bottleneck_evidence=evidence,
        # Throughput would rise by at most this factor if encryption took no time.
        free_cipher_gain=1 / (1 - share) if share is not None and share < 1 else None,
        cautions=cautions,
        process_ended=has_ended,
        timeline=timeline,
        changes=changes,
    )
    return SampledProcess(document, tally.stacks, tally.steps)


def _diagnose(server: RunningServer, process: SampledProcess, snapshots: list[Snapshot]) -> None:
    """Adds to a process's profile its load, its causes and its own entry."""
    profile, offloaded = process.profile, None
    sampled = sampled_shares(profile, process.stacks)
    if server.openvpn.uses_dco:
        cpu_share = profile.cpu_seconds / profile.window_seconds
        # A core that other work fills is not the limit of a tunnel that takes little of it.
        busiest = busiest_core(profile)[1]
        offloaded = {"cpu_share": cpu_share, "busiest_core_share": min(busiest, 3 * cpu_share)}
    profile.load = load = server.load(snapshots, sampled, offloaded)
    installation = server.installation([found.code for found in findings(load, sampled)])
    profile.causes = diagnose(load, sampled, installation)
    shared = {name: getattr(profile, name, None) for name in ProcessEntry.model_fields}
    profile.processes = [ProcessEntry.model_validate(shared | {"name": server.name, "folder": "."})]


def _urgency(process: SampledProcess) -> tuple[float, float]:
    profile = process.profile
    return max((cause.harm for cause in profile.causes), default=0), profile.cpu_seconds


def profile_servers(
    servers: Sequence[RunningServer], seconds: float, rates: Rates | None = None
) -> Profiled:
    """Returns a profile of each server. What was observed is kept after Ctrl-C, and also if a
    server ends. One that ended at the very start is left out."""
    built = [builds.of_process(server.openvpn.machine, server.pid) for server in servers]
    observed, processes = _observe(servers, seconds, rates or Rates()), []
    for server, files in zip(servers, built, strict=True):
        count = len(list(takewhile(bool, (server.pid in s.times for s in observed.snapshots))))
        if len(snapshots := observed.snapshots[:count]) > 1:
            process = _sampled_process(server.openvpn, observed, snapshots)
            process.profile.build, process.profile.crypto_build = (
                files.program,
                files.crypto_library,
            )
            _diagnose(server, process, snapshots)
            processes.append(process)
    return Profiled(sorted(processes, key=_urgency, reverse=True), observed.interrupted)
