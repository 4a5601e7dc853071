"""Computes the bars that show how each core spent its time.

A core's time is split into the tunnel's categories of work, such as `crypto`, and into `idle`,
`iperf3` and `other`. An end's `load` is its kernel counters, summed over the trials.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from analysis.formats.result import End, Result
from analysis.judgements import bottleneck
from tracing.profile import Profile

CoreRows = list[tuple[str, Mapping[str, float]]]


def _with_all_idle_time(profile: Profile) -> dict[str, dict[str, float]]:
    """Returns each core's seconds by category, with all unsampled time counted as idle.

    A core that sleeps, or that a hypervisor has paused, misses the sampler's ticks.
    """
    return {
        core: seconds
        | {"idle": max(profile.window_seconds - sum(seconds.values()) + seconds["idle"], 0)}
        for core, seconds in profile.cores.items()
    }


def _cores_of(role: str, end: End) -> CoreRows:
    """Returns the seconds by category of an end's cores.

    Without a profile, it returns one coarser row from the kernel's counters.
    """
    if end.profile:
        counted = end.load.core_busy_seconds if end.load else {}
        cores = dict.fromkeys(map(str, (*end.tunnel_cores, end.iperf3_core, *counted)))
        known = _with_all_idle_time(end.profile)
        return [(f"{role} core {core}", known[core]) for core in cores if core in known]
    if not (load := end.load):
        return []
    busy = bottleneck.busy_share(end) * load.seconds
    ran = (bottleneck.cores_used_by_tunnel(end) or 0) / len(end.tunnel_cores) * load.seconds
    seconds = {"openvpn": ran, "other": max(busy - ran, 0), "idle": load.seconds - busy}
    only_one = len({*end.tunnel_cores, *load.core_busy_seconds}) == 1
    core = f"core {end.openvpn_core}" if only_one else "busiest core"
    return [(f"{role} {core}", seconds)]


def own_cores(result: Result) -> CoreRows:
    return [row for role, end in result.known_ends.items() for row in _cores_of(role, end)]


def every_core(profile: Profile) -> CoreRows:
    """Returns a row for every core, starting with those that did most of the tunnel's work."""
    rows: CoreRows = [
        (f"core {core}", seconds) for core, seconds in _with_all_idle_time(profile).items()
    ]
    return sorted(rows, key=lambda row: row[1]["idle"] + row[1]["other"])


class CoreBar(NamedTuple):
    name: str
    seconds: Mapping[str, float]
    all_seconds: float
    busy_share: float
    crypto_share: float | None  # of the core's time; None if the profile has no shares


def bars(rows: CoreRows, profile: Profile | None) -> Iterator[CoreBar]:
    for name, seconds in rows:
        whole = sum(seconds.values()) or 1
        crypto = seconds.get("crypto", 0) / whole if profile and profile.shares else None
        yield CoreBar(name, seconds, whole, 1 - seconds["idle"] / whole, crypto)


def bars_of(role: str, end: End) -> list[CoreBar]:
    return list(bars(_cores_of(role, end), end.profile))


def own_bars(result: Result) -> list[CoreBar]:
    if result.scenario.in_lockstep:
        return []  # The core was shared with other tunnels and the lab's driver.
    ends = dict(result.known_ends)
    # The client's bars already show a core of its own on which the server's traffic ran.
    if (
        len(ends) == 2
        and ends["client"].machine.id == (server := ends["server"]).machine.id
        and server.iperf3_core in ends["client"].tunnel_cores
    ):
        ends["server"] = server.model_copy(update={"iperf3_core": server.openvpn_core})
    return [bar for role, end in ends.items() for bar in bars_of(role, end)]
