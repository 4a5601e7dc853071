"""Saves and loads a trial's folder under `raw/`, from which a result can be built again."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import model_validator

from analysis.formats import store
from analysis.formats.base import Model
from analysis.formats.line import CallTimes
from analysis.formats.result import End, Trial
from analysis.formats.stack_files import load_stacks, load_steps, save_stacks
from scenarios.scenario import Role
from tracing.tally import Counts, Tally

_FILE = "trial.json"


@dataclass
class TrialRecord:
    """Everything that one trial measured, including its samples."""

    trial: Trial
    ends: dict[Role, End]
    tallies: dict[Role, Tally]
    call: CallTimes | None = None


class _StoredTrial(Model):
    trial: Trial
    ends: dict[Role, End]
    counts: dict[Role, Counts]
    call: CallTimes | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if len(self.ends) < 2 or not self.trial.slice.mbps >= 1e-9:
            raise ValueError("a finished trial needs both ends and its throughput")
        return self


def save_trial(result_folder: Path, files: Mapping[str, str], record: TrialRecord | None) -> Path:
    """Saves an attempt's raw files in a new folder, and returns that folder.

    Only an attempt that finished has a `record`. It gets a trial.json, which is written last.
    """
    raw = result_folder / store.RAW
    taken = {path.name for path in raw.glob("trial-*")}
    folder = raw / next(n for i in range(1, len(taken) + 2) if (n := f"trial-{i:02}") not in taken)
    for name, text in files.items():
        store.write(folder / name, text)
    if record:
        for role, tally in record.tallies.items():
            save_stacks(folder / f"{role}.folded", tally.stacks, tally.steps)
        counts = {role: tally.counts for role, tally in record.tallies.items()}
        stored = _StoredTrial(trial=record.trial, ends=record.ends, counts=counts, call=record.call)
        store.save(folder / _FILE, stored)
    return folder


def finished_trials(result_folder: Path) -> list[Path]:
    found = (result_folder / store.RAW).glob(f"trial-*/{_FILE}")
    return sorted(found, key=lambda path: (len(path.parent.name), path))


def load_trial(path: Path) -> TrialRecord:
    """Loads a trial.json, and each end's sampled stacks from the files beside it."""
    stored = store.load(path, _StoredTrial)
    tallies = {}
    for role, counts in stored.counts.items():
        found = load_stacks(folded := path.with_name(f"{role}.folded"))
        steps = load_steps(folded, found, len(stored.trial.slice.series_mbps))
        tallies[role] = Tally(counts, found, steps)
    return TrialRecord(stored.trial, stored.ends, tallies, stored.call)


def readable_trials(result_folder: Path, damaged: list[str]) -> dict[str, TrialRecord]:
    """Returns the trials that can be read, by the name of their folder.

    For each of the others, the reason is added to `damaged`.
    """
    records = {}
    for path in finished_trials(result_folder):
        try:
            records[path.parent.name] = load_trial(path)
        except store.Damaged as error:
            damaged.append(str(error))
    return records


def load_trials(result_folder: Path) -> list[TrialRecord]:
    return [load_trial(path) for path in finished_trials(result_folder)]


def ends_of_trials(result_folder: Path) -> Iterator[dict[Role, End]]:
    """Yields the two ends of each readable trial, without loading its samples."""
    for path in finished_trials(result_folder):
        with suppress(store.Damaged):
            yield store.load(path, _StoredTrial).ends
