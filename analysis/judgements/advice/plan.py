"""From what a search found to the document that an operator acts on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from analysis.formats.advice import Advice, Duel, FileDiff, Gain, Proof, Rebuilt
from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Result
from analysis.judgements.advice import diagnosis
from analysis.judgements.advice.race import Contender, Entry
from analysis.judgements.advice.search import Search
from analysis.judgements.advice.weighing import Weighing
from analysis.judgements.comparison import explain
from analysis.statistics import ratios
from scenarios.advice import old_clients
from scenarios.advice.security import security_flags
from scenarios.advice.setup import Candidate, Setup, diff
from scenarios.candidates import candidates_for
from scenarios.config import ConfigReading
from scenarios.configs.lines import Directive
from scenarios.scenario import ROLES

# The others are about how to quote one result, and stand on its own page.
_CAUTIONS = ("emulated", "disturbed", "relay-limit", "clients-limit", "instructions")


def before_measuring(setup: Setup, reading: ConfigReading) -> Rebuilt:
    return Rebuilt(
        started_at=now(),
        scenario=setup.scenario,
        notes=reading.notes,
        left_out=reading.left_out,
        security=list(security_flags(setup)),
        to_try=[candidate.title for candidate in candidates_for(setup)],
        dco_blockers=reading.offload_blockers,
        assumptions=list(diagnosis.assumptions(setup)),
    )


def _gain(weighing: Weighing) -> Gain:
    return Gain(
        ratio=weighing.ratios.get("throughput"),
        cpu_ratio=weighing.ratios.get("cpu"),
        call_p99_ratio=weighing.ratios.get("call"),
        outcome=weighing.outcome if weighing.starts else None,
        gains=weighing.gains,
        losses=weighing.losses,
        starts=weighing.starts,
    )


def _shown(directive: Directive) -> str:
    has_more = directive.arguments and not directive.is_of_data_path
    return f"{directive.text} ..." if has_more else directive.text


def file_diffs(setup: Setup, changes: Sequence[Candidate]) -> list[FileDiff]:
    found = []
    for role in reversed(ROLES):
        side = setup.sides[role]
        own = diff(side, changes)
        if own.added or own.removed:
            removed = list(dict.fromkeys(map(_shown, own.removed)))
            file = side.path.name if side.path else None
            blocks = any(directive.connection for directive in side.directives)
            found.append(
                FileDiff(role=role, file=file, remove=removed, add=own.added, above_blocks=blocks)
            )
    return found


def _is_aside(contender: Contender) -> bool:
    """Whether it is advised beside the plan."""
    candidate = contender.candidate
    is_good = bool(candidate.unmeasured) or contender.weighing.outcome == "better"
    return bool(candidate.only_if) and is_good


class Plan:
    def __init__(self, search: Search, result: Callable[[Entry], Result | None]) -> None:
        self._search, self._result = search, result
        self._baseline = result(search.as_it_is)

    def _deployment(self, before: Setup, changes: Sequence[Candidate]) -> dict[str, Any]:
        diffs = file_diffs(before, changes)
        by_hand = [text for change in changes for text in change.by_hand]
        lines = [f"# remove: {line}" for each in diffs for line in each.remove]
        lines += [line for each in diffs for line in each.add]
        roles = [each.role for each in diffs] or ["server"]
        end = "both" if roles[1:] else roles[0]
        return {
            "diff": diffs,
            "by_hand": by_hand,
            "directives": list(dict.fromkeys([*lines, *(f"# {text}" for text in by_hand)])),
            "end": "hypervisor" if changes[0].in_hypervisor else end,
            "server_alone": "client" not in roles,
            "locks_out": old_clients.locked_out(self._search.today, changes),
        }

    def _why(self, contender: Contender, base: Entry | None) -> str | None:
        result, before = self._result(contender.entry), base and self._result(base)
        if not (result and before) or not {"throughput", "cpu"} & set(contender.weighing.gains):
            return None
        if "throughput" in contender.weighing.gains and before.cause:
            return before.bottleneck_evidence
        return explain(result, before, "cpu")

    def _remark(self, contender: Contender) -> str | None:
        search, candidate = self._search, contender.candidate
        if candidate.unmeasured:
            return f"Not measured: {candidate.unmeasured}."
        if contender in search.withdrawn:
            return "It won its race, but the gain did not come again when measured afresh."
        if contender not in search.steps:
            chosen = [step.candidate.title for step in search.steps if contender.rivals(step)]
            return f"An alternative to {chosen[0]}." if chosen else None
        if search.stall and contender is search.steps[0]:
            return "Without it no large packet passes, so there is no ratio."
        if contender.weighing.outcome != "better":
            return "It is advised for security, not for speed."
        return None

    def _advice(self, contender: Contender) -> Advice:
        search, candidate = self._search, contender.candidate
        step = search.steps.index(contender) + 1 if contender in search.steps else None
        race = next((race for race in search.races if contender in race.contenders), None)
        before = search.today
        for earlier in search.steps[: step - 1 if step else len(contender.on_top_of)]:
            before = before.changed(earlier.candidate)
        duels = [
            Duel(title=other.candidate.title, **dict(_gain(contender.against(other))))
            for other in (race.contenders if race else ())
            if contender.rivals(other) and contender.figures.keys() & other.figures.keys()
        ]
        # A plan of one step was measured afresh, and gets no second figure for the same thing.
        measured = contender
        if (
            step
            and search.promise
            and len(self._measured_steps()) == 1
            and not candidate.unmeasured
        ):
            measured = search.promise
        gain = _gain(measured.weighing)
        if contender in search.withdrawn:
            gain.outcome = "undecided"
        return Advice(
            **dict(gain),
            **self._deployment(before, [candidate]),
            title=candidate.title,
            verdict=ratios.verdict_of(gain.ratio),
            recommended=bool(step) or _is_aside(contender),
            together=False,
            on_top_of=contender.on_top_of if measured is contender and gain.starts else [],
            why=self._why(contender, race.base if race else None),
            result=measured.entry.folder if self._result(measured.entry) else "",
            fault=candidate.fault,
            step=step,
            only_if=candidate.only_if,
            remark=self._remark(contender),
            security=candidate.security,
            against=duels,
        )

    def _measured_steps(self) -> list[Contender]:
        return [step for step in self._search.steps if not step.candidate.unmeasured]

    def _together(self) -> Iterator[Advice]:
        search = self._search
        if search.promise and search.promise.figures and len(self._measured_steps()) > 1:
            gain = _gain(search.promise.weighing)
            yield Advice(
                **dict(gain),
                **self._deployment(search.today, search.planned.made),
                title=f"Together: {', '.join(change.title for change in search.planned.made)}",
                verdict=ratios.verdict_of(gain.ratio),
                recommended=True,
                together=True,
                why=self._why(search.promise, search.as_it_is),
                result=search.promise.entry.folder,
            )

    def _not_tried(self) -> list[str]:
        search = self._search
        reasons = dict(search.not_tried)
        for candidate in candidates_for(search.planned) if search.races else ():
            reasons.setdefault(candidate.title, "The budget ran out first.")
        measured = {contender.candidate.title for contender in search.tried}
        return [f"{title}. {why}" for title, why in reasons.items() if title not in measured]

    def _cautions(self) -> Iterator[Caution]:
        if not (result := self._baseline):
            return
        yield from (each for each in result.cautions if each.code in _CAUTIONS)
        for role, end in result.known_ends.items():
            own = self._search.today.sides[role].version.series
            if not (end.openvpn_version or "").startswith(f"{own}."):
                yield caution("other-version", role, series=str(own), software=end.software)

    def _ranked(self) -> list[Contender]:
        """The steps keep their order. Before them goes only what is worth more than any, and is no
        alternative to one."""
        steps = self._search.steps
        most = max((step.weighing.worth for step in steps), default=1)
        rest = sorted(
            (each for each in self._search.tried if each not in steps),
            key=lambda each: (not _is_aside(each), -each.weighing.worth),
        )
        graver = [
            each
            for each in filter(_is_aside, rest)
            if each.weighing.worth > most and not any(map(each.rivals, steps))
        ]
        if self._search.stall:
            graver = []
        return [*graver, *steps, *(each for each in rest if each not in graver)]

    def fields(self, proofs: Sequence[Proof]) -> dict[str, Any]:
        """Those of `Advised` that the search decides."""
        search, baseline = self._search, self._baseline
        advice = [*self._together(), *map(self._advice, self._ranked())]
        promise = _gain(search.promise.weighing) if search.promise else None
        planned = self._result(search.promise.entry) if search.promise else None
        found = diagnosis.diagnosis(baseline, advice, bool(search.stall))
        summary = found
        if baseline and baseline.emulated_wall_clock:
            summary += " No advice is drawn from emulated time; use --clock instructions."
        elif baseline or search.steps:
            summary += f" {diagnosis.prospect(advice, promise, planned)}"
        if not all(proof.connected for proof in proofs):
            summary += " But its proof failed, so do not deploy it untested."
        return {
            "proofs": proofs,
            "throughput_mbps": baseline.throughput_mbps if baseline else None,
            "bottleneck": baseline.bottleneck
            if baseline
            else "link"
            if search.stall
            else "unknown",
            "diagnosis": found,
            "summary": summary,
            "advice": advice,
            "not_tried": self._not_tried(),
            "cautions": list(self._cautions()),
            "security": list(security_flags(search.today)),
            "security_after": list(security_flags(search.planned)),
            "diff": file_diffs(search.today, search.planned.made),
            "promise": promise if promise and promise.starts else None,
            "planned_scenario": search.planned.scenario if search.steps else None,
            "planned_mbps": planned.throughput_mbps if planned else None,
        }
