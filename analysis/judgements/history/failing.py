"""Finds the series that gave no figure in their latest night.

Such a night, called a miss, often does not say which series it belongs to. A failed result may name
no machine, and an unreadable one says nothing at all.

A miss is held as a `FailedNight`, and its owners are the series that it belongs to. A scenario's
identity is a digest of its keys. A runner here is one of the named machines, or pairs of machines,
that a nightly run measures on.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from analysis.formats.history import Failing, FailingCause
from analysis.judgements.history.series import Series, machine_of, short_digest
from scenarios.identity import identity
from scenarios.scenario import Scenario

# A place is a folder's path from the history's folder, split into its parts.
Place = tuple[str, ...]

_NUMBER = re.compile(r"\d+(?:[-_:.T]\d+)*")  # This also matches a whole date or time.
# A runner counts as stopped only if it is at least this far behind the newest night.
_OVERDUE = timedelta(hours=36)
_RECENT_GAPS = 5  # This many of the latest gaps between nights tell how often a runner measures.


@dataclass
class FailedNight:
    """A night that gave no figure."""

    place: Place
    cause: FailingCause
    reason: str
    scenario: Scenario | None = None
    started_at: datetime | None = None
    machine_ids: tuple[str, ...] = ()
    # No figure was to be expected, for example because the machine cannot run the scenario. Such a
    # night is reported only for a series that has had figures before.
    is_expected: bool = False


def _requested_identity(scenario: Scenario) -> str:
    """Returns a scenario's identity without the architectures of remote hosts.

    Those are known only once a host has answered, so a miss may lack them.
    """
    if scenario.runner_row.reaches_hosts:
        scenario = replace(scenario, arch=None, client_arch=None, server_arch=None)
    return identity(scenario)


def _without_a_later_night(nights: Mapping[int, Sequence[Any]], missed: Any) -> list[int]:
    """Returns the series that the miss may belong to, and that have had no figure since.

    `nights` has each series' nights as times or numbers that compare with `missed`. A series is
    taken to have ended before the miss if another series has had two nights between its last one
    and the miss.
    """
    before = (sorted({n for n in own if n < missed}) for own in nights.values())
    ended = max((own[-2] for own in before if own[1:]), default=None)
    lasts = {number: max(own) for number, own in nights.items()}
    return [n for n, last in lasts.items() if last <= missed and (ended is None or last >= ended)]


def _numbers(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))


def _owners_by_folder(series: Sequence[Series], place: Place) -> list[int] | None:
    """Returns the indexes of the series that a miss belongs to, judged by its folder.

    Folders whose names differ only in a number or a date are taken to be different nights of the
    same series. Returns None if no series has such folders.
    """
    for depth, name in enumerate(place):
        above, below, shape = place[:depth], place[depth + 1 :], _NUMBER.sub("#", name)
        nights = defaultdict(list)
        for number, own in enumerate(series if shape != name else ()):
            for other in (night.place for night in own.nights):
                is_alike = other[:depth] == above and other[depth + 1 : len(place)] == below
                if is_alike and other[depth:] and _NUMBER.sub("#", other[depth]) == shape:
                    nights[number].append(tuple(_numbers(other[depth])))
        if nights:
            # A series that has a figure in this same night has missed nothing.
            missed = tuple(_numbers(name))
            found = _without_a_later_night(nights, missed)
            return [number for number in found if missed not in nights[number]]
    return None


def _owners_by_time(
    series: Sequence[Series], numbers: Sequence[int], miss: FailedNight
) -> list[int] | None:
    """Returns the index of the series among `numbers` that a miss belongs to, judged by its time.

    The list is empty if they have had figures since. Returns None if none of them is on the miss's
    machines.
    """
    nights = {
        number: [night.started_at for night in series[number].nights]
        for number in numbers
        if miss.machine_ids in ((), series[number].machine_ids)
    }
    if not nights:
        return None
    # If several machines are possible, the miss is given to the one whose last figure is oldest.
    found = _without_a_later_night(nights, miss.started_at)
    return sorted(found, key=lambda number: nights[number][-1])[:1]


def of_silent_runners(
    series: Sequence[Series], nights: Mapping[Place, Sequence[tuple[datetime, Place]]]
) -> Iterator[FailedNight]:
    """Yields a miss for each series of a runner that has stopped while the others go on.

    `nights` has the start and the folder of each runner's nights. A runner has stopped if it lags
    the newest night by well over its usual gap between nights.
    """
    newest = max((time for own in nights.values() for time, _ in own), default=None)
    for own in map(sorted, nights.values()):
        gaps = [late - early for (early, _), (late, _) in pairwise(own)]
        last, place = own[-1]
        if not (newest and gaps and newest - last > max(_OVERDUE, 1.5 * max(gaps[-_RECENT_GAPS:]))):
            continue
        why = "Its runner has had no night since that one, and the others have."
        for each in series:
            if (night := each.nights[-1]).place[: len(place)] == place:
                yield FailedNight(
                    place, "missing", why, each.scenario, night.started_at, each.machine_ids
                )


def _failing(miss: FailedNight, series: Series | None) -> Failing:
    """Returns the stored record of a miss. Its id, by which the user can accept it, depends on its
    series or scenario and on its folder.
    """
    scenario = series.scenario if series else miss.scenario
    owner = series.id if series else scenario and identity(scenario)
    return Failing(
        id=short_digest(owner, *map(ascii, miss.place)),
        series=series.id if series else None,
        machine=series.machine if series else machine_of(scenario) if scenario else None,
        scenario=scenario,
        cause=miss.cause,
        reason=miss.reason,
        folder="/".join(miss.place) or ".",
    )


def failing_series(series: Sequence[Series], misses: Sequence[FailedNight]) -> list[Failing]:
    """Returns each failing series once, with the latest of its misses.

    A miss that knows its scenario and time is matched to a series by those, and any other by its
    folder. One that matches no series is listed by itself, unless it was expected.
    """
    by_scenario = defaultdict(list)
    for number, own in enumerate(series):
        by_scenario[_requested_identity(own.scenario)].append(number)
    found: dict[object, Failing] = {}

    def order(miss: FailedNight) -> tuple[float, list[int]]:
        time = miss.started_at.timestamp() if miss.started_at else float("inf")
        return time, _numbers("/".join(miss.place))

    for miss in sorted(misses, key=order):
        if miss.scenario and miss.started_at:
            owners = _owners_by_time(series, by_scenario[_requested_identity(miss.scenario)], miss)
        else:
            owners = _owners_by_folder(series, miss.place)
        if owners is None and not miss.is_expected:
            key = (
                (_requested_identity(miss.scenario), miss.machine_ids)
                if miss.scenario
                else miss.place
            )
            found[key] = _failing(miss, None)
        for number in owners or ():
            found[number] = _failing(miss, series[number])
    return list(found.values())
