"""Puts the answer of `advise` into sentences.

All of them are derived from the plan, so that none can contradict another.

The plan is the list of changes that the user is advised to make in order, and `step` is a change's
number in it. Each `Advice` describes one change, or all steps at once if `together` is set. Its
`fault` is the problem that it fixes. Its `only_if` is a condition that the user must check, which
keeps it out of the plan. Its outcome is `mixed` if it helps one direction of the traffic and hurts
the other.
"""

from collections.abc import Iterator, Sequence

from analysis import wording
from analysis.formats.advice import Advice, Gain
from analysis.formats.result import Result
from analysis.judgements.advice import shown
from analysis.judgements.advice.gains import gain_text, trade_text
from analysis.judgements.advice.scope import Scope, has_line
from scenarios.advice.setup import Setup

_CONFIG_FORMAT_NAMES = {"openwrt": "OpenWrt's", "network-manager": "NetworkManager's"}
_TRAFFIC = {"up": "uploads", "down": "downloads", "both": "traffic in both directions at once"}


def _throughput_text(result: Result, at_least: bool) -> str | None:
    """Returns a result's figure with its unit, or None if it is too uncertain to show or exceeds
    the link's rate.

    With `at_least`, a throughput is given as a lower bound, and a count of instructions is not
    given.
    """
    if not result.throughput_mbps:
        return wording.figure_text(result) if result.figure and not at_least else None
    if not (figure := shown.lower_bound(result) if at_least else shown.throughput(result)):
        return None
    text = f"{wording.number(figure.median)} {wording.unit(result)}"
    return f"at least {text}" if at_least or result.is_lower_bound else text


def throughputs_text(results: Sequence[Result], at_least: bool = False) -> str | None:
    """Describes the throughput in each direction for which it is known.

    With `at_least`, it is given as a lower bound.
    """
    named = len(results) > 1 or any(has_line(result.scenario) for result in results)
    return (
        " and ".join(
            f"{text} for {_TRAFFIC[result.scenario.direction]}" if named else text
            for result in results
            if (text := _throughput_text(result, at_least))
        )
        or None
    )


def as_it_is(amount: str | None) -> str:
    """Returns the sentence about the unchanged set-up's throughput, without its full stop."""
    if amount:
        return f"With today's config, one user gets {amount} on this machine"
    return f"The throughput with today's config is {shown.NOT_MEASURED_YET}"


def _bottleneck_clause(baselines: Sequence[Result]) -> str:
    """Returns ", limited by ..." if every direction has a known bottleneck and a figure to show, or
    else nothing.
    """
    limits = [wording.BOTTLENECKS[result.bottleneck] for result in baselines]
    is_known = all(r.bottleneck != "unknown" and _throughput_text(r, False) for r in baselines)
    if not (limits and is_known):
        return ""
    return f", limited by {' and '.join(dict.fromkeys(limits))}" + (
        " respectively" if len(set(limits)) > 1 else ""
    )


def diagnosis(
    baselines: Sequence[Result], advice: Sequence[Advice], stalled: bool
) -> tuple[str, dict[str, str]]:
    """Returns a sentence on what the set-up gives today and what holds it back, and any further
    problems by their labels.

    `stalled` says that the unchanged set-up connects, but passes no large packets.
    """
    advised = [each for each in advice if each.recommended and not each.together]
    if stalled and advised:
        return f"This set-up connects and then stalls, because {advised[0].fault}.", {}
    today, problems = as_it_is(throughputs_text(baselines)), {}
    clear = [each for each in advised if each.outcome in ("better", "mixed")]
    if clear and (worst := clear[0]).only_if:
        problems["Worst problem"] = (
            f"{wording.sentence(str(worst.fault))}. That assumes that {worst.only_if}, which "
            "the lab could not check."
        )
    if first := next((each for each in clear if each.step), None):
        gains = [metric for direction in first.directions for metric in direction.gains]
        if "throughput" in gains:
            return f"{today}; it is held back because {first.fault}.", problems
        suffering = "CPU time is wasted" if "cpu" in gains else "Calls suffer"
        problems["Problem"] = f"{suffering} because {first.fault}."
    return f"{today}{_bottleneck_clause(baselines)}.", problems


