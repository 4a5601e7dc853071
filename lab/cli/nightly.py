"""Parses the flags of `ovpnlab nightly`, runs one night, and judges it against the earlier ones.

A study is a matrix that ships with the lab. A job is the study's cells on one host, and an outcome
is what became of a job. The overview is the report on the night's results.
"""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.history import check_failing, check_regressions
from lab.cli.options import Json, Study, check_time_limit, command_line
from lab.errors import MeasurementFailed


def nightly(
    context: typer.Context,
    study: Study = "ciphers",
    label: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="LABEL", help="Only hosts with this label; repeatable."),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit.")] = 4 * 3600,
    keep_raw: Annotated[
        int, typer.Option(metavar="NIGHTS", min=1, help="How many nights keep their raw files.")
    ] = 14,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to which each night is added.")
    ] = Path("results/nightly"),
    json: Json = False,
) -> None:
    """Run a study on every host, and look for regressions.

    Example: ovpnlab nightly ciphers --inventory inventory.toml --budget 3600
    """
    from scenarios.matrix import load_matrix
    from scenarios.parse import parse_values

    keys = given_keys(context)
    check_time_limit(budget)
    matrix = load_matrix(study)

    from analysis.formats import store
    from analysis.formats.base import now
    from analysis.formats.cautions import caution
    from analysis.formats.nightly import Nightly
    from analysis.judgements.collection.collecting import collect
    from analysis.judgements.history.archive import read_archive
    from analysis.judgements.history.trends import judge
    from analysis.views.reports.collection.collection_page import write_overview
    from analysis.views.reports.collection.collection_report import Overview
    from analysis.views.reports.history import history_report
    from analysis.views.reports.history.junit import to_junit, unfinished_junit
    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.cli.matrix import check_cells
    from lab.commands.nightly import DOCUMENT, NightlyRun, jobs_of, prune_raw_files
    from lab.controller.interrupts import uninterrupted
    from lab.runners.session import hide_from_git

    labels = [word.strip().lower() for text in label or [] for word in text.split(",")]
    jobs = jobs_of(matrix, parse_values(keys.items()), labels)
    command = command_line("nightly", keys, study, label=label, budget=budget)
    started_at, night = now(), NightlyRun(out, matrix, command)
    # If this night is killed, CI must not read the last one's verdict.
    store.write(out / "junit.xml", unfinished_junit(matrix.name), replace=True)
    hide_from_git(out, (cell.scenario for job in jobs for cell in job.cells))
    night.run(jobs, budget)

    # This looks for changes in all the nights under `out`, including the new one.
    found, trends = judge(read_archive(out), out)
    outcomes = sorted(night.outcomes, key=lambda outcome: outcome.name)
    document = Nightly(
        started_at=started_at,
        study=matrix.name,
        folder=night.folder.name,
        runners=outcomes,
        history=found,
    )
    overview = Overview(collect([night.folder]))
    overview.findings.answer.insert(0, history_report.answer(found))
    overview.findings.details[:0] = history_report.findings(found)
    for outcome in outcomes:
        if outcome.error:
            overview.cautions.append(caution("runner-idle", name=outcome.name, why=outcome.error))
        if seconds := outcome.lock_wait_seconds:
            overview.cautions.append(caution("runner-waited", name=outcome.name, seconds=seconds))
    overview.notes += history_report.cautions(found)
    document.cautions = overview.cautions
    with uninterrupted():
        # The folder's own files always describe its latest night.
        for folder in (night.folder, out):
            store.save(folder / DOCUMENT, document, replace=folder == out)
            store.write(folder / "junit.xml", to_junit(document), replace=True)
            write_overview(overview, folder)
        history_report.write_history(out / "history", found, trends, out)
    prune_raw_files(out, keep_raw)
    print_answer(document, overview.report(), json, out, next_steps.after_nightly(found, out))
    check_regressions(found)
    cells = [cell for outcome in outcomes for cell in outcome.cells]
    if idle := [o.name for o in outcomes if all(cell.status == "skipped" for cell in o.cells)]:
        raise MeasurementFailed(f"Nothing ran on {', '.join(idle)}. Check --budget and the study.")
    check_cells(cells)
    check_failing(found)
