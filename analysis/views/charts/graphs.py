"""Builds the flame graphs and the timeline of one result, or of one running process.

A `Summary` is a result with each end's sampled stacks, in total and for each time step. A trial's
`changes` are the lasting shifts in how its CPU time is split.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis import wording
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result_folder import Summary
from analysis.views.charts import flamegraph, timeline
from analysis.views.charts.flamegraph import Flame
from analysis.views.charts.timeline import Timeline
from analysis.views.links import link_to
from tracing.stacks import Stacks

PROCESS = "process"  # stands in for the role in the profile of a running process


@dataclass
class Graphs:
    flames: dict[str, Flame]  # by role
    timeline: Timeline | None

    def add_steps(self, steps: Mapping[str, Sequence[Stacks]]) -> None:
        """Adds each time step's stacks, so that a selected time range gets its own flame graph."""
        for role, flame in self.flames.items():
            if self.timeline and steps.get(role):
                flame.columns = self.timeline.column_stacks(steps[role])


def flames_of(summary: Summary) -> dict[str, Flame]:
    result = summary.result
    names = wording.category_names([result.scenario])
    return {
        role: flamegraph.of_stacks(
            stacks,
            role.capitalize(),
            names,
            result.profiles.get(role),
            end.software if (end := result.ends.get(role)) else result.scenario.tunnel,
        )
        for role, stacks in summary.stacks.items()
    }


def of_result(summary: Summary, folder: Path, page_folder: Path) -> Graphs:
    """Builds a result's graphs for a page in `page_folder`. `folder` holds its SVG files."""
    result = summary.result
    graphs = Graphs(
        flames_of(summary),
        timeline.of_trials(
            # A lock-step trial has a single step, which shows nothing over time.
            [(trial.timeline, trial.changes) for trial in result.trials if not trial.slice.turns],
            # Under the instruction clock a rate has no meaning, so none is shown.
            wording.unit(result) if result.is_throughput else None,
            wording.category_names([result.scenario]),
        ),
    )
    graphs.add_steps({str(role): steps for role, steps in summary.steps.items()})
    for role, flame in graphs.flames.items():
        flame.link = link_to(folder / f"{role}.svg", page_folder)
    return graphs


def of_process(profile: ProcessProfile, stacks: Stacks) -> Graphs:
    names = wording.category_names()
    flames = {}
    if stacks:
        program = f"OpenVPN {profile.openvpn_version}"
        flames[PROCESS] = flamegraph.of_stacks(stacks, profile.title, names, profile, program)
    trials = [(profile.timeline, profile.changes)]
    return Graphs(flames, timeline.of_trials(trials, "Mbit/s through the device", names))
