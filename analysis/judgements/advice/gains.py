"""Converts a change's measured gain into its stored form, and into text for a reader.

A gain has a ratio for each metric and direction of the traffic, and above 1 is better. `gains` and
`losses` list the metrics that are clearly better or worse. A ratio is not shown if its interval is
too wide ("not measured yet"), or if a caution invalidates it ("withheld").
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from analysis.formats.advice import Gain, Ratios
from analysis.formats.ratio import Metric
from analysis.judgements.advice import shown
from analysis.judgements.advice.contender import Contender, OneDirection
from analysis.ratio_wording import CALL_LATENCY, THROUGHPUT, TRAFFIC_PER_CPU_SECOND, Quantity
from analysis.wording import listed

METRICS: dict[Metric, str] = {
    "throughput": "throughput",
    "cpu": "traffic per CPU second",
    "call": "voice-call responsiveness",
}
_QUANTITIES: dict[Metric, Quantity] = {
    "throughput": replace(THROUGHPUT, better="{} more throughput", worse="{} less throughput"),
    "cpu": TRAFFIC_PER_CPU_SECOND,
    "call": CALL_LATENCY,
}


def _ratios(direction: OneDirection) -> Ratios:
    """Returns one direction's ratios, without those that are invalid or too uncertain to show."""
    weighing, ratios = direction.weighing, dict(direction.weighing.ratios)
    # A ratio is invalid if the lab itself limited that metric, or if the windows held too few round
    # trips.
    doubted = set(weighing.held_back)
    if weighing.has_short_windows:
        doubted.add("throughput")
    # The interval is capped at the link's rate only if the trials alone already make it clear or
    # narrow. Otherwise the cap could seem to show whether the change helps.
    if (speed := ratios.get("throughput")) and (
        shown.is_clear(speed) or shown.is_informative(speed)
    ):
        before = [pair[0].speed for pair in direction.pairs.values()]
        ratios["throughput"] = shown.within_the_link(speed, direction.variant.scenario, before)
    informative = {m: r for m, r in ratios.items() if m not in doubted and shown.is_informative(r)}
    return Ratios(
        ratio=informative.get("throughput"),
        cpu_ratio=informative.get("cpu"),
        call_p99_ratio=informative.get("call"),
        outcome=weighing.outcome if weighing.starts else None,
        gains=weighing.gains,
        losses=weighing.losses,
        starts=weighing.starts,
        not_measured_yet=[m for m in ratios if m not in informative and m not in doubted],
        withheld=[m for m in ratios if m in doubted],
    )


def gain_of(contender: Contender) -> Gain:
    """Returns a contender's ratios in their stored form.

    The first direction's ratios are at the top level, with the outcome of all directions together.
    Uploads are added if they were measured too.
    """
    own, *others = map(_ratios, contender.directions)
    own.outcome = contender.outcome if contender.was_measured else None
    return Gain(**dict(own), upload=next((each for each in others if each.starts), None))


def ratio_text(ratios: Ratios, metric: Metric) -> str:
    """Returns a metric's ratio as text, which is empty if the metric does not apply.

    Earlier releases stored ratios whose intervals are too wide to show, so the width is checked
    again here.
    """
    if (ratio := ratios.on(metric)) and shown.is_informative(ratio):
        return str(ratio)
    if not (ratio or metric in (*ratios.withheld, *ratios.not_measured_yet)):
        return ""
    trend = "better" if metric in ratios.gains else "worse" if metric in ratios.losses else ""
    if metric in ratios.withheld:
        return f"{trend} by an unknown amount" if trend else "unknown"
    return f"{trend} by an uncertain amount" if trend else shown.NOT_MEASURED_YET


def _in_words(ratios: Ratios, metric: Metric) -> str:
    """Returns one ratio as a noun phrase, as in 55% more throughput (×1.55; interval ...)."""
    quantity, ratio = _QUANTITIES[metric], ratios.on(metric)
    if not (ratio and shown.is_informative(ratio)):
        text = ratio_text(ratios, metric)
        return text and f"{quantity.noun} that is {text}"
    change = (
        quantity.change(ratio) if shown.is_clear(ratio) else f"no clear change in {quantity.noun}"
    )
    return f"{change} {quantity.figures(ratio)}"


def _listed(ratios: Ratios, metrics: Sequence[Metric]) -> list[str]:
    return list(filter(None, (_in_words(ratios, metric) for metric in metrics)))


def _one_direction_text(ratios: Ratios) -> str:
    """Lists one direction's ratios, with the clear ones first. If none is precise enough yet, it
    says so only once.
    """
    if {ratio_text(ratios, metric) for metric in METRICS} - {""} == {shown.NOT_MEASURED_YET}:
        return shown.NOT_MEASURED_YET
    clear = (*ratios.gains, *ratios.losses)
    return listed(_listed(ratios, sorted(METRICS, key=lambda metric: metric not in clear)))


def named_directions(gain: Gain) -> list[tuple[str, Ratios]]:
    """Returns each direction's ratios, with the direction's name if there are two."""
    return [("downloads", gain), ("uploads", gain.upload)] if gain.upload else [("", gain)]


def gain_text(gain: Gain) -> str:
    """Describes all the ratios of a gain, with the clear gains and losses first."""
    texts = [(name, _one_direction_text(ratios)) for name, ratios in named_directions(gain)]
    return "; ".join(f"for {name}, {text}" if name else text for name, text in texts if text)


def _metrics_text(gain: Gain, metrics: Callable[[Ratios], Sequence[Metric]]) -> str:
    """Lists, for each direction, the ratios of the metrics that `metrics` picks from it."""
    parts = []
    for name, ratios in named_directions(gain):
        if texts := _listed(ratios, metrics(ratios)):
            parts.append(" and ".join(texts) + (f" for {name}" if name else ""))
    return ", and ".join(parts)


def clear_changes_text(gain: Gain) -> str:
    """Describes the clear gains and losses briefly, without their intervals."""
    parts = []
    for name, ratios in named_directions(gain):
        changes = [
            _QUANTITIES[metric].change(ratio)
            for metric in (*ratios.gains, *ratios.losses)
            if (ratio := ratios.on(metric)) and shown.is_informative(ratio)
        ]
        parts += [listed(changes) + (name and f" for {name}")] if changes else []
    return "; ".join(parts)


def trade_text(gain: Gain) -> str:
    """Describes the clear gains, followed by the clear losses as their price."""
    price = _metrics_text(gain, lambda ratios: ratios.losses)
    text = _metrics_text(gain, lambda ratios: ratios.gains)
    return f"{text}, at the price of {price}" if price else text
