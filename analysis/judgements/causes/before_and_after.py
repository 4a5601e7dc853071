"""Judges from two profiles of a running server whether a fix worked, although its load differs.

A cause that is absent from the later profile counts as fixed only if that profile could have shown
it. A packet costs more under a light load, so costs get a verdict only if the loads are alike.
"""

from analysis.formats.base import now
from analysis.formats.causes import CauseCode, Load
from analysis.formats.process_profile import ProcessEntry, ProcessProfile
from analysis.formats.profile_comparison import CauseChange, ComparedProfile, ProfileComparison
from analysis.formats.ratio import Ratio, Verdict

_ALIKE = 1.25  # Packet rates and sizes are alike within this factor.
# The two profiles did not take turns, so the machine's own speed may have changed by this factor.
_DRIFT = 1.3
# These causes take their share of the time under any load. The others need a heavy one.
_AT_ANY_LOAD: tuple[CauseCode, ...] = ("logging", "firewall", "fragments")
_FEWEST_PACKETS = 500


def _doubt(code: CauseCode, earlier: ProcessProfile, later: ProcessProfile) -> str | None:
    """Returns why the later profile could not have shown this cause, or None if it could.

    Each server that had the cause is held against the later one of the same name.
    """
    if not later.load:
        return "the later profile is from a release that finds no causes"
    if later.process_ended:
        return "OpenVPN ended during the later profile"
    is_one_server = len(earlier.processes) == len(later.processes) == 1
    for server in (each for each in earlier.processes if code in [c.code for c in each.causes]):
        namesakes = [each for each in later.processes if is_one_server or each.name == server.name]
        if not namesakes:
            return f"the later profile has no server called {server.name}"
        for each in namesakes:
            if doubt := _doubt_at_server(code, server.load, each):
                return doubt
    return None


def _doubt_at_server(code: CauseCode, before: Load, later: ProcessEntry) -> str | None:
    after = later.load
    if code == "blocked":
        is_shorter = after.seconds < before.seconds / _ALIKE
        return "the later profile is shorter" if is_shorter else None
    if code in _AT_ANY_LOAD:
        is_enough = after.packets >= _FEWEST_PACKETS and (later.per_packet or code == "fragments")
        return None if is_enough else "the later profile has too little traffic to show it"
    if None in (before.packets_in, after.packets_in):
        return "the packets could not be counted, so the later load may have been lighter"
    if after.packets_per_second >= before.packets_per_second / _ALIKE:
        return None
    return (
        f"the later load was only {after.packets_per_second / before.packets_per_second:.0%} of "
        "the earlier one"
    )


def _are_alike(before: Load, after: Load) -> bool:
    pairs = (before.packets_per_second, after.packets_per_second), (before.mbps, after.mbps)
    return all(0 < max(pair) <= _ALIKE * min(pair) for pair in pairs)


def _cost(before: ProcessProfile, after: ProcessProfile) -> tuple[Ratio | None, Verdict]:
    if not (before.load and after.load and _are_alike(before.load, after.load)):
        return None, "undecided"
    names = [[each.name for each in profile.processes] for profile in (before, after)]
    if max(map(len, names)) > 1 and names[0][:1] != names[1][:1]:
        return None, "undecided"  # The two profiles describe different servers first.
    old, new = (load.cpu_share / load.packets_per_second for load in (before.load, after.load))
    if not old or not new:
        return None, "undecided"
    ratio = Ratio(estimate=old / new, low=None, high=None)
    if max(old, new) <= _DRIFT * min(old, new):
        return ratio, "undecided"
    return ratio, "faster" if new < old else "slower"


def compare_profiles(
    names: list[str], before: ProcessProfile, after: ProcessProfile, command: str
) -> ProfileComparison:
    old, new = ([*dict.fromkeys(c.code for c in each.causes)] for each in (before, after))
    changes = []
    for code in old:
        if code in new or not before.load:
            changes.append(CauseChange(code=code, outcome="remains"))
        else:
            doubt = _doubt(code, before, after)
            outcome = "unconfirmed" if doubt else "fixed"
            changes.append(
                CauseChange.model_validate({"code": code, "outcome": outcome, "doubt": doubt})
            )
    changes += [CauseChange(code=code, outcome="new") for code in new if code not in old]
    first, second = (
        ComparedProfile(
            value=name, load=p.load, causes=p.causes, shares=p.shares, per_packet=p.per_packet
        )
        for name, p in zip(names, (before, after), strict=True)
    )
    second.cost_ratio, second.cost_verdict = _cost(before, after)
    return ProfileComparison(
        started_at=now(), command=command, arms=(first, second), changes=changes
    )
