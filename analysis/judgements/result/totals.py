"""Adds counters, flows and slices up."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from analysis.formats.result import EndCounters, Flow, Slice
from scenarios.scenario import ROLES


def add_counters(parts: Sequence[EndCounters]) -> EndCounters:
    """Of windows one after another. What one of them lacks is unknown for all."""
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
    """Of the nodes of one role, in the same window. They may share cores."""
    times = sorted(pair for part in parts for pair in part.core_busy_seconds.items())
    busy = dict(times)  # of several machines' cores with one number, the busiest
    shared = {n: getattr(parts[0], n) for n in ("seconds", "core_idle_seconds", "steal_seconds")}
    return add_counters(parts).model_copy(update={**shared, "core_busy_seconds": busy})


def mean_flows(slices: Sequence[Slice], weights: Sequence[float]) -> list[Flow]:
    """Empty unless all the slices have the same flows."""
    if len({tuple((flow.client, flow.direction) for flow in cut.flows) for cut in slices}) > 1:
        return []
    flows = []
    for same in zip(*(cut.flows for cut in slices), strict=True):
        theirs = [flow.iperf3_mbps for flow in same if flow.iperf3_mbps is not None]
        flows.append(
            Flow(
                client=same[0].client,
                server=same[0].server,
                direction=same[0].direction,
                mbps=statistics.fmean([flow.mbps for flow in same], weights),
                iperf3_mbps=statistics.fmean(theirs, weights) if len(theirs) == len(same) else None,
            )
        )
    return flows


def join_slices(slices: Sequence[Slice]) -> Slice:
    """Several slices of one tunnel, as one whose steps they are."""
    lengths = [cut.seconds for cut in slices]
    trips = [cut.round_trip_ms for cut in slices if cut.round_trip_ms]
    costs = [cut.instructions_per_byte for cut in slices if cut.instructions_per_byte]
    return Slice(
        seconds=sum(lengths),
        mbps=statistics.fmean([cut.mbps for cut in slices], lengths),
        series_mbps=[step for cut in slices for step in cut.series_mbps],
        round_trip_ms=statistics.median(trips) if trips else None,
        mss_bytes=slices[-1].mss_bytes,
        ends={role: add_counters([cut.ends[role] for cut in slices]) for role in ROLES},
        instructions_per_byte=statistics.fmean(costs) if costs else None,
        health=max(slices, key=lambda cut: cut.throttled).health,
        flows=mean_flows(slices, lengths),
        sockets=slices[-1].sockets,
        disturbances=[
            each.model_copy(update={"at_seconds": each.at_seconds + sum(lengths[:place])})
            for place, cut in enumerate(slices)
            for each in cut.disturbances
        ],
    )
