"""Describes in sentences what a set of results shows, claiming only what the intervals support.

An entry is one cell, with a summary of its figures if it has any. A contrast compares one value of
a key with another, such as two ciphers. A case is a contrast's ratio when the other keys have the
values in `under`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from analysis import wording
from analysis.judgements.collection.effects import Case, Contrast, Keys
from analysis.judgements.collection.entries import CollectedResult, ResultSummary
from analysis.ratio_wording import quantity_of
from scenarios.defaults import keys_without_effect
from scenarios.meters import CPU_TIME
from scenarios.parse import differences
from scenarios.scenario import KEYS, Scenario, is_setting

_MOST_SENTENCES = 16
_MOST_LISTED = 8


@dataclass(frozen=True)
class Findings:
    answer: list[str]  # These one or two sentences open the report.
    details: list[str]


@dataclass(frozen=True)
class _Sentence:
    text: str
    cases: Sequence[Case]

    @property
    def shows_a_difference(self) -> bool:
        return any(case.verdict in ("faster", "slower") for case in self.cases)


def varied_keys(scenarios: Sequence[Scenario]) -> list[Keys]:
    """Returns, for each scenario, the keys that vary among the scenarios and that affect it.

    Only settings count. That leaves out the keys that merely say how long to measure, or how to
    reach a machine.
    """
    # `differences` gives the fewest keys that a user would have to type for the scenario.
    given = [differences(scenario) for scenario in scenarios]
    without_effect = [keys_without_effect(scenario) for scenario in scenarios]
    later = sorted({key for scenario in scenarios for key in scenario.keys_of_later_releases()})
    varied: list[Keys] = [{} for _ in scenarios]
    for name in (key for key in (*KEYS, *later) if is_setting(key)):
        values = {
            place: getattr(scenario, name) if name in KEYS else given[place].get(name)
            for place, scenario in enumerate(scenarios)
            if name not in without_effect[place]
            and (name in given[place] or scenario.tunnel_uses(name))
        }
        # A key does not count as varied if its values only follow from another key, as `auth`
        # follows from `cipher`.
        if len({*values.values()}) > 1 and len({given[place].get(name) for place in values}) > 1:
            for place, value in values.items():
                varied[place][name] = value
    return varied


def _claim(contrast: Contrast, case: Case, baseline: str = "") -> str:
    """Words a case's verdict and ratio without a subject, and says how many pairs it holds for."""
    text = quantity_of(contrast.meter).claim(case.ratio, case.verdict, case.margin, baseline)
    return f"{text}, in each of {case.pairs} pairs of scenarios" if case.pairs > 1 else text


def _names(contrast: Contrast) -> tuple[str, str]:
    value, baseline = map(wording.value_text, (contrast.value, contrast.baseline))
    return f"{contrast.key}={value}", f"{contrast.key}={baseline}"


def _one_case(contrast: Contrast, case: Case) -> str:
    name, baseline = _names(contrast)
    where = f", with {wording.keys_text(case.under)}" if case.under else ""
    return f"{name} {_claim(contrast, case, baseline)}{where}."


def _sentence(contrast: Contrast, cases: Sequence[Case]) -> _Sentence:
    """Words all cases of a contrast. If they are too many, only the lowest and the highest are
    given.
    """
    if len(cases) == 1:
        return _Sentence(_one_case(contrast, cases[0]), cases)
    claims, (name, baseline) = [case.ratio for case in cases], _names(contrast)
    if len(cases) <= _MOST_LISTED and all(case.verdict == "undecided" for case in cases):
        ratios = "; ".join(f"{case.ratio} with {wording.keys_text(case.under)}" for case in cases)
        return _Sentence(f"{name} shows no clear difference from {baseline}: {ratios}.", cases)
    names = dict.fromkeys(name for case in cases for name in case.under)
    differing_keys = " and ".join(
        n for n in names if len({case.under.get(n) for case in cases}) > 1
    )
    # Cases are also kept apart when only noise may separate them. So the sentence claims a
    # dependence only if two of their intervals do not overlap.
    differ = max(ratio.low or 0 for ratio in claims) > min(r.high or math.inf for r in claims)
    start = f"How {name} compares with {baseline} {'depends' if differ else 'may depend'} on "
    start += f"{differing_keys}."
    listed = cases
    if len(cases) > _MOST_LISTED:
        start += f" These are the extremes of {len(cases)} cases."
        listed = [choose(cases, key=lambda case: case.ratio.estimate) for choose in (min, max)]
    each = (f"With {wording.keys_text(case.under)} it {_claim(contrast, case)}." for case in listed)
    return _Sentence(" ".join([start, *each]), cases)


def _largest_difference(cases: Mapping[Contrast, Sequence[Case]]) -> str:
    """Words the case whose interval lies furthest from no difference."""
    every = [(contrast, case) for contrast, own in cases.items() for case in own]
    if len(every) == 1:
        return _one_case(*every[0])
    if clear := [pair for pair in every if pair[1].verdict in ("faster", "slower")]:
        largest = max(clear, key=lambda p: max(p[1].ratio.low or 0, 1 / (p[1].ratio.high or 1)))
        return f"The clearest difference is that {_one_case(*largest)}"
    if all(case.verdict == "same" for _, case in every):
        return "None of the settings makes a difference."
    return "None of the settings makes a clear difference in so few trials."


