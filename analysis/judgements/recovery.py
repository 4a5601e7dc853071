"""Builds results from the trials that an interrupted command left behind.

Before it measures, `run` or `compare` records its variants in the file `UNDERWAY`, and it removes
that file when it ends. A `Summary` is a result with its sampled stacks.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from analysis.formats import store
from analysis.formats.cautions import caution
from analysis.formats.comparison import COMPARE, Comparison
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.trials import readable_trials
from analysis.formats.underway import UNDERWAY, Underway, is_running
from analysis.judgements.comparison.assembly import of_interleaved
from analysis.judgements.result.summarise import summarise, summarise_together
from scenarios.scenario import Scenario


class NothingFinished(store.Damaged):
    """The command was interrupted before any trial had finished, so nothing was lost."""


@dataclass
class Recovered:
    summaries: list[Summary]
    comparison: Comparison | None
    damaged: list[str]  # This has the reason for each trial that was left out.


def was_cut_short(folder: Path) -> bool:
    ended = any(os.path.lexists(folder / name) for name in (store.RESULT, COMPARE))
    return not ended and (folder / UNDERWAY).is_file()


def _check(result: Result, folder: Path) -> None:
    """Raises Damaged unless the rebuilt result would pass validation when it is loaded again."""
    try:
        Result.model_validate_json(store.to_json(result))
    except ValidationError as wrong:
        why = wrong.errors()[0]["msg"]
        raise store.Damaged(f"The raw files of {folder} are damaged: {why}") from None


def recover(folder: Path) -> Recovered:
    """Builds the results, and the comparison if there is one, from a folder's finished trials.

    A damaged trial is left out. Raises Damaged if there is nothing to recover, or if the command is
    still running.
    """
    if is_running(folder):
        raise store.Damaged(f"{folder} is still being measured")
    underway, damaged = store.load(folder / UNDERWAY, Underway), list[str]()
    arms = [readable_trials(place, damaged) for place in underway.folders(folder)]
    # A start counts only if every arm finished it. Its trials have the same name in all of them.
    if not (starts := [name for name in arms[0] if all(name in arm for arm in arms)]):
        if damaged:
            raise store.Damaged(damaged[0])
        raise NothingFinished(f"{folder} was cut short before a trial had finished")
    error = "Incomplete: the command was cut short. This is rebuilt from its finished trials."
    records = [[arm[name] for name in starts] for arm in arms]
    scenarios = [arm.scenario for arm in underway.arms]
    summaries = summarise_together(scenarios, underway.started_at, records, "failed", error)
    for summary in summaries:
        summary.result.incomplete = True
        summary.result.cautions += [caution("left-out", why=why) for why in damaged]
        _check(summary.result, folder)
    comparison = of_interleaved(underway, summaries, None, None) if summaries[1:] else None
    return Recovered(summaries, comparison, damaged)


def of_cell(scenario: Scenario, folder: Path, names: Sequence[str]) -> Summary:
    """Summarises these trials of a matrix's cell, as the matrix would if its time ran out."""
    readable = readable_trials(folder, [])
    if not (records := [readable[name] for name in names if name in readable]):
        raise store.Damaged(f"The raw files of {folder} are gone")
    summary = summarise(scenario, records[0].trial.started_at, records)
    summary.result.incomplete = len(records) < scenario.repeats
    _check(summary.result, folder)
    return summary
