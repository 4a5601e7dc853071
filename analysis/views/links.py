"""Makes links between a report's files."""

import os
from pathlib import Path
from urllib.parse import quote


def link_to(file: Path, page_folder: Path) -> str | None:
    """Returns the file's URL relative to a page in `page_folder`, or None if it is missing."""
    if not os.path.isfile(file):  # noqa: PTH113, since a stored name may be too long for a path
        return None
    return quote(os.fsencode(os.path.relpath(file, page_folder)))
