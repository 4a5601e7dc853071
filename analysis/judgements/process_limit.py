"""Judges what limits an OpenVPN process that the lab did not start."""

from analysis.formats.process_profile import ProcessBottleneck
from analysis.judgements.bottleneck import SATURATED, tunnel_worked_on
from tracing.profile import Profile


def busiest_core(profile: Profile) -> tuple[int, float]:
    """Returns the busiest of the cores that worked for the tunnel, or of all if none did, and its
    busy share. That is summed from the samples, since a sleeping core misses idle ticks."""
    busy = {int(core): sum(times.values()) - times["idle"] for core, times in profile.cores.items()}
    working = [core for core in busy if tunnel_worked_on(profile, core)]
    core = max(working or busy, key=busy.__getitem__)
    return core, min(busy[core] / profile.window_seconds, 1)


def judge(
    profile: Profile, offloaded: bool, ran_seconds: float, waited_seconds: float | None
) -> tuple[ProcessBottleneck, str]:
    """Returns the bottleneck and the evidence for it.

    Only this end can be observed, so the bottleneck is either `cpu` or `unknown`.

    `offloaded` says that the kernel carries the data, with DCO. Then the busiest core with the
    tunnel's work decides. Otherwise the time in which OpenVPN's one thread ran or waited to run
    does.
    """
    window = profile.window_seconds
    if offloaded:
        core, share = busiest_core(profile)
        demand = share if tunnel_worked_on(profile, core) and profile.shares else 0
        facts = f"The busiest core, {core}, is {share:.0%} busy"
        facts += f", and the tunnel takes {profile.cpu_seconds / window:.0%} of a core"
    else:
        demand = (ran_seconds + (waited_seconds or 0)) / window
        facts = f"OpenVPN has one thread, which runs {ran_seconds / window:.0%} of the time"
        if waited_seconds is not None:
            facts += f" and waits for a core {waited_seconds / window:.0%}"
    if demand >= SATURATED:
        return "cpu", f"{facts}."
    return "unknown", f"{facts}: the limit is the peer, the link, or how much there is to send."
