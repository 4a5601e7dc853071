"""Finds the changes in each series, and whether later nights have undone them.

The control is a small fixed job that is timed beside each nightly trial. It tells a slower machine
from a slower tunnel.

A step is a lasting rise or fall in a series' logarithms of speed. It lies at night `at`, between a
level that begins at `start` and one that ends before `end`, and its `size` is the later level minus
the earlier. A `Change` is a step's stored form. A regression is standing until later nights undo
it. The user can accept one, so that it is no longer reported as a regression. A night's `facts` are
its versions, hardware and cores.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, pairwise
from pathlib import Path

from analysis.formats import store
from analysis.formats.base import now
from analysis.formats.history import Change, Failing, History
from analysis.judgements.history.archive import Archive
from analysis.judgements.history.series import CORES, Night, Series, short_digest
from analysis.statistics.change_points import (
    AGAINST_REFERENCE,
    DRIFTING,
    STEADY,
    ChangePoint,
    StepLimits,
    fall_in_the_last_night,
    find_steps,
    largest_missed_step,
    noise_of,
    pool_noises,
)
from analysis.statistics.ratios import ratio_from_logs
from scenarios.errors import InvalidInput

_ACCEPTED = "accepted"
# An accepted change is still recognised if it has moved by up to this many nights.
_MAX_ACCEPTED_SHIFT_NIGHTS = 3
# With fewer night-to-night changes of the control than this, its weight is taken to be 1.
_MIN_MOVES_TO_FIT = 30
# This is above 1 because other load on the machine can slow a tunnel more than the control.
_MAX_CONTROL_WEIGHT = 1.5


@dataclass
class Trend:
    series: Series
    change_points: list[ChangePoint]
    changes: list[Change]
    unconfirmed: Change | None = None  # a fall in the latest night, which needs another night
    may_miss: float | None = None  # the share by which it could have become slower unnoticed


def _drift(series: Series) -> list[float]:
    """Returns how much faster than usual the machine was each night, as a logarithm.

    The control runs through the kernel and on the tunnel's cores. So each kernel and each choice of
    cores has its own usual speed, or the correction would hide the effect of changing them.
    """
    # If the link is the limit on most nights, the machine's speed does not matter.
    if 2 * series.link_limited_nights >= len(series.nights):
        return [0] * len(series.nights)
    controls: dict[tuple[str, str | None], list[float]] = defaultdict(list)
    for night in series.nights:
        if night.control is not None:
            for cores in (night.facts[CORES], None):
                controls[night.facts["kernel"], cores].append(night.control)
    usual = {key: statistics.median(values) for key, values in controls.items()}

    def drift(night: Night) -> float:
        """Returns the logarithm of the control's speed that night, minus the median for its kernel
        and cores. Above 0, the machine was faster than usual. If those cores were used only once,
        the median for the kernel on any cores is taken.
        """
        kernel, cores = night.facts["kernel"], night.facts[CORES]
        if night.control is None:
            return 0
        return night.control - usual[kernel, cores if len(controls[kernel, cores]) > 1 else None]

    return list(map(drift, series.nights))


def _control_weight(group: Sequence[Series], drifts: Sequence[list[float]]) -> float:
    """Returns how strongly the tunnels' speed follows the control's from night to night.

    This is the slope of a least-squares fit through the origin.
    """
    moves = [
        (late - early, after.log_speed - before.log_speed)
        for series, drift in zip(group, drifts, strict=True)
        for (early, late), (before, after) in zip(
            pairwise(drift), pairwise(series.nights), strict=True
        )
        if late != early
    ]
    if len(moves) < _MIN_MOVES_TO_FIT:
        return 1
    return min(
        max(sum(x * y for x, y in moves) / sum(x * x for x, _ in moves), 0), _MAX_CONTROL_WEIGHT
    )


def _changed_facts(before: Night, after: Night) -> list[str]:
    """Describes each version or hardware fact that differs between two nights."""
    return [
        f"{name} {was} to {after.facts[name]}"
        for name, was in before.facts.items()
        if after.facts.get(name, was) != was
    ]


def _changed_facts_near(nights: Sequence[Night], step: ChangePoint) -> list[str]:
    """Describes the facts that changed at a step or, failing that, one night from it.

    Noise can place a step one night away from its cause.
    """
    for place, when in (
        (step.at, ""),
        (step.at + 1, ", a night later"),
        (step.at - 1, ", a night before"),
    ):
        if step.start < place < step.end and (
            found := _changed_facts(*nights[place - 1 : place + 1])
        ):
            return [text + when for text in found]
    return []


def _commits_near(nights: Sequence[Night], step: ChangePoint) -> str | None:
    """Returns the commits that came at a step or, failing that, one night from it, as git names a
    range. Returns None unless the nights were built from different commits."""
    for place in (step.at, step.at + 1, step.at - 1):
        if step.start < place < step.end:
            before, after = (night.commit for night in nights[place - 1 : place + 1])
            if before and after and before != after:
                return f"{before[:12]}..{after[:12]}"
    return None


def _is_caused_by_cores(
    nights: Sequence[Night], values: Sequence[float], step: ChangePoint
) -> bool:
    """Tells whether a step is explained by the lab having measured on other cores."""
    before: defaultdict[str, list[float]] = defaultdict(list)
    after: defaultdict[str, list[float]] = defaultdict(list)
    for place in range(step.start, step.end):
        (before if place < step.at else after)[nights[place].facts[CORES]].append(values[place])
    if len(before.keys() | after.keys()) == 1:
        return False
    # If the same cores were used both before and after the step, those nights decide.
    if common := before.keys() & after.keys():
        moves = [statistics.fmean(after[c]) - statistics.fmean(before[c]) for c in common]
        weights = [min(len(after[c]), len(before[c])) for c in common]
        return statistics.fmean(moves, weights) / step.size < 1 / 2
    # The cores explain nothing if they already varied before the step without any effect. Nor can
    # their effect be separated from that of a version which changed at the same time.
    steady = 2 * max(map(len, before.values())) > step.at - step.start
    changed = _changed_facts(nights[step.at - 1], nights[min(step.at + 1, step.end - 1)])
    return steady and all(text.startswith(CORES) for text in changed)


def _cores_changed(nights: Sequence[Night], step: ChangePoint) -> str:
    """Describes the change from the most used cores before a step to those after it.

    The two nights next to the step are not enough, since it may be placed one night away from its
    cause.
    """
    before, after = (
        Counter(night.facts[CORES] for night in part).most_common(1)[0][0]
        for part in (nights[step.start : step.at], nights[step.at : step.end])
    )
    return f"{CORES} {before} to {after}"


def _most_changed_category(nights: Sequence[Night], step: ChangePoint) -> str | None:
    """Returns the category whose cost changed most in the direction that explains a step."""
    before, after = (
        [night.costs_per_byte for night in part if night.costs_per_byte]
        for part in (nights[step.start : step.at][-10:], nights[step.at : step.end][:10])
    )
    if not before or not after:
        return None
    growth = {
        name: statistics.median(b.get(name, 0) for b in after)
        - statistics.median(b.get(name, 0) for b in before)
        for name in after[0]
    }
    moved = max(growth, key=lambda name: -step.size * growth[name])
    return moved if -step.size * growth[moved] > 0 else None


def _change_id(series_id: str, started_at: datetime) -> str:
    return short_digest(series_id, started_at.timestamp())


def figure_of(series: Series, log_speed: float) -> float:
    """Turns the logarithm of a speed, as a night holds it, into a figure in the series' unit."""
    return math.exp(-log_speed if series.scenario.meter.is_cost else log_speed)


