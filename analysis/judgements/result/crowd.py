"""Summarises the figures of many clients, and of their logins, over a result's trials.

A flow is the throughput of one client in one direction.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from analysis.formats.crowd import Crowd, Logins, Storm
from analysis.formats.result import Flow, Trial
from analysis.statistics.percentiles import median_and_p99


def mbps_by_client(flows: Sequence[Flow]) -> dict[str, float]:
    rates: dict[str, float] = {}
    for flow in flows:
        rates[flow.client] = rates.get(flow.client, 0) + flow.mbps
    return rates


def fairness(flows: Sequence[Flow]) -> float | None:
    """Returns Jain's fairness index of the clients' rates.

    It is 1 if all clients get the same, and 1/n if one of n gets everything.
    """
    rates = mbps_by_client(flows).values()
    if len(rates) < 2 or not (squares := sum(rate * rate for rate in rates)):
        return None
    return min(sum(rates) ** 2 / len(rates) / squares, 1)


def crowd_of(trials: Sequence[Trial], flows: Sequence[Flow]) -> Crowd | None:
    """Summarises the clients over all trials. `flows` must be those of the median trial."""
    records, rates = [trial.crowd for trial in trials if trial.crowd], mbps_by_client(flows)
    if not records or not rates:
        return None
    servers = defaultdict[str, float](float)
    for flow in flows:
        servers[flow.server] += flow.mbps
    slowest = min(rates, key=rates.__getitem__)
    return Crowd(
        connect_seconds=statistics.median(each.connect_seconds for each in records),
        bytes_per_client=statistics.median(each.bytes_per_client for each in records),
        renegotiations=sum(each.renegotiations for each in records),
        dropouts=[dropout for each in records for dropout in each.dropouts],
        mean_mbps=statistics.fmean(rates.values()),
        slowest_client=slowest,
        slowest_mbps=rates[slowest],
        server_mbps=dict(servers),
    )


def logins_of(trials: Sequence[Trial]) -> Logins | None:
    if not (records := [trial.logins for trial in trials if trial.logins]):
        return None
    times = [time for each in records for time in each.times_ms]
    completed = [time for time in times if time is not None]
    p50_ms, p99_ms = median_and_p99(completed)
    return Logins(
        attempted=len(times),
        completed=len(completed),
        per_second=len(completed) / sum(each.seconds for each in records),
        p50_ms=p50_ms,
        p99_ms=p99_ms,
        server_cpu_ms=statistics.median(each.server_cpu_ms for each in records),
    )


def storm_of(trials: Sequence[Trial]) -> Storm | None:
    """Returns the login storm of median duration, or the longer of the two in the middle."""
    storms = [trial.storm for trial in trials if trial.storm]
    storms.sort(key=lambda storm: math.inf if storm.seconds is None else storm.seconds)
    return storms[len(storms) // 2] if storms else None
