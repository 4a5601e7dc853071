"""Loads a result together with the sampled stacks that are stored beside it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from analysis.formats import store
from analysis.formats.result import Result
from analysis.formats.stack_files import load_stacks, load_steps
from analysis.formats.stored_profiles import charge_late_samples
from scenarios.scenario import ROLES, Role
from tracing.stacks import Stacks


@dataclass
class Summary:
    """A result, with the sampled stacks of each end."""

    result: Result
    stacks: dict[Role, Stacks]
    # This has the stacks for each step of all the trials' timelines, in order. The first releases
    # stored none.
    steps: dict[Role, list[Stacks]] = field(default_factory=dict)


def load_summary(folder: Path) -> Summary:
    return with_stored_stacks(store.load(folder / store.RESULT, Result), folder)


def with_stored_stacks(result: Result, folder: Path) -> Summary:
    """Returns the result with each end's stacks from `folder`, both in total and for each step of
    the timeline.
    """
    summary = Summary(result, stored_stacks(folder))
    count = sum(len(trial.timeline) for trial in summary.result.trials)
    for role, found in summary.stacks.items():
        steps = load_steps(folder / f"{role}.folded", found, count)
        # Earlier releases charged some samples to the kernel function that turns interrupts back
        # on. They are moved to its caller, where the time was really spent.
        summary.stacks[role], steps = charge_late_samples(result.profiles.get(role), found, steps)
        if steps:
            summary.steps[role] = steps
    return summary


def stored_stacks(folder: Path) -> dict[Role, Stacks]:
    """Loads the stacks of each end. An end whose stacks were not kept is left out."""
    paths = {role: folder / f"{role}.folded" for role in ROLES}
    found = {role: load_stacks(path) for role, path in paths.items() if os.path.lexists(path)}
    return {role: counted for role, counted in found.items() if counted}
