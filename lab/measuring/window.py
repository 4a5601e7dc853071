"""The one way to measure: a window of running traffic gives a slice."""

import math
import statistics
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from analysis.formats.result import Slice
from lab.errors import MeasurementFailed
from lab.machines import counters, health
from lab.machines.channel import wait_until
from lab.machines.counters import Snapshot, Watchlist
from lab.machines.machine import SUPERVISOR, Machine, Process
from lab.measuring import instructions
from lab.measuring.sampling import Capture, NoProfile
from lab.programs import echo
from lab.programs.openvpn import INNER_ADDRESS
from lab.tunnels.openvpn import DEVICE
from lab.workloads.bulk import Traffic
from scenarios.scenario import ROLES, Role, Scenario, peer_of
from tracing.attribution import Subject
from tracing.tally import Tally

_STEP_SECONDS = 0.25
_MOST_STEPS = 240
_ECHO_SECONDS = 0.1
_STALL_SECONDS = 1.0
_MOST_TRIES = 3  # at a window in which OpenVPN does not poll TLS
_EMULATED_LEAD_SECONDS = 0.2  # for the sampler and the counters to start


@dataclass
class Measured:
    slice: Slice
    tallies: dict[Role, Tally] = field(default_factory=dict)
    no_profile: dict[Role, str] = field(default_factory=dict)
    # Where the window lies in the transfer to each end: its first and last byte.
    spans: dict[Role, tuple[int, int]] = field(default_factory=dict)


def slow_start_seconds(scenario: Scenario) -> float:
    """TCP doubles its rate each round trip, and needs some more to fill the link's queue."""
    return min(0.25 + 30 * 2e-3 * scenario.link_delay_ms, 20)


def _watchlist(traffic: Traffic, role: Role) -> Watchlist:
    tunnel = traffic.tunnel
    return Watchlist(
        openvpn=tunnel.pids[role],
        sender=next((f.sender.pid for f in traffic.flows if f.source == role), None),
        receiver=next((f.receiver.pid for f in traffic.flows if f.source != role), None),
        core=tunnel.ends[role].cores.openvpn,
        link_device=tunnel.ends[role].device,
        tun_device=DEVICE,
        datagram_bytes=tunnel.scenario.packet_bytes,
    )


def subject(traffic: Traffic, role: Role) -> Subject:
    watched, cores = _watchlist(traffic, role), traffic.tunnel.ends[role].cores
    iperf3 = tuple(pid for pid in (watched.sender, watched.receiver) if pid)
    own = frozenset({cores.openvpn, cores.iperf3})
    offloaded = traffic.tunnel.scenario.dco == "on"
    return Subject(role, watched.openvpn, iperf3, own, offloaded, sends=bool(watched.sender))


def measure(traffic: Traffic, lead_seconds: float, seconds: float, trace: bool) -> Measured:
    """Lets the traffic run for `lead_seconds`, measures it for `seconds`, and halts it."""
    if not (step_ns := traffic.tunnel.ends["client"].machine.ns_per_instruction):
        return _window(traffic, lead_seconds, seconds, trace)
    # Polling lasts as long as the traffic, so the later window shows it for the earlier one too.
    for tries_left in reversed(range(_MOST_TRIES)):
        untraced = _window(traffic, lead_seconds, seconds / 2, trace=False).slice
        traffic.resume()
        measured = _window(traffic, 0, seconds / 2, trace=True)
        if not tries_left or not any(map(instructions.polls_tls, measured.tallies.values())):
            break
        traffic.drain()
        traffic.tunnel.settle(anew=True)
        traffic.resume()
    if measured.no_profile or not untraced.mbps:
        why = next(iter(measured.no_profile.values()), "No traffic came through.")
        raise MeasurementFailed(f"The instructions could not be counted. {why}")
    costs = instructions.per_byte(untraced, measured.tallies, step_ns)
    measured.slice.instructions_per_byte = sum(costs.values())
    for role, tally in measured.tallies.items():
        payload = measured.slice.mbps * 1e6 / 8 * tally.counts.window_ns / 1e9
        tally.counts.instructions = costs[role] * payload
    if not trace:
        measured.tallies.clear()
    return measured


