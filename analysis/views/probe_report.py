"""A probe's findings for a reader."""

import math
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analysis.formats.probe_result import ProbeResult
from analysis.views.markdown_report import MarkdownReport, build_text, machine_text
from analysis.views.terminal import facts
from scenarios.text import shell_line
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


def _title(result: ProbeResult) -> str:
    return f"Probe {result.probe} on PID {result.pid}, for {result.seconds:.1f} s"


def _findings(result: ProbeResult) -> list[tuple[str, str]]:
    counts = [(name.replace("_", " ").capitalize(), f"{n:,}") for name, n in result.counts.items()]
    found = "; ".join(result.lines)
    cautions = [("Caution", warning) for warning in result.warnings]
    return [("Found", found), *counts, ("Cost", result.cost), *cautions]


def _tables(result: ProbeResult) -> dict[str, dict[str, int]]:
    return result.tables | {
        name: {_span(bucket): bucket.count for bucket in buckets}
        for name, buckets in result.histograms.items()
    }


def write_probe(folder: Path, result: ProbeResult) -> None:
    sentences = (f"{name}: {text}" for name, text in _findings(result) if text)
    report = MarkdownReport(_title(result), sentences)
    for name, counts in _tables(result).items():
        rows = [(label, f"{count:,}") for label, count in counts.items()]
        report.add_table(name.replace("_", " "), ("", "Count"), rows)
    ran = [build_text(f"OpenVPN {result.openvpn_version}", result.build)]
    ran += [f"bpftrace {result.bpftrace_version}", machine_text(result.machine)]
    flags = "--pid", str(result.pid), "--duration", str(math.ceil(result.seconds))
    command = shell_line(["ovpnlab", "probe", result.probe, *flags])
    report.save(folder, ran, [command])


def show_probe(result: ProbeResult) -> RenderableType:
    return Group(
        Text(_title(result), "bold"),
        facts(*_findings(result)),
        *(_bars(name, rows) for name, rows in _tables(result).items()),
    )
