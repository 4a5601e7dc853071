"""Builds the report that says whether a fix to a running server worked."""

from collections.abc import Callable, Iterator
from pathlib import Path

from analysis.formats.causes import TITLES, Load
from analysis.formats.profile_comparison import ComparedProfile, Outcome, ProfileComparison
from analysis.views.model import Facts, Report, Section, Table
from analysis.views.render.files import save_report
from analysis.wording import number, percent
from tracing.classification.rules import CATEGORIES

_ROWS: dict[str, Callable[[Load], str]] = {
    "Traffic, Mbit/s": lambda load: number(load.mbps),
    "Packets a second": lambda load: f"{load.packets_per_second:,.0f}",
    "Dropped, of all packets in and out": lambda load: percent(load.dropped_share),
    "Time running": lambda load: percent(load.busy_share),
    "Time waiting for a core": lambda load: percent(load.waiting_share),
    "Time blocked, as by a script": lambda load: percent(load.blocked_share),
}


def _codes(comparison: ProfileComparison, outcome: Outcome) -> str:
    return " and ".join(f"`{change.code}`" for change in comparison.with_outcome(outcome))


def _answer(comparison: ProfileComparison) -> Iterator[str]:
    if not all(arm.load for arm in comparison.arms):
        yield "A profile of release 0.1 names no causes, so only the costs below can be compared."
    elif not comparison.changes:
        yield "Neither profile shows a fault."
    if fixed := _codes(comparison, "fixed"):
        is_whole = len(comparison.with_outcome("fixed")) == len(comparison.changes)
        rest = ", and no other fault was found" if is_whole else ""
        yield f"The fix worked: {fixed} no longer occurred{rest}."
    for change in comparison.with_outcome("unconfirmed"):
        yield f"`{change.code}` did not occur, but may not be fixed: {change.doubt}."
    for change in comparison.with_outcome("remains"):
        yield f"`{change.code}` is not fixed: {TITLES[change.code]}, as before."
    for change in comparison.with_outcome("new"):
        yield f"`{change.code}` is new: {TITLES[change.code]}."


def _cost_text(after: ComparedProfile) -> str:
    if not after.cost_ratio:
        return (
            "The traffic differed, and a packet costs more under a light load. So the costs per "
            "packet below are only a rough guide. Where one share fell, all others rose for that "
            "reason alone."
        )
    change = 1 / after.cost_ratio.estimate - 1
    text = f"A packet takes {abs(change):.0%} {'more' if change > 0 else 'less'} CPU time"
    if after.cost_verdict == "undecided":
        return f"{text}, which a change in the machine's own speed could explain."
    return f"{text}, under a similar load."


def _cost_cell(arm: ComparedProfile, category: str) -> str:
    text = percent((arm.shares or {}).get(category))
    cost = (arm.per_packet or {}).get(category)
    return text if cost is None else f"{text}, {cost:,.0f} ns"


def write_profile_comparison(folder: Path, comparison: ProfileComparison) -> Report:
    arms, headings = comparison.arms, ["", "Before", "After"]
    loads = [
        [label, *(text(arm.load) if arm.load else "unknown" for arm in arms)]
        for label, text in _ROWS.items()
    ]
    costs = [
        [category, *(_cost_cell(arm, category) for arm in arms)]
        for category in CATEGORIES
        if any((arm.shares or {}).get(category) for arm in arms)
    ]
    report = Report(
        f"A running server: {arms[0].value}, and then {arms[1].value}",
        comparison.started_at,
        answer=[" ".join(_answer(comparison))],
        sections=[
            Section("", [Table(headings, loads)]),
            Section("Still to fix", [Facts([(c.code, c.evidence) for c in arms[1].causes])]),
            Section("Share of the CPU time, and cost per packet", [Table(headings, costs)]),
        ],
        facts=[("Cost", _cost_text(arms[1]))],
        commands=[comparison.command],
    )
    return save_report(folder, report)