def _leaves_the_speed(gain: Gain) -> bool:
    """Tells whether the throughput was measured in every direction, and changed in none."""
    return all(
        each.ratio and "throughput" not in (*each.gains, *each.losses) for each in gain.directions
    )


def about_the_plans_gain(
    advice: Sequence[Advice], whole_plan: Gain | None, has_measured_gain: bool
) -> str:
    """Returns the sentence about what the plan gains.

    `whole_plan` is the gain of all steps, measured together. `has_measured_gain` says that one of
    the steps won a race.
    """
    if whole_plan and whole_plan.outcome == "better":
        if _leaves_the_speed(whole_plan):
            return (
                "The plan below makes one user no faster, as far as the lab can tell, but gives "
                f"{trade_text(whole_plan)}."
            )
        return f"The plan below gives {trade_text(whole_plan)}."
    if whole_plan and whole_plan.outcome == "mixed":
        return f"The plan below helps one direction and hurts the other: {trade_text(whole_plan)}."
    if has_measured_gain:
        return "The gain of the plan below is not confirmed yet."
    if any(each.step and each.mends_weakness for each in advice):
        return "The plan below is for security."
    return "The plan below was not measured."


def unclear_gain(whole_plan: Gain | None) -> dict[str, str]:
    """Returns the whole plan's figures by their label, if they are known but show no clear gain."""
    if not whole_plan or whole_plan.outcome in ("better", "mixed"):
        return {}
    is_known = any(each.ratio or each.cpu_ratio for each in whole_plan.directions)
    return {"Whole plan": f"{wording.sentence(gain_text(whole_plan))}."} if is_known else {}


def no_plan(advice: Sequence[Advice], scope: Scope, is_open: bool, likely: Sequence[str]) -> str:
    """Returns the sentence that explains why there is no plan.

    `is_open` says that more time might have found one. `likely` names the undecided changes that
    look better, the best first.
    """
    where = "to the config's lines" if scope.change == "both" else f"to the {scope.change} alone"
    if likely:
        return f"The gain of “{likely[0]}” is not confirmed yet, so there is no plan."
    is_judged = any(each.outcome not in (None, "undecided") or each.ratio for each in advice)
    if is_open and not is_judged:
        return "No change is measured yet, so none is recommended."
    if any(each.recommended for each in advice):
        return "There is no plan, since each change that is advised below has a condition."
    if not any(each.starts for each in advice):
        return f"No change {where} was left to try."
    if is_open:
        return f"No change {where} is recommended so far."
    # A withheld metric is one that a caution invalidates, so it has no ratio.
    if any("throughput" in direction.withheld for each in advice for direction in each.directions):
        return (
            f"No change {where} is recommended, but the lab could not tell what each does to the "
            "throughput."
        )
    text = f"No change {where} was clearly better, so none is recommended"
    if any(each.outcome == "undecided" for each in advice):
        return f"{text}; a larger --budget could find a small gain."
    return f"{text}."


def assumptions(setup: Setup, scope: Scope) -> Iterator[str]:
    """Yields a sentence for each thing that the lab assumed because no config or flag said it."""
    scenario = setup.scenario
    if not has_line(scenario):
        yield (
            "The link has no delay, loss or rate limit, and carries "
            f"{_TRAFFIC[scenario.direction]}. To imitate your users' line, give `--line` with "
            "fibre, cable, dsl, lte or satellite."
        )
    if scope.change != "both":
        yield (
            f"You can change only the {scope.change}. If you can change the other end too, give "
            "`--change both`."
        )
    # A config that sets max-clients suggests many users, but only one client is measured.
    if setup.sides["server"].last("max-clients") and not setup.users and scenario.clients == 1:
        yield "One user at a time. To check that one process is enough, give `--users`."
    for side in setup.sides.values():
        # The user's file may be in another program's format, which the diff does not follow.
        if form := _CONFIG_FORMAT_NAMES.get(side.form):
            yield f"The diff is in OpenVPN's own words; the {side.role}'s file needs {form}."
