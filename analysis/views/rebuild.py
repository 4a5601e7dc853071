"""Renders the pages of a stored document again."""

from collections.abc import Callable
from pathlib import Path

from analysis.formats import store
from analysis.formats.advice import ADVISE, load_advice
from analysis.formats.capacity import CAPACITY, Capacity
from analysis.formats.comparison import COMPARE, Comparison
from analysis.formats.negotiation import Negotiation
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result_folder import load_summary
from analysis.formats.speed import Speed
from analysis.formats.stack_files import load_stacks, load_steps
from analysis.formats.stored_profiles import charge_late_samples
from analysis.judgements.recovery import Recovered
from analysis.views.reports.advice.advice_report import write_advice
from analysis.views.reports.capacity_report import write_capacity
from analysis.views.reports.comparison.comparison_report import save_comparison, write_comparison
from analysis.views.reports.negotiation_report import write_negotiation
from analysis.views.reports.profile.profile_report import write_profile
from analysis.views.reports.result.result_report import (
    save_summary,
    write_flame_graphs,
    write_result,
)
from analysis.views.reports.speed.speed_report import write_speed


def _result(path: Path, out: Path) -> None:
    summary = load_summary(path.parent)
    write_flame_graphs(out, summary)
    write_result(out, summary)


def _profile(path: Path, out: Path) -> None:
    """Writes the report of a stored `profile.json` into `out`."""
    profile = store.load(path, ProcessProfile)
    stacks = load_stacks(folded := path.with_suffix(".folded"))
    steps = load_steps(folded, stacks, len(profile.timeline))
    # Earlier releases charged some samples to the kernel function that turns interrupts back on.
    # `charge_late_samples` moves them to its caller.
    write_profile(out, profile, *charge_late_samples(profile, stacks, steps))


def _comparison(path: Path, out: Path) -> None:
    comparison = store.load(path, Comparison)
    summaries = [load_summary(path.parent / arm.result) for arm in comparison.arms]
    write_comparison(out, comparison, summaries)


# The documents that have a page of their own, each with the function that writes it. Any other
# folder gets the page of many results.
PAGES: dict[str, Callable[[Path, Path], object]] = {
    store.RESULT: _result,
    "profile.json": _profile,
    COMPARE: _comparison,
    ADVISE: lambda path, out: write_advice(out, load_advice(path)),
    CAPACITY: lambda path, out: write_capacity(out, store.load(path, Capacity), path.parent),
    "speed.json": lambda path, out: write_speed(out, store.load(path, Speed)),
    "negotiate.json": lambda path, out: write_negotiation(out, store.load(path, Negotiation)),
}


def own_page(folder: Path) -> Path | None:
    """Returns the folder's document that has a page of its own, or None."""
    return next((folder / name for name in PAGES if (folder / name).exists()), None)


def save_recovered(folder: Path, recovered: Recovered) -> None:
    if recovered.comparison:
        save_comparison(folder, recovered.comparison, recovered.summaries)
    else:
        save_summary(folder, recovered.summaries[0])
