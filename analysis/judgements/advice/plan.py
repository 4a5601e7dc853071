"""Turns the findings of a finished search into the list of changes that the user acts on.

The plan's steps are the changes that the user is advised to make, in order. `search.today` is the
set-up without them, `search.planned` has them all, and `search.whole_plan` is the measurement of
the one against the other. `search.stall` is set if the unchanged set-up passes no large packets;
the first step then cures that.

A contender wins if it proved better than its baseline. Its score combines all its ratios into one,
and above 1 is better. A candidate's `only_if` is a condition that the user must check. Such a
change is never a step, but may be advised beside the plan. A candidate's `unmeasured` says why the
lab cannot measure it.
"""

from collections.abc import Iterator

from analysis.formats.advice import Advice, Gain, GainOverAlternative
from analysis.judgements.advice.contender import Contender
from analysis.judgements.advice.deployment import deployment
from analysis.judgements.advice.gains import gain_of
from analysis.judgements.advice.search import Search
from analysis.judgements.advice.track import Variant
from analysis.judgements.comparison.assembly import explain
from analysis.statistics import ratios


def _is_advised_with_condition(contender: Contender) -> bool:
    """Tells whether a change is advised beside the plan, because it depends on a condition."""
    candidate = contender.candidate
    # An unmeasured change that only saves CPU time is listed but not advised, since the saving may
    # turn out to be nothing.
    needs_no_measurement = bool(candidate.unmeasured) and not candidate.saves
    return bool(candidate.only_if) and (
        needs_no_measurement or candidate.fixes_weakness or contender.wins
    )


