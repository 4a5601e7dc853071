"""Words a comparison, in the same way for the terminal, its page and Markdown.

A variant gets a verdict on each metric that its traffic measures. A function's change in cost is
clear if its interval excludes zero. An inferred function name was worked out from the code, without
a symbol.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from analysis import wording
from analysis.formats.comparison import ComparedArm, Comparison, FunctionChange
from analysis.formats.ratio import Metric, Ratio, Verdict
from analysis.ratio_wording import cost_change, quantity_of
from scenarios.scenario import ROLES
from tracing import stacks

METRICS: tuple[Metric, ...] = get_args(Metric)
# The other metrics have their meter's title.
METRIC_TITLES: dict[Metric, str] = {
    "cpu": "Traffic per CPU second",
    "call": "Voice-call latency under load",
}

_MOST_NAMED = 3
_MOST_LISTED = 6
_MOST_SYSCALLS_NAMED = 6


class Judged(NamedTuple):
    ratio: Ratio | None
    verdict: Verdict


def judged(comparison: Comparison, metric: Metric) -> list[Judged]:
    return [Judged(*arm.judged_on(metric)) for arm in comparison.arms]


def claim(comparison: Comparison, arm: ComparedArm, metric: Metric) -> str:
    """Returns the sentence that gives a variant's verdict and ratio against its baseline.

    `arm.group` is a setting that the lab added to both, such as `mode=server`. It is said once, at
    the start of the sentence, and left out of their names.
    """
    ratio, verdict = arm.judged_on(metric)
    name, first = (
        comparison.label(each.model_copy(update={"group": None}))
        for each in (arm, comparison.arms[arm.baseline])
    )
    quantity = quantity_of(arm.scenario.meter, metric)
    text = f"{name} {quantity.claim(ratio, verdict, comparison.margin, first)}."
    return f"With {arm.group}, {text}" if arm.group else text


def shown_metrics(comparison: Comparison) -> list[Metric]:
    """Returns the metrics to show: the one that was asked for, then the others that are known.

    If instructions were counted, the others would add nothing and are left out.
    """
    counted = comparison.arms[0].scenario.meter.counts_instructions
    known = [m for m in METRICS if any(arm.judged_on(m)[0] for arm in comparison.judged_arms)]
    return list(dict.fromkeys([comparison.metric, *([] if counted else known)]))


def _name(change: FunctionChange) -> str:
    return (stacks.INFERRED if change.inferred else "") + change.name


def _unit(arm: ComparedArm) -> str:
    return "instructions" if arm.scenario.meter.counts_instructions else "ns"


def _whose_lines(change: FunctionChange) -> str:
    """A function's lines are numbered as in the build in which it costs more."""
    return "" if change.after > change.before else " in the baseline"


def _costliest_line(change: FunctionChange) -> str:
    if not change.lines:
        return ""
    return f" ({change.source_file}:{change.lines[0].line}{_whose_lines(change)})"


def about_functions(arm: ComparedArm) -> str | None:
    """Returns a sentence on the functions whose cost per packet clearly changed, or None if none
    was tested.
    """
    if not arm.functions_tested:
        return None
    if not (clear := [change for change in arm.functions if change.is_clear]):
        return f"Of {arm.functions_tested} functions, no single one changed clearly."
    by_name: dict[str, list[FunctionChange]] = {}
    for change in clear:
        by_name.setdefault(_name(change), []).append(change)
    named = [
        f"{name}{_costliest_line(own[0])} costs "
        + " and ".join(
            f"the {each.role} {abs(each.after - each.before):,.0f} {_unit(arm)} "
            + ("more" if each.after > each.before else "less")
            for each in own
        )
        for name, own in by_name.items()
    ]
    more = "; the report has the others" if named[_MOST_NAMED:] else ""
    count = wording.counted(len(named), "function")
    text = f"The cost per packet of {count} changed: {'; '.join(named[:_MOST_NAMED])}{more}."
    if any(own[0].inferred for own in list(by_name.values())[:_MOST_NAMED]):
        text += f" A name with {stacks.INFERRED} is the lab's own, for code that has no symbol."
    return text


def about_syscalls(arm: ComparedArm) -> str | None:
    """Returns a sentence on the system calls that a variant makes more or less often."""
    roles: dict[str, list[str]] = {}
    for change in arm.syscalls:
        before, after = (f"{n:.2f}" if n >= 0.005 else "0" for n in (change.before, change.after))
        roles.setdefault(f"{change.name}: {before} → {after} per packet", []).append(change.role)
    named = [
        f"{text} at {'both ends' if own[1:] else f'the {own[0]}'}" for text, own in roles.items()
    ]
    more = "; and more" if named[_MOST_SYSCALLS_NAMED:] else ""
    return (
        f"System calls changed. {'; '.join(named[:_MOST_SYSCALLS_NAMED])}{more}." if named else None
    )


