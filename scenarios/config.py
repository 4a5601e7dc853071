"""Turns a user's client config, server config or both into the keys of a scenario.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. `side.at(version)` is the same config as
another version reads it. A side is `given` if it is the user's file, and not a stand-in that the
lab made up for a missing one. A series is a version such as 2.6, and `KNOWN` has a release of each,
the likeliest first and 2.3 last. `told` holds the versions that the user named. A blocker is a
setting that makes OpenVPN turn DCO off.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from scenarios.builds import INSTALLED, WantedBuild
from scenarios.ciphers import OFFLOADED
from scenarios.configs import files, offload, openvpn3
from scenarios.configs.connection import Fault, connect
from scenarios.configs.notes import MOST_NOTES, left_out, notes_on, with_place
from scenarios.configs.offload import Blocker
from scenarios.configs.omissions import Omission, omissions
from scenarios.configs.scenario_keys import scenario_keys
from scenarios.configs.side import Side
from scenarios.configs.stand_in import stand_in_for
from scenarios.configs.start import why_not_started
from scenarios.configs.versions import (
    DEFAULT_VERSION,
    KNOWN,
    OPENVPN3,
    Version,
    parse_version,
    why_out_of_bounds,
)
from scenarios.directives import blocks_offload
from scenarios.errors import ImpossibleScenario, InvalidInput, nearest
from scenarios.scenario import KEYS, ROLES, Role, peer_of

Sides = dict[Role, Side]


@dataclass(frozen=True)
class Choices:
    """The facts that a config cannot give, and that the user gives with flags."""

    server_version: Version | None = None
    client_version: Version | None = None
    instance: str | None = None


@dataclass
class ConfigReading:
    """All that was learnt from the configs. `values` holds the scenario keys.

    No text in it holds a private key, a password or an address. The exception is `sides`: of its
    directives, only `text` may be shown.
    """

    values: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    dco_blockers: list[Blocker] = field(default_factory=list)
    sides: Sides = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)
    assumes_dco: bool = False

    @property
    def offload_blockers(self) -> list[str]:
        return [str(blocker) for blocker in self.dco_blockers]


def _check_instance(read: Sequence[files.ConfigFile], instance: str | None) -> None:
    """Refuses an `--instance` that none of the OpenWrt files has."""
    names = [name for file in read for name in file.instances]
    if instance is None or instance.lower() in map(str.lower, names):
        return
    if not names:
        raise InvalidInput("--instance chooses within an OpenWrt file, and none is given.")
    raise InvalidInput(
        f"There is no instance {instance[:64]!r}, only {', '.join(names[:20])}."
        + nearest(instance[:64], names)
    )


def _told_versions(choices: Choices, given: Mapping[str, Any]) -> dict[Role, Version]:
    """Returns the OpenVPN version that the user gave for each end, with a version flag or as the
    value of the key `openvpn`."""
    told: dict[Role, Version] = {}
    for role in ROLES:
        build = WantedBuild.parse(given.get(f"{role}_openvpn") or given.get("openvpn") or INSTALLED)
        if version := getattr(choices, f"{role}_version"):
            told[role] = version
        elif build.version:
            told[role] = parse_version(build.version)
    return told


def _openvpn3_if_needed(sides: Sides, notes: list[str]) -> dict[Role, Version]:
    """Returns OpenVPN 3 as the client's version, if its file has a line that only that accepts."""
    lines = sides["client"].own if "client" in sides else []
    for found in lines:
        if found.name in openvpn3.OWN and not found.optional:
            notes.append(
                with_place(found, f"only OpenVPN 3 takes {found.name}, so the client runs that.")
            )
            return {"client": OPENVPN3}
    return {}