class ChangePlan:
    def __init__(self, search: Search) -> None:
        self._search = search
        # This returns the result of a variant's undisturbed trials, if it has any.
        self._result = search.turns.track.evidence

    def _explain_gain(self, contender: Contender, base: Variant | None) -> str | None:
        """Explains a change's gain by the baseline's bottleneck, or by the cost per packet."""
        bases = self._search.in_each_direction(base) if base else []
        for direction, own_base in zip(contender.directions, bases, strict=False):
            result, before = self._result(direction.variant), self._result(own_base)
            # A result has a `cause` if something other than a CPU limited it, such as a buffer.
            if result and before and "throughput" in direction.weighing.gains and before.cause:
                return before.bottleneck_evidence
            if result and before and {"throughput", "cpu"} & set(direction.weighing.gains):
                return explain(result, before, "cpu")
        return None

    def _remark(self, contender: Contender) -> str | None:
        """Returns what a reader should know about a change beyond its figures, if anything.

        For a change that gained but is not in the plan, it always says why.
        """
        search, candidate = self._search, contender.candidate
        if candidate.unmeasured:
            return f"Not measured: {candidate.unmeasured}."
        if contender in search.withdrawn:
            return "It was faster at first, but the gain did not come again when measured afresh."
        if search.stall and contender is search.steps[0]:
            return "Without it no large packet passes, so there is no ratio."
        is_advised = contender in search.steps or _is_advised_with_condition(contender)
        if contender.outcome == "mixed":
            text = "It helps one direction and hurts the other."
            return text if is_advised else f"{text} If only one matters, give it as --direction."
        if is_advised and not contender.wins:
            if contender.is_unconfirmed:
                return "It is advised for security, and its own gain is not confirmed yet."
            return "It is advised for security, not for speed."
        if is_advised:
            return None
        if chosen := [
            step.candidate.title for step in search.steps if contender.is_alternative_to(step)
        ]:
            return f"It addresses the same problem as “{chosen[0]}”, which is in the plan."
        if contender.awaits_other_direction:
            return "It is better in one direction, and may still hurt the other."
        if contender.wins:
            otherwise = "It gains alone, but not on top of the plan's later steps."
            why = contender.failure or search.not_tried.get(candidate.title)
            return why or search.passed_over.get(candidate.title, otherwise)
        if contender.is_unconfirmed:
            return "It looks better, but its gain is not confirmed yet."
        if any("throughput" in each.held_back for each in contender.weighings):
            return "The throughput with it or without it is only a lower bound."
        return None

    def _advice(self, contender: Contender) -> Advice:
        """Returns the stored entry for one change: its gain, how to make it, and how it compares
        with its alternatives.
        """
        search, candidate = self._search, contender.candidate
        step = search.steps.index(contender) + 1 if contender in search.steps else None
        race = next((race for race in search.races if contender in race.contenders), None)
        # The change's diff applies to the configs as the earlier steps have left them.
        before = search.today
        for earlier in search.steps[: step - 1 if step else len(contender.on_top_of)]:
            before = before.changed(earlier.candidate)
        against_alternatives = [
            GainOverAlternative(title=other.candidate.title, **dict(gain_of(compared)))
            for other in (race.contenders if race else ())
            if contender.is_alternative_to(other)
            and (compared := contender.against(other)).was_measured
        ]
        # If the plan has only one measured step, the whole plan's measurement is of that same
        # change. Only one of the two figures is shown.
        measured = contender
        if step and search.whole_plan and self._measured_steps() == [contender]:
            measured = (
                search.whole_plan if search.whole_plan.wins or not contender.wins else contender
            )
        gain = gain_of(measured)
        # A change is withdrawn if its gain did not show again when the whole plan was measured.
        if contender in search.withdrawn:
            gain.outcome = "undecided"
        return Advice(
            **dict(gain),
            **deployment(search.today, before, [candidate]),
            title=candidate.title,
            verdict=ratios.verdict_of(gain.ratio),
            recommended=bool(step) or _is_advised_with_condition(contender),
            together=False,
            on_top_of=contender.on_top_of if measured is contender and gain.starts else [],
            why=self._explain_gain(contender, race.bases[0] if race else None),
            result=measured.variant.folder if self._result(measured.variant) else "",
            fault=candidate.fault,
            step=step,
            only_if=candidate.only_if,
            remark=self._remark(contender),
            security=candidate.security,
            mends_weakness=candidate.fixes_weakness,
            against=against_alternatives,
        )

    def _measured_steps(self) -> list[Contender]:
        return [step for step in self._search.steps if not step.candidate.unmeasured]

    def whole_plan_gain(self) -> Gain | None:
        """Returns the gain of the whole plan, if it was measured."""
        whole_plan = self._search.whole_plan
        return gain_of(whole_plan) if whole_plan and whole_plan.was_measured else None

    def _together(self) -> Iterator[Advice]:
        """Yields the entry for all steps together, if the plan has several measured steps."""
        search = self._search
        if (
            search.whole_plan
            and (gain := self.whole_plan_gain())
            and len(self._measured_steps()) > 1
        ):
            yield Advice(
                **dict(gain),
                **deployment(search.today, search.today, search.planned.made),
                title=f"Together: {', '.join(change.title for change in search.planned.made)}",
                verdict=ratios.verdict_of(gain.ratio),
                recommended=True,
                together=True,
                why=self._explain_gain(search.whole_plan, search.unchanged),
                result=search.whole_plan.variant.folder,
                mends_weakness=any(change.fixes_weakness for change in search.planned.made),
            )

    def not_tried(self) -> list[str]:
        """Returns the title of each change that was not measured, with the reason."""
        search = self._search
        reasons = dict(search.not_tried)
        # These are the changes that more time might have added to the plan.
        for title in search.left_open:
            reasons.setdefault(title, "The time limit ran out first.")
        measured = {contender.candidate.title for contender in search.tried}
        return [f"{title}. {why}" for title, why in reasons.items() if title not in measured]

    def _ranked(self) -> list[Contender]:
        """Returns the changes in the order in which they are shown.

        The plan's steps keep their order. A conditional change goes before them only if it won, has
        a higher score than every step, and is not an alternative to one.
        """
        steps = self._search.steps
        most = max((step.score for step in steps), default=1)
        rest = sorted(
            (each for each in self._search.tried if each not in steps),
            key=lambda each: (not _is_advised_with_condition(each), -each.score),
        )
        before_steps = [
            each
            for each in filter(_is_advised_with_condition, rest)
            if each.wins and each.score > most and not any(map(each.is_alternative_to, steps))
        ]
        if self._search.stall:
            before_steps = []
        return [*before_steps, *steps, *(each for each in rest if each not in before_steps)]

    def advice(self) -> list[Advice]:
        return [*self._together(), *map(self._advice, self._ranked())]
