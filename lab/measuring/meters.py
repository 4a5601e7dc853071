"""A meter measures running traffic by one clock: real time, or instructions executed.
Lock-step traffic has no windows, and `lockstep.py` measures it.

The lead is the time for which traffic runs before a window. `trace` says whether to take CPU
samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from analysis.formats.result import Slice
from lab.errors import MeasurementFailed
from lab.measuring import warm_up, window
from lab.measuring.window import Window
from lab.workloads.traffic import Traffic
from scenarios import meters
from scenarios.scenario import ROLES, Role, Scenario
from tracing.tally import Tally

# A window is measured up to this often, if a tunnel that should be fresh turns out to be busy.
_MOST_TRIES = 3


class Meter(ABC):
    always_samples = False  # The meter needs the sampler, even with trace=off.
    slice_seconds = 0.2  # A turn in a comparison lasts this long, on a link that is not shaped.
    pace = 1  # One second by this clock takes about this many seconds on the controller.

    @abstractmethod
    def measure(self, traffic: Traffic, lead_seconds: float, seconds: float, trace: bool) -> Window:
        """Lets the traffic run for `lead_seconds`, measures it for `seconds`, and pauses it."""


class RealClock(Meter):
    def measure(self, traffic: Traffic, lead_seconds: float, seconds: float, trace: bool) -> Window:
        """Measures one window in real time. On a link with a long round trip, it first waits until
        TCP has reached its full rate, and notes in the slice each end that has not."""
        if not warm_up.may_be_slow(traffic.testbed, lead_seconds):
            return window.measure(traffic, lead_seconds, seconds, trace)
        still_rising = warm_up.await_full_speed(traffic, lead_seconds)
        found = window.measure(traffic, 0, seconds, trace)
        for role in still_rising:
            found.slice.sockets[role].speeding_up = True
        return found


class InstructionClock(Meter):
    """Counts the tunnel's instructions for a byte of payload. docs/guests.md has the reasons."""

    always_samples = True
    slice_seconds = 1.0
    pace = 4

    def measure(self, traffic: Traffic, lead_seconds: float, seconds: float, trace: bool) -> Window:
        """Measures two half windows: one without the sampler for the amount of work, and one with
        it to tell which part is the tunnel's.

        The guest's clock advances by a fixed time for each instruction, so CPU time gives
        instructions. If a tunnel that should be fresh has become busy, it is left idle until it is
        fresh again, and both halves are repeated. Returns the second half, with the count.
        """
        topology, tunnel = traffic.testbed.topology, traffic.testbed.tunnel
        slowest_pace, half = topology.timeout_scale, seconds / 2
        # Once a tunnel has become busy, it stays so while traffic flows. So the samples of the
        # second half show it for the first half too.
        for tries_left in reversed(range(_MOST_TRIES)):
            untraced = window.measure(traffic, lead_seconds, half, False, slowest_pace).slice
            traffic.resume()
            traced = window.measure(traffic, 0, half, True, slowest_pace)
            if not tries_left or not any(map(tunnel.state.needs_rest, traced.tallies.values())):
                break
            traffic.drain()
            tunnel.state.rest()
            traffic.resume()
        if traced.no_profile or not untraced.mbps:
            why = next(iter(traced.no_profile.values()), "No traffic came through.")
            raise MeasurementFailed(f"The instructions could not be counted. {why}")
        instruction_ns = topology.machines[0].ns_per_instruction
        assert instruction_ns
        costs = {
            role: ns / instruction_ns for role, ns in ns_per_byte(untraced, traced.tallies).items()
        }
        traced.slice.instructions_per_byte = sum(costs.values())
        for role, tally in traced.tallies.items():
            payload = traced.slice.mbps * 1e6 / 8 * tally.counts.window_ns / 1e9
            tally.counts.instructions = costs[role] * payload
        if not trace:
            traced.tallies.clear()
        return traced


def ns_per_byte(untraced: Slice, tallies: Mapping[Role, Tally]) -> dict[Role, float]:
    """Returns each end's time for a byte of payload, on the one core that both share.

    The amounts come from a window without the sampler, whose interrupts would count as work.
    The kernel's accounting gives the time of the tunnel's processes exactly; samples from another
    window tell only what part of the remaining time is the tunnel's, in softirqs and workers.
    """
    client = untraced.ends["client"]
    own = {role: untraced.ends[role].openvpn_cpu_seconds or 0 for role in ROLES}
    for role, tally in tallies.items():
        # These ticks of the end's processes went into receiving its peer's packets.
        if handed := tally.counts.handed_to_peer:
            own[role] *= 1 - handed / (tally.stacks.total() - tally.borrowed_ticks + handed)
    remaining = max(client.seconds - client.core_idle_seconds - sum(own.values()), 0)
    # Borrowed ticks are the kernel's work for the tunnel while another task was on the core.
    # Bystanders are the ticks that were not the tunnel's at all.
    borrowed = {role: tallies[role].borrowed_ticks for role in ROLES}
    counts, everything = tallies["client"].counts, tallies["client"].stacks.total()
    everything += sum(ticks.total() - ticks["idle"] for ticks in counts.bystanders.values())
    in_processes = sum(tallies[role].stacks.total() - borrowed[role] for role in ROLES)
    # These are the busy ticks outside the tunnel's processes and the sampler. They stand for the
    # `remaining` time.
    outside = max(everything - in_processes - counts.sampler_cpu_ns / counts.period_ns, 1)
    # Queues fill and empty, so each end is charged for what it moved itself in the window.
    sinks = [end for end in untraced.ends.values() if end.payload_bytes]
    carried = sum(sink.tun_bytes_in + sink.tun_bytes_out for sink in sinks)
    payload_share = sum(sink.payload_bytes for sink in sinks) / carried
    moved = {
        role: payload_share * (e.tun_bytes_in + e.tun_bytes_out)
        for role, e in untraced.ends.items()
    }
    return {
        role: (own[role] + remaining * borrowed[role] / outside) * 1e9 / moved[role]
        for role in ROLES
    }


def meter_for(scenario: Scenario) -> Meter:
    return InstructionClock() if scenario.meter is meters.INSTRUCTIONS else RealClock()
