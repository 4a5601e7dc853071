"""`ovpnlab profile`: samples a running OpenVPN."""

import time
from collections.abc import Callable
from itertools import pairwise

from analysis.formats.base import now
from analysis.formats.cautions import caution
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.timeline import step_count
from analysis.judgements.process_limit import judge
from analysis.judgements.result.cautions import about_live_polling, about_profile
from analysis.judgements.result.timeline import over_time, withhold_shares
from lab.machines import builds
from lab.machines.channel import wait_until
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.machines.mappings import code_mappings
from lab.measuring import sampling
from lab.measuring.binaries import load_binary
from lab.measuring.sampling import Capture
from lab.programs.running_openvpn import (
    ProcessCounters,
    ProcessEnded,
    RunningOpenVPN,
    packets_between,
)
from tracing.attribution import SampledEnd
from tracing.capture.reader import Mapping
from tracing.classification.rules import DCO_WORK
from tracing.profile import FEWEST_SAMPLES, build_profile
from tracing.tally import Tally
from tracing.unwinding.binary import Binary

_NAME = "process"


class _Readings:
    """OpenVPN's counters during a capture. They go with the process, so they are read often."""

    def __init__(self, openvpn: RunningOpenVPN) -> None:
        self._openvpn = openvpn
        self.first = self.last = self.last_with_device = openvpn.read()
        self.at_steps = [self.first]
        self._device_replaced = False
        self._device_closed_ns: int | None = None

    def read(self) -> ProcessCounters:
        before, self.last = self.last, self._openvpn.read()
        if self.last.packets is not None:
            self._device_replaced |= packets_between(before, self.last) is None
            self.last_with_device = self.last
        elif before.packets is not None:
            self._device_closed_ns = (before.at_ns + self.last.at_ns) // 2
        return self.last

    def follow(self, capture: Capture, step_seconds: float, steps: int) -> None:
        began = time.monotonic()
        for step in range(1, steps + 1):
            while (left := began + step * step_seconds - time.monotonic()) > 0:
                if wait_until(lambda: capture.process.ended, min(left, sampling.PACE_SECONDS)):
                    self.at_steps.append(self.read())
                    return
                if left > sampling.PACE_SECONDS:
                    self.read()
                    capture.keep_up()
            self.at_steps.append(self.read())
            capture.keep_up()

    def packets_per_second(self, window_ns: int) -> float | None:
        """An OpenVPN that stops in good order closes its device first. No packet passes then."""
        first, last = self.first, self.last_with_device
        packets = packets_between(first, last)
        if self._device_replaced or packets is None or last is first:
            return None
        open_ns = self._device_closed_ns - first.at_ns if self._device_closed_ns else window_ns
        return packets * 1e9 / (last.at_ns - first.at_ns) * min(open_ns / window_ns, 1)


def _held_binaries(machine: Machine, pid: int) -> Callable[[int, Mapping], Binary | None]:
    """Loads all of a process's code now. Its files can be reached only while it lives."""
    held = {
        each: load_binary(machine, pid, each) for each in code_mappings(machine, pid, vdso=True)
    }
    for binary in filter(None, held.values()):
        binary.names.at(0)  # this reads its debug file
    return lambda _, mapping: held.get(mapping) or load_binary(machine, pid, mapping)


def _mbps(early: ProcessCounters, late: ProcessCounters) -> float | None:
    if early.carried_bytes is None or late.carried_bytes is None or late.at_ns <= early.at_ns:
        return None
    gained = late.carried_bytes - early.carried_bytes
    return gained * 8e3 / (late.at_ns - early.at_ns) if gained >= 0 else None


def _withhold_unless_whole(tally: Tally, ran_seconds: float, machine: Machine) -> None:
    try:
        sampling.check_whole(
            tally,
            tally.counts.window_ns / 1e9,
            ran_seconds,
            machine.timeout_scale,
            machine.is_emulated,
        )
    except sampling.NoProfile as error:
        tally.counts.blind = tally.counts.blind or str(error).rstrip(".")


