"""Builds the document that `advise` saves.

It gives advice only if the search finished and had enough undisturbed trials.

The plan is the list of changes that the user is advised to make in order, and each of them is a
step. `search.today` is the user's set-up, and `search.unchanged` is the variant that measures it.
`search.planned` has all steps applied, and `search.whole_plan` is its measurement, which the
document calls `promise`. `search.stall` is set if the unchanged set-up passes no large packets. A
change is left open if more time might have added it to the plan. A proof is a test in which a real
client connects to a server with the planned config.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from analysis import wording
from analysis.formats.advice import ConnectionTest, RebuiltSetup
from analysis.formats.base import Status, now
from analysis.formats.cautions import Caution, caution
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.result import Direction, Estimate, Result
from analysis.judgements.advice import diagnosis, shown
from analysis.judgements.advice.deployment import file_diffs, out_of_reach
from analysis.judgements.advice.plan import ChangePlan
from analysis.judgements.advice.scope import Scope
from analysis.judgements.advice.search import Search
from analysis.judgements.advice.track import Variant
from scenarios.advice.security import security_flags
from scenarios.advice.setup import Setup
from scenarios.config import ConfigReading

# These cautions are copied from the baseline's result, as are all that invalidate a figure. The
# others appear only on that result's own page.
_COPIED_CAUTION_CODES = ("instructions",)

Results = Callable[[Variant], Result | None]


def before_measuring(setup: Setup, scope: Scope, reading: ConfigReading) -> RebuiltSetup:
    """Returns the part of the document that is known without measuring, as --dry-run gives it."""
    direction = setup.scenario.direction
    both: list[Direction] = ["down", "up"]
    return RebuiltSetup(
        started_at=now(),
        scenario=setup.scenario,
        notes=reading.notes,
        left_out=reading.left_out,
        security=list(security_flags(setup)),
        to_try=[candidate.title for candidate in scope.candidates(setup)],
        dco_blockers=reading.offload_blockers,
        assumptions=list(diagnosis.assumptions(setup, scope)),
        change=scope.change,
        directions=both if scope.uploads_too or direction == "both" else [direction],
        needs_other_end=out_of_reach(setup, scope),
    )


class Verdict:
    """Draws the conclusions from a search.

    `results` returns a variant's result as it is saved, including its disturbed trials.
    """

    def __init__(self, search: Search, results: Results) -> None:
        self._search, self._results = search, results
        baseline, turns = results(search.unchanged), search.turns
        is_mostly_disturbed = search.is_disturbed and 2 * len(turns.disturbances) >= turns.trials
        # Even if the search lost too many starts, the unchanged set-up may have enough clean trials
        # for a figure.
        self._is_lower_bound = is_mostly_disturbed or bool(baseline and baseline.is_disturbed)
        self.is_disturbed = search.is_disturbed or self._is_lower_bound

    def _clean_results(self, variant: Variant) -> list[Result | None]:
        """Returns a variant's result from its undisturbed trials, for each direction."""
        return [
            self._search.turns.track.evidence(each)
            for each in self._search.in_each_direction(variant)
        ]

    def _baselines(self) -> list[Result | None]:
        """Returns the unchanged set-up's result for each direction.

        Disturbed trials are included if the throughput is only a lower bound anyway.
        """
        search = self._search
        if self._is_lower_bound:
            return [
                self._results(variant) for variant in search.in_each_direction(search.unchanged)
            ]
        return self._clean_results(search.unchanged)

    def _figures(self, results: Sequence[Result | None]) -> tuple[Estimate | None, Estimate | None]:
        """Returns the throughput in the main direction, and that of uploads if they are judged
        too."""
        show = shown.lower_bound if self._is_lower_bound else shown.throughput
        figures = [show(result) if result else None for result in (*results, None, None)]
        return figures[0], figures[1]

    def _cautions(self) -> Iterator[Caution]:
        """Yields the cautions about disturbed trials, those copied from the unchanged set-up's
        results, and one for each end whose OpenVPN in the lab is not the version that its config is
        for.

        A caution about uploads alone is labelled so, and invalidates none of the document's
        figures.
        """
        search, turns = self._search, self._search.turns
        if count := len(turns.disturbances):
            evidence = max(turns.disturbances, key=lambda each: each.seconds).evidence
            if self._is_lower_bound:
                clean = turns.trials - count
                yield caution(DISTURBED, clean=clean, trials=turns.trials, evidence=evidence)
            elif self.is_disturbed:
                yield caution("search-disturbed", count=count, evidence=evidence)
            else:
                yield caution("trials-left-out", count=count, evidence=evidence)
        baseline, *others = self._clean_results(search.unchanged)
        if not baseline:
            return
        yield from (
            c for c in baseline.cautions if c.invalidates or c.code in _COPIED_CAUTION_CODES
        )
        for result in filter(None, others):
            own = [c for c in result.cautions if c.invalidates and c not in baseline.cautions]
            yield from (c.about("Uploads").model_copy(update={"invalidates": []}) for c in own)
        for role, end in baseline.known_ends.items():
            side = search.today.sides[role]
            series = str(side.version.series)
            if not (end.openvpn_version or "").startswith(f"{series}."):
                values = {"software": end.software, "is_assumed": not side.is_version_told}
                yield caution("other-version", role, series=series, **values)

    def _why_no_advice(self, status: Status) -> str | None:
        if status != "ok":
            return "The search did not finish, so there is no advice."
        if self.is_disturbed:
            return (
                "Disturbed trials could not be made up for within the time limit, so there is no "
                "advice. Run it again when the machine is quiet, or with a larger --budget."
            )
        if any(result and result.timed_an_emulated_cpu for result in self._baselines()):
            return "No advice is drawn from emulated time; use --clock instructions."
        return None

    def fields(
        self, status: Status = "ok", proofs: Sequence[ConnectionTest] = ()
    ) -> dict[str, Any]:
        """Returns the fields of `Advised` that depend on the search."""
        baselines = self._baselines()
        security = list(security_flags(self._search.today))
        found: dict[str, Any] = {"security": security, "cautions": list(self._cautions())}
        found["throughput_mbps"], found["upload_mbps"] = self._figures(baselines)
        if not (why := self._why_no_advice(status)):
            return found | self._with_advice(proofs)
        throughputs = diagnosis.throughputs_text(
            list(filter(None, baselines)), self._is_lower_bound
        )
        opening = f"{diagnosis.as_it_is(throughputs)}." if throughputs else None
        return found | {
            "bottleneck": "unknown",
            "diagnosis": opening or why,
            "summary": f"{opening} {why}" if opening else why,
            "advice": [],
            "not_tried": [],
            "security_after": security,
        }

    def _with_advice(self, proofs: Sequence[ConnectionTest]) -> dict[str, Any]:
        """Returns the fields for a search that can give advice: the changes, the figures with and
        without the plan, and the summary in sentences.
        """
        search, plan, baselines = self._search, ChangePlan(self._search), self._baselines()
        advice, promise, left_open = plan.advice(), plan.whole_plan_gain(), search.left_open
        planned = self._clean_results(search.whole_plan.variant) if search.whole_plan else []
        measured = list(filter(None, baselines))
        opening, problems = diagnosis.diagnosis(measured, advice, bool(search.stall))
        details = dict(problems)
        has_measured_gain = any(step.wins for step in search.steps)
        if search.stall:
            throughputs = diagnosis.throughputs_text(list(filter(None, planned)))
            effect = f"gives {throughputs}" if throughputs else "carries traffic"
            closing = f"With the plan below it {effect}."
        elif search.steps:
            closing = diagnosis.about_the_plans_gain(advice, promise, has_measured_gain)
            details |= diagnosis.unclear_gain(promise)
        else:
            likely = {each.candidate.title for each in search.tried if each.is_unconfirmed}
            titles = [each.title for each in advice if each.title in likely & set(left_open)]
            closing = diagnosis.no_plan(advice, search.scope, bool(left_open), titles)
        if not all(proof.connected for proof in proofs):
            details["If it works"] = closing
            closing = (
                "A client could not connect with the plan below, so do not deploy it untested."
            )
        is_unconfirmed = has_measured_gain and not (search.stall or search.is_confirmed)
        if left_open or is_unconfirmed:
            details["More time"] = self._about_more_time(left_open, is_unconfirmed)
        # If the lab itself limited the plan, its throughput is only a lower bound. That is left
        # out, since it would be read as the plan's true figure.
        planned = [None if not each or each.is_lower_bound else each for each in planned]
        planned_mbps, planned_upload_mbps = self._figures(planned)
        # If the trials are too few for a figure, they do not show the bottleneck either.
        known = baselines[0] if self._figures(baselines)[0] else None
        bottleneck = known.bottleneck if known else "unknown"
        return {
            "proofs": proofs,
            "bottleneck": "link" if search.stall else bottleneck,
            "bottleneck_evidence": known.bottleneck_evidence if known else None,
            "diagnosis": " ".join([opening, *problems.values()]),
            "summary": f"{opening} {closing}",
            "details": details,
            "advice": advice,
            "not_tried": plan.not_tried(),
            "left_open": left_open,
            "needs_other_end": out_of_reach(search.today, search.scope),
            "security_after": list(security_flags(search.planned)),
            "diff": file_diffs(search.today, search.today, search.planned.made),
            "promise": promise,
            "planned_scenario": search.planned.scenario if search.steps else None,
            "planned_mbps": planned_mbps,
            "planned_upload_mbps": planned_upload_mbps,
        }

    def _about_more_time(self, left_open: Sequence[str], is_unconfirmed: bool) -> str:
        """Suggests a time limit that allows five starts of each open change, and six of the plan.

        `start_seconds` is the time for one trial of the baseline and one of a change, in every
        direction.
        """
        search = self._search
        # The changes share the baseline's trials, so each costs half of `start_seconds`.
        starts = 2.5 * (len(left_open) + 1) if left_open else 0
        if is_unconfirmed or not search.steps:
            starts += 6
        seconds = search.time_limit_seconds + starts * search.start_seconds()
        more = f"--budget {math.ceil(seconds / 10) * 10}"
        if not left_open:
            return f"To confirm the gain, try {more}."
        what = wording.listed([f"“{title}”" for title in left_open])
        return f"There was too little time to judge {what}; try {more}."
