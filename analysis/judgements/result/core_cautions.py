"""Finds the cautions about the cores that a measurement ran on, and about its warm-up.

An end's `core_choice` has what its machine reports about the tunnel's first core. Its `kind` tells
fast cores from slow ones, as on big.LITTLE.
"""

from collections.abc import Iterator

from analysis.formats.cautions import Caution, caution
from analysis.formats.result import End, Result
from scenarios.scenario import Role

# A cgroup's CPU quota counts as reached from this share of it. The share is well under 1 because
# the counters miss some of the lab's own work, which also counts against the quota.
_QUOTA_REACHED_SHARE = 0.7


def _about_a_pair(client: End, server: End) -> Iterator[Caution]:
    """Yields cautions about how the two ends' cores relate, for ends on the same machine."""
    one, other = client.core_choice, server.core_choice
    if not (one and other) or client.openvpn_core == server.openvpn_core:
        return
    for code, holds in (
        ("unequal-cores", one.kind != other.kind),
        ("sibling-threads", one.threads == other.threads),
        ("numa-nodes", one.numa_node != other.numa_node),
    ):
        if holds:
            yield caution(code, client=client.openvpn_core, server=server.openvpn_core)


def _about_quota(role: Role | None, ends: list[End]) -> Iterator[Caution]:
    """Yields a caution if the ends, which share a machine, used up their cgroup's CPU quota."""
    quota = ends[0].core_choice and ends[0].core_choice.quota_cores
    cores = {core for end in ends for core in (*end.tunnel_cores, end.iperf3_core)}
    busy = {
        core: seconds / end.load.seconds
        for end in ends
        if end.load
        for core, seconds in end.load.core_busy_seconds.items()
    }
    # iperf3's own core has no counter, so it is assumed to be as busy as the busiest other core.
    used = sum(busy.get(core, max(busy.values(), default=1)) for core in cores)
    if quota and quota < len(cores) and used >= _QUOTA_REACHED_SHARE * quota:
        yield caution("cpu-quota", role, quota_cores=quota, cores=len(cores))


def about_cores(result: Result) -> Iterator[Caution]:
    """Yields cautions if an end's packets were received on its peer's cores (`not_steered`), if TCP
    was still speeding up after the warm-up, if the ends' cores are a poor pair, or if a cgroup's
    quota was used up.
    """
    ends = result.known_ends
    if result.scenario.in_lockstep:
        return  # Both ends share one core, and a quota changes no CPU time.
    if why := next(filter(None, (end.not_steered for end in ends.values())), None):
        yield caution("not-steered", why=why)
    for role in ends:
        sockets = (trial.slice.sockets.get(role) for trial in result.trials)
        if any(each and each.speeding_up for each in sockets):
            yield caution("speeding-up", role)
    if len({end.machine.id for end in ends.values()}) == 1:
        yield from _about_a_pair(ends["client"], ends["server"])
        yield from _about_quota(None, list(ends.values()))
        return
    for role, end in ends.items():
        yield from _about_quota(role, [end])
