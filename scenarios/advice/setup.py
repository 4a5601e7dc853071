"""A set-up, and a change to it. A change edits the user's lines and the scenario together, so that
what is measured is what the diff says."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from scenarios import consistency
from scenarios.configs.connection import Connection, connect
from scenarios.configs.lines import Directive
from scenarios.configs.side import Side
from scenarios.cpus import lacks_aes
from scenarios.directives import name_of
from scenarios.parse import with_defaults
from scenarios.scenario import ROLES, Role, Scenario

_MODELS_WITHOUT_AES = ("kvm64", "qemu64")


@dataclass(frozen=True)
class Edit:
    """Of one end's file. An added line replaces any of the same name."""

    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()  # names; `push NAME` for a pushed line
    to_udp: bool = False  # also in the lines that hold an address, which no diff may show

    def gone(self) -> set[str]:
        return {*self.remove, *map(_key_of, self.add)}


def _key_of(line: str) -> str:
    name, _, rest = line.removeprefix("setenv opt ").partition(" ")
    if name == "pull-filter":
        return line  # a filter replaces no other
    return "push " + name_of(rest.strip('"')) if name == "push" else name


@dataclass(frozen=True)
class Candidate:
    title: str
    fault: str  # what it mends, as a clause
    topic: str  # candidates with the same one are alternatives

    # To the scenario.
    keys: Mapping[str, Any] = field(default_factory=dict)
    removes: tuple[str, ...] = ()  # tuning directives, by name
    adds: Mapping[Role, tuple[str, ...]] = field(default_factory=dict)

    # To the real set-up.
    edits: Mapping[Role, Edit] = field(default_factory=dict)
    by_hand: tuple[str, ...] = ()  # what no line of a diff can say
    security: str = "No change."
    safer: bool = False  # it mends a weakness, so it is advised whatever it gains

    # To the search.
    saves: tuple[str, ...] = ()  # the categories of the packet budget that it can shrink
    cures: tuple[str, ...] = ()  # the causes that it can end
    only_if: str | None = None  # it is shown beside the plan, since this may not hold
    under: Mapping[str, Any] = field(default_factory=dict)  # keys without which it shows nothing
    in_hypervisor: bool = False
    unmeasured: str | None = None  # why the lab cannot measure it


@dataclass(frozen=True)
class Seen:
    """What a first trial showed, and no config can."""

    without_aes: tuple[Role, ...] = ()
    largest_buffer_bytes: int | None = None
    fragments: bool | None = None
    core_count: int | None = None
    process_mbps: float | None = None  # what a full core would carry, at the server's cost


@dataclass(frozen=True)
class Diff:
    removed: list[Directive]
    added: list[str]


@dataclass(frozen=True)
class Setup:
    scenario: Scenario
    sides: Mapping[Role, Side]
    users: int | None = None
    seen: Seen = field(default_factory=Seen)
    made: tuple[Candidate, ...] = ()

    @property
    def connection(self) -> Connection:
        return connect(self.sides["server"], self.sides["client"])

    def ciphers(self, role: Role) -> tuple[str, ...]:
        """Those that an end accepts."""
        end = self.connection.ends.get(role)
        return end.ciphers if end else (self.scenario.cipher,)

    @property
    def without_aes(self) -> list[Role]:
        cpus = {role: self.scenario.end(role).cpu for role in ROLES}
        return [
            role
            for role, cpu in cpus.items()
            if role in self.seen.without_aes or lacks_aes(cpu) or hides_aes(cpu)
        ]

    def lines(self, *names: str) -> list[str]:
        """The tuning directives of these names that either end runs with."""
        own = (line for role in ROLES for line in self.scenario.end(role).directives)
        return list(dict.fromkeys(line for line in own if name_of(line) in names))

    def number(self, role: Role, name: str) -> int | None:
        found = [x.split() for x in self.scenario.end(role).directives if name_of(x) == name]
        return int(found[-1][1]) if found and found[-1][1:] else None

    def removing(self, *names: str) -> dict[Role, Edit]:
        """From whichever files have them."""
        edit = Edit(remove=(*names, *(f"push {name}" for name in names)))
        return {role: edit for role, side in self.sides.items() if side.all(*names)}

    def changed(self, candidate: Candidate) -> "Setup":
        """Raises ImpossibleScenario if the change does not fit."""
        options: dict[str, Any] = {}
        for role in ROLES:
            added = candidate.adds.get(role, ())
            gone = {*candidate.removes, *map(name_of, added)}
            kept = [x for x in self.scenario.end(role).directives if name_of(x) not in gone]
            options[f"{role}_openvpn_option"] = (*kept, *added)
        scenario = replace(self.scenario, openvpn_option=(), **options, **candidate.keys)
        consistency.check(scenario := with_defaults(scenario))
        sides = {role: edited(side, [candidate]) for role, side in self.sides.items()}
        return replace(self, scenario=scenario, sides=sides, made=(*self.made, candidate))

    def connection_after(self, server: Edit) -> Connection:
        """If the server alone were edited."""
        side = self.sides["server"].edited(server.add, server.gone())
        return connect(side, self.sides["client"])

    def under(self, keys: Mapping[str, Any]) -> "Setup":
        consistency.check(scenario := with_defaults(replace(self.scenario, **keys)))
        return replace(self, scenario=scenario)


def hides_aes(cpu: str) -> bool:
    """Whether it stands for a virtual CPU, whose chip may well have AES."""
    return cpu.removeprefix("like-") in ("noaes", *_MODELS_WITHOUT_AES)


def diff(side: Side, changes: Iterable[Candidate]) -> Diff:
    """What the changes come to, one after another."""
    gone: set[str] = set()
    added: list[str] = []
    for edit in filter(None, (change.edits.get(side.role) for change in changes)):
        gone |= edit.gone()
        added = [*(line for line in added if _key_of(line) not in edit.gone()), *edit.add]
    removed = [d for d in side.directives if (f"push {d.name}" if d.pushed else d.name) in gone]
    kept = {d.text for d in removed} & set(added)
    return Diff([d for d in removed if d.text not in kept], [x for x in added if x not in kept])


def _over_udp(found: Directive) -> Directive:
    if found.name in ("remote", "local") and found.arguments[2:]:
        return replace(found, arguments=(*found.arguments[:2], "udp"))
    return found


def edited(side: Side, changes: Sequence[Candidate]) -> Side:
    found = diff(side, changes)
    side = side.edited(found.added, found.removed)
    if any(change.edits.get(side.role, Edit()).to_udp for change in changes):
        return replace(side, directives=tuple(map(_over_udp, side.directives)))
    return side
