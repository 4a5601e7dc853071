"""`ovpnlab profile`: samples a running OpenVPN."""

import time

from analysis.formats.base import now
from analysis.formats.process_profile import ProcessProfile
from analysis.judgements.cautions import about_profile
from analysis.judgements.process_limit import judge
from lab.machines.facts import machine_facts
from lab.machines.running import RunningOpenVPN
from lab.measuring import sampling
from tracing.attribution import SampledEnd
from tracing.classification.rules import DCO_WORK
from tracing.profile import build_profile
from tracing.stacks import Stacks

_NAME = "process"


def profile_process(openvpn: RunningOpenVPN, seconds: float) -> tuple[ProcessProfile, Stacks, bool]:
    """Also says whether Ctrl-C ended the capture early; what it had by then is kept."""
    machine, interrupted = openvpn.machine, False
    sampling.prepare(machine)
    started_at = now()
    end = SampledEnd(_NAME, (openvpn.pid,), kernel_work=DCO_WORK if openvpn.offloaded else None)
    with sampling.Capture(machine, [end]) as capture:
        capture.start(seconds)
        first, deadline = openvpn.read(), time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0 and not capture.process.wait(
                min(left, 1) / machine.timeout_scale
            ):
                openvpn.check()
                capture.digest()
        except KeyboardInterrupt:
            interrupted = True
            capture.stop_early()
        last = openvpn.read()
        tally = capture.finish()[_NAME]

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

    warnings = list(about_profile(_NAME, profile))
    if profile.packets is None:
        warnings.append("Its tun device is not in its network namespace, so packets are unknown.")
    if openvpn.offloaded:
        warnings.append("The kernel's work for every DCO tunnel on this machine is counted.")
    document = ProcessProfile(
        **dict(profile),
        started_at=started_at,
        pid=openvpn.pid,
        openvpn_version=openvpn.version,
        data_path="dco" if openvpn.offloaded else "userspace",
        devices=openvpn.devices,
        machine=machine_facts(machine),
        openvpn_cpu_seconds=ran,
        openvpn_wait_seconds=waited,
        bottleneck=bottleneck,
        bottleneck_evidence=evidence,
        free_cipher_gain=1 / (1 - share) if share is not None and share < 1 else None,
        warnings=warnings,
    )
    return document, tally.stacks, interrupted
