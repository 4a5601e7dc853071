"""Turns a comparison's verdicts into exit codes for CI and for `git bisect run`.

A variant's ratio is its figure over the baseline's, with a confidence interval whose lower end is
`low`. Its verdict is undecided if that interval shows neither a difference nor that the two are
within the margin, the difference that counts as none.
"""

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

# Any other exit code, such as that for bad input, would recur at every commit and ends the search.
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
    """Raises RegressionFound if a variant is slower than the baseline.

    It raises MeasurementFailed if the comparison is incomplete, or too uncertain to pass.

    `must_decide` is for a bisection, which looks for a loss of about twice the margin. A variant
    then fails if it is slower by more than the margin, and passes if its interval rules out that
    loss. A harmless commit can cost a little by moving code, and must not get the blame.
    """
    failures = [str(each) for each in comparison.cautions if each.code == "failed-variant"]
    if failures or comparison.status != "ok":
        why = comparison.error or " ".join(failures)
        raise MeasurementFailed(f"The comparison is not complete. {why}".strip())
    label, metric = comparison.label, f"--metric {comparison.metric}"
    judged = [
        (label(arm), label(comparison.arms[arm.baseline]), *arm.judged_on(comparison.metric))
        for arm in comparison.judged_arms
    ]
    at_margin = 1 / (1 + comparison.margin)  # the ratio of a variant that is slower by the margin
    for name, baseline, ratio, verdict in judged:
        is_small = ratio and ratio.estimate > at_margin
        if verdict == "slower" and not (must_decide and is_small):
            raise RegressionFound(f"{name} is slower than {baseline} by {metric}: {ratio}.")
    for name, baseline, ratio, verdict in judged:
        if not ratio or ratio.low is None:
            raise MeasurementFailed(f"{name} cannot be judged against {baseline} by {metric}.")
        if must_decide:
            if not (ratio.estimate > at_margin and ratio.low > 1 / (1 + 2 * comparison.margin)):
                raise MeasurementFailed(
                    f"{name} against {baseline} is undecided by {metric}: {ratio}. A longer time "
                    "limit (--budget) or a larger --margin may decide it."
                )
        elif verdict == "undecided" and ratio.low < min(_WORST_UNDECIDED, at_margin):
            raise MeasurementFailed(
                f"{name} cannot be judged against {baseline} by {metric}: {ratio} leaves room "
                "for a large loss. A larger --budget narrows the interval."
            )


def as_bisect_step(command: Callable[[], None]) -> None:
    """Runs the command, and translates its exit code for `git bisect run`. A crash ends the search,
    so that it cannot mark a commit as bad."""
    try:
        command()
    except SystemExit as end:
        code = end.code or 0
        sys.exit(_FOR_BISECT.get(code, BISECT_ABORT) if isinstance(code, int) else BISECT_ABORT)
    except Exception:
        traceback.print_exc()
        sys.exit(BISECT_ABORT)
