"""Parses the flags of `ovpnlab matrix`, runs it, and writes the overview of its results.

A study is a matrix that ships with the lab. The plan lists the cells to measure, and a shard is one
of several equal parts of them.
"""

from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import DryRun, Json, Out, Study, command_line

if TYPE_CHECKING:
    from collections.abc import Sequence

    from analysis.formats.collection import Cell


def matrix(
    context: typer.Context,
    study: Study = "quick",
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only the Ith of N parts.")
    ] = None,
    dry_run: DryRun = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Measure many scenarios. With the same --out again, it resumes.

    A scenario key given here holds for every scenario.

    Example: ovpnlab matrix ciphers --out results/ciphers
    """
    from scenarios.matrix import load_matrix
    from scenarios.parse import parse_values
    from scenarios.text import shell_word

    keys = given_keys(context)
    loaded, values = load_matrix(study), parse_values(keys.items())

    from analysis.judgements.collection.collecting import collect
    from analysis.views.render import terminal
    from analysis.views.reports.collection.collection_page import write_overview
    from analysis.views.reports.collection.collection_report import Overview
    from analysis.views.reports.collection.plan_report import plan_report
    from lab.cli import next_steps
    from lab.cli.answer import print_answer, show
    from lab.commands.matrix import MatrixRun, claimed, plan_for
    from lab.controller.progress import Progress
    from lab.runners.session import Session, hide_from_git

    plan = plan_for(out, loaded, values, shard, command_line("matrix", keys, study, shard=shard))
    if dry_run:
        step = next_steps.NextStep("To measure them", plan.command)
        return print_answer(plan, plan_report(plan), json, None, step)
    show(terminal.draw(plan_report(plan)), stderr=True)
    # This locks a new folder, or the one in which the same matrix was stopped.
    with claimed(out, plan) as folder:
        hide_from_git(folder, (cell.scenario for cell in plan.cells))
        with Session(Progress()) as session:
            run = MatrixRun(session, plan, folder)
            try:
                run.run()
            except KeyboardInterrupt:
                session.progress.note(
                    f"Interrupted. To go on, run it again with --out {shell_word(folder)}"
                )
                raise
            finally:
                document = run.save()
        overview = Overview(collect([folder]))
        write_overview(overview, folder)
    print_answer(
        document, overview.report(), json, folder, next_steps.after_matrix(document, folder)
    )
    return check_cells(document.cells)


def check_cells(cells: "Sequence[Cell]") -> None:
    """Raises the error that sets the exit code, if a cell failed or none was measured.

    A cell is unsupported if this machine lacks something for it, and skipped if it was not tried.
    """
    from lab.errors import MeasurementFailed, Unsupported
    from scenarios.errors import InvalidInput

    statuses = [cell.status for cell in cells]
    if failed := statuses.count("failed"):
        raise MeasurementFailed(f"{failed} of {len(cells)} scenarios failed; the report says why.")
    if "ok" not in statuses and "unsupported" in statuses:
        raise Unsupported("No scenario could be measured here; the report says why.")
    if statuses and "ok" not in statuses:
        raise InvalidInput(f"Every scenario was skipped. The first: {cells[0].reason}")
