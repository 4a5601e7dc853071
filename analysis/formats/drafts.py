"""Saves `NAME.draft.json`, which is a command's document as it would be if the command ended now.

`advise`, `capacity` and `speed` save a draft as they go, so that `report` can show what they had
measured if they are killed. The finished document replaces it. In every function here, `path` is
that of the finished document.
"""

from pathlib import Path

from analysis.formats import store
from analysis.formats.base import Document

CUT_SHORT = "Incomplete: the command did not end. This is what it had measured by then."


def draft_of(path: Path) -> Path:
    """Returns the path of a document's draft."""
    return path.with_suffix(".draft.json")


def save_draft(path: Path, document: Document) -> None:
    """Saves the document as a draft, marked as failed. It should not hold a verdict yet."""
    failed = document.model_copy(update={"status": "failed", "error": CUT_SHORT})
    store.save(draft_of(path), failed, replace=True)


def finish(path: Path, document: Document) -> None:
    """Saves the finished document, and removes its draft."""
    store.finish(path, document)
    draft_of(path).unlink(missing_ok=True)
