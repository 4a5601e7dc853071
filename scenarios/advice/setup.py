"""Defines the user's set-up, and a change to it.

A change edits the user's configs and the scenario together, so that the lab measures exactly what
the diff shows.

A side is one end's config, with the OpenVPN version that reads it. Tuning directives are those that
the lab passes on to its own OpenVPN, such as `sndbuf` and `mssfix`.
"""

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
    """Describes an edit of one end's file. An added line replaces any line of the same name."""

    add: tuple[str, ...] = ()
    # These are names of directives. A pushed one is written `push NAME`.
    remove: tuple[str, ...] = ()
    # This also changes the protocol to UDP in `remote` and `local` lines. They hold addresses, so
    # no diff may show them.
    to_udp: bool = False

    def dropped_names(self) -> set[str]:
        """Returns the names of the directives that the edit removes or replaces."""
        return {*self.remove, *map(_replaced_name, self.add)}


def _replaced_name(line: str) -> str:
    """Returns the name by which an added line replaces existing ones, such as `push sndbuf`."""
    name, _, rest = line.removeprefix("setenv opt ").partition(" ")
    if name == "pull-filter":
        return line  # A filter replaces no other filter.
    return "push " + name_of(rest.strip('"')) if name == "push" else name


@dataclass(frozen=True)
class Candidate:
    """A candidate is a change that `advise` can measure and recommend."""

    title: str
    fault: str  # This clause describes the problem that the change fixes.
    topic: str  # Candidates with the same topic are alternatives.

    # These fields change the scenario that the lab measures.
    keys: Mapping[str, Any] = field(default_factory=dict)
    removes: tuple[str, ...] = ()  # These are the names of tuning directives.
    adds: Mapping[Role, tuple[str, ...]] = field(default_factory=dict)

    # These fields say how to change the user's real set-up.
    edits: Mapping[Role, Edit] = field(default_factory=dict)
    # These are the manual steps and warnings that a diff cannot express.
    by_hand: tuple[str, ...] = ()
    security: str = "No change."
    # The change fixes a security weakness, so it is recommended whatever it gains.
    fixes_weakness: bool = False

    # The remaining fields guide the search.

    # The change can reduce these categories of the cost per packet.
    saves: tuple[str, ...] = ()
    cures: tuple[str, ...] = ()  # The change can remove these causes of a bottleneck.
    # The change helps only under this condition. That may not hold, so the change is shown beside
    # the plan and not in it.
    only_if: str | None = None
    # The change shows an effect only with these scenario keys, so it is measured with them.
    under: Mapping[str, Any] = field(default_factory=dict)
    # The change is made in the hypervisor, and not in a config.
    in_hypervisor: bool = False
    unmeasured: str | None = None  # This says why the lab cannot measure the change.


@dataclass(frozen=True)
class FirstTrialFacts:
    """Holds the facts that a first trial showed, and that no config can tell."""

    without_aes: tuple[Role, ...] = ()
    largest_buffer_bytes: int | None = None
    # This says whether the tunnel's packets became IP fragments.
    fragments: bool | None = None
    core_count: int | None = None
    # A server process would carry this much on a full core, at its measured cost.
    process_mbps: float | None = None


@dataclass(frozen=True)
class Diff:
    removed: list[Directive]
    added: list[str]


@dataclass(frozen=True)
class Setup:
    """Holds the configs of both ends, and the scenario that reproduces them in the lab."""

    scenario: Scenario
    sides: Mapping[Role, Side]
    users: int | None = None
    seen: FirstTrialFacts = field(default_factory=FirstTrialFacts)
    # These changes have been applied so far, in this order.
    made: tuple[Candidate, ...] = ()

    @property
    def connection(self) -> Connection:
        return connect(self.sides["server"], self.sides["client"])

    def ciphers(self, role: Role) -> tuple[str, ...]:
        """Returns the ciphers that the end accepts."""
        end = self.connection.ends.get(role)
        return end.ciphers if end else (self.scenario.cipher,)

    @property
    def without_aes(self) -> list[Role]:
        """Returns the ends whose CPU shows no AES instructions."""
        cpus = {role: self.scenario.end(role).cpu for role in ROLES}
        return [
            role
            for role, cpu in cpus.items()
            if role in self.seen.without_aes or lacks_aes(cpu) or hides_aes(cpu)
        ]

    def lines(self, *names: str) -> list[str]:
        """Returns the tuning directives with these names that either end runs with."""
        own = (line for role in ROLES for line in self.scenario.end(role).directives)
        return list(dict.fromkeys(line for line in own if name_of(line) in names))

    def number(self, role: Role, name: str) -> int | None:
        """Returns the number in the end's last tuning directive of this name, or None."""
        found = [x.split() for x in self.scenario.end(role).directives if name_of(x) == name]
        return int(found[-1][1]) if found and found[-1][1:] else None

    def removing(self, *names: str) -> dict[Role, Edit]:
        """Returns edits that remove these directives, pushed or not, from each file with one."""
        edit = Edit(remove=(*names, *(f"push {name}" for name in names)))
        return {role: edit for role, side in self.sides.items() if side.all(*names)}

    def changed(self, candidate: Candidate) -> "Setup":
        """Returns the set-up after the change. Raises ImpossibleScenario if it does not fit."""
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
        """Returns the connection that the ends would have if only the server were edited."""
        side = self.sides["server"].edited(server.add, server.dropped_names())
        return connect(side, self.sides["client"])

    def under(self, keys: Mapping[str, Any]) -> "Setup":
        """Returns the set-up with these keys changed in its scenario, and the same configs."""
        consistency.check(scenario := with_defaults(replace(self.scenario, **keys)))
        return replace(self, scenario=scenario)


def hides_aes(cpu: str) -> bool:
    """Returns whether `cpu` is a virtual CPU without AES, whose real chip may well have it."""
    return cpu.removeprefix("like-") in ("noaes", *_MODELS_WITHOUT_AES)


def diff(side: Side, changes: Iterable[Candidate]) -> Diff:
    """Returns the net effect on one end's file of applying the changes in order."""
    gone: set[str] = set()
    added: list[str] = []
    for edit in filter(None, (change.edits.get(side.role) for change in changes)):
        gone |= edit.dropped_names()
        added = [
            *(line for line in added if _replaced_name(line) not in edit.dropped_names()),
            *edit.add,
        ]
    removed = [d for d in side.directives if (f"push {d.name}" if d.pushed else d.name) in gone]
    # A line that would be removed and then added again is no change.
    kept = {d.text for d in removed} & set(added)
    return Diff([d for d in removed if d.text not in kept], [x for x in added if x not in kept])


def _over_udp(found: Directive) -> Directive:
    if found.name in ("remote", "local") and found.arguments[2:]:
        return replace(found, arguments=(*found.arguments[:2], "udp"))
    return found


def edited(side: Side, changes: Sequence[Candidate]) -> Side:
    """Returns one end's config after the changes."""
    found = diff(side, changes)
    side = side.edited(found.added, found.removed)
    if any(change.edits.get(side.role, Edit()).to_udp for change in changes):
        return replace(side, directives=tuple(map(_over_udp, side.directives)))
    return side
