"""What a comparison means to CI and to `git bisect run`."""

import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from lab.errors import (
    BISECT_ABORT,
    BISECT_BAD,
    BISECT_SKIP,
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    EXIT_REGRESSION,
    EXIT_UNSUPPORTED,
    MeasurementFailed,
    RegressionFound,
)

if TYPE_CHECKING:
    from analysis.formats.comparison import Comparison

# Any other would be the same at every commit, so it ends the search.
_FOR_BISECT = {
    0: 0,
    EXIT_REGRESSION: BISECT_BAD,
    EXIT_FAILED: BISECT_SKIP,
    EXIT_UNSUPPORTED: BISECT_SKIP,
    EXIT_INTERRUPTED: EXIT_INTERRUPTED,
}
# An undecided variant passes only if its interval rules out any ratio below this.
_WORST_UNDECIDED = 0.8


def check_verdicts(comparison: "Comparison", must_decide: bool) -> None:
    """Raises what the exit code should tell. A gate that had nothing to judge does not pass."""
    judged = [(comparison.label(a), *a.judged_on(comparison.metric)) for a in comparison.arms[1:]]
    first, metric = comparison.label(comparison.arms[0]), f"--metric {comparison.metric}"
    for name, ratio, verdict in judged:
        if verdict == "slower":
            raise RegressionFound(f"{name} is slower than {first} by {metric}: {ratio}.")
    for name, ratio, verdict in judged:
        if not ratio or ratio.low is None:
            raise MeasurementFailed(f"{name} cannot be judged against {first} by {metric}.")
        if verdict == "undecided" and ratio.low < min(
            _WORST_UNDECIDED, 1 / (1 + comparison.margin)
        ):
            raise MeasurementFailed(
                f"{name} cannot be judged against {first} by {metric}: {ratio} leaves room for a "
                "large loss. A larger --budget narrows the interval."
            )
        if must_decide and verdict == "undecided":
            raise MeasurementFailed(
                f"{name} against {first} is undecided by {metric}: {ratio}. A larger --budget or "
                "--margin decides more."
            )
    if comparison.status != "ok":
        raise MeasurementFailed(f"The comparison is not complete. {comparison.error or ''}".strip())


def as_bisect_step(command: Callable[[], None]) -> None:
    """`command` ends with the usual exit codes. A crash must not pass for a bad commit."""
    try:
        command()
    except SystemExit as end:
        code = end.code or 0
        sys.exit(_FOR_BISECT.get(code, BISECT_ABORT) if isinstance(code, int) else BISECT_ABORT)
    except Exception:
        traceback.print_exc()
        sys.exit(BISECT_ABORT)
