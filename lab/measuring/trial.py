"""A trial: one slice on a fresh tunnel that has settled."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from analysis.formats.result import Trial, now
from analysis.formats.trials import TrialRecord
from lab.errors import MeasurementFailed, quote
from lab.machines.machine import SUPERVISOR
from lab.measuring import sampling
from lab.measuring import window as slices
from lab.programs.iperf3 import BLOCK_BYTES
from lab.session import Session
from lab.tunnels.openvpn import Tunnel
from lab.workloads.bulk import Traffic
from scenarios.scenario import ROLES, Role, Scenario
from tracing.tally import Tally

_AES_SAMPLES = 5
_CONTROL_NS = 100_000_000


@contextmanager
def launched(session: Session, scenario: Scenario, files: dict[str, str]) -> Iterator[Tunnel]:
    """A tunnel on its way up. However it ends, its configs and logs are left in `files`."""
    with ExitStack() as stack:
        ends = stack.enter_context(session.runner(scenario).endpoints(scenario))
        tunnel = stack.enter_context(Tunnel(scenario, ends))
        stack.callback(lambda: files.update(tunnel.files()))
        tunnel.launch()
        yield tunnel


def make_ready(tunnel: Tunnel) -> None:
    tunnel.await_ready()
    if tunnel.scenario.trace == "on" or tunnel.scenario.clock == "instructions":
        for end in tunnel.ends.values():
            sampling.prepare(end.machine)


def run_trial(tunnel: Tunnel, files: dict[str, str], control: bool = False) -> TrialRecord:
    scenario = tunnel.scenario
    tunnel.settle()
    started_at, idle_ms = now(), tunnel.idle_round_trip_ms()
    controls = [control_ns(tunnel)] if control and scenario.clock == "real" else []
    lead = slices.slow_start_seconds(scenario)
    with Traffic(tunnel, lead + scenario.duration) as traffic:
        try:
            traffic.start()
            measured = slices.measure(traffic, lead, scenario.duration, scenario.trace == "on")
            reports = traffic.finish()
        finally:
            files.update(traffic.files())

    rates = []
    for role, (first, last) in measured.spans.items():
        total = max(reports[role].totals, default=0)
        if not last > first:
            raise tunnel.failure(f"No traffic reached the {role} in the measured window")
        if total < 0.95 * last - 2 * BLOCK_BYTES * scenario.streams:
            raise MeasurementFailed(
                f"The {role}'s sockets took {last} bytes, but iperf3 reports only {total}."
            )
        rates.append(reports[role].mbps_between(first, min(last, total)))
    trial = Trial(
        started_at=started_at,
        observed=tunnel.observed(),
        slice=measured.slice,
        iperf3_mbps=None if None in rates else sum(filter(None, rates)),
        idle_round_trip_ms=idle_ms,
        control_ns=statistics.fmean([*controls, control_ns(tunnel)]) if controls else None,
    )
    return record_of(tunnel, trial, measured)


def record_of(tunnel: Tunnel, trial: Trial, measured: slices.Measured) -> TrialRecord:
    _check_mask(tunnel, measured.tallies)
    ends = {
        role: tunnel.surveys[role].end.model_copy(
            update={"no_profile": measured.no_profile.get(role)}
        )
        for role in ROLES
    }
    return TrialRecord(trial, ends, measured.tallies)


def _check_mask(tunnel: Tunnel, tallies: dict[Role, Tally]) -> None:
    """The last word on a CPU mask: which instructions the samples caught."""
    if tunnel.scenario.dco == "on":
        return  # a peer's decryption runs in this end's time
    for role, tally in tallies.items():
        caught = tally.counts.cipher_code["aes"]
        if tunnel.surveys[role].end.cpu_mask and caught >= _AES_SAMPLES:
            raise MeasurementFailed(
                f"The CPU mask had no effect: {caught} samples caught the {role} at AES "
                "instructions. Hide them in the CPU instead, with --runner qemu."
            )


def control_ns(tunnel: Tunnel) -> float:
    """How slow the ends' cores are just now, at work that no upgrade of OpenVPN changes."""
    with ExitStack() as stack:
        command = [SUPERVISOR, "control", str(_CONTROL_NS)]
        running = [
            stack.enter_context(end.machine.spawn(command, end.netns, [end.cores.openvpn]))
            for end in tunnel.ends.values()
        ]
        said = [process.result(10) for process in running]
    try:
        return statistics.geometric_mean(float(done.stdout[:20]) for done in said)
    except ValueError:
        raise MeasurementFailed(
            f"The control failed:{quote(said[0].stderr + said[1].stderr)}"
        ) from None
