"""Builds and saves the report of one result.

A `Summary` is a result with each end's sampled stacks. A `Chart` names the Jinja macro that draws
it on the page.
"""

from pathlib import Path

from analysis import scenario_wording, wording
from analysis.formats import store
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.stack_files import save_stacks
from analysis.views.charts import core_bars, graphs
from analysis.views.charts.graphs import Graphs
from analysis.views.model import Chart, Facts, Headline, Medium, Report, Section, failure_of
from analysis.views.render.files import save_flame_graph, save_report
from analysis.views.render.profile_files import save_profile_files
from analysis.views.reports.result import result_rows
from analysis.views.reports.result.result_columns import columns_of, to_csv
from analysis.views.sections import end_facts, profile_sections
from analysis.views.sections.what_ran import what_ran_in

_WAYS = {"up": "of uploads", "down": "of downloads", "both": "in both directions together"}


def _headline(result: Result) -> Headline | None:
    if not result.figure:
        return None
    label = "Throughput" if result.is_throughput else "Cost"
    figure = f"{wording.amount(result)} {wording.unit(result)}"
    return Headline(label, figure, wording.interval(result.figure))


def _answer(result: Result) -> list[str]:
    """A failure needs no sentence beside its error."""
    if result.error or not result.figure:
        return []
    if not result.is_throughput:
        cost = f"{wording.number(result.figure.median)} ns of CPU time for each packet"
        if result.meter.counts_instructions:
            cost = f"{wording.number(result.figure.median)} instructions for each byte of payload"
        if result.is_lower_bound or result.timed_an_emulated_cpu:
            why = "the trials were disturbed" if result.is_lower_bound else "the CPU was emulated"
            return [f"Both ends together took {cost}, but {why}. Do not quote that figure."]
        return [f"Both ends together took {cost}. That is a cost, and not a throughput."]
    who = "The link" if result.scenario.tunnel == "none" else "The tunnel"
    text = f"{who} carried {wording.amount(result)} Mbit/s"
    scenario = result.scenario
    if scenario.link_rate("client") != scenario.link_rate("server"):
        text += f" {_WAYS[scenario.direction]}"
    if result.timed_an_emulated_cpu:
        return [f"{text} on an emulated CPU, which says nothing about real hardware."]
    if result.doubt_about("bottleneck"):
        return [f"{text}. Something outside the tunnel held it back."]
    if result.cause == "offered":
        return [f"{text}, which is the rate that was asked for."]
    if result.bottleneck == "unknown":
        return [f"{text}. Neither a full core nor the link's rate explains that limit."]
    return [f"{text}. It was limited by {wording.BOTTLENECKS[result.bottleneck]}."]


def ends_section(result: Result, title: str = "The two ends") -> Section:
    """Returns the section that describes both ends. It names hosts, so only the page has it."""
    columns = end_facts.of_result(result)
    return Section(title, [Chart("sections.facts", columns=columns)] if columns else [])


def result_report(result: Result, drawn: Graphs | None = None) -> Report:
    """Builds a result's report. Without `drawn`, its page has no flame graph or timeline."""
    drawn, title, charts = drawn or Graphs({}, None), scenario_wording.title(result), []
    if result.figure:
        charts.append(Chart("sections.trials", result=result, with_throughput=not drawn.timeline))
    if result.crowd:
        charts.append(Chart("sections.clients", result=result))
    details = [*result_rows.details_of(result).items(), *profile_sections.hottest(result.profiles)]
    return Report(
        title,
        result.started_at,
        failure_of(result.status, result.error),
        _headline(result),
        answer=_answer(result),
        facts=list(result_rows.rows_of(result).items()),
        cautions=result.warnings,
        sections=[
            Section("", [Facts(details)], Medium.FILES | Medium.TEXT),
            Section("", charts),
            *profile_sections.all_of(result.profiles, core_bars.own_bars(result), drawn),
            ends_section(result),
        ],
        what_ran=what_ran_in({title: result}),
        commands=[wording.command(result.scenario)],
        scenarios=[result.scenario],
    )


def write_result(folder: Path, summary: Summary) -> Report:
    result = summary.result
    row = columns_of(
        wording.result_name(result), result.scenario, result.status, result.error, result
    )
    store.write(folder / "report.csv", to_csv([row]), replace=True)
    return save_report(folder, result_report(result, graphs.of_result(summary, folder, folder)))


def save_summary(folder: Path, summary: Summary) -> None:
    """Saves a result's files. result.json is written last, so if it exists, the others do."""
    for role, found in summary.stacks.items():
        save_stacks(folder / f"{role}.folded", found, summary.steps.get(role, ()), replace=True)
    write_flame_graphs(folder, summary)
    store.save(folder / store.RESULT, summary.result)


def write_flame_graphs(folder: Path, summary: Summary) -> None:
    for role, flame in graphs.flames_of(summary).items():
        flame.title += f": {scenario_wording.title(summary.result)}"
        save_flame_graph(folder / f"{role}.svg", flame)
    for own, stacks in summary.stacks.items():
        if profile := summary.result.profiles.get(own):
            title = f"{own.capitalize()}: {scenario_wording.title(summary.result)}"
            save_profile_files(folder / own, title, stacks, profile)
