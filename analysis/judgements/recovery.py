"""Makes results of the trials that a `run` or `compare` left when it was cut short."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from analysis.formats import store
from analysis.formats.comparison import COMPARE, Comparison
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.trials import finished_trials, load_trial
from analysis.formats.underway import UNDERWAY, Underway, is_running
from analysis.judgements.comparison import of_interleaved
from analysis.judgements.summarise import summarise_together


@dataclass
class Recovered:
    summaries: list[Summary]
    comparison: Comparison | None


def was_cut_short(folder: Path) -> bool:
    ended = any(os.path.lexists(folder / name) for name in (store.RESULT, COMPARE))
    return not ended and (folder / UNDERWAY).is_file()


def recover(folder: Path) -> Recovered:
    """Raises Damaged if there is nothing to recover, or not yet."""
    if is_running(folder):
        raise store.Damaged(f"{folder} is still being measured")
    underway = store.load(folder / UNDERWAY, Underway)
    paths = [finished_trials(place) for place in underway.folders(folder)]
    # A start counts only if every arm finished it.
    if not (count := min(map(len, paths))):
        raise store.Damaged(f"{folder} was cut short before a trial had finished")
    error = "Incomplete: the command was cut short. This is rebuilt from its finished trials."
    records = [[load_trial(path) for path in own[:count]] for own in paths]
    scenarios = [arm.scenario for arm in underway.arms]
    summaries = summarise_together(scenarios, underway.started_at, records, "failed", error)
    for summary in summaries:
        summary.result.incomplete = True
        try:
            Result.model_validate_json(store.to_json(summary.result))
        except ValidationError as wrong:
            why = wrong.errors()[0]["msg"]
            raise store.Damaged(f"The raw files of {folder} are damaged: {why}") from None
    if len(summaries) == 1:
        return Recovered(summaries, None)
    return Recovered(summaries, of_interleaved(underway, summaries, None, None))
