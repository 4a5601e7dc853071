"""Finds the cautions that a reader should see before quoting a result.

Their wording is in `analysis/formats/cautions/table.py`.

An end polls TLS when OpenVPN keeps checking its control channel while it carries data. Under load
that begins by chance, and makes it slower.
"""

import math
import re
from collections.abc import Iterator

from analysis.formats.cautions import Caution, caution
from analysis.formats.result import End, Result
from analysis.judgements.result.core_cautions import about_cores
from scenarios.cpus import EVERYWHERE
from scenarios.scenario import Role
from tracing.profile import Profile

FEWEST_ROUND_TRIPS = 4  # A window must last at least this many round trips.

_MAX_LOST_SAMPLE_SHARE = 0.01
# An end is polling TLS if this share of its samples is in the control channel.
_MIN_POLLING_SHARE = 0.03
_MIN_WHOLE_STACK_SHARE = 0.8


def cautions(result: Result) -> Iterator[Caution]:
    """Yields every caution that applies to a result, apart from those about disturbed and untraced
    trials.
    """
    scenario, ends = result.scenario, result.known_ends
    if result.timed_an_emulated_cpu:
        yield caution("emulated")
    # This is set only if the windows had to be longer than the user asked for.
    if result.asked_duration:
        yield caution(
            "longer-windows",
            why="load" if scenario.has_users else "link",
            asked_seconds=result.asked_duration,
            seconds=scenario.duration,
        )
    # The limit was the lab's own: its program that emulates the line, or its many clients.
    if result.cause in ("relay", "clients"):
        yield caution(f"{result.cause}-limit")
    yield from _about_many_clients(result)
    if scenario.destination != "server" and scenario.clients == 1 and result.is_throughput:
        on_one_machine = ends["client"].machine.id == ends["server"].machine.id
        for role in ("server", "client") if on_one_machine else ("server",):
            if ends["server"].iperf3_core in ends[role].tunnel_cores:
                yield caution("host-shares-core", role)
                break
    if any(trial.slice.turns and not trial.slice.turns.real_time for trial in result.trials):
        yield caution("no-real-time")
    if result.meter.counts_instructions:
        yield caution("instructions")
        # With no tunnel, most of the work is iperf3's, which a count of instructions leaves out.
        if not scenario.tunnel_row.counted_whole:
            yield caution("uncounted-work")
    yield from _about_shared_kernel(result)
    yield from about_cores(result)
    yield from _about_the_traffic(result)
    yield from _about_round_trips(result)
    # `EVERYWHERE` has the values of `cpu` that ask for the host's own CPU. An emulator cannot give
    # that, and uses a model of its own.
    emulated_models = {
        end.guest.cpu_model
        for role, end in ends.items()
        if end.guest and end.emulated and scenario.end(role).cpu in EVERYWHERE
    }
    if emulated_models and result.timed_an_emulated_cpu:
        yield caution("emulated-cpu", models=sorted(emulated_models))
    for role, end in ends.items():
        yield from _about_end(role, end, scenario.state == "busy" or bool(result.logins))
    if limits := [mb for end in ends.values() if (mb := end.renegotiates_every_mb)]:
        yield caution("renegotiation", megabytes=min(limits))
    if (fragments := result.ip_fragments) and scenario.link_fragments == "pass":
        yield caution("fragments", count=fragments)
    mss = min((t.slice.mss_bytes for t in result.trials if t.slice.mss_bytes), default=None)
    if mss and scenario.tunnel_uses("openvpn") and mss < 0.8 * scenario.tun_mtu - 100:
        yield caution("mssfix", mss_bytes=mss, tun_mtu=scenario.tun_mtu)


def _about_many_clients(result: Result) -> Iterator[Caution]:
    server = result.known_ends["server"]
    if server.processes > (cores := len(server.tunnel_cores)):
        yield caution("servers-share-cores", servers=server.processes, cores=cores)
    if result.crowd and (dropouts := result.crowd.dropouts):
        yield caution("dropouts", clients=[f"{each.client}: {each.reason}" for each in dropouts])


def _about_shared_kernel(result: Result) -> Iterator[Caution]:
    """Yields a caution if both ends run in one kernel that also carries the data, so that their
    work is hard to tell apart.

    With DCO, that happens only without steering, which makes each end receive on its own core. The
    data path `kernel` is WireGuard's. The instruction clock always has both ends in one guest, so
    it gets no caution.
    """
    one_kernel = len({end.machine.id for end in result.known_ends.values()}) == 1
    if one_kernel and not result.meter.shares_one_core and result.observed:
        if result.observed.data_path == "dco" and result.scenario.steering == "off":
            yield caution("shared-kernel-dco")
        if result.observed.data_path == "kernel":
            yield caution("shared-kernel-workers")


