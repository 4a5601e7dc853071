"""A result together with the stacks that are stored beside it."""

import os
from dataclasses import dataclass
from pathlib import Path

from analysis.formats import store
from analysis.formats.result import Result
from analysis.formats.trials import load_stacks
from scenarios.scenario import ROLES, Role
from tracing.stacks import Stacks


@dataclass
class Summary:
    result: Result
    stacks: dict[Role, Stacks]


def load_summary(folder: Path) -> Summary:
    return Summary(store.load(folder / store.RESULT, Result), stored_stacks(folder))


def stored_stacks(folder: Path) -> dict[Role, Stacks]:
    """Those that were not kept are left out."""
    paths = {role: folder / f"{role}.folded" for role in ROLES}
    found = {role: load_stacks(path) for role, path in paths.items() if os.path.lexists(path)}
    return {role: counted for role, counted in found.items() if counted}
