"""`ovpnlab probe`: runs a bpftrace script on a running OpenVPN."""

import math
import time
from contextlib import suppress

from analysis.formats.base import now
from analysis.formats.cautions import caution
from analysis.formats.probe_result import ProbeResult
from lab.controller.progress import Progress
from lab.errors import MeasurementFailed, Unsupported
from lab.machines import builds
from lab.machines.channel import poll_until
from lab.machines.facts import machine_facts
from lab.programs import bpftrace
from lab.programs.running_openvpn import ProcessEnded, RunningOpenVPN, packets_between
from tracing.probes import SCRIPTS, system_calls

_EXIT_SECONDS = 5  # a script sees the exit begin, and closing a tun device takes a moment


def probe_process(
    openvpn: RunningOpenVPN, name: str, asked_seconds: float, progress: Progress
) -> tuple[ProbeResult, str]:
    """Runs the script, and returns its result and bpftrace's own output. If OpenVPN ends, what was
    counted until then is kept."""
    machine, pid, script = openvpn.machine, openvpn.pid, SCRIPTS[name]
    if script.uses_uprobes and openvpn.uses_dco:
        raise Unsupported(
            "This OpenVPN uses DCO, so the kernel encrypts its packets, which this probe cannot "
            "see. `ovpnlab profile` shows what they cost."
        )
    version = bpftrace.version(machine)
    bpftrace.check_pids_are_global(machine)
    progress.note(f"{script.summary} Cost: {script.cost}")
    seconds, library = math.ceil(asked_seconds), openvpn.library("libcrypto")
    build, packets = builds.of_process(machine, pid).program, None
    try:
        with bpftrace.attached(machine, script, pid, seconds, library) as process:
            # `first` has the packets and bytes that OpenVPN's devices have carried so far.
            first, started_at, began = openvpn.carried_now(), now(), time.monotonic()
            with progress.step(f"Watching PID {pid} for {seconds} s"):
                bpftrace.await_window(process, seconds)
                watched = time.monotonic() - began
                with suppress(ProcessEnded):
                    packets = packets_between(first, openvpn.carried_now())
                found = bpftrace.finish(process)
    except Unsupported:
        openvpn.check()  # bpftrace also refuses a process that has just ended
        raise
    # The script stops early when OpenVPN exits. Any other early end is a failure.
    ended = not bpftrace.ran_to_its_end(process)
    if ended and not poll_until(openvpn.has_ended, _EXIT_SECONDS * machine.timeout_scale, 0.05):
        raise MeasurementFailed(
            f"Something stopped bpftrace after {watched:.1f} of {seconds} s. Run the probe again."
        )
    if name == "syscalls":
        # A device that was made anew may have another descriptor.
        is_new_device = first is not None and packets is None and not ended
        descriptors = [] if is_new_device else openvpn.tun_descriptors
        # The devices' count is of no use if OpenVPN ended, or if it may include other tunnels'
        # packets.
        own_packets = None if ended or openvpn.may_count_other_tunnels else packets
        # This names the calls, and adds how many there were for each packet.
        system_calls.explain(found, openvpn.architecture, descriptors, own_packets)
    if found.is_empty:
        found.lines.append(script.if_empty)  # This explains why nothing was counted.
    cut_short = caution("process-ended", seconds=watched, asked_seconds=seconds)
    document = ProbeResult(
        **dict(found),
        started_at=started_at,
        cautions=[cut_short] if ended else [],
        probe=name,
        pid=pid,
        seconds=watched if ended else seconds,
        cost=script.cost,
        bpftrace_version=version,
        machine=machine_facts(machine),
        openvpn_version=openvpn.version,
        build=build,
        process_ended=ended,
    )
    return document, process.stdout
