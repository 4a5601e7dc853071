"""Saves and loads `NAME.folded` and `NAME.steps`, which hold an end's samples. tracing/stacks.py
has the format.

In every function here, `path` is that of the `.folded` file.

The `.folded` file counts the samples of each stack. The `.steps` file says how many of them fell
into each step of the timeline.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from analysis.formats import store
from tracing import stacks
from tracing.stacks import Stacks


def save_stacks(path: Path, found: Stacks, steps: Sequence[Stacks], replace: bool = False) -> None:
    """Saves the stacks, and also those of each timeline step if there are any steps."""
    store.write(path, stacks.to_folded(found), replace)
    if steps:
        store.write(path.with_suffix(".steps"), stacks.to_steps(found, steps), replace)


def load_stacks(path: Path) -> Stacks:
    try:
        return stacks.from_folded(store.read_text(path))
    except ValueError as error:
        raise store.Damaged(f"{path} is damaged: {error}") from None


def load_steps(path: Path, found: Stacks, count: int) -> list[Stacks]:
    """Returns the stacks of each timeline step, or an empty list if no steps were stored.

    Raises Damaged if the file does not have exactly `count` steps.
    """
    if not os.path.lexists(path := path.with_suffix(".steps")):
        return []
    try:
        steps = stacks.from_steps(store.read_text(path), found)
    except ValueError as error:
        raise store.Damaged(f"{path} is damaged: {error}") from None
    if len(steps) != count:
        raise store.Damaged(f"{path} is damaged: it has {len(steps)} steps, not {count}")
    return steps