def _versions_of(
    sides: Sides, told: Mapping[Role, Version], notes: list[str]
) -> dict[Role, Version]:
    """Returns each end's version: the one that the user gave, or else the likeliest for its file.

    Two files are assumed to be for the same version, if one version accepts both.
    """
    untold = [side for role, side in sides.items() if role not in told]
    shared = files.likeliest_version(untold)
    versions = dict.fromkeys(ROLES, shared or DEFAULT_VERSION)
    for side in untold:
        version = shared or files.likeliest_version([side]) or DEFAULT_VERSION
        versions[side.role] = version
        if version != DEFAULT_VERSION and (
            sign := files.first_unsupported_directive(side, DEFAULT_VERSION)
        ):
            both = len(untold) == 2 and shared
            notes.append(
                with_place(
                    sign,
                    f"OpenVPN {DEFAULT_VERSION.series} does not take this {sign.name} line, so "
                    f"{'both ends are' if both else f'the {side.role} is'} taken to run "
                    f"{version.series}. --server-version and --client-version say otherwise.",
                )
            )
    return versions | dict(told)


def _without_refused_lines(side: Side, notes: list[str]) -> Side:
    """Removes the lines that the end's assumed version refuses, and notes each one. The version
    that the user really runs may accept them."""
    refused = {found: why for found in side.own if (why := why_out_of_bounds(found, side.version))}
    notes += [
        with_place(found, f"{why}, so `{found.text}` is left out.")
        for found, why in refused.items()
    ]
    return side.edited(remove=refused) if refused else side


def _on_a_version_that_starts(side: Side, notes: list[str]) -> Side:
    """Returns the end on its assumed version, or else on another version that starts with its file.

    It never picks 2.3, because 2.3 ignores mistakes that later versions report.
    """
    if why := why_not_started(side):
        for other in (side.at(version) for version in KNOWN if version >= (2, 4)):
            if not why_not_started(other):
                notes.append(
                    f"OpenVPN {side.version.series} would not start: {why}. So the {side.role} is "
                    f"taken to run {other.version.series}, which does."
                )
                return other
    return side


def _hints_about_2_3(sides: Sides, told: Mapping[Role, Version]) -> Iterator[str]:
    """Yields a hint for each file that only OpenVPN 2.3 starts with."""
    for role, side in sides.items():
        fails_on_assumed = side.given and role not in told and why_not_started(side)
        if fails_on_assumed and not why_not_started(side.at(KNOWN[-1])):
            yield f"Only OpenVPN 2.3 starts with it: if it runs that, add --{role}-version 2.3."


def _hints_about_other_versions(sides: Sides, told: Mapping[Role, Version]) -> Iterator[str]:
    """Yields a hint for each pair of versions with which the files would connect. The pairs that
    change only one end's version come first."""
    server, client = sides["server"], sides["client"]
    choices = [[side.version] if side.role in told else KNOWN[:4] for side in (server, client)]
    for pair in sorted(
        product(*choices), key=lambda p: p[0] != server.version and p[1] != client.version
    ):
        if (found := connect(server.at(pair[0]), client.at(pair[1]))).connects:
            changed = {
                side.role: version.series
                for side, version in zip((server, client), pair, strict=True)
                if version != side.version
            }
            ends = " and ".join(f"a {series} {role}" for role, series in changed.items())
            flags = " ".join(f"--{role}-version {series}" for role, series in changed.items())
            yield f"With {ends} they connect, on {found.cipher}: if that is so, add {flags}."


def _connection_error(sides: Sides, told: Mapping[Role, Version], fault: Fault) -> InvalidInput:
    """Returns the error for configs that would not connect, with the likeliest fix.

    `fault` is the reason. Its `topic` is the scenario key on which the ends disagree, or `start` if
    an end would not start at all.
    """
    paths = " and ".join(str(side.path) for side in sides.values() if side.given)
    series = " and ".join(dict.fromkeys(sides[role].version.series for role in reversed(ROLES)))
    fix = "Correct the config."
    if fault.topic in KEYS:
        fix = f"Make them agree, or say what to measure with --{fault.topic.replace('_', '-')}."
    if fault.topic == "start":
        fix = "Correct the config, or give its version with --server-version or --client-version."
    words = [f"{paths} would not connect on OpenVPN {series}: {fault.text}."]
    if all(side.given for side in sides.values()):
        words += [next(_hints_about_other_versions(sides, told), "")]
    return InvalidInput(" ".join(filter(None, [*words, *_hints_about_2_3(sides, told), fix])))


def _dco_blockers(sides: Sides) -> list[Blocker]:
    """Returns the settings that make OpenVPN turn DCO off, including pushed ones."""
    own = [each for side in sides.values() if side.given for each in offload.blockers(side)]
    return [*own, *offload.pushed_blockers(sides["server"])][:MOST_NOTES]