def level(series: Series, start: int, end: int) -> float:
    """Returns the geometric mean of these nights as measured, not corrected for drift."""
    return figure_of(
        series, statistics.fmean(night.log_speed for night in series.nights[start:end])
    )


def _changes(
    series: Series, values: list[float], change_points: list[ChangePoint]
) -> Iterator[Change]:
    """Yields the stored form of each step. `values` are the nights' logarithms of speed, corrected
    for drift.

    A fall is standing unless other cores caused it, or a later level has made up two thirds of it.
    """
    caused_by_cores = [_is_caused_by_cores(series.nights, values, step) for step in change_points]
    for place, step in enumerate(change_points):
        night, before = series.nights[step.at], statistics.fmean(values[step.start : step.at])
        # Steps that other cores caused are subtracted from the later levels. So faster cores do not
        # undo a regression, and slower ones do not keep it standing.
        later, by_cores = [], 0.0
        for each, is_caused_by_cores in zip(
            change_points[place:], caused_by_cores[place:], strict=True
        ):
            by_cores += each.size if is_caused_by_cores else 0
            later.append(statistics.fmean(values[each.at : each.end]) - by_cores)
        changed = _changed_facts_near(series.nights, step)
        if caused_by_cores[place] and not any(text.startswith(CORES) for text in changed):
            changed.append(_cores_changed(series.nights, step))
        yield Change(
            id=_change_id(series.id, night.started_at),
            machine=series.machine,
            series=series.id,
            scenario=series.scenario,
            started_at=night.started_at,
            ratio=ratio_from_logs(step.size, step.half_width),
            before=level(series, step.start, step.at),
            after=level(series, step.at, step.end),
            against_reference=bool(series.reference),
            changed=changed,
            commits=_commits_near(series.nights, step),
            cause="cores" if caused_by_cores[place] else None,
            category=_most_changed_category(series.nights, step),
            standing=step.size < 0
            and not caused_by_cores[place]
            and max(later) - before < step.size / 3,
            accepted=False,
        )


