"""Describes the software and the machines behind a report, in words that are safe to publish."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.collection import walk
from analysis.formats.result import BuildFile, End, MachineFacts, Result

_MOST_FACTS = 40


def machine_text(machine: MachineFacts) -> str:
    """Describes a machine without its host name, since the text may be published."""
    parts = machine.board, machine.cpu_model, wording.counted(machine.core_count, "core")
    return ", ".join(filter(None, [*parts, machine.system, f"Linux {machine.kernel}"]))


def build_text(name: str, build: BuildFile | None) -> str:
    if not build:
        return name
    return f"{name}: sha256 {build.sha256}, build id {build.build_id or 'none'}"


def _of_end(end: End, uses_iperf3: bool) -> Iterator[str]:
    yield build_text(end.software, end.build)
    if end.source:
        yield f"Built from {end.source}"
    if end.crypto_library:
        yield build_text(end.crypto_library, end.crypto_build)
    if uses_iperf3:
        yield f"iperf {end.iperf3_version}"
    yield f"{end.arch}, {wording.hardware(end)}; {machine_text(end.machine)}"
    if end.guest:
        yield f"As a guest of {machine_text(end.guest.host)}"


def what_ran(ends: Mapping[str, Sequence[End]], uses_iperf3: bool = True) -> list[str]:
    """Lists the software and machines of the ends, which are keyed by their variant's name.

    A fact that holds for all variants is given once, without a name.
    """
    names: dict[str, list[str]] = {}
    for name, own in ends.items():
        for fact in dict.fromkeys(fact for end in own for fact in _of_end(end, uses_iperf3)):
            names.setdefault(fact, []).append(name)
    everyone = len([name for name, own in ends.items() if own])
    facts = []
    for fact, arms in names.items():
        where = ", ".join(arms[:3]) + (" and others" if arms[3:] else "")
        facts.append(fact if len(arms) == everyone else f"In {where}: {fact}")
    return facts[:_MOST_FACTS]


def what_ran_in(results: Mapping[str, Result]) -> list[str]:
    ends = {name: list(result.known_ends.values()) for name, result in results.items()}
    return what_ran(ends, not all(result.scenario.in_lockstep for result in results.values()))


def what_ran_under(folder: Path) -> list[str]:
    """Lists what ran in the first readable result under a command's folder."""
    for place, _, files in walk(folder):
        try:
            if store.RESULT in files:
                return what_ran_in({"": store.load(place / store.RESULT, Result)})
        except store.Damaged:
            continue
    return []
