"""Works out how the throughput and the split of CPU time changed within a window.

A category is a kind of the tunnel's work, such as `crypto` or `tun-io`, and a sample gets one from
its stack.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from analysis.formats.timeline import BudgetChange, TimeStep
from analysis.statistics.shifts import find_shifts
from tracing.classification import classify
from tracing.classification.rules import CATEGORIES
from tracing.tally import Tally


def _by_category(tally: Tally) -> list[Counter[str]]:
    """Returns the number of samples in each category, for each step."""
    steps = [Counter[str]() for _ in tally.steps]
    for counted, stacks in zip(steps, tally.steps, strict=True):
        for (_, frames), samples in stacks.items():
            counted[classify.category_of(classify.label_of(frames))] += samples
    return steps


def over_time(
    rates_mbps: Sequence[float | None], step_seconds: float, tallies: Mapping[str, Tally]
) -> tuple[list[TimeStep], list[BudgetChange]]:
    """Returns a window's timeline, and the lasting changes in how each end's CPU time is split.

    `rates_mbps` has one rate for each step, and `tallies` has the samples of each role.
    """
    # An end is left out if its samples have no times, or if their categories cannot be told apart
    # (`blind`).
    counted = {
        role: _by_category(tally)
        for role, tally in tallies.items()
        if tally.steps and not tally.counts.blind
    }
    timeline = []
    for place, mbps in enumerate(rates_mbps):
        here = {role: steps[place] for role, steps in counted.items() if steps[place]}
        timeline.append(
            TimeStep(
                at_seconds=round(place * step_seconds, 3),
                seconds=round(step_seconds, 6),
                mbps=mbps and max(mbps, 0),
                samples={role: step.total() for role, step in here.items()},
                shares={
                    role: {name: round(step[name] / step.total(), 4) for name in CATEGORIES}
                    for role, step in here.items()
                },
            )
        )
    changes = [
        BudgetChange(
            at_seconds=timeline[shift.step].at_seconds,
            role=role,
            category=shift.category,
            before=shift.before,
            after=shift.after,
        )
        for role, steps in counted.items()
        for shift in find_shifts(steps)
    ]
    return timeline, sorted(changes, key=lambda change: change.at_seconds)


def withhold_shares(timeline: list[TimeStep], changes: list[BudgetChange], role: str) -> None:
    """Removes an end's shares and changes, when its samples turn out to be wrongly categorised."""
    for step in timeline:
        step.shares.pop(role, None)
        step.samples.pop(role, None)
    changes[:] = [change for change in changes if change.role != role]
