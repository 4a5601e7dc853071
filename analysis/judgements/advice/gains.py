"""A change's gain, as the document stores it and as a reader sees it."""

from collections.abc import Callable, Sequence

from analysis.formats.advice import Gain, Ratios
from analysis.formats.ratio import Metric
from analysis.judgements.advice import shown
from analysis.judgements.advice.contender import Contender, OneWay

METRICS: dict[Metric, str] = {
    "throughput": "throughput",
    "cpu": "payload per CPU second",
    "call": "voice-call responsiveness",
}


def _ratios(way: OneWay) -> Ratios:
    weighing, ratios = way.weighing, dict(way.weighing.ratios)
    doubted = set(weighing.held_back)
    if weighing.has_short_windows:
        doubted.add("throughput")
    # Only the trials may show which way a change goes, so the link narrows no other interval.
    if (speed := ratios.get("throughput")) and (
        shown.is_clear(speed) or shown.says_something(speed)
    ):
        before = [pair[0].speed for pair in way.pairs.values()]
        ratios["throughput"] = shown.within_the_link(speed, way.entry.scenario, before)
    told = {m: r for m, r in ratios.items() if m not in doubted and shown.says_something(r)}
    return Ratios(
        ratio=told.get("throughput"),
        cpu_ratio=told.get("cpu"),
        call_p99_ratio=told.get("call"),
        outcome=weighing.outcome if weighing.starts else None,
        gains=weighing.gains,
        losses=weighing.losses,
        starts=weighing.starts,
        not_measured_yet=[m for m in ratios if m not in told and m not in doubted],
        withheld=[m for m in ratios if m in doubted],
    )


def gain_of(contender: Contender) -> Gain:
    own, *others = map(_ratios, contender.ways)
    own.outcome = contender.outcome if contender.was_measured else None
    return Gain(**dict(own), upload=next((each for each in others if each.starts), None))


def ratio_text(ratios: Ratios, metric: Metric) -> str:
    """Returns an empty text for a metric that does not apply. Earlier releases stored ratios that
    say nothing, so those are looked at again."""
    if (ratio := ratios.on(metric)) and shown.says_something(ratio):
        return str(ratio)
    if not (ratio or metric in (*ratios.withheld, *ratios.not_measured_yet)):
        return ""
    way = "higher" if metric in ratios.gains else "lower" if metric in ratios.losses else ""
    if metric in ratios.withheld:
        return f"{way} by an unknown factor" if way else "unknown"
    return f"{way} by a factor that is {shown.NOT_MEASURED_YET}" if way else shown.NOT_MEASURED_YET


def _listed(ratios: Ratios, metrics: Sequence[Metric]) -> list[str]:
    return [f"{METRICS[m]} {text}" for m in metrics if (text := ratio_text(ratios, m))]


def _one_way_text(ratios: Ratios) -> str:
    if {ratio_text(ratios, metric) for metric in METRICS} - {""} == {shown.NOT_MEASURED_YET}:
        return shown.NOT_MEASURED_YET
    clear = (*ratios.gains, *ratios.losses)
    return ", ".join(_listed(ratios, sorted(METRICS, key=lambda metric: metric not in clear)))


def named_ways(gain: Gain) -> list[tuple[str, Ratios]]:
    """Returns each direction's ratios, with the direction's name if there are two."""
    return [("downloads", gain), ("uploads", gain.upload)] if gain.upload else [("", gain)]


def gain_text(gain: Gain) -> str:
    """What is clear comes first."""
    texts = [(name, _one_way_text(ratios)) for name, ratios in named_ways(gain)]
    return "; ".join(f"for {name}, {text}" if name else text for name, text in texts if text)


def _clear_text(gain: Gain, metrics: Callable[[Ratios], Sequence[Metric]]) -> str:
    parts = []
    for name, ratios in named_ways(gain):
        if texts := _listed(ratios, metrics(ratios)):
            parts.append(" and ".join(texts) + (f" for {name}" if name else ""))
    return ", and ".join(parts)


def trade_text(gain: Gain) -> str:
    """Returns the clear gains, and the clear losses as their price."""
    price = _clear_text(gain, lambda ratios: ratios.losses)
    text = _clear_text(gain, lambda ratios: ratios.gains)
    return f"{text}, at the price of {price}" if price else text
