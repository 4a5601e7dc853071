"""What a set of results shows, in sentences. It claims only what the intervals bear out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from analysis import wording
from analysis.formats.collection import Entry
from analysis.formats.ratio import Ratio
from analysis.formats.result import Result
from analysis.statistics import ratios
from analysis.statistics.ratios import Mean
from scenarios.parse import differences
from scenarios.scenario import KEYS, Scenario

_MOST_SENTENCES = 16
_MOST_LISTED = 8

Keys = dict[str, Any]
Pair = tuple[str, Mean]  # what else the two cells have in common, and their ratio


@dataclass(frozen=True)
class _Contrast:
    """What a sentence is about. Ratios of counts and of speeds are never averaged."""

    key: str
    value: Any
    first: Any
    by_instructions: bool

    def __str__(self) -> str:
        value, first = map(wording.value_text, (self.value, self.first))
        text = f"{self.key}={value} against {first}"
        return f"{text} by instructions" if self.by_instructions else text


@dataclass(frozen=True)
class _Sentence:
    text: str
    claims: list[Ratio]

    @property
    def shows_a_difference(self) -> bool:
        return any(ratios.verdict_of(ratio) in ("faster", "slower") for ratio in self.claims)


def varied_keys(scenarios: Sequence[Scenario]) -> list[Keys]:
    """For each scenario, the keys that tell it from the others."""
    given = [differences(scenario) for scenario in scenarios]
    later = sorted({key for scenario in scenarios for key in scenario.later_keys()})
    names = [key for key in (*KEYS, *later) if key not in wording.NOT_A_SETTING]
    varied = [name for name in names if len({keys.get(name) for keys in given}) > 1]
    return [
        {
            name: getattr(scenario, name) if name in KEYS else own.get(name)
            for name in varied
            if name in own or scenario.tunnel_row.uses(name)
        }
        for scenario, own in zip(scenarios, given, strict=True)
    ]


def _tells_its_speed(result: Result) -> bool:
    """Not if the lab itself held it back, or asked no more of it."""
    return result.bottleneck != "lab" and result.cause != "offered"


def _pairs(results: list[Result], keys: list[Keys]) -> dict[_Contrast, list[Pair]]:
    """Cells that differ in one key alone, each against the first of its group."""
    pairs = defaultdict(list)
    rows = {result.scenario.tunnel: result.scenario.tunnel_row for result in results}.values()
    for key in dict.fromkeys(name for own in keys for name in own):
        cells = [
            (result, own)
            for result, own in zip(results, keys, strict=True)
            if key in own and _tells_its_speed(result)
        ]
        order = {value: n for n, value in enumerate(dict.fromkeys(own[key] for _, own in cells))}
        groups = defaultdict(list)
        for result, own in cells:
            rest = {name: value for name, value in own.items() if name != key}
            # Tunnels are paired by the keys that mean something to all of them.
            shared = {
                n: v for n, v in rest.items() if key != "tunnel" or all(r.uses(n) for r in rows)
            }
            machines = () if key.endswith("host") else result.machine_ids
            groups[wording.keys_text(shared), machines].append((own[key], result, rest))
        for group in groups.values():
            (first, baseline, rest), *others = sorted(group, key=lambda cell: order[cell[0]])
            for value, result, own_rest in others:
                if value != first and (mean := ratios.between(result, baseline)):
                    contrast = _Contrast(key, value, first, result.scenario.clock_row.gives_cost)
                    pairs[contrast].append((wording.keys_text(rest | own_rest), mean))
    return pairs


def _claim(ratio: Ratio, counted: str = "") -> str:
    words = {"same": f"the same within {ratios.MARGIN:.0%}", "undecided": "undecided"}
    verdict = ratios.verdict_of(ratio)
    return f"{words.get(verdict, verdict)}{counted}, {ratio}"


def _sentence(contrast: _Contrast, pairs: list[Pair], error_rate: float) -> _Sentence:
    start = str(contrast)
    if len(pairs) == 1:
        where = f", with {pairs[0][0]}" if pairs[0][0] else ""
        only = pairs[0][1].ratio(error_rate)
        return _Sentence(f"{start}{where}: {_claim(only)}.", [only])
    each = [(rest, mean.ratio(error_rate / len(pairs))) for rest, mean in pairs]
    # An average says nothing where the cases disagree.
    if max(r.low or 0 for _, r in each) <= min(r.high or float("inf") for _, r in each):
        pooled = ratios.average([mean for _, mean in pairs]).ratio(error_rate)
        claim = _claim(pooled, f" on average over {len(pairs)} pairs of cells")
        return _Sentence(f"{start}: {claim}.", [pooled])
    if len(each) > _MOST_LISTED:
        each = [choose(each, key=lambda case: case[1].estimate) for choose in (min, max)]
        start += f", from least to most of {len(pairs)} pairs,"
    cases = "; ".join(f"with {rest} {_claim(ratio)}" for rest, ratio in each)
    return _Sentence(f"{start} depends: {cases}.", [ratio for _, ratio in each])


def _most_telling(told: list[_Sentence]) -> list[str]:
    if len(told) <= _MOST_SENTENCES:
        return [sentence.text for sentence in told]
    ranked = sorted(told, key=lambda sentence: not sentence.shows_a_difference)
    more = f"{len(told) - _MOST_SENTENCES} more values are in the table only."
    return [*(sentence.text for sentence in ranked[:_MOST_SENTENCES]), more]


def _median_mbps(result: Result) -> float | None:
    return result.throughput_mbps.median if result.throughput_mbps else None


def _servers_packet_ns(result: Result) -> float | None:
    server = result.profiles.get("server")
    return server.total_per_packet if result.crowd and server else None


def _login_ms(result: Result) -> float | None:
    seconds = result.storm.cpu_seconds_per_login if result.storm else None
    return None if seconds is None else 1000 * seconds


_SPANS: tuple[tuple[str, str, Callable[[Result], float | None]], ...] = (
    ("Medians run", "Mbit/s", _median_mbps),
    ("A packet costs the server", "ns", _servers_packet_ns),
    ("A login costs the server's CPU", "ms", _login_ms),
)


def _spans(results: list[Result], keys: list[Keys]) -> Iterator[str]:
    for start, unit, figure_of in _SPANS:
        known = [
            (figure, wording.keys_text(own))
            for result, own in zip(results, keys, strict=True)
            if (figure := figure_of(result)) is not None
        ]
        if len(known) > 1:
            low, high = (
                f"{wording.number(figure)} {unit} ({name or 'one run'})"
                for figure, name in (min(known), max(known))
            )
            yield f"{start} from {low} to {high}."


def _limits(results: list[Result]) -> Iterator[str]:
    limits = Counter(
        "offered" if result.cause == "offered" else result.bottleneck
        for result in results
        if result.throughput_mbps
    )
    for limit, count in limits.most_common():
        cells = f"in {count} of {wording.counted(limits.total(), 'cell')}"
        if limit == "offered":
            yield f"Every client got its rate {cells}, so their throughput gets no ratio."
        elif limit == "unknown":
            yield f"The limit is unknown {cells}."
        else:
            yield f"{wording.sentence(wording.BOTTLENECKS[limit])} was the limit {cells}."


def findings(entries: Sequence[Entry], keys: Sequence[Keys]) -> list[str]:
    counts = Counter(entry.status for entry in entries)
    measured = f"{counts['ok']} of {len(entries)} cells were measured"
    rest = ", ".join(f"{n} {status}" for status, n in counts.items() if status != "ok")
    found = [f"{measured}; {rest}." if rest else f"{measured}."]
    if shared := wording.shared_text([entry.scenario for entry in entries]):
        found.append(f"Every cell has {shared}.")
    usable = [
        (entry.result, own)
        for entry, own in zip(entries, keys, strict=True)
        if entry.result and entry.status == "ok" and not entry.result.emulated_wall_clock
    ]
    if emulated := counts["ok"] - len(usable):
        found.append(f"{emulated} ran on an emulated CPU by the wall clock, and are not ranked.")
    results, own_keys = [result for result, _ in usable], [own for _, own in usable]
    found += _spans(results, own_keys)
    pairs = _pairs(results, own_keys)
    told = [_sentence(contrast, group, 0.05 / len(pairs)) for contrast, group in pairs.items()]
    return [*found, *_most_telling(told), *_limits(results)]
