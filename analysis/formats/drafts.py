"""`NAME.draft.json`: a command's document as it would be if the command ended now.

`advise`, `capacity` and `speed` save one as they go, so that `report` can show what they had
measured when they were killed. The finished document takes its place.
"""

from pathlib import Path

from analysis.formats import store
from analysis.formats.base import Document

CUT_SHORT = "Incomplete: the command did not end. This is what it had measured by then."


def draft_of(path: Path) -> Path:
    """`path` is that of the finished document, here and below."""
    return path.with_suffix(".draft.json")


def save_draft(path: Path, document: Document) -> None:
    """The draft reads as a command that failed, so the document should hold no verdict yet."""
    failed = document.model_copy(update={"status": "failed", "error": CUT_SHORT})
    store.save(draft_of(path), failed, replace=True)


def finish(path: Path, document: Document) -> None:
    store.finish(path, document)
    draft_of(path).unlink(missing_ok=True)
