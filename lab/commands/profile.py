"""`ovpnlab profile`: samples a running OpenVPN."""

import time
from collections.abc import Iterator
from itertools import pairwise

from analysis.formats.base import now
from analysis.formats.cautions import caution
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.timeline import step_count
from analysis.judgements.cautions import about_live_polling, about_profile
from analysis.judgements.process_limit import judge
from analysis.judgements.timeline import over_time
from lab.machines import builds
from lab.machines.channel import wait_until
from lab.machines.facts import machine_facts
from lab.machines.running import ProcessCounters, RunningOpenVPN
from lab.measuring import sampling
from lab.measuring.sampling import Capture
from tracing.attribution import SampledEnd
from tracing.classification.rules import DCO_WORK
from tracing.profile import build_profile
from tracing.tally import Tally

_NAME = "process"


def _at_each_step(
    openvpn: RunningOpenVPN, capture: Capture, step_seconds: float, steps: int
) -> Iterator[ProcessCounters]:
    """Its counters, at the start and after each step."""
    began = checked = time.monotonic()
    for step in range(steps + 1):
        while (left := began + step * step_seconds - time.monotonic()) > 0:
            if wait_until(lambda: capture.process.ended, min(left, sampling.PACE_SECONDS)):
                yield openvpn.read()
                return
            capture.keep_up()
            if time.monotonic() > checked + 1:
                openvpn.check()
                checked = time.monotonic()
        yield openvpn.read()


def _mbps(early: ProcessCounters, late: ProcessCounters) -> float | None:
    if early.carried_bytes is None or late.carried_bytes is None or late.at_ns <= early.at_ns:
        return None
    gained = late.carried_bytes - early.carried_bytes
    return gained * 8e3 / (late.at_ns - early.at_ns) if gained >= 0 else None


def profile_process(openvpn: RunningOpenVPN, seconds: float) -> tuple[ProcessProfile, Tally, bool]:
    """Also says whether Ctrl-C ended the capture early; what it had by then is kept."""
    machine, interrupted = openvpn.machine, False
    sampling.prepare(machine, [openvpn.pid])
    built = builds.of_process(machine, openvpn.pid)
    started_at, steps = now(), step_count(seconds)
    end = SampledEnd(_NAME, (openvpn.pid,), kernel_work=DCO_WORK if openvpn.offloaded else None)
    with Capture(machine, [end]) as capture:
        capture.start(seconds)
        readings = _at_each_step(openvpn, capture, seconds / steps, steps)
        read = [next(readings)]
        try:
            for reading in readings:
                read.append(reading)  # one by one, so that Ctrl-C keeps those so far
        except KeyboardInterrupt:
            interrupted = True
            capture.stop_early()
            read.append(openvpn.read())
        tally = capture.finish()[_NAME]

    rates = [_mbps(*pair) for pair in pairwise(read)]
    sampled = max((place for place, step in enumerate(tally.steps, 1) if step), default=0)
    del tally.steps[max(sampled, min(len(rates), steps)) :]
    rates = (rates + [None] * steps)[: len(tally.steps)]
    timeline, changes = over_time(rates, seconds / steps, {_NAME: tally})
    first, last = read[0], read[-1]
    counted = (last.at_ns - first.at_ns) / 1e9
    rate = None
    if first.packets is not None and last.packets is not None and last.packets >= first.packets:
        rate = (last.packets - first.packets) / counted
    profile = build_profile(tally, rate)
    scale = profile.window_seconds / counted
    ran = (last.ran_seconds - first.ran_seconds) * scale
    waited = last.waited_seconds and (last.waited_seconds - (first.waited_seconds or 0)) * scale
    bottleneck, evidence = judge(profile, openvpn.offloaded, ran, waited)
    share = profile.crypto_share

    cautions = [*about_profile(_NAME, profile), *about_live_polling(profile)]
    if profile.packets is None:
        cautions.append(caution("device-elsewhere"))
    if openvpn.offloaded:
        cautions.append(caution("all-dco-tunnels"))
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
        timeline=timeline,
        changes=changes,
    )
    return document, tally, interrupted
