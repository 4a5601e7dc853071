"""A probe's findings for a reader."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analysis.formats.probe_result import ProbeResult
from analysis.views.terminal import facts
from tracing.probes.output import Bucket

_BAR_CELLS = 40


def _span(bucket: Bucket) -> str:
    if bucket.min is None or bucket.max is None:
        return f"up to {bucket.max}" if bucket.min is None else f"from {bucket.min:,}"
    return f"{bucket.min:,}" if bucket.min == bucket.max else f"{bucket.min:,}–{bucket.max:,}"


def _bars(name: str, rows: dict[str, int]) -> RenderableType:
    table, most = Table.grid(padding=(0, 2)), max(rows.values(), default=0) or 1
    table.add_column(justify="right", min_width=16)
    table.add_column(justify="right", min_width=9)
    for label, count in rows.items():
        table.add_row(label, f"{count:,}", "#" * round(_BAR_CELLS * count / most))
    return Group("", Text(name.replace("_", " "), "bold"), table)


def show_probe(result: ProbeResult) -> RenderableType:
    counts = [(name.replace("_", " ").capitalize(), f"{n:,}") for name, n in result.counts.items()]
    seen = any(result.counts.values()) or result.tables or result.histograms
    return Group(
        Text(f"Probe {result.probe} on PID {result.pid}, for {result.seconds:.1f} s", "bold"),
        facts(
            ("Found", "; ".join(result.lines) if seen else "No events."),
            *counts,
            ("Cost", result.cost),
        ),
        *(_bars(name, rows) for name, rows in result.tables.items()),
        *(
            _bars(name, {_span(bucket): bucket.count for bucket in buckets})
            for name, buckets in result.histograms.items()
        ),
    )
