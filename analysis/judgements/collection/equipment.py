"""Describes a result's equipment: the machines and the software that measured it.

A ratio between two cells shows the effect of a key only if both had the same equipment.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from analysis.formats.result import End
from scenarios.scenario import Role, Scenario, peer_of

# This maps each fact's name in a cell's label to its name in a sentence. A difference in an earlier
# fact usually explains those in the later ones.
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
    """Identifies a fact about one host or program.

    A matrix may ask for several hosts and programs on purpose, so facts are compared only if
    `named`, which is what the scenario asked for, is the same.
    """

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
    # In a virtual machine, these keys choose the disk image, and so its software.
    image = (scenario.runner, end.arch, scenario.dco) if scenario.runner_row.boots_guests else None
    return host, image, scenario.tunnel, end.build.text, scenario.crypto_library


def _facts(scenario: Scenario, role: Role, end: End) -> Iterator[tuple[str, object, str | None]]:
    """Yields each fact about an end: its name, the host or program that it is about, and its
    value."""
    program = _asked_for(scenario, role)
    host, machine = program[0], end.guest.host if end.guest else end.machine
    # A board's cores may be of several kinds, so the CPU model and governor are facts of the cores.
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
def _interned(equipment: Equipment) -> Equipment:
    """Returns an equal value that was seen before, so that thousands of results share one copy."""
    return equipment


def equipment_of(scenario: Scenario, ends: Mapping[Role, End]) -> Equipment:
    """Returns the facts about both ends.

    A fact that a result does not record is left out, and so never counts as a difference. For
    example, the first release did not record its builds.
    """
    return _interned(
        frozenset(
            (_Subject(fact, role, named), value)
            for role, end in ends.items()
            for fact, named, value in _facts(scenario, role, end)
            if value
        )
    )


@lru_cache(maxsize=4096)
def difference(before: Equipment, now: Equipment) -> Difference | None:
    """Returns the difference that comes first in `_FACTS`, or None if there is none."""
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


def trial_indexes_by_equipment(
    scenario: Scenario, trials: Iterable[Mapping[Role, End]]
) -> list[list[int]]:
    """Groups the indexes of one scenario's trials, so that each group can be summarised together.

    The group of the latest trial comes last.
    """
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
    """Returns a label for each equipment, with the fewest facts that tell it from the others."""
    found: dict[Equipment, dict[str, str]] = {each: {} for each in all_equipment}
    for fact in _FACTS:
        seen = defaultdict(set)
        for equipment, label in found.items():
            for subject, value in equipment:
                if subject.fact == fact:
                    seen[subject, *label.items()].add(value)
        for equipment, label in found.items():
            distinguishing = {v for s, v in equipment if len(seen.get((s, *label.items()), ())) > 1}
            if distinguishing:
                label[fact] = " and ".join(sorted(distinguishing))
    return found