def about_ends(arm: ComparedArm) -> str | None:
    changes = [f"{cost_change(c.ratio)} at the {role}" for role, c in arm.end_costs.items()]
    cost = "The count per byte" if arm.scenario.meter.counts_instructions else "The cost"
    return f"{cost} changed by {' and by '.join(changes)}." if changes else None


def about_rare_costs(arm: ComparedArm) -> str | None:
    """Returns a sentence if most of a change in cost is missing from the typical turns."""
    whole, typical = arm.cost_ratio, arm.typical_cost_ratio
    if not (whole and typical and whole.low and whole.high and typical.low and typical.high):
        return None
    is_apart = whole.high < typical.low or typical.high < whole.low
    if not is_apart or abs(typical.estimate - 1) > abs(whole.estimate - 1) / 2:
        return None
    return (
        "Most of that comes from rare, large costs. Without the slowest and the fastest fifth of "
        "the measurements, "
        f"the change is {cost_change(typical)}."
    )


def _worth_saying(arm: ComparedArm, metric: Metric) -> bool:
    """Tells whether a secondary metric deserves a sentence.

    An undecided call latency does not, unless the link has a line. Without one, a call's few
    slowest packets are mostly the machine's noise.
    """
    ratio, verdict = arm.judged_on(metric)
    on_a_line = arm.scenario.link_is_imperfect or any(map(arm.scenario.link_rate, ROLES))
    return bool(ratio) and (metric != "call" or verdict != "undecided" or on_a_line)


def findings(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Yields, for each variant but the baseline, its verdict and the supporting sentences."""
    first, *others = shown_metrics(comparison)
    for arm in comparison.judged_arms:
        rest = [
            f"It {quantity_of(arm.scenario.meter, m).claim(*arm.judged_on(m), comparison.margin)}."
            for m in others
            if _worth_saying(arm, m)
        ]
        rest += filter(None, [about_ends(arm), about_rare_costs(arm), about_syscalls(arm)])
        rest += filter(None, [arm.explanation, about_functions(arm)])
        yield claim(comparison, arm, first), " ".join(rest)


def method(comparison: Comparison) -> str:
    """Says how the variants were measured. `interleaved` means that they took turns."""
    if not comparison.interleaved:
        return "These are stored results, which did not take turns. Intervals are at 95%."
    times = wording.counted(comparison.starts, "time")
    text = f"Each variant's tunnel was started and measured {times}"
    if comparison.seconds is not None:
        text += f", which took {comparison.seconds:.0f} s in all"
    if comparison.arms[0].scenario.meter.counts_instructions:
        text += ". An emulator counted the instructions, so this machine's speed does not matter."
    elif comparison.metric == "cost":
        text += (
            ". The variants took turns on one core, a few packets at a time. That measures CPU "
            "time, and not throughput: it leaves out waiting, and waking another core."
        )
    else:
        text += ". The variants took short turns, so that the machine's drift favours none."
    text += " The 95% confidence is for all intervals together."
    if comparison.lock_wait_seconds:
        text += f" Before that it waited {comparison.lock_wait_seconds:.0f} s for another run."
    return text


def function_headings(arm: ComparedArm) -> Sequence[str]:
    headings = "Function", "End", f"Before, {_unit(arm)}", "After", "Change", "Interval", "Clear"
    return (*headings, "Costliest lines") if any(c.lines for c in arm.functions) else headings


def lines_text(change: FunctionChange) -> str:
    """Returns a function's costliest lines, each with its cost per packet: forward.c:12 (340)."""
    text = ", ".join(f"{change.source_file}:{n.line} ({n.per_packet:,.0f})" for n in change.lines)
    return text and text + _whose_lines(change)


def clear_changes(arm: ComparedArm) -> Iterator[str]:
    """Yields a line of text for each of the first functions whose cost clearly changed."""
    for change in [each for each in arm.functions if each.is_clear][:_MOST_LISTED]:
        text = (
            f"{_name(change)}{', with its callees,' * change.with_callees} at the {change.role}: "
        )
        text += f"{change.before:,.0f} → {change.after:,.0f} {_unit(arm)} per packet "
        text += f"(the change is between {change.low:+,.0f} and {change.high:+,.0f})."
        yield f"{text} Costliest lines: {lines_text(change)}." if change.lines else text


def function_rows(changes: Sequence[FunctionChange]) -> list[Sequence[str]]:
    return [
        (
            stacks.frame(_name(change), change.file) + (", with callees" * change.with_callees),
            change.role,
            f"{change.before:,.0f}",
            f"{change.after:,.0f}",
            f"{change.after - change.before:+,.0f}",
            f"{change.low:+,.0f} to {change.high:+,.0f}",
            "yes" if change.is_clear else "no",
            *([lines_text(change)] if any(each.lines for each in changes) else []),
        )
        for change in changes
    ]