def _trends(group: list[Series], limits: StepLimits, nights_searched: int) -> Iterator[Trend]:
    """Finds the changes in a group of series that share their machines and their meter.

    Each night's speed is first corrected by the control. `nights_searched` counts the nights of all
    series, among which the chance of a false alarm is divided.
    """
    drifts = [_drift(series) for series in group]
    weight = _control_weight(group, drifts)
    adjusted = [
        [
            night.log_speed - weight * moved
            for night, moved in zip(series.nights, drift, strict=True)
        ]
        for series, drift in zip(group, drifts, strict=True)
    ]
    noises = pool_noises(
        [
            noise_of(values, [(night.variance, night.trials) for night in series.nights])
            for series, values in zip(group, adjusted, strict=True)
        ]
    )
    for series, drift, values, noise in zip(group, drifts, adjusted, noises, strict=True):
        steps = find_steps(values, noise, limits, nights_searched)
        change_points = [step for step in steps if _outlasts_drift(step, drift, weight, limits)]
        trend = Trend(series, change_points, list(_changes(series, values, change_points)))
        if len(values) >= limits.fewest:
            nights = len(values) - (change_points[-1].at if change_points else 0)
            size = largest_missed_step(nights, noise, limits, nights_searched)
            trend.may_miss = 1 - math.exp(-size)
        latest = fall_in_the_last_night(values, noise, limits, nights_searched)
        if latest and _outlasts_drift(latest, drift, weight, limits):
            trend.unconfirmed = next(
                (change for change in _changes(series, values, [latest]) if change.standing), None
            )
        yield trend


def _outlasts_drift(
    step: ChangePoint, drift: Sequence[float], weight: float, limits: StepLimits
) -> bool:
    """The control may explain all of a step, even if it explains only part of the noise. So a step
    is kept only if enough of it remains after the control's full change is subtracted."""
    before, after = drift[step.start : step.at], drift[step.at : step.end]
    moved = statistics.fmean(after) - statistics.fmean(before)
    remaining = (step.size - (1 - weight) * moved) / step.size * abs(step.size)
    return remaining >= max(limits.min_size, abs(step.size) / 3)


def _is_worse(change: Change, accepted: Change, limits: StepLimits) -> bool:
    """Tells whether a change has become clearly worse since it was accepted.

    That happens when a later regression merges into the same step.
    """
    known = accepted.ratio
    bound = min(known.low or known.estimate, known.estimate * math.exp(-limits.min_size))
    return change.ratio.estimate < bound


