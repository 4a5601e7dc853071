"""What a reader must be told about the names of functions that a page shows."""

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
    """For frames, or for sentences that name some."""
    shown = "\n".join(texts)
    return [note for pattern, note in _NOTES.items() if pattern.search(shown)]
