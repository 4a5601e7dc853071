"""Counts a tunnel's instructions under the instruction clock. docs/guests.md has the reasons."""

from collections.abc import Mapping

from analysis.formats.result import Slice
from scenarios.scenario import ROLES, Role
from tracing.classification.classify import label_of
from tracing.tally import Tally


def polls_tls(tally: Tally) -> bool:
    """Once begun, that goes on at every packet, at a seventh more instructions."""
    polling = (
        n for (_, frames), n in tally.stacks.items() if label_of(frames) == "control-channel"
    )
    return sum(polling) > 0.01 * tally.stacks.total()


def per_byte(
    untraced: Slice, tallies: Mapping[Role, Tally], ns_per_instruction: int
) -> dict[Role, float]:
    """Each end's instructions for a byte of payload.

    The amounts come from a window without the sampler, whose interrupts would count as work.
    The kernel's accounting gives OpenVPN's own time exactly; samples from another window tell
    only what part of the remaining time is the tunnel's, in softirqs and offload.
    """
    load = untraced.ends["client"]
    own = {role: untraced.ends[role].openvpn_cpu_seconds for role in ROLES}
    remaining = max(load.seconds - load.core_idle_seconds - sum(own.values()), 0)
    borrowed = {
        role: sum(n for (_, frames), n in tallies[role].stacks.items() if frames[0] != "openvpn")
        for role in ROLES
    }
    counts, everything = tallies["client"].counts, tallies["client"].stacks.total()
    everything += sum(ticks.total() - ticks["idle"] for ticks in counts.bystanders.values())
    in_openvpn = sum(tallies[role].stacks.total() - borrowed[role] for role in ROLES)
    outside = max(everything - in_openvpn - counts.sampler_cpu_ns / counts.period_ns, 1)
    # Queues fill and empty, so each end is charged for what it moved itself in the window.
    loads = untraced.ends.values()
    sinks = [load for load in loads if load.payload_bytes]
    useful = sum(s.payload_bytes for s in sinks) / sum(
        s.tun_bytes_in + s.tun_bytes_out for s in sinks
    )
    moved = {role: useful * (e.tun_bytes_in + e.tun_bytes_out) for role, e in untraced.ends.items()}
    return {
        role: (own[role] + remaining * borrowed[role] / outside)
        * 1e9
        / ns_per_instruction
        / moved[role]
        for role in ROLES
    }
