"""Fits a change to the programs and systems at the two ends, and says what else follows from it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from scenarios.advice.setup import Candidate, Setup, edited
from scenarios.configs import openvpn3
from scenarios.configs.offload import blockers, module_for, offloads_unasked, side_effects
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.configs.versions import refusal
from scenarios.directives import name_of


def may_be_openvpn3(side: Side) -> bool:
    """Returns whether this end is OpenVPN 3, or could be for all that the user has said."""
    if side.is_version_told or side.form != "openvpn" or not side.pulls:
        return side.is_openvpn3
    return not any(openvpn3.why_refused(found.name) for found in side.own)


def _is_obeyed(line: str, side: Side) -> bool:
    name = name_of(line)
    if side.is_openvpn3:
        return name not in openvpn3.IGNORED and not refusal(line, side.version)
    if name == "txqueuelen":
        return platform_of(side) == "Linux"
    return not (name == "fast-io" and platform_of(side) == "Windows")


def _obeyed(setup: Setup, candidate: Candidate) -> Candidate | None:
    """Returns the change without the lines that an end ignores or refuses, if anything is left."""

    def kept(lines: tuple[str, ...], side: Side) -> tuple[str, ...]:
        return tuple(line for line in lines if _is_obeyed(line, side))

    adds = {role: kept(lines, setup.sides[role]) for role, lines in candidate.adds.items()}
    edits = {}
    for role, edit in candidate.edits.items():
        fitted = replace(edit, add=kept(edit.add, setup.sides[role]))
        if fitted.add or fitted.remove or fitted == edit:
            edits[role] = fitted
    if candidate.edits and not edits:
        return None
    return replace(candidate, adds={r: lines for r, lines in adds.items() if lines}, edits=edits)


def _on_openvpn3(client: Side, candidate: Candidate) -> Iterator[str]:
    added = candidate.edits["client"].add if "client" in candidate.edits else ()
    names = dict.fromkeys(name for name in map(name_of, added) if name in openvpn3.IGNORED)
    if names and may_be_openvpn3(client):
        listed = " and ".join(f"`{name}`" for name in names)
        yield (
            f"OpenVPN 3 clients, such as OpenVPN Connect, ignore {listed}. For those, give "
            "`--client-version 3`."
        )


def _on_offload(side: Side, candidate: Candidate) -> Iterator[str]:
    """From 2.6 on, OpenVPN offloads whenever it can, so the removal of a blocker turns DCO on."""
    if side.is_openvpn3 or not module_for(side.version) or side.role not in candidate.edits:
        return
    after = edited(side, [candidate])
    if blockers(after):
        return
    if blockers(side):
        where = "on Linux 6.16 or later" if offloads_unasked(after) else "where it has the driver"
        yield (
            f"After this, nothing keeps the {side.role} from using DCO, which OpenVPN "
            f"{side.version.series} does unasked {where}. Linux's DCO ignores `mssfix`. To run "
            "as measured, add `disable-dco`."
        )
        yield from side_effects(after)
    elif offloads_unasked(after) and any("mssfix" in x for x in candidate.edits[side.role].add):
        yield (
            "On Linux 6.16 or later, OpenVPN 2.7 uses DCO unasked, which ignores `mssfix`. For "
            "such a machine, run again with `--dco on`."
        )


def suited(setup: Setup, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    for candidate in filter(None, (_obeyed(setup, each) for each in candidates)):
        remarks = list(_on_openvpn3(setup.sides["client"], candidate))
        if "on" not in (setup.scenario.dco, candidate.keys.get("dco")):
            remarks += [x for side in setup.sides.values() for x in _on_offload(side, candidate)]
        yield replace(candidate, by_hand=tuple(dict.fromkeys([*candidate.by_hand, *remarks])))
