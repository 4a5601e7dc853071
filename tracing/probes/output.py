"""Reads what `bpftrace -f json` prints."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from pydantic import BaseModel

from tracing.printable import printable
from tracing.probes import DONE, EXITED, READY

# These name, for each table and histogram, the count that its rows must add up to.
_TABLE_TOTALS = {
    "calls": "all_calls",
    "by_reason": "on_this_machine",
    "by_function": "on_this_machine",
    "left_the_core": "waits",
}
_HISTOGRAM_TOTALS = {
    "run_queue_us": "waits",
    "payload_bytes": "payload_calls",
    "call_ns": "payload_calls",
}
_MIN_COVERED_SHARE = 0.95


class Bucket(BaseModel):
    min: int | None = None
    max: int | None = None
    count: int


class Findings(BaseModel):
    lines: list[str] = []
    counts: dict[str, int] = {}
    tables: dict[str, dict[str, int]] = {}
    histograms: dict[str, list[Bucket]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.lines or any(self.counts.values()) or self.tables or self.histograms)


def _sum_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, and adds up the values of a repeated key. bpftrace repeats a key when
    two addresses lie in the same function."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        merged[key] = merged[key] + value if key in merged else value
    return merged


def parse_output(text: str) -> Findings:
    """Returns the lines, counts, tables and histograms that a script printed.

    A histogram with a key is named `name[key]`. Raises ValueError if a record is not what bpftrace
    writes.
    """
    found: dict[str, Any] = {"lines": [], "counts": {}, "tables": {}, "histograms": {}}
    try:
        for line in (line for line in text.splitlines() if line.startswith("{")):
            record = json.loads(line, object_pairs_hook=_sum_repeated_keys)
            kind, data = record["type"], record["data"]
            if kind == "printf" and data.strip() not in (READY, DONE, EXITED):
                found["lines"].append(printable(data))
            for variable, value in data.items() if kind in ("map", "hist") else ():
                name = printable(variable).removeprefix("@")
                if kind == "hist" and isinstance(value, dict):
                    found["histograms"] |= {f"{name}[{printable(k)}]": v for k, v in value.items()}
                elif kind == "hist":
                    found["histograms"][name] = value
                elif isinstance(value, dict):
                    rows = sorted(value.items(), key=lambda row: -row[1])
                    found["tables"][name] = {printable(key): count for key, count in rows}
                else:
                    found["counts"][name] = value
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("a malformed record") from error
    return Findings.model_validate(found)


def add_buckets(histograms: Iterable[list[Bucket]]) -> list[Bucket]:
    """Returns the sum of several histograms."""
    counts = Counter[tuple[int | None, int | None]]()
    for bucket in (bucket for buckets in histograms for bucket in buckets):
        counts[bucket.min, bucket.max] += bucket.count
    spans = sorted(counts, key=lambda span: -1 if span[0] is None else span[0])
    return [Bucket(min=low, max=high, count=counts[low, high]) for low, high in spans]


def account_for_totals(found: Findings) -> None:
    """Checks each table and histogram against its total, because a full BPF map silently drops
    rows.

    A table that falls short gets a row for the missing events. A histogram that falls short gets a
    note, and is withheld if it lacks more than 5% of its events.
    """
    for name, total in _TABLE_TOTALS.items():
        if (rest := found.counts.get(total, 0) - sum(found.tables.get(name, {}).values())) > 0:
            found.tables.setdefault(name, {})["not told apart"] = rest
    for name, total in _HISTOGRAM_TOTALS.items():
        events = found.counts.get(total, 0)
        covered = sum(bucket.count for bucket in found.histograms.get(name, []))
        if covered < _MIN_COVERED_SHARE * events:
            found.histograms.pop(name, None)
            found.lines.append(
                f"{name} is unknown: it was seen for {covered:,} of {events:,} events"
            )
        elif covered < events:
            found.lines.append(f"{name} covers {covered:,} of {events:,} events")


def reason_names(tracepoint_format: str) -> dict[str, str]:
    """Returns the kernel's names for its drop reasons, by number, from the tracepoint's format."""
    return dict(re.findall(r'\{ *(\d+), "(\w+)" *\}', tracepoint_format))


def join_times_below_overhead(found: Findings) -> None:
    """Merges the rows of `call_ns` that are no longer than the probe's own median overhead, because
    such short times cannot be told apart."""
    overhead, times = (found.histograms.get(n) for n in ("probe_overhead_ns", "call_ns"))
    if not (overhead and times):
        return
    so_far = list(accumulate(bucket.count for bucket in overhead))
    limit = overhead[bisect_left(so_far, so_far[-1] / 2)].max or 0
    longer = [bucket for bucket in times if (bucket.min or 0) > limit]
    shorter = sum(bucket.count for bucket in times if (bucket.min or 0) <= limit)
    found.histograms["call_ns"] = [Bucket(min=0, max=limit, count=shorter), *longer]
