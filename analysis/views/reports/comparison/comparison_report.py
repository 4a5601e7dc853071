"""Builds the report of a comparison, and writes its CSV files.

Of the metrics that a variant is judged on, `comparison.metric` is the main one. A `Summary` is a
result with its sampled stacks. `Medium.FILES` means the page and Markdown, but not the terminal.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.comparison import COMPARE, Comparison
from analysis.formats.ratio import Metric
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.ratio_wording import quantity_of
from analysis.views.charts.axes import ratio_axis
from analysis.views.charts.differential_flames import differentials
from analysis.views.charts.flamegraph import Flame
from analysis.views.charts.frame_notes import frame_notes
from analysis.views.links import link_to
from analysis.views.model import (
    Block,
    Caption,
    Chart,
    Fact,
    Facts,
    Medium,
    PacketCosts,
    Paragraph,
    Range,
    RangeColumn,
    Report,
    Section,
    Table,
    failure_of,
)
from analysis.views.render import exports
from analysis.views.render.files import PAGE, save_flame_graph, save_report
from analysis.views.reports.comparison import comparison_rows
from analysis.views.reports.result import result_rows
from analysis.views.reports.result.result_columns import columns_of, to_csv
from analysis.views.reports.result.result_report import ends_section, save_summary, write_result
from analysis.views.sections import profile_sections
from analysis.views.sections.what_ran import what_ran_in
from scenarios.meters import CPU_TIME
from scenarios.scenario import ROLES

_MOST_IN_A_TITLE = 3
_ABOUT_MEDIANS = (
    "A ratio compares trials that ran side by side, so it is more exact than the medians' ratio."
)
_RATIO_COLUMNS = {"throughput": "", "cpu": "cpu_", "call": "call_p99_", "cost": "cost_"}
# This gives the attribute of a FunctionChange for each heading of functions.csv.
_FUNCTION_COLUMNS = {
    **{n: n for n in ("name", "file", "inferred", "role", "before", "after", "low", "high")},
    "clear": "is_clear",
    "with_callees": "with_callees",
    "source_file": "source_file",
}


def _cores(result: Result) -> str:
    counts = [len(end.tunnel_cores) for end in result.known_ends.values()]
    return f"{counts[0]} each" if len(set(counts)) == 1 else " + ".join(map(str, counts))


def _login_cost(result: Result) -> str:
    if not (result.logins and result.observed):
        return ""
    group = f", by {result.observed.key_exchange}" if result.observed.key_exchange else ""
    return f"{wording.number(result.logins.server_cpu_ms)} ms of the server's CPU{group}"


def _ratio_table(comparison: Comparison, results: dict[str, Result], metric: Metric) -> Table:
    """Returns one metric's ratios. The main metric's table also has each variant's median."""
    judged, rows = comparison_rows.judged(comparison, metric), []
    further: dict[str, Callable[[Result], str]] = {}
    if metric == comparison.metric:
        is_cost = comparison.arms[0].scenario.meter.is_cost
        further["Median, both ends" if is_cost else "Median"] = wording.figure_text
        if any(result.packets_per_second for result in results.values()):
            further |= {"Packets": wording.packets_text, "Cores": _cores}
        if any(result.logins for result in results.values()):
            further["A login"] = _login_cost
    for (name, result), (ratio, verdict) in zip(results.items(), judged, strict=True):
        rows.append([name, verdict, str(ratio) if ratio and verdict != "baseline" else ""])
        rows[-1] += [text_of(result) for text_of in further.values()]
    headings = ["Variant", "Verdict", "Ratio", *further]
    ranges = [Range(r.estimate, r.low, r.high) if r else None for r, _ in judged]
    axis = ratio_axis([ratio for ratio, _ in judged if ratio])
    return Table(headings, rows, chart=RangeColumn(axis, ranges, origin=1))


