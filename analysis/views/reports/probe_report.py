"""Builds the report of what a bpftrace probe found."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from analysis.formats.probe_result import ProbeResult
from analysis.views.model import Fact, Report, Section, Table
from analysis.views.render.files import save_texts
from analysis.views.sections.what_ran import build_text, machine_text
from scenarios.text import shell_line
from tracing.probes.output import Bucket

_BAR_CELLS = 40


def _span(bucket: Bucket) -> str:
    if bucket.min is None or bucket.max is None:
        return f"up to {bucket.max}" if bucket.min is None else f"from {bucket.min:,}"
    return f"{bucket.min:,}" if bucket.min == bucket.max else f"{bucket.min:,}–{bucket.max:,}"


def _counts_section(name: str, counts: dict[str, int]) -> Section:
    most = max(counts.values(), default=0) or 1
    rows = [(label, f"{n:,}", "#" * round(_BAR_CELLS * n / most)) for label, n in counts.items()]
    return Section(name.replace("_", " "), [Table(("", "Count", ""), rows)])


def _median_span(buckets: Sequence[Bucket]) -> str:
    so_far = list(accumulate(bucket.count for bucket in buckets))
    return _span(buckets[bisect_left(so_far, so_far[-1] / 2)])


def _commonest(table: Mapping[str, int]) -> str:
    name = max(table, key=table.__getitem__)
    return f"{name} ({table[name] / sum(table.values()):.0%})"


# Each row has the total that a script counts, and the sentence for it. Then comes a table or a
# histogram, with the sentence for its commonest row or its median.
_ANSWERS = (
    ("all_calls", "OpenVPN made {} system calls.", "calls", "The commonest was {}."),
    (
        "waits",
        "OpenVPN left its core {} times.",
        "run_queue_us",
        "Once it was ready again, it waited {} µs for a core, in the median.",
    ),
    (
        "on_this_machine",
        "The kernel dropped {} packets, on the whole machine.",
        "by_reason",
        "The commonest reason was {}.",
    ),
    (
        "payload_calls",
        "OpenVPN called the cipher {} times.",
        "call_ns",
        "A call took {} ns, in the median.",
    ),
)


def _answer(result: ProbeResult) -> Iterator[str]:
    """A script that counted nothing has a caution instead, which says what that means."""
    for total, sentence, part, about_the_part in _ANSWERS:
        if count := result.counts.get(total):
            yield sentence.format(f"{count:,}")
            if any((table := result.tables.get(part, {})).values()):
                yield about_the_part.format(_commonest(table))
            elif buckets := result.histograms.get(part):
                yield about_the_part.format(_median_span(buckets))


def _facts(result: ProbeResult) -> list[Fact]:
    counts = [(name.replace("_", " ").capitalize(), f"{n:,}") for name, n in result.counts.items()]
    facts = [("Found", "; ".join(result.lines)), *counts, ("The probe's cost", result.cost)]
    return [(label, text) for label, text in facts if text]


def write_probe(folder: Path, result: ProbeResult) -> Report:
    """Saves a probe's report as Markdown only. It has no charts, so it needs no page."""
    tables = result.tables | {
        name: {_span(bucket): bucket.count for bucket in buckets}
        for name, buckets in result.histograms.items()
    }
    flags = "--pid", str(result.pid), "--duration", str(math.ceil(result.seconds))
    report = Report(
        f"Probe {result.probe} on PID {result.pid}, for {result.seconds:.1f} s",
        result.started_at,
        answer=list(filter(None, [" ".join(_answer(result))])),
        facts=_facts(result),
        cautions=result.warnings,
        sections=[_counts_section(name, counts) for name, counts in tables.items()],
        what_ran=[
            build_text(f"OpenVPN {result.openvpn_version}", result.build),
            f"bpftrace {result.bpftrace_version}",
            machine_text(result.machine),
        ],
        commands=[shell_line(["ovpnlab", "probe", result.probe, *flags])],
    )
    save_texts(folder, report)
    return report
