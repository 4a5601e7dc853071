"""report.html for one result, or for one running process."""

from pathlib import Path

from analysis import store
from analysis.process_profile import ProcessProfile
from analysis.summarise import Summary
from analysis.views import flamegraph
from analysis.views.rendering import render
from tracing.stacks import Stacks

REPORT = "report.html"


def flames(summary: Summary, smallest_share: float = 0) -> list[flamegraph.Flame]:
    return [
        flamegraph.of_stacks(found, role.capitalize(), smallest_share)
        for role, found in summary.stacks.items()
    ]


def write_page(folder: Path, template: str, **values: object) -> None:
    store.write(folder / REPORT, render(template, **values), replace=True)


def write_result(folder: Path, summary: Summary) -> None:
    write_page(folder, "result.html", result=summary.result, flames=flames(summary))


def write_profile(folder: Path, profile: ProcessProfile, stacks: Stacks) -> None:
    drawn = [flamegraph.of_stacks(stacks, profile.title)] if profile.shares else []
    for flame in drawn:
        store.write(folder / "profile.svg", flamegraph.to_svg(flame), replace=True)
    write_page(folder, "profile.html", profile=profile, flames=drawn)