def _ratio_sections(comparison: Comparison, results: dict[str, Result]) -> Iterator[Section]:
    meter = comparison.arms[0].scenario.meter
    for metric in comparison_rows.shown_metrics(comparison):
        title = comparison_rows.METRIC_TITLES.get(metric, meter.title)
        is_cost = quantity_of(meter, metric).is_cost
        how = "the baseline's over each variant's" if is_cost else "against the baseline"
        blocks: list[Block] = [_ratio_table(comparison, results, metric)]
        if metric == comparison.metric and comparison.interleaved:
            blocks.append(Caption(_ABOUT_MEDIANS))
        yield Section(
            f"{title}, {how}; above 1 is better",
            blocks,
            Medium.ALL if metric == comparison.metric else Medium.FILES,
            name=f"metric-{metric}",
        )


def _function_sections(comparison: Comparison, names: Sequence[str]) -> Iterator[Section]:
    """Yields, for each variant that has one, a table of how its functions' costs differ from the
    baseline's. A change is clear if its interval excludes zero.
    """
    for name, arm in zip(names, comparison.arms, strict=True):
        if rows := comparison_rows.function_rows(arm.functions):
            caption = (
                f"{arm.functions_tested} functions were tested, and the intervals allow for that. "
                "Clear changes come first. A cost is that of the function's own code. For one "
                "that is mostly new or mostly gone, it includes its callees."
            )
            captions = map(Caption, [caption, *frame_notes(row[0] for row in rows)])
            yield Section(
                f"What functions cost per packet in {name}",
                [*captions, Table(comparison_rows.function_headings(arm), rows, key_columns=2)],
                Medium.FILES,
                name="changed-functions",
            )
            lines = [Paragraph(text) for text in comparison_rows.clear_changes(arm)]
            yield Section(f"Functions that changed in {name}", lines, Medium.TEXT)


def _syscall_sections(comparison: Comparison, names: Sequence[str]) -> Iterator[Section]:
    for name, arm in zip(names, comparison.arms, strict=True):
        rows = [(c.name, c.role, f"{c.before:.2f}", f"{c.after:.2f}") for c in arm.syscalls]
        table = Table(("System call", "End", "Before", "After"), rows, key_columns=2)
        yield Section(
            f"System calls per packet that changed in {name}", [table], Medium.FILES | Medium.TEXT
        )


def _cost_sections(results: dict[str, Result]) -> Iterator[Section]:
    for role in ROLES:
        profiles = {name: r.profiles[role] for name, r in results.items() if role in r.profiles}
        yield Section(
            f"What one packet costs the {role}", [PacketCosts(profiles, role)], Medium.FILES
        )


def _facts(comparison: Comparison, results: Iterable[Result]) -> Iterator[Fact]:
    """Yields the labelled rows at the top: the evidence for each verdict, the shared settings and
    the method.
    """
    arms = comparison.judged_arms
    for arm, (_, evidence) in zip(arms, comparison_rows.findings(comparison), strict=True):
        if evidence:
            yield "Evidence", f"For {comparison.label(arm)}: {evidence}" if arms[1:] else evidence
    were_counted = all(any(trial.syscalls for trial in each.trials) for each in results)
    if comparison.metric == "cost" and were_counted and not any(arm.syscalls for arm in arms):
        yield "Evidence", "No system call is made more or less often per packet."
    shared = wording.shared_settings([arm.scenario for arm in comparison.arms])
    if comparison.arms[0].scenario.meter is CPU_TIME:
        shared.pop("traffic", None)  # The method says that in words.
    if shared:
        yield "Settings", f"Every variant has {wording.keys_text(shared)}."
    yield "Method", comparison_rows.method(comparison)


def _variants_section(results: dict[str, Result], pages: Sequence[str | None]) -> Section:
    """Says what each variant ran and what limited it, with a link to its own page."""
    blocks: list[Facts | Caption] = []
    for (name, result), page in zip(results.items(), pages, strict=True):
        if ran := result_rows.ran_text(result):
            bottleneck = result_rows.bottleneck_text(result) or ""
            blocks.append(Facts([(name, f"{ran}. {bottleneck}".strip())]))
            blocks += [Caption("Its own page", page)] if page else []
    return Section("Each variant", blocks, Medium.FILES)