def _about_the_traffic(result: Result) -> Iterator[Caution]:
    """Yields a caution for the longest stall, and one for the longest silence of streams.

    The tunnel itself causes these events, so they are part of its figure.
    """
    found = [(n, each) for n, t in enumerate(result.trials, 1) for each in t.slice.disturbances]
    for kind in dict.fromkeys(each.kind for _, each in found if not each.is_from_outside):
        alike = [pair for pair in found if pair[1].kind == kind]
        number, longest = max(alike, key=lambda pair: pair[1].seconds)
        when = {"trial": number, "at_seconds": longest.at_seconds, "times": len(alike)}
        yield caution(kind, None, evidence=longest.evidence, **when)


def _about_round_trips(result: Result) -> Iterator[Caution]:
    """Yields a caution if the windows were too short for the round-trip time under load.

    A trial lengthens its windows to suit the round trips that it measures, but only once, so they
    can still be too short.
    """
    loaded_ms = result.round_trip_ms.loaded if result.round_trip_ms else None
    if not loaded_ms or result.timed_an_emulated_cpu or not result.scenario.sends_tcp:
        return
    if result.scenario.duration < (needed := FEWEST_ROUND_TRIPS * loaded_ms / 1000):
        yield caution(
            "short-windows",
            round_trip_ms=loaded_ms,
            seconds=result.scenario.duration,
            needed_seconds=math.ceil(2 * needed),
        )


def _about_end(role: Role, end: End, expects_tls_work: bool) -> Iterator[Caution]:
    """Yields the cautions about an end's profile. `expects_tls_work` says that time in the control
    channel is no surprise, as in a busy tunnel or with logins.
    """
    if end.profile:
        yield from about_profile(role, end.profile)
        if not expects_tls_work and (polling := _polling_share(end.profile)):
            yield caution("mixed-states", role, share=polling)


def about_profile(role: str, profile: Profile) -> Iterator[Caution]:
    """Yields a caution for each flaw of a profile: the cipher's code was not recognised, the
    samples hold more time than the kernel counted, many samples were lost, or many stacks could not
    be unwound to their root.
    """
    if profile.crypto_unseen:
        yield caution("unseen-crypto", role)
    if profile.overstates_time:
        seconds = {"sampled": profile.cpu_seconds, "counted": profile.kernel_cpu_seconds}
        yield caution("overstated-time", role, **seconds)
    if profile.lost_samples > _MAX_LOST_SAMPLE_SHARE * profile.samples:
        yield caution("lost-samples", role, count=profile.lost_samples)
    if profile.whole_stack_share is not None and profile.whole_stack_share < _MIN_WHOLE_STACK_SHARE:
        yield caution("broken-stacks", role, whole_share=profile.whole_stack_share)


def _polling_share(profile: Profile) -> float | None:
    """Returns the control channel's share of the samples, if it is large enough to mean polling."""
    share = (profile.shares or {}).get("control-channel", 0)
    return share if share >= _MIN_POLLING_SHARE else None


def about_live_polling(profile: Profile) -> Iterator[Caution]:
    """Yields a caution if an OpenVPN that the lab did not start was polling TLS."""
    if polling := _polling_share(profile):
        yield caution("tls-polling", share=polling)


def state_note(result: Result) -> str | None:
    """Returns a note on whether the tunnel was busy or fresh, if that makes a difference.
    docs/method.md says what differs, and in which versions."""
    scenario, ends = result.scenario, result.known_ends.values()
    versions = [[int(n) for n in re.findall(r"\d+", e.openvpn_version or "")[:2]] for e in ends]
    if scenario.keying != "tls" or scenario.dco == "on" or max(versions) < [2, 6]:
        return None
    if scenario.state == "fresh":
        return (
            "Measured just after connecting. Minutes of traffic make OpenVPN check its TLS session "
            "on every packet, which is slower; `--state busy` measures that."
        )
    return (
        "The lab put OpenVPN in the state that it reaches after minutes of unbroken traffic. In "
        "it, 2.6 and 2.7 check their TLS session on every packet, which shows as control-channel."
    )
