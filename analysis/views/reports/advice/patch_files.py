"""Names and saves the patch files of a plan: one for each step and end, and one for all steps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis.formats import store
from analysis.formats.advice import Advised, FileDiff

WHOLE_PLAN = "plan"


def stem_of(step: int) -> str:
    return f"step-{step}"


def file_name(stem: str, diff: FileDiff) -> str:
    return f"{stem}-{diff.role}.patch"


def _diffs_by_stem(advised: Advised) -> Iterator[tuple[str, Sequence[FileDiff]]]:
    yield from ((stem_of(advice.step), advice.diff) for advice in advised.advice if advice.step)
    yield WHOLE_PLAN, advised.diff


def save_patches(folder: Path, advised: Advised) -> None:
    for stem, diffs in _diffs_by_stem(advised):
        for diff in diffs:
            if diff.patch:
                store.write(folder / file_name(stem, diff), diff.patch.encode(), replace=True)


def whole_plans_patches(advised: Advised) -> list[tuple[str, str]]:
    """Returns each config's name with that of its patch, if every edit of the plan has one."""
    if not all(diff.patch for diff in advised.diff):
        return []
    return [(diff.file or "", file_name(WHOLE_PLAN, diff)) for diff in advised.diff]