def _report(
    folder: Path, comparison: Comparison, summaries: Sequence[Summary], flames: dict[str, Flame]
) -> Report:
    labels = [comparison.label(arm) for arm in comparison.arms]
    # The names are numbered, because two variants may have the same label.
    results = {f"{n + 1}. {label}": summaries[n].result for n, label in enumerate(labels)}
    scenarios = [arm.scenario for arm in comparison.arms]
    pages = [link_to(folder / arm.result / PAGE, folder) for arm in comparison.arms]
    # Any later group repeats the variants of the first.
    first = [arm.model_copy(update={"group": None}) for arm in comparison.arms if not arm.baseline]
    others = " and others" if first[_MOST_IN_A_TITLE:] else ""
    starts = Chart("sections.figures", results=list(results.values()), names=list(results))
    state = Facts([("State", comparison.state_note)] if comparison.state_note else [])
    return Report(
        " against ".join(map(comparison.label, first[:_MOST_IN_A_TITLE])) + others,
        comparison.started_at,
        failure_of(comparison.status, comparison.error),
        answer=[claim for claim, _ in comparison_rows.findings(comparison)],
        facts=list(_facts(comparison, results.values())),
        cautions=comparison.warnings,
        sections=[
            Section("", [state], Medium.FILES | Medium.TEXT),
            *_ratio_sections(comparison, results),
            *_syscall_sections(comparison, list(results)),
            *_function_sections(comparison, list(results)),
            Section("Each trial", [starts]),
            *_cost_sections(results),
            profile_sections.flame_graphs("Differential flame graphs", flames),
            _variants_section(results, pages),
            Section("Settings", [Chart("sections.settings", scenarios=scenarios, noun="variant")]),
            ends_section(summaries[0].result, f"The ends of {labels[0]}"),
        ],
        what_ran=what_ran_in(results),
        commands=[comparison.command],
        scenarios=scenarios,
    )


def _write_csv(folder: Path, comparison: Comparison, results: Sequence[Result]) -> None:
    """Writes report.csv with a row for each variant, and functions.csv if any function's cost was
    compared.
    """
    rows = []
    for arm, result in zip(comparison.arms, results, strict=True):
        row = columns_of(comparison.label(arm), arm.scenario, result.status, result.error, result)
        for metric in comparison_rows.METRICS:
            (ratio, verdict), start = arm.judged_on(metric), _RATIO_COLUMNS[metric]
            row[f"{start}verdict"], row[f"{start}ratio"] = verdict, ratio and ratio.estimate
            row[f"{start}ratio_low"], row[f"{start}ratio_high"] = (
                (ratio.low, ratio.high) if ratio else (None, None)
            )
        rows.append(row)
    store.write(folder / "report.csv", to_csv(rows), replace=True)
    changes = [
        [comparison.label(arm), *(getattr(change, name) for name in _FUNCTION_COLUMNS.values())]
        for arm in comparison.arms
        for change in arm.functions
    ]
    if changes:
        headings = ["arm", *_FUNCTION_COLUMNS]
        store.write(folder / "functions.csv", exports.to_csv(headings, changes), replace=True)


def write_comparison(folder: Path, comparison: Comparison, summaries: Sequence[Summary]) -> Report:
    flames = dict(differentials(comparison, summaries))
    for name, flame in flames.items():
        save_flame_graph(folder / name, flame)
        flame.link = name
    _write_csv(folder, comparison, [summary.result for summary in summaries])
    return save_report(folder, _report(folder, comparison, summaries, flames))


def save_comparison(folder: Path, comparison: Comparison, summaries: Sequence[Summary]) -> Report:
    """Saves the comparison, and each variant's result unless an interrupted run has saved it."""
    for arm, summary in zip(comparison.arms, summaries, strict=True):
        if not (folder / arm.result / store.RESULT).exists():
            save_summary(folder / arm.result, summary)
        write_result(folder / arm.result, summary)
    report = write_comparison(folder, comparison, summaries)
    store.finish(folder / COMPARE, comparison)
    return report
