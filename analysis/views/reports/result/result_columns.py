"""Turns a result into a row of a CSV file, with a column for each figure that its page shows.

A profile splits an end's CPU time into categories, and the category `crypto` further into parts. An
end's `load` is its counters, summed over the trials.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping

from analysis import wording
from analysis.formats.cautions.row import Figure
from analysis.formats.result import End, EndCounters, Result
from analysis.judgements.result.invariants import contradictions
from analysis.views.charts import core_bars
from analysis.views.render import exports
from scenarios.scenario import KEYS, Role, Scenario
from tracing.profile import Profile

Columns = dict[str, object]

_MOST_BYTES_IN_MEMORY = 1 << 20

# Every file starts with these columns, even if they are empty. The scenario's keys follow, and then
# the other figures. `own_files.py` recognises the lab's CSV files by the first five headings.
_SUMMARY_HEADINGS = (
    *("cell", "status", "reason", "unit", "median", "low", "high", "trials", "emulated"),
    *("bottleneck", "client_crypto_share", "server_crypto_share", "started_at", "machine"),
    *("up_mbps", "down_mbps"),
)
# If a caution invalidates a figure, the columns whose headings match its pattern stay empty.
_INVALIDATED: dict[Figure, str] = {
    "throughput": r"^(low|high|free_cipher_gain)$",
    "cpu": r"_per_packet(_error)?$|_joules_per_gigabyte$",
    "call": r"_round_trip_ms$|^(call|logins|storm)_|^fairness$",
    "crypto": r"crypto_\w*(share|per_packet)|^free_cipher_gain$",
}


def _profile_columns(profile: Profile) -> Iterator[tuple[str, object]]:
    yield "per_packet_unit", profile.per_packet_unit
    yield "total_per_packet", profile.total_per_packet
    tables = {
        "{}_share": profile.shares,
        "{}_share_error": profile.share_error,
        "{}_per_packet": profile.per_packet,
        "{}_per_packet_error": profile.per_packet_error,
        "crypto_{}_share": profile.crypto_parts,
        "crypto_{}_per_packet": profile.crypto_per_packet,
    }
    for heading, table in tables.items():
        for name, value in (table or {}).items():
            yield heading.format(name.replace("-", "_")), value
    for name in (
        *("packets_per_second", "samples", "lost_samples", "whole_stack_share", "named_share"),
        *("peer_receive_share", "other_task_share"),
    ):
        yield name, getattr(profile, name)


def _end_columns(role: Role, end: End) -> Iterator[tuple[str, object]]:
    """Yields the headings and values for one end: its profile, how busy each of its cores was, its
    counters and its software.
    """
    if end.profile:
        yield from _profile_columns(end.profile)
    yield "cost_ns_per_packet", end.cost_ns_per_packet and end.cost_ns_per_packet.median
    yield "syscalls_per_packet", end.syscalls_per_packet and sum(end.syscalls_per_packet.values())
    bars = core_bars.bars_of(role, end)
    for number, core in enumerate(bars, 1):
        name = "core" if number == 1 else f"core_{number}"
        yield f"{name}_busy_share", core.busy_share
        yield f"{name}_crypto_share", core.crypto_share
    for name in EndCounters.model_fields if end.load else ():
        if name != "core_busy_seconds":
            yield name, getattr(end.load, name)
    yield "bare_link_mbps", end.bare_link_mbps
    yield "joules_per_gigabyte", end.joules_per_gigabyte
    yield "software", wording.software(end)
    for name, build in (("build", end.build), ("crypto_build", end.crypto_build)):
        yield f"{name}_sha256", build and build.sha256
        yield f"{name}_id", build and build.build_id
    yield "commit", end.source and end.source.commit
    yield "edited", end.source and end.source.edited
    yield "kernel", end.machine.kernel
    yield "cpu_model", end.machine.cpu_model


def _flattened(start: str, figures: Mapping[str, object]) -> Columns:
    """Returns a column for each value in nested dicts. Its heading joins `start` and the keys."""
    columns: Columns = {}
    for name, value in figures.items():
        heading = f"{start}_{name}"
        columns |= _flattened(heading, value) if isinstance(value, dict) else {heading: value}
    return columns


def _rate(result: Result, figure: float) -> float | str:
    """Returns the figure, or text if it is only a lower bound.

    That keeps a spreadsheet formula from taking a lower bound for the throughput.
    """
    if not result.is_lower_bound:
        return figure
    return f"{'at least' if result.is_throughput else 'disturbed:'} {figure:.6g}"


def _without_invalid(result: Result, columns: Columns) -> Columns:
    """Empties the columns whose figures a caution invalidates."""
    for figure, pattern in _INVALIDATED.items():
        if result.doubt_about(figure):
            columns |= {name: None for name in columns if re.search(pattern, name)}
    return columns


def _figure_columns(result: Result) -> Columns:
    """Returns all columns that hold measurements, or none if the result has no figure. Those of an
    end start with its role.
    """
    if not (figure := result.figure):
        return {}
    client, trip = result.known_ends["client"], result.round_trip_ms
    columns: Columns = {
        "unit": wording.unit(result),
        "median": _rate(result, figure.median),
        "low": figure.low,
        "high": figure.high,
        "trials": len(figure.trials),
        "emulated": client.emulated,
        "bottleneck": result.bottleneck,
        "started_at": result.started_at.isoformat(),
        "machine": client.machine.hostname,
        **{f"{name}_mbps": _rate(result, mbps) for name, mbps in result.mbps_by_direction.items()},
        "each_trial": " ".join(f"{value:.6g}" for value in figure.trials),
        "free_cipher_gain": result.free_cipher_gain,
        "idle_round_trip_ms": trip and trip.idle,
        "loaded_round_trip_ms": trip and trip.loaded,
    }
    columns["cause"] = result.cause
    if packets := result.packets_per_second:
        columns["packets_per_second"] = _rate(result, packets.median)
    for start, part in (
        ("congestion", result.congestion),
        ("call", result.call),
        ("line", result.line),
        ("crowd", result.crowd),
        ("logins", result.logins),
        ("storm", result.storm),
    ):
        lists = {"seeds", "dropouts"}
        columns |= _flattened(start, part.model_dump(exclude=lists) if part else {})
    if result.crowd:
        columns |= {"fairness": result.fairness, "crowd_dropouts": len(result.crowd.dropouts)}
    for role, end in result.known_ends.items():
        columns |= {f"{role}_{name}": value for name, value in _end_columns(role, end)}
    columns["is_lower_bound"] = result.is_lower_bound
    return _without_invalid(result, columns)


def columns_of(
    name: str, scenario: Scenario, status: str, reason: str | None, result: Result | None
) -> Columns:
    """Returns one row.

    It has figures only if the result is sound, or if it was cut short and has no contradictions.
    """
    columns: Columns = {"cell": name, "status": status, "reason": reason}
    for key in filter(scenario.tunnel_uses, KEYS):
        value = getattr(scenario, key)
        columns[key] = ", ".join(value) if isinstance(value, tuple) else value
    if result and (status == "ok" or (result.incomplete and not any(contradictions(result)))):
        columns |= _figure_columns(result)
    return columns


def to_csv(rows: Iterable[Mapping[str, object]]) -> str:
    """Returns the rows as CSV.

    The headings are known only after the last row, so the rows wait in a temporary file until then.
    """
    headings = dict.fromkeys([*_SUMMARY_HEADINGS, *KEYS])
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, "w+") as waiting:
        for row in rows:
            headings |= dict.fromkeys(row)
            waiting.write(json.dumps(row, default=str) + "\n")
        waiting.seek(0)
        lines = ([row.get(name) for name in headings] for row in map(json.loads, waiting))
        return exports.to_csv(list(headings), lines)
