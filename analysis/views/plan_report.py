"""What a matrix is about to measure, on the terminal."""

from rich.console import Group, RenderableType

from analysis import wording
from analysis.formats.collection import Plan
from analysis.judgements.findings import varied_keys
from analysis.views import terminal
from analysis.views.cell_rows import MOST_ON_A_SCREEN, more


def show_plan(plan: Plan) -> RenderableType:
    keys = varied_keys([cell.scenario for cell in plan.cells])
    rows = [
        (wording.keys_text(own) or wording.describe(cell.scenario), cell.reason or "")
        for cell, own in zip(plan.cells[:MOST_ON_A_SCREEN], keys, strict=False)
    ]
    possible = [cell.scenario for cell in plan.cells if not cell.reason]
    minutes = plan.estimated_seconds / 60
    estimate = f"{minutes / 60:.1f} hours" if minutes > 120 else f"{minutes:.1f} minutes"
    shared = wording.shared_text([cell.scenario for cell in plan.cells])
    return Group(
        terminal.heading(plan.question or plan.name),
        terminal.table(("Cell", "Skipped because" if any(why for _, why in rows) else ""), rows),
        *more(len(plan.cells)),
        terminal.facts(("All with", shared), *(("Note", note) for note in plan.notes)),
        f"\n{len(plan.cells):,} cells, {len(possible):,} to measure in "
        f"{sum(scenario.repeats for scenario in possible):,} trials: about {estimate}.",
    )
