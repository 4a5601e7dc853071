"""Builds the report of what a matrix is about to measure."""

from analysis import wording
from analysis.formats.collection import Plan
from analysis.judgements.collection.findings import varied_keys
from analysis.views.model import Report, Section, Table


def plan_report(plan: Plan) -> Report:
    """Lists the cells, each named by the keys that vary, and estimates the time. A cell with a
    `reason` will be skipped.
    """
    scenarios = [cell.scenario for cell in plan.cells]
    rows = [
        (wording.keys_text(own) or wording.describe(cell.scenario), cell.reason or "")
        for cell, own in zip(plan.cells, varied_keys(scenarios), strict=True)
    ]
    possible = [cell.scenario for cell in plan.cells if not cell.reason]
    minutes = plan.estimated_seconds / 60
    estimate = f"{minutes / 60:.1f} hours" if minutes > 120 else f"{minutes:.0f} minutes"
    if minutes < 2:
        estimate = f"{plan.estimated_seconds:.0f} s"
    skipped = len(plan.cells) - len(possible)
    shared = wording.shared_text(scenarios)
    return Report(
        plan.question or plan.name,
        answer=[
            f"Measuring {wording.counted(len(possible), 'scenario')} in "
            f"{wording.counted(sum(each.repeats for each in possible), 'trial')} will take about "
            f"{estimate}." + (f" {skipped:,} more cannot be measured." if skipped else "")
        ],
        facts=[
            *([("Settings", f"Every scenario has {shared}.")] if shared else []),
            *(("Note", n) for n in plan.notes),
        ],
        sections=[Section("", [Table(("Scenario", "Skipped because"), rows)])],
    )
