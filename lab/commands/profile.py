"""`ovpnlab profile`: observes an OpenVPN that is already running.

A snapshot is one reading of the kernel's counters, and an epoch is the time between two. A step of
the timeline holds a whole number of epochs. `openvpn.carried(snapshot)` gives the packets and bytes
that OpenVPN's devices had carried by then, or None if a device was missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from analysis.formats.base import now
from analysis.formats.cautions import caution
from analysis.formats.process_profile import ProcessProfile
from analysis.judgements.process_limit import judge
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
from lab.measuring.sampling import check_samples
from lab.programs.running_openvpn import RunningOpenVPN, packets_between
from tracing.attribution import SampledEnd
from tracing.classification.rules import DCO_WORK
from tracing.profile import FEWEST_SAMPLES, build_profile
from tracing.tally import Tally

_NAME = "process"
_EXTRA_LEAD_SECONDS = 0.01  # A server in production may be slow to start the counters' reader.


@dataclass(frozen=True)
class _Observed:
    snapshots: list[Snapshot]  # These were taken while OpenVPN was running. There are at least two.
    tally: Tally
    interrupted: bool
    ended_at_ns: int | None  # This is set if OpenVPN ended before the time was up.


def _preload_binaries(machine: Machine, pid: int) -> sampling.BinaryLoader:
    """Loads all of a process's code now, because its files can be reached only while it runs."""
    loaded = {
        each: load_binary(machine, pid, each) for each in code_mappings(machine, pid, vdso=True)
    }
    for binary in filter(None, loaded.values()):
        binary.names.at(0)  # This reads its debug file.
    return lambda _, mapping: loaded.get(mapping) or load_binary(machine, pid, mapping)


def _observe(openvpn: RunningOpenVPN, subject: Subject, seconds: float, epochs: int) -> _Observed:
    """Observes OpenVPN until the time is up, it ends, or the user presses Ctrl-C."""
    machine, interrupted = openvpn.machine, False
    with Observation([subject], seconds, epochs) as observation:
        observation.load_samplers()
        observation.begin(extra_lead_seconds=_EXTRA_LEAD_SECONDS)
        try:
            observation.wait(lambda: observation.has_lost_a_sampler, poll=openvpn.has_ended)
        except KeyboardInterrupt:
            interrupted = True
        observation.stop_early()
        try:
            snapshots = observation.snapshots()[machine]
        except (ValueError, LookupError):
            snapshots = []
        running = list(takewhile(lambda snapshot: openvpn.pid in snapshot.times, snapshots))
        if len(running) < 2:
            if interrupted:
                raise KeyboardInterrupt
            openvpn.check()
        tally = observation.tallies(machine)[_NAME]
    if len(running) < 2:
        raise MeasurementFailed(f"The counters of {machine.name} could not be read.")
    if len(running) == len(snapshots):
        return _Observed(running, tally, interrupted, None)
    # OpenVPN ended between two readings.
    ended_at_ns = (running[-1].at_ns + snapshots[len(running)].at_ns) // 2
    return _Observed(running, tally, interrupted, ended_at_ns)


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


def profile_process(openvpn: RunningOpenVPN, seconds: float) -> tuple[ProcessProfile, Tally, bool]:
    """Returns the profile, its samples, and whether Ctrl-C ended it early. What was observed is
    kept in that case, and also if OpenVPN ends."""
    machine, pid = openvpn.machine, openvpn.pid
    sampling.prepare(machine, [pid])
    built = builds.of_process(machine, pid)
    end = SampledEnd(_NAME, (pid,), kernel_work=DCO_WORK if openvpn.uses_dco else None)
    load = _preload_binaries(machine, pid)
    subject = Subject(machine, openvpn.counter_names, [end], load_binary=load)
    started_at, (steps, epochs) = now(), steps_and_epochs(seconds)
    observed = _observe(openvpn, subject, seconds, epochs)

    snapshots, tally = observed.snapshots, observed.tally
    if observed.ended_at_ns:
        lived_ns = observed.ended_at_ns - snapshots[0].at_ns
        tally.counts.window_ns = min(tally.counts.window_ns, lived_ns)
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

    rates = _mbps_in_each_step(openvpn, snapshots, epochs // steps)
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
    if observed.ended_at_ns:
        lived = profile.window_seconds
        cautions.insert(0, caution("process-ended", seconds=lived, asked_seconds=seconds))
    document = ProcessProfile(
        **dict(profile),
        started_at=started_at,
        pid=pid,
        openvpn_version=openvpn.version,
        build=built.program,
        crypto_build=built.crypto_library,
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
        process_ended=bool(observed.ended_at_ns),
        timeline=timeline,
        changes=changes,
    )
    return document, tally, observed.interrupted
