"""`ovpnlab advise`: measures each candidate against the set-up, the rest on top of the winners,
and then all the winners together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.advice import ADVISE, Advice, Advised, Rebuilt
from analysis.formats.comparison import ComparedArm
from analysis.formats.result import Result
from analysis.views.advice_report import write_advice
from lab.commands.compare import CompareSettings, compare
from lab.commands.deferred_failure import DeferredFailure
from lab.errors import LabError
from lab.interrupts import uninterrupted
from lab.measuring.trial import launched
from lab.session import Session
from scenarios.arms import Arm
from scenarios.candidates import Candidate, apply, candidates_for, goes_with
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario

# Each round's folder, and its share of the budget.
_SHARES = {"singly": 0.6, "on-top": 0.25, "together": 0.15}

Candidates = Sequence[Candidate]  # what one arm differs by


class Adviser:
    def __init__(
        self, session: Session, rebuilt: Rebuilt, folder: Path, settings: CompareSettings
    ) -> None:
        self._session, self._rebuilt, self._folder, self._settings = (
            session,
            rebuilt,
            folder,
            settings,
        )
        self._baseline: Result | None = None
        self._advice: list[Advice] = []
        self._not_tried: dict[str, str] = {}
        self._warnings: list[str] = []

    def _comes_up(self, scenario: Scenario) -> None:
        self._session.runner(scenario).check(scenario)
        with launched(self._session, scenario, {}) as testbed:
            testbed.tunnel.await_ready()

    def _possible(self, scenario: Scenario, candidates: Sequence[Candidate]) -> list[Candidates]:
        """One arm that cannot run would end the comparison for all."""
        with self._session.progress.step("Checking which changes can run here"):
            for each in candidates:
                try:
                    self._comes_up(apply(scenario, [each]))
                except (LabError, InvalidInput) as error:
                    self._not_tried[each.title] = f"{each.title}. {error}"
        return [[each] for each in candidates if each.title not in self._not_tried]

    def _round(
        self, name: str, changes: Sequence[Candidates], made: Candidates = ()
    ) -> list[Candidate]:
        """Measures changes against the set-up with `made`, and returns that with the winners."""
        scenario = apply(self._rebuilt.scenario, made)
        arms = [Arm(_title(change), apply(scenario, change)) for change in changes]
        first = Arm(_title(made) or "as it is", scenario)
        titles = "; ".join(arm.value for arm in arms) or "nothing, since no change applies"
        trying = "Trying on top of the winners" if made else "Trying"
        self._session.progress.note(f"{trying}: {titles}")
        seconds = self._settings.budget_seconds * _SHARES[name]
        settings = replace(self._settings, budget_seconds=seconds, stops_early=name != "together")
        outcome = compare(self._session, [first, *(arms or [first])], self._folder / name, settings)
        results = [summary.result for summary in outcome.summaries]
        if outcome.overrun:
            self._warnings.append(
                f"In the round `{name}`, which has its share of the time: {outcome.overrun}"
            )
        self._baseline = self._baseline or results[0]
        judged = [
            (change, self._judge(name, arm, result, change, made))
            for change, arm, result in zip(
                changes, outcome.comparison.arms[1:], results[1:], strict=False
            )
        ]
        self._advice += [advice for _, advice in judged]
        outcome.deferred.raise_failure()
        winners = list(made)
        for change, advice in sorted(judged, key=lambda pair: -_gain(pair[1])):
            if advice.recommended and goes_with(self._rebuilt.scenario, winners, change[0]):
                winners += change
        return winners

    def _judge(
        self, name: str, arm: ComparedArm, result: Result, change: Candidates, made: Candidates
    ) -> Advice:
        smallest = 1 + self._settings.margin
        gains = arm.verdict == "faster" and arm.ratio is not None and arm.ratio.estimate > smallest
        if gains and result.ip_fragments and any("mtu" in each.topics for each in change):
            gains = False
            self._warnings.append(f"{arm.value} is not advised: the link cut its packets up.")
        ends = {each.end for each in change}
        return Advice(
            title=arm.value,
            directives=list(dict.fromkeys(line for each in change for line in each.directives)),
            end=ends.pop() if len(ends) == 1 else "both",
            ratio=arm.ratio,
            verdict=arm.verdict,
            recommended=gains,
            together=len(change) > 1,
            on_top_of=[each.title for each in made],
            why=arm.explanation,
            result=f"{name}/{arm.result}",
        )

    def _run(self, offload_blockers: Sequence[str]) -> None:
        scenario = self._rebuilt.scenario
        self._comes_up(scenario)
        candidates = candidates_for(scenario, offload_blockers)
        if not (winners := self._round("singly", self._possible(scenario, candidates))):
            return
        # A small gain can hide behind a large cost, and a winner can make new changes apply.
        improved = apply(scenario, winners)
        rest = [
            each
            for each in candidates_for(improved, offload_blockers)
            if each.title not in self._not_tried and goes_with(scenario, winners, each)
        ]
        if possible := self._possible(improved, rest):
            winners = self._round("on-top", possible, winners)
        if len(winners) > 1:
            self._round("together", [winners])

    def advise(
        self, offload_blockers: Sequence[str], command: str
    ) -> tuple[Advised, DeferredFailure]:
        """Measures and saves."""
        with DeferredFailure() as deferred:
            self._run(offload_blockers)
        baseline = self._baseline
        security = [*self._rebuilt.security, *(_software_aes(baseline) if baseline else ())]
        advice = sorted(
            self._advice,
            key=lambda a: (not a.recommended, not a.together, bool(a.on_top_of), -_gain(a)),
        )
        document = Advised(
            **{**dict(self._rebuilt), "security": security},
            status=deferred.status,
            error=deferred.error,
            command=command,
            throughput_mbps=baseline.throughput_mbps if baseline else None,
            bottleneck=baseline.bottleneck if baseline else "unknown",
            summary=_summary(baseline, advice),
            advice=advice,
            not_tried=list(self._not_tried.values()),
            warnings=[*self._warnings, *(baseline.warnings if baseline else [])],
        )
        with uninterrupted():
            write_advice(self._folder, document)
            store.finish(self._folder / ADVISE, document)
        return document, deferred


def _title(change: Candidates) -> str:
    titles = ", ".join(each.title for each in change)
    return f"Together: {titles}" if len(change) > 1 else titles


def _software_aes(result: Result) -> Iterator[str]:
    for role, end in result.known_ends.items():
        if result.scenario.cipher.startswith("AES") and not end.aes_hardware:
            yield (
                f"The {role} runs AES in software, which is slow and may leak keys through "
                "timing. CHACHA20-POLY1305 does not. In a virtual machine, check the CPU type."
            )


def _gain(advice: Advice) -> float:
    return advice.ratio.estimate if advice.ratio else 0


def _summary(baseline: Result | None, advice: list[Advice]) -> str:
    if not baseline or not baseline.figure:
        return "Nothing was measured."
    text = f"As it is, this set-up gives {wording.figure_text(baseline)} here."
    if baseline.emulated_wall_clock:
        return f"{text} No advice is drawn from emulated time; use --clock instructions."
    if baseline.bottleneck == "link":
        text += " The link is the limit, so no cipher will help."
    if advice and advice[0].recommended:
        return f"{text} The first change below makes that {advice[0].ratio}."
    text += " No change was clearly faster, so none is recommended."
    unsettled = baseline.bottleneck != "link" and any(a.verdict == "undecided" for a in advice)
    return f"{text} A larger --budget could find a small gain." if unsettled else text
