"""Provides the notes that explain inferred and missing function names on a page."""

import re
from collections.abc import Iterable

from tracing.stacks import INFERRED

_NOTES = {
    re.compile(rf"(^|\s){INFERRED}\w"): (
        f"{INFERRED} marks a name that the lab inferred, mostly from the code: no symbol gave it."
    ),
    re.compile(r"\b0x[0-9a-f]+ \["): (
        "A function without a name shows as its address. For names, add `--symbols download` to "
        "`run` or `profile`, or install the distribution's debug symbols."
    ),
}


def frame_notes(texts: Iterable[str]) -> list[str]:
    """Returns the notes that apply to these texts, which are frames or sentences about frames."""
    shown = "\n".join(texts)
    return [note for pattern, note in _NOTES.items() if pattern.search(shown)]