def profile_process(openvpn: RunningOpenVPN, seconds: float) -> tuple[ProcessProfile, Tally, bool]:
    """Also says whether Ctrl-C ended the capture early. What it had by then is kept, as it is when
    OpenVPN ends."""
    machine, interrupted, gone_at_ns = openvpn.machine, False, None
    sampling.prepare(machine, [openvpn.pid])
    built = builds.of_process(machine, openvpn.pid)
    load = _held_binaries(machine, openvpn.pid)
    started_at, steps = now(), step_count(seconds)
    end = SampledEnd(_NAME, (openvpn.pid,), kernel_work=DCO_WORK if openvpn.offloaded else None)
    with Capture(machine, [end], load) as capture:
        capture.start(seconds)
        readings = _Readings(openvpn)
        try:
            try:
                readings.follow(capture, seconds / steps, steps)
            except KeyboardInterrupt:
                interrupted = True
                capture.stop_early()
                readings.at_steps.append(readings.read())
        except ProcessEnded:
            gone_at_ns = machine.now_ns()
            if readings.last is readings.first:
                raise
            capture.stop_early()
            if readings.last is not readings.at_steps[-1]:
                readings.at_steps.append(readings.last)
        tally = capture.finish()[_NAME]

    first, last = readings.first, readings.last
    if gone_at_ns:
        # It ended between the last two looks. The time after that is no part of the window.
        lived_ns = (last.at_ns + gone_at_ns) // 2 - first.at_ns
        tally.counts.window_ns = min(tally.counts.window_ns, lived_ns)
    scale = tally.counts.window_ns / (last.at_ns - first.at_ns)
    ran = (last.ran_seconds - first.ran_seconds) * scale
    _withhold_unless_whole(tally, ran, machine)
    rates = [_mbps(*pair) for pair in pairwise(readings.at_steps)]
    sampled = max((place for place, step in enumerate(tally.steps, 1) if step), default=0)
    del tally.steps[max(sampled, min(len(rates), steps)) :]
    rates = (rates + [None] * steps)[: len(tally.steps)]
    timeline, changes = over_time(rates, seconds / steps, {_NAME: tally})
    profile = build_profile(tally, readings.packets_per_second(tally.counts.window_ns))
    if profile.unknown and profile.samples >= FEWEST_SAMPLES:
        withhold_shares(timeline, changes, _NAME)
    waited = last.waited_seconds and (last.waited_seconds - (first.waited_seconds or 0)) * scale
    bottleneck, evidence = judge(profile, openvpn.offloaded, ran, waited)
    share = profile.crypto_share

    cautions = [*about_profile(_NAME, profile), *about_live_polling(profile)]
    if profile.packets is None:
        cautions.append(caution("device-elsewhere" if first.packets is None else "device-replaced"))
    if openvpn.has_devices_of_others:
        cautions.append(caution("several-dco-tunnels", count=len(openvpn.devices)))
    if gone_at_ns:
        lived = profile.window_seconds
        cautions.insert(0, caution("process-ended", seconds=lived, asked_seconds=seconds))
    document = ProcessProfile(
        **dict(profile),
        started_at=started_at,
        pid=openvpn.pid,
        openvpn_version=openvpn.version,
        build=built.program,
        crypto_build=built.crypto_library,
        data_path="dco" if openvpn.offloaded else "userspace",
        devices=openvpn.devices,
        machine=machine_facts(machine, tuple(sorted({core for core, _ in tally.stacks}))),
        openvpn_cpu_seconds=ran,
        openvpn_wait_seconds=waited,
        bottleneck=bottleneck,
        bottleneck_evidence=evidence,
        free_cipher_gain=1 / (1 - share) if share is not None and share < 1 else None,
        cautions=cautions,
        process_ended=bool(gone_at_ns),
        timeline=timeline,
        changes=changes,
    )
    return document, tally, interrupted
