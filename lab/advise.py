"""`ovpnlab advise`: measures each candidate against the set-up, then the winners together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from analysis import wording
from analysis.advice import Advice, Advised, Rebuilt
from analysis.ratios import MARGIN
from analysis.result import Result
from lab.compare import Outcome, Rules, compare
from lab.errors import LabError
from lab.run import INTERRUPTED, status_of
from lab.trial import launched
from lab.workshop import Workshop
from scenarios.arms import Arm
from scenarios.candidates import Candidate, apply
from scenarios.errors import ImpossibleScenario, InvalidInput
from scenarios.scenario import Scenario

_SHARE_FOR_SINGLES = 0.8


@dataclass
class _Tried:
    candidate: Candidate
    advice: Advice


def _fragments(result: Result) -> int:
    return sum(end.load.ip_fragments for end in result.known_ends.values() if end.load)


class Adviser:
    def __init__(self, workshop: Workshop, rebuilt: Rebuilt, folder: Path, rules: Rules) -> None:
        self._workshop, self._rebuilt, self._folder, self._rules = workshop, rebuilt, folder, rules
        self._baseline: Result | None = None
        self._advice: list[Advice] = []
        self._not_tried: list[str] = []
        self._warnings: list[str] = []

    def _comes_up(self, scenario: Scenario) -> None:
        self._workshop.runner(scenario).check(scenario)
        with launched(self._workshop, scenario, {}) as tunnel:
            tunnel.await_ready()

    def _possible(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """One arm that cannot run would end the comparison for all."""
        possible = []
        self._comes_up(self._rebuilt.scenario)
        for candidate in candidates:
            try:
                self._comes_up(apply(self._rebuilt.scenario, [candidate]))
                possible.append(candidate)
            except (LabError, InvalidInput) as error:
                self._not_tried.append(f"{candidate.title}. {error}")
        return possible

    def _measure(self, name: str, arms: list[Arm], share: float) -> Outcome:
        rules = Rules(self._rules.budget_seconds * share, MARGIN, self._rules.own_duration)
        everything = [Arm("as it is", self._rebuilt.scenario), *arms]
        outcome = compare(self._workshop, everything, self._folder / name, rules)
        self._baseline = self._baseline or outcome.summaries[0].result
        return outcome

    def _judged(
        self, name: str, outcome: Outcome, place: int, made_of: Sequence[Candidate]
    ) -> Advice:
        arm, result = outcome.comparison.arms[place], outcome.summaries[place].result
        gains = (
            arm.verdict == "faster" and arm.ratio is not None and arm.ratio.estimate > 1 + MARGIN
        )
        if gains and _fragments(result) and any("mtu" in each.topics for each in made_of):
            gains = False
            self._warnings.append(f"{arm.value} is not advised: the link cut its packets up.")
        ends = {each.end for each in made_of}
        advice = Advice(
            title=arm.value,
            directives=list(dict.fromkeys(line for each in made_of for line in each.directives)),
            end=ends.pop() if len(ends) == 1 else "both",
            ratio=arm.ratio,
            verdict=arm.verdict,
            recommended=gains,
            together=len(made_of) > 1,
            why=arm.explanation,
            result=f"{name}/{arm.result}",
        )
        self._advice.append(advice)
        return advice

    def _run(self, candidates: Sequence[Candidate]) -> None:
        scenario = self._rebuilt.scenario
        with self._workshop.progress.step("Checking which changes can run here"):
            possible = self._possible(candidates)
        arms = [Arm(each.title, apply(scenario, [each])) for each in possible]
        outcome = self._measure(
            "singly", arms or [Arm("the same again", scenario)], _SHARE_FOR_SINGLES
        )
        tried = [
            _Tried(each, self._judged("singly", outcome, place, [each]))
            for place, each in enumerate(possible, 1)
        ]
        if outcome.failure:
            raise outcome.failure
        winners: list[Candidate] = []
        for each in sorted(tried, key=lambda each: -_gain(each.advice)):
            clashes = any(each.candidate.topics & winner.topics for winner in winners)
            with suppress(ImpossibleScenario):
                if (
                    each.advice.recommended
                    and not clashes
                    and apply(scenario, [*winners, each.candidate])
                ):
                    winners.append(each.candidate)
        if len(winners) > 1:
            arm = Arm("Together: " + ", ".join(w.title for w in winners), apply(scenario, winners))
            outcome = self._measure("together", [arm], 1 - _SHARE_FOR_SINGLES)
            self._judged("together", outcome, 1, winners)
            if outcome.failure:
                raise outcome.failure

    def advise(
        self, candidates: Sequence[Candidate], command: str
    ) -> tuple[Advised, BaseException | None]:
        failure = None
        try:
            self._run(candidates)
        except (LabError, InvalidInput, KeyboardInterrupt) as error:
            failure = error
        baseline, security = self._baseline, list(self._rebuilt.security)
        ends = baseline.known_ends if baseline else {}
        for role in (role for role, end in ends.items() if not end.aes_hardware):
            if self._rebuilt.scenario.cipher.startswith("AES"):
                security.append(
                    f"The {role} runs AES in software, which is slow and may leak keys through "
                    "timing. CHACHA20-POLY1305 does not. In a virtual machine, check the CPU type."
                )
        advice = sorted(self._advice, key=lambda a: (not a.recommended, not a.together, -_gain(a)))
        document = Advised(
            **{**dict(self._rebuilt), "security": security},
            status=status_of(failure),
            error=(str(failure) or INTERRUPTED) if failure else None,
            command=command,
            throughput_mbps=baseline.throughput_mbps if baseline else None,
            bottleneck=baseline.bottleneck if baseline else "unknown",
            summary=_summary(baseline, advice),
            advice=advice,
            not_tried=self._not_tried,
            warnings=[*self._warnings, *(baseline.warnings if baseline else [])],
        )
        return document, failure


def _gain(advice: Advice) -> float:
    return advice.ratio.estimate if advice.ratio else 0


def _summary(baseline: Result | None, advice: list[Advice]) -> str:
    if not baseline or not baseline.figure:
        return "Nothing was measured."
    text = f"As it is, this set-up gives {wording.figure_text(baseline)} here."
    if baseline.misleading:
        return f"{text} No advice is drawn from emulated time; use --clock instructions."
    if baseline.bottleneck == "link":
        text += " The link is the limit, so no cipher will help."
    if advice and advice[0].recommended:
        return f"{text} The first change below makes it {_gain(advice[0]):.2f} times as fast."
    return f"{text} No change was clearly faster, so none is recommended."
