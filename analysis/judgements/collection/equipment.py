"""The machines and the software that measured a result.

A ratio between two cells is the effect of a key only if both were measured with the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from analysis.formats.result import End
from scenarios.scenario import Role, Scenario, peer_of

# By the name that a cell's label gives it. The earlier ones usually explain the later ones.
_FACTS = {
    "machine": "machine",
    "processor": "CPU",
    "software": "tunnel program",
    "library": "crypto library",
    "build": "build of OpenVPN",
    "library_build": "build of the crypto library",
    "kernel": "kernel",
    "governor": "CPU governor",
}


class _Subject(NamedTuple):
    """What a fact is about. A matrix may name several hosts and programs, and those do differ."""

    fact: str
    role: Role
    named: object


Equipment = frozenset[tuple[_Subject, str]]


@dataclass(frozen=True)
class Difference:
    fact: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"the {_FACTS[self.fact]} was {self.before} for some, and {self.now} for others"


def _asked_for(scenario: Scenario, role: Role) -> tuple[object, ...]:
    """Returns the keys that choose an end's machine and software, with its host first."""
    end = scenario.end(role)
    host = end.host or scenario.end(peer_of(role)).host
    image = (scenario.runner, end.arch, scenario.dco) if scenario.runner_row.boots_guests else None
    return host, image, scenario.tunnel, end.build.text


def _facts(scenario: Scenario, role: Role, end: End) -> Iterator[tuple[str, object, str | None]]:
    program = _asked_for(scenario, role)
    host, machine = program[0], end.guest.host if end.guest else end.machine
    # A board's cores may be of several kinds.
    cores = host, tuple(end.guest.host_cores if end.guest else end.tunnel_cores), bool(end.guest)
    yield "machine", host, f"{machine.hostname} ({machine.id})"
    yield "processor", cores, machine.cpu_model
    yield "governor", cores, machine.governor
    yield "kernel", host, machine.kernel
    yield "kernel", program, end.machine.kernel if end.guest else None
    yield "software", program, end.software
    yield "library", program, end.crypto_library
    for fact, build in (("build", end.build), ("library_build", end.crypto_build)):
        yield fact, program, f"sha256 {build.sha256[:12]}" if build else None


@lru_cache(maxsize=1024)
def _shared(equipment: Equipment) -> Equipment:
    """Thousands of results then hold one copy."""
    return equipment


def equipment_of(scenario: Scenario, ends: Mapping[Role, End]) -> Equipment:
    """What a result does not record, as the first release did not its builds, differs from none."""
    return _shared(
        frozenset(
            (_Subject(fact, role, named), value)
            for role, end in ends.items()
            for fact, named, value in _facts(scenario, role, end)
            if value
        )
    )


@lru_cache(maxsize=4096)
def difference(before: Equipment, now: Equipment) -> Difference | None:
    """Returns the most telling one, if there is any."""
    earlier = dict(before)
    found = [
        Difference(subject.fact, earlier[subject], value)
        for subject, value in now
        if earlier.get(subject, value) != value
    ]
    return min(found, key=lambda each: ([*_FACTS].index(each.fact), each.now), default=None)


def first_difference(all_equipment: Iterable[Equipment]) -> Difference | None:
    pairs = combinations(dict.fromkeys(all_equipment), 2)
    return next(filter(None, (difference(*pair) for pair in pairs)), None)


def places_by_equipment(
    scenario: Scenario, trials: Iterable[Mapping[Role, End]]
) -> list[list[int]]:
    """Sorts one scenario's trials into groups that may be summarised together. The group of the
    latest trial comes last."""
    groups: list[tuple[set[Equipment], list[int]]] = []
    for place, ends in enumerate(trials):
        own = equipment_of(scenario, ends)
        fitting = (each for each in groups if not any(difference(one, own) for one in each[0]))
        if not (group := next(fitting, None)):
            groups.append(group := (set(), []))
        group[0].add(own)
        group[1].append(place)
    return sorted((places for _, places in groups), key=max)


def labels(all_equipment: Sequence[Equipment]) -> dict[Equipment, dict[str, str]]:
    """Returns for each the fewest facts that tell it from those that it differs from."""
    found: dict[Equipment, dict[str, str]] = {each: {} for each in all_equipment}
    for fact in _FACTS:
        seen = defaultdict(set)
        for equipment, label in found.items():
            for subject, value in equipment:
                if subject.fact == fact:
                    seen[subject, *label.items()].add(value)
        for equipment, label in found.items():
            telling = {v for s, v in equipment if len(seen.get((s, *label.items()), ())) > 1}
            if telling:
                label[fact] = " and ".join(sorted(telling))
    return found