def _most_important(sentences: list[_Sentence]) -> list[str]:
    """Returns the sentences' texts.

    If there are too many, those with a clear difference are preferred.
    """
    if len(sentences) <= _MOST_SENTENCES:
        return [sentence.text for sentence in sentences]
    ranked = sorted(sentences, key=lambda sentence: not sentence.shows_a_difference)
    more = f"{len(sentences) - _MOST_SENTENCES} more values are among the `effects` of report.json."
    return [*(sentence.text for sentence in ranked[:_MOST_SENTENCES]), more]


def _median_mbps(summary: ResultSummary) -> float | None:
    """A throughput that a fixed rate or the lab itself limited says nothing about the tunnel."""
    is_held_back = summary.is_lower_bound or summary.bottleneck == "lab"
    is_the_tunnels = not (is_held_back or summary.cause == "offered")
    return summary.median if is_the_tunnels and not summary.meter.is_cost else None


def _median_ns(summary: ResultSummary) -> float | None:
    return summary.median if summary.meter is CPU_TIME and not summary.is_lower_bound else None


def _server_ns(summary: ResultSummary) -> float | None:
    return summary.server_packet_ns.median if summary.server_packet_ns else None


# Each row has the start of a sentence, a unit, and a function that returns a cell's figure.
_RANGES: tuple[tuple[str, str, Callable[[ResultSummary], float | None]], ...] = (
    ("The tunnels carried", "Mbit/s", _median_mbps),
    ("A packet costs both ends together", "ns", _median_ns),
    ("A packet costs the server", "ns", _server_ns),
    ("A login costs the server's CPU", "ms", lambda summary: summary.login_ms),
)


def _range_sentences(cells: Sequence[tuple[ResultSummary, Keys]]) -> Iterator[str]:
    """Yields a sentence with the lowest and the highest cell, for each figure in `_RANGES`."""
    for start, unit, figure_of in _RANGES:
        known = [
            (figure, wording.keys_text(own))
            for summary, own in cells
            if (figure := figure_of(summary)) is not None
        ]
        if len(known) > 1:
            low, high = (
                f"{wording.number(figure)} {unit}" + (name and f" ({name})")
                for figure, name in (min(known), max(known))
            )
            yield f"{start} from {low} to {high}."


def _bottleneck_sentences(summaries: Sequence[ResultSummary]) -> Iterator[str]:
    """Yields, for each bottleneck, a sentence on how many cells it limited.

    The cause `offered` means that the clients had a fixed rate and all reached it, so nothing was
    at its limit.
    """
    limits = Counter(
        "offered" if summary.cause == "offered" else summary.bottleneck
        for summary in summaries
        if not summary.meter.is_cost
    )
    for limit, count in limits.most_common():
        cells = f"in {count} of {wording.counted(limits.total(), 'scenario')}"
        if limit == "offered":
            yield f"Every client got its rate {cells}, so their throughputs are not compared."
        elif limit == "unknown":
            yield f"The limit is unknown {cells}."
        else:
            yield f"{wording.sentence(wording.BOTTLENECKS[limit])} was the limit {cells}."


def _count_sentences(entries: Sequence[CollectedResult]) -> Iterator[str]:
    """Yields how many cells ended in each way, and how many have a doubtful figure.

    A cell that failed, but has a figure from some of its trials, counts as cut short.
    """
    counts = Counter("cut short" if e.status != "ok" and e.measured else e.status for e in entries)
    measured = f"{counts['ok']} of {wording.counted(len(entries), 'scenario')} could be measured"
    if counts["ok"] == len(entries):
        measured = f"All {len(entries)} scenarios were measured"
        few = {1: "One scenario was measured", 2: "Both scenarios were measured"}
        measured = few.get(len(entries), measured)
    rest = ", ".join(f"{n} {status}" for status, n in counts.items() if status != "ok")
    yield f"{measured}; {rest}." if rest else f"{measured}."
    summaries = [entry.measured for entry in entries if entry.measured]
    if count := sum(summary.is_incomplete for summary in summaries):
        yield f"Some trials are missing in {wording.counted(count, 'scenario')}."
    if count := sum(summary.is_lower_bound for summary in summaries):
        cells = wording.counted(count, "scenario")
        yield f"The throughput is only a lower bound in {cells}, so those are not compared."
    if count := sum(summary.is_emulated for summary in summaries):
        yield f"{count} ran on an emulated CPU by the wall clock, and are not ranked."


def findings(
    entries: Sequence[CollectedResult],
    keys: Sequence[Keys],
    cases: Mapping[Contrast, Sequence[Case]],
    is_one_setup: bool,
) -> Findings:
    """Returns a report's findings. The answer has the range of the figures and the clearest
    difference, after the number of cells if some are missing.

    `keys` has each entry's values of the keys that vary. `is_one_setup` says that all cells had the
    same machines and software, without which a range of figures would mislead.
    """
    usable = [
        (entry.summary, own)
        for entry, own in zip(entries, keys, strict=True)
        if entry.summary and entry.status == "ok" and not entry.summary.is_emulated
    ]
    counts = list(_count_sentences(entries))
    ranges = list(_range_sentences(usable)) if is_one_setup else []
    answer = [*ranges[:1], *([_largest_difference(cases)] if cases else [])]
    if not answer or any(entry.status != "ok" for entry in entries):
        answer.insert(0, counts[0])
    shared = wording.shared_text([entry.scenario for entry in entries])
    details = [
        *_most_important([_sentence(contrast, own) for contrast, own in cases.items()]),
        *ranges,
        *_bottleneck_sentences([summary for summary, _ in usable]),
        *counts,
        *([f"Every scenario has {shared}."] if shared else []),
    ]
    return Findings(answer, [text for text in details if text not in answer])