def _window(traffic: Traffic, lead_seconds: float, seconds: float, trace: bool) -> Measured:
    tunnel = traffic.tunnel
    lead_seconds += _EMULATED_LEAD_SECONDS * (tunnel.timeout_scale > 1) * (1 + 2 * trace)
    roles_on: dict[Machine, list[Role]] = {}
    for role in ROLES:
        roles_on.setdefault(tunnel.ends[role].machine, []).append(role)
    steps = min(math.ceil(seconds / _STEP_SECONDS), _MOST_STEPS)
    watchers: dict[Role, Process] = {}
    captures: dict[Machine, Capture] = {}
    no_profile: dict[Role, str] = {}

    def sensors() -> dict[Role, health.SensorReading]:
        found = {r: health.read(end.machine, end.cores.openvpn) for r, end in tunnel.ends.items()}
        return {role: reading for role, reading in found.items() if reading}

    with ExitStack() as stack:
        before = sensors()
        starts = {machine: machine.now_ns() + int(lead_seconds * 1e9) for machine in roles_on}
        for machine, roles in roles_on.items():
            start, end = starts[machine], starts[machine] + int(seconds * 1e9)
            try:
                if trace:
                    subjects = [subject(traffic, role) for role in roles]
                    captures[machine] = stack.enter_context(Capture(machine, subjects, start, end))
            except NoProfile as error:
                no_profile.update(dict.fromkeys(roles, str(error)))
            for role in roles:
                timing = (start, (end - start) // steps, steps)
                command = [SUPERVISOR, "watch", *timing, *_watchlist(traffic, role).arguments()]
                # It must wake on time on a saturated core.
                watcher = machine.spawn([str(word) for word in command], nice=-20)
                watchers[role] = stack.enter_context(watcher)
        client = tunnel.ends["client"]
        echoes = echo.start(
            client.machine,
            client.netns,
            INNER_ADDRESS["server"],
            start_ns=starts[client.machine],
            seconds=seconds,
            every_seconds=_ECHO_SECONDS,
        )
        stack.enter_context(echoes)

        stretch = tunnel.timeout_scale if client.machine.ns_per_instruction else 1
        in_time = wait_until(
            lambda: traffic.broken or all(p.ended for p in (*watchers.values(), echoes)),
            (lead_seconds + seconds) * stretch + 15 * tunnel.timeout_scale,
        )
        traffic.check()
        if not in_time:
            raise traffic.failure("The counters did not come back")
        measured = _cut(traffic, watchers, echo.round_trips_ms(echoes.stdout))
        measured.slice.health = {r: health.between(before[r], now) for r, now in sensors().items()}
        traffic.halt()

        for machine, capture in captures.items():
            try:
                tallies = capture.finish()
                measured.tallies.update({role: tallies[role] for role in roles_on[machine]})
            except NoProfile as error:
                no_profile.update(dict.fromkeys(roles_on[machine], str(error)))
    for role, tally in measured.tallies.items():
        load = measured.slice.ends[role]
        tally.counts.packets = load.tun_packets / load.seconds * tally.counts.window_ns / 1e9
    measured.no_profile = no_profile
    return measured


def _cut(traffic: Traffic, watchers: dict[Role, Process], round_trips: list[float]) -> Measured:
    lists = {role: _watchlist(traffic, role) for role in ROLES}
    sinks = [peer_of(flow.source) for flow in traffic.flows]
    try:
        shots = {role: counters.parse_watch(watchers[role].stdout) for role in ROLES}
        loads = {role: lists[role].load(shots[role][0], shots[role][-1]) for role in ROLES}
        rates = [_rates(lists[role], shots[role]) for role in sinks]
        spans = {
            role: (lists[role].payload_so_far(first), lists[role].payload_so_far(last))
            for role in sinks
            for first, last in [(shots[role][0], shots[role][-1])]
        }
        source = lists[traffic.flows[0].source]
        mss = shots[traffic.flows[0].source][-1].sockets[source.sender or 0].mss_bytes
        cut = Slice(
            seconds=loads[sinks[0]].seconds,
            mbps=sum(loads[r].payload_bytes * 8 / loads[r].seconds / 1e6 for r in sinks),
            series_mbps=[sum(step) for step in zip(*rates, strict=True)],
            round_trip_ms=statistics.median(round_trips) if round_trips else None,
            mss_bytes=None if source.datagram_bytes else mss,
            ends=loads,
        )
    except (ValueError, LookupError, ArithmeticError):
        said = " ".join(watcher.stderr for watcher in watchers.values()).strip()
        raise traffic.failure(f"The counters could not be read ({said or 'malformed'})") from None
    for role, series in zip(sinks, rates, strict=True):
        _check_flow(traffic, cut, role, series)
    return Measured(cut, spans=spans)


def _rates(watched: Watchlist, snapshots: list[Snapshot]) -> list[float]:
    return [
        (watched.payload_so_far(late) - watched.payload_so_far(early))
        * 8e3
        / (late.at_ns - early.at_ns)
        for early, late in pairwise(snapshots)
    ]


def _check_flow(traffic: Traffic, cut: Slice, sink: Role, series: list[float]) -> None:
    scenario, load = traffic.tunnel.scenario, cut.ends[sink]
    dead_steps = max(
        (len(list(run)) for alive, run in groupby(series, bool) if not alive), default=0
    )
    stalled = dead_steps * cut.seconds / len(series)
    # On a link that loses packets, TCP's time-outs are part of the answer.
    allowed = _STALL_SECONDS * (
        30 if scenario.link_loss_percent else 1 + scenario.link_delay_ms / 100
    )
    if stalled >= 0.95 * allowed * traffic.tunnel.timeout_scale**0.5 or (
        not series[-1] and traffic.hung()
    ):
        raise traffic.failure(f"The traffic stalled for {stalled:.1f} s")
    # TCP counts a stretch as received only when its last gap fills, up to a window later.
    if load.tun_bytes_in < load.payload_bytes - min(8 << 20, load.payload_bytes * 0.9):
        raise MeasurementFailed(
            f"The traffic did not cross the {sink}'s tun device: iperf3 got {load.payload_bytes} "
            f"bytes, but the device carried {load.tun_bytes_in}."
        )
