"""Renders the pages of a stored document again."""

from collections.abc import Callable
from pathlib import Path

from analysis.formats import store
from analysis.formats.advice import ADVISE, load_advice
from analysis.formats.capacity import CAPACITY, Capacity
from analysis.formats.comparison import COMPARE, Comparison
from analysis.formats.negotiation import Negotiation
from analysis.formats.profile_comparison import ComparisonKind, ProfileComparison
from analysis.formats.profile_folder import load_process
from analysis.formats.result_folder import load_summary
from analysis.formats.speed import Speed
from analysis.judgements.recovery import Recovered
from analysis.views.model import Report
from analysis.views.reports.advice.advice_report import write_advice
from analysis.views.reports.capacity_report import write_capacity
from analysis.views.reports.comparison.comparison_report import save_comparison, write_comparison
from analysis.views.reports.negotiation_report import write_negotiation
from analysis.views.reports.profile.comparison_of_profiles import write_profile_comparison
from analysis.views.reports.profile.profile_report import write_profile
from analysis.views.reports.result.result_report import (
    save_summary,
    write_flame_graphs,
    write_result,
)
from analysis.views.reports.speed.speed_report import write_speed


def _result(path: Path, out: Path) -> Report:
    summary = load_summary(path.parent)
    write_flame_graphs(out, summary)
    return write_result(out, summary)


def _profile(path: Path, out: Path) -> Report:
    return write_profile(out, load_process(path))


def _comparison(path: Path, out: Path) -> Report:
    if store.load(path, ComparisonKind).of == "profiles":
        return write_profile_comparison(out, store.load(path, ProfileComparison))
    comparison = store.load(path, Comparison)
    summaries = [load_summary(path.parent / arm.result) for arm in comparison.arms]
    return write_comparison(out, comparison, summaries)


# The documents that have a page of their own, each with the function that writes it. Any other
# folder gets the page of many results.
PAGES: dict[str, Callable[[Path, Path], Report]] = {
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