def _offload_notes(blockers: Sequence[Blocker]) -> Iterator[str]:
    """Yields a note for each DCO blocker that `--dco on` overrides. It refuses a blocker that the
    set-up depends on, or that turns DCO off on purpose."""
    for blocker in blockers:
        name = blocker.directive.name if blocker.directive else None
        if blocker.is_essential or name in ("disable-dco", "windows-driver"):
            raise ImpossibleScenario(
                f"This set-up cannot run on DCO, because of the {blocker}. Leave --dco on out."
            )
        yield f"--dco on is measured, but as it stands OpenVPN turns DCO off for the {blocker}."


def _offloads_by_default(sides: Sides, keys: Mapping[str, Any]) -> bool:
    """Returns whether to measure with DCO although the user did not ask for it.

    Both ends must use DCO by default, since the lab offloads both or neither. The lab cannot do it
    with a masked CPU or across two hosts, so it assumes no DCO if a CPU or a host is given.
    """
    is_settled = any(key == "dco" or key.endswith(("cpu", "_host", "_hosts")) for key in keys)
    lines = [line for key in keys if key.endswith("openvpn_option") for line in keys[key]]
    if is_settled or keys["cipher"] not in OFFLOADED or any(map(blocks_offload, lines)):
        return False
    if keys["keying"] != "tls" or keys.get("tunnel", "openvpn") != "openvpn":
        return False
    return all(map(offload.uses_dco_by_default, sides.values()))


def read_configs(
    paths: Sequence[Path], choices: Choices | None = None, given: Mapping[str, Any] | None = None
) -> ConfigReading:
    """Reads one config, or a client's and a server's.

    `given` holds the parsed keys from the command line, which the caller will put over the
    reading's `values`.
    """
    if len(paths) > 2:
        raise InvalidInput("Give one config, or one client's and one server's.")
    choices, given = choices or Choices(), given or {}
    read = [files.read_file(path, choices.instance) for path in paths]
    _check_instance(read, choices.instance)
    sides = files.by_role([file.side for file in read])
    omitted, notes = left_out(sides.values()), [note for file in read for note in file.notes]
    told = _told_versions(choices, given)
    if "client" not in told:
        told |= _openvpn3_if_needed(sides, notes)
    versions = _versions_of(sides, told, notes)
    for role, side in sides.items():
        versioned = side.at(versions[role])
        sides[role] = (
            versioned
            if role in told
            else _on_a_version_that_starts(_without_refused_lines(versioned, notes), notes)
        )
    is_pair = len(sides) == 2
    for role in set(ROLES) - sides.keys():
        sides[role] = stand_in_for(sides[peer_of(role)], versions[role], given.get("proto"))
    sides = {role: replace(sides[role], is_version_told=role in told) for role in reversed(ROLES)}

    found = connect(sides["server"], sides["client"], given.get("proto"))
    # A fault is a reason why the ends would not connect. It is an error if an end would not start,
    # or if the user's two files disagree and no key on the command line settles it.
    for fault in found.faults:
        if not found.ends or (is_pair and fault.topic not in given):
            raise _connection_error(sides, told, fault)
        notes.append(f"As written, this would not connect: {fault.text}.")
    values = scenario_keys(sides, found, given)
    if _offloads_by_default(sides, {**values, **given}):
        values["dco"] = "on"
        notes.append(
            "On Linux 6.16 or later, OpenVPN 2.7 uses DCO without being asked, and nothing in "
            "the files prevents it. So DCO is measured. For an older kernel, give --dco off."
        )
    notes += notes_on(sides, found, {**given, "dco": "on"} if "dco" in values else given)
    blockers = _dco_blockers(sides)
    if given.get("dco") == "on":
        notes += _offload_notes(blockers)
    return ConfigReading(
        values=values,
        notes=list(dict.fromkeys(notes))[:MOST_NOTES],
        left_out=omitted,
        dco_blockers=blockers,
        sides=sides,
        omissions=list(omissions(sides, found, "dco" in {**values, **given})),
        assumes_dco="dco" in values,
    )