def _mark_accepted(trend: Trend, accepted: Sequence[Change]) -> None:
    """Marks the changes that the user has accepted.

    Further nights can move a change by a night or two, so a nearby change matches too. It keeps the
    id by which it was accepted.
    """
    if not trend.changes:
        return
    names = trend.series.stored_ids
    for earlier in (each for each in accepted if each.series in names):
        place = sum(night.started_at < earlier.started_at for night in trend.series.nights)
        step, change = min(
            zip(trend.change_points, trend.changes, strict=True),
            key=lambda pair: abs(pair[0].at - place),
        )
        limits = _limits(trend.series)
        if abs(step.at - place) <= _MAX_ACCEPTED_SHIFT_NIGHTS and not _is_worse(
            change, earlier, limits
        ):
            change.accepted, change.id = True, earlier.id


def _limits(series: Series) -> StepLimits:
    if series.reference:
        return AGAINST_REFERENCE
    return DRIFTING if series.scenario.meter.drifts else STEADY


def _acceptance_path(root: Path, failing: Failing) -> Path:
    return root / _ACCEPTED / "failing" / f"{failing.id}.json"


def _most_missed(trends: Sequence[Trend]) -> float | None:
    """Returns the largest loss that a series may have missed, rounded up to a whole percent. A
    series counts only if it was measured within a day of its machine's latest night."""
    measured = [trend for trend in trends if trend.series.nights]
    latest: dict[str, datetime] = {}
    for series in sorted((t.series for t in measured), key=lambda s: s.nights[-1].started_at):
        latest[series.machine] = series.nights[-1].started_at
    losses = [
        math.ceil(100 * trend.may_miss) / 100
        for trend in measured
        if trend.may_miss
        and latest[trend.series.machine] - trend.series.nights[-1].started_at < timedelta(days=1)
    ]
    return max(losses, default=None)


def judge(archive: Archive, root: Path) -> tuple[History, list[Trend]]:
    """Returns the history document, and each series with its change points.

    The user's acceptances are read from under `root`.
    """
    groups = defaultdict(list)
    for series in archive.series:
        groups[series.machine_ids, series.scenario.meter, _limits(series)].append(series)
    nights_searched = sum(len(series.nights) for series in archive.series)
    trends = [
        trend
        for group in groups.values()
        for trend in _trends(group, _limits(group[0]), nights_searched)
    ]
    accepted, damaged = [], list(archive.damaged)
    for path in sorted((root / _ACCEPTED).glob("*.json")):
        try:
            accepted.append(store.load(path, Change))
        except store.Damaged as error:
            damaged.append(str(error))
    for trend in trends:
        _mark_accepted(trend, accepted)
    history = History(
        started_at=now(),
        results=archive.results,
        series=len(trends),
        too_short=sum(len(s.nights) < _limits(s).fewest for s in archive.series),
        may_miss=_most_missed(trends),
        changes=sorted((c for trend in trends for c in trend.changes), key=lambda c: c.started_at),
        unconfirmed=[trend.unconfirmed for trend in trends if trend.unconfirmed],
        failing=[each for each in archive.failing if not _acceptance_path(root, each).exists()],
        unusable=archive.unusable,
        damaged=damaged,
    )
    return history, trends


def accept(history: History, root: Path, ids: Sequence[str]) -> None:
    """Saves an acceptance for each regression or failure that has one of these ids."""
    known = {change.id: change for change in history.changes}
    wanted = [text.strip().lower() for text in ids]
    failing = {each.id: each for each in history.failing}
    if unknown := [text for text in wanted if text not in known and text not in failing]:
        standing = ", ".join(change.id for change in history.regressions) or "none"
        raise InvalidInput(f"No change has the id {unknown[0]!r}. The regressions are: {standing}.")
    for each in (each for each in failing.values() if each.id in wanted):
        store.save(_acceptance_path(root, each), each)
    history.failing = [each for each in history.failing if each.id not in wanted]
    for change in (known[text] for text in wanted if text in known):
        if not change.accepted:
            change.accepted = True
            names = (f"{store.numbered(change.id, attempt)}.json" for attempt in count(1))
            free = next(name for name in names if not (root / _ACCEPTED / name).exists())
            store.save(root / _ACCEPTED / free, change)
