"""Adds up counters, flows and slices.

A flow is the throughput of one client in one direction. A node is one client or one server; with
many clients, a role has several.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from analysis.formats.result import EndCounters, Flow, Slice
from scenarios.scenario import ROLES


def add_counters(parts: Sequence[EndCounters]) -> EndCounters:
    """Adds up the counters of consecutive windows.

    A counter that any window lacks is unknown in the sum.
    """
    totals: dict[str, Any] = {}
    for name in EndCounters.model_fields.keys() - {"core_busy_seconds"}:
        values = [getattr(part, name) for part in parts]
        totals[name] = None if None in values else sum(values)
    busy: Counter[int] = Counter()
    if all(part.core_busy_seconds for part in parts):
        for part in parts:
            busy.update(part.core_busy_seconds)
    return EndCounters(**totals, core_busy_seconds=dict(busy))


def add_nodes(parts: Sequence[EndCounters]) -> EndCounters:
    """Adds up the counters of all nodes of one role, in the same window.

    The nodes may share cores, so the cores' times are not added.
    """
    times = sorted(pair for part in parts for pair in part.core_busy_seconds.items())
    # If several machines have a core with the same number, this keeps the busiest.
    busy = dict(times)
    shared = {n: getattr(parts[0], n) for n in ("seconds", "core_idle_seconds", "steal_seconds")}
    return add_counters(parts).model_copy(update={**shared, "core_busy_seconds": busy})


def mean_flows(slices: Sequence[Slice], weights: Sequence[float]) -> list[Flow]:
    """Returns each flow's weighted mean over the slices, or nothing if their flows differ."""
    if (
        len({tuple((flow.client, flow.direction) for flow in window.flows) for window in slices})
        > 1
    ):
        return []
    flows = []
    for same in zip(*(window.flows for window in slices), strict=True):
        iperf3_rates = [flow.iperf3_mbps for flow in same if flow.iperf3_mbps is not None]
        flows.append(
            Flow(
                client=same[0].client,
                server=same[0].server,
                direction=same[0].direction,
                mbps=statistics.fmean([flow.mbps for flow in same], weights),
                iperf3_mbps=statistics.fmean(iperf3_rates, weights)
                if len(iperf3_rates) == len(same)
                else None,
            )
        )
    return flows


def join_slices(slices: Sequence[Slice]) -> Slice:
    """Joins several slices of one tunnel into one slice, which has all their steps in order."""
    lengths = [window.seconds for window in slices]
    trips = [window.round_trip_ms for window in slices if window.round_trip_ms]
    costs = [window.instructions_per_byte for window in slices if window.instructions_per_byte]
    return Slice(
        seconds=sum(lengths),
        mbps=statistics.fmean([window.mbps for window in slices], lengths),
        series_mbps=[step for window in slices for step in window.series_mbps],
        round_trip_ms=statistics.median(trips) if trips else None,
        mss_bytes=slices[-1].mss_bytes,
        ends={role: add_counters([window.ends[role] for window in slices]) for role in ROLES},
        instructions_per_byte=statistics.fmean(costs) if costs else None,
        health=max(slices, key=lambda window: window.throttled).health,
        flows=mean_flows(slices, lengths),
        sockets=slices[-1].sockets,
        disturbances=[
            each.model_copy(update={"at_seconds": each.at_seconds + sum(lengths[:place])})
            for place, window in enumerate(slices)
            for each in window.disturbances
        ],
    )
