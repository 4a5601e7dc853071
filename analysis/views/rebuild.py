"""Draws a stored document's pages again."""

from collections.abc import Callable
from pathlib import Path

from analysis.formats import store, trials
from analysis.formats.advice import ADVISE, load_advice
from analysis.formats.comparison import Comparison
from analysis.formats.negotiation import Negotiation
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result_folder import load_summary
from analysis.formats.speed import Speed
from analysis.views import report
from analysis.views.advice_report import write_advice
from analysis.views.comparison_report import write_comparison
from analysis.views.negotiation_report import write_negotiation
from analysis.views.report import write_flame_graphs
from analysis.views.speed_report import write_speed


def _result(path: Path, out: Path) -> None:
    summary = load_summary(path.parent)
    write_flame_graphs(out, summary)
    report.write_result(out, summary)


def _profile(path: Path, out: Path) -> None:
    profile = store.load(path, ProcessProfile)
    stacks = trials.load_stacks(path.with_suffix(".folded"))
    report.write_profile(out, profile, stacks)


def _comparison(path: Path, out: Path) -> None:
    comparison = store.load(path, Comparison)
    summaries = [load_summary(path.parent / arm.result) for arm in comparison.arms]
    write_comparison(out, comparison, summaries)


# Documents with a page of their own. A folder of anything else gets the page of many results.
PAGES: dict[str, Callable[[Path, Path], None]] = {
    store.RESULT: _result,
    "profile.json": _profile,
    "compare.json": _comparison,
    ADVISE: lambda path, out: write_advice(out, load_advice(path)),
    "speed.json": lambda path, out: write_speed(out, store.load(path, Speed)),
    "negotiate.json": lambda path, out: write_negotiation(out, store.load(path, Negotiation)),
}


def own_page(folder: Path) -> Path | None:
    return next((folder / name for name in PAGES if (folder / name).exists()), None)
