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
from scenarios.defaults import keys_without_effect
from scenarios.parse import differences
from scenarios.scenario import KEYS, Scenario, is_setting

_MOST_SENTENCES = 16
_MOST_LISTED = 8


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


def _claim(case: Case) -> str:
    """Words a case's verdict and ratio, and how many pairs of cells it holds for."""
    words = {"same": f"the same within {case.margin:.0%}", "undecided": "undecided"}
    counted = f" in each of {case.pairs} pairs of cells" if case.pairs > 1 else ""
    return f"{words.get(case.verdict, case.verdict)}{counted}, {case.ratio}"


def _sentence(contrast: Contrast, cases: Sequence[Case]) -> _Sentence:
    """Words all cases of a contrast. If they are too many, only the lowest and the highest are
    given.
    """
    claims = [case.ratio for case in cases]
    if len(cases) == 1:
        where = f", with {wording.keys_text(cases[0].under)}" if cases[0].under else ""
        return _Sentence(f"{contrast}{where}: {_claim(cases[0])}.", cases)
    names = dict.fromkeys(name for case in cases for name in case.under)
    differing_keys = " and ".join(
        n for n in names if len({case.under.get(n) for case in cases}) > 1
    )
    # Cases are also kept apart when only noise may separate them. So the sentence claims a
    # dependence only if two of their intervals do not overlap.
    differ = max(ratio.low or 0 for ratio in claims) > min(r.high or math.inf for r in claims)
    start = (
        f"{contrast} depends on {differing_keys}" if differ else f"{contrast}, by {differing_keys}"
    )
    listed = cases
    if len(cases) > _MOST_LISTED:
        start += f", from least to most of {len(cases)} cases"
        listed = [choose(cases, key=lambda case: case.ratio.estimate) for choose in (min, max)]
    each = "; ".join(f"with {wording.keys_text(case.under)} {_claim(case)}" for case in listed)
    return _Sentence(f"{start}: {each}.", cases)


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
    return None if summary.meter.is_cost or summary.is_lower_bound else summary.median


# Each row has the start of a sentence, a unit, and a function that returns a cell's figure.
_RANGES: tuple[tuple[str, str, Callable[[ResultSummary], float | None]], ...] = (
    ("Medians run", "Mbit/s", _median_mbps),
    ("A packet costs the server", "ns", lambda summary: summary.server_packet_ns),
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
                f"{wording.number(figure)} {unit} ({name or 'one run'})"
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
        cells = f"in {count} of {wording.counted(limits.total(), 'cell')}"
        if limit == "offered":
            yield f"Every client got its rate {cells}, so their throughput gets no ratio."
        elif limit == "unknown":
            yield f"The limit is unknown {cells}."
        else:
            yield f"{wording.sentence(wording.BOTTLENECKS[limit])} was the limit {cells}."


def _count_sentences(entries: Sequence[CollectedResult]) -> Iterator[str]:
    """Yields how many cells ended in each way, and how many have a doubtful figure.

    A cell that failed, but has a figure from some of its trials, counts as cut short.
    """
    counts = Counter("cut short" if e.status != "ok" and e.measured else e.status for e in entries)
    measured = f"{counts['ok']} of {len(entries)} cells were measured"
    rest = ", ".join(f"{n} {status}" for status, n in counts.items() if status != "ok")
    yield f"{measured}; {rest}." if rest else f"{measured}."
    summaries = [entry.measured for entry in entries if entry.measured]
    if count := sum(summary.is_incomplete for summary in summaries):
        yield f"Some trials are missing in {wording.counted(count, 'cell')}."
    if count := sum(summary.is_lower_bound for summary in summaries):
        cells = wording.counted(count, "cell")
        yield f"The throughput is only a lower bound in {cells}, and gets no ratio there."
    if count := sum(summary.is_emulated for summary in summaries):
        yield f"{count} ran on an emulated CPU by the wall clock, and are not ranked."


def findings(
    entries: Sequence[CollectedResult],
    keys: Sequence[Keys],
    cases: Mapping[Contrast, Sequence[Case]],
    is_one_setup: bool,
) -> list[str]:
    """Returns a report's findings: the counts of cells, the ranges of their figures, the effects of
    the keys, and the bottlenecks.

    `keys` has each entry's values of the keys that vary. `is_one_setup` says that all cells had the
    same machines and software, without which a range of figures would mislead.
    """
    found = list(_count_sentences(entries))
    if shared := wording.shared_text([entry.scenario for entry in entries]):
        found.append(f"Every cell has {shared}.")
    usable = [
        (entry.summary, own)
        for entry, own in zip(entries, keys, strict=True)
        if entry.summary and entry.status == "ok" and not entry.summary.is_emulated
    ]
    found += _range_sentences(usable) if is_one_setup else []
    sentences = [_sentence(contrast, own) for contrast, own in cases.items()]
    return [
        *found,
        *_most_important(sentences),
        *_bottleneck_sentences([summary for summary, _ in usable]),
    ]
