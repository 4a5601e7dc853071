"""Parses the flags of `ovpnlab run`.

`store.claim` reserves the output folder: the one given, or else a new one under results/.
`deferred` holds any failure of the measurement. It is raised last, after what was measured has been
saved and shown.
"""

import typer

from lab.cli.command import given_keys
from lab.cli.options import Json, Out, Symbols, wants_download


def run(
    context: typer.Context, symbols: Symbols = "local", out: Out = None, json: Json = False
) -> None:
    """Measure one scenario, and show where its CPU time goes.

    Example: ovpnlab run --cipher chacha20-poly1305 --proto tcp
    """
    from analysis.formats import store
    from scenarios.parse import parse_measured_scenario

    keys = given_keys(context)
    scenario, download = parse_measured_scenario(keys), wants_download(symbols)
    if out:
        store.check_free(out)

    from analysis.views.reports.result.result_report import result_report
    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands.run import run_scenario
    from lab.controller.progress import Progress
    from lab.runners.session import Session, hide_from_git

    with Session(Progress()) as session:
        session.refuse_bad_input([scenario])
        folder = store.claim(out, scenario.cipher.lower())
        hide_from_git(folder, [scenario])
        result, deferred = run_scenario(session, scenario, folder, download)
    print_answer(result, result_report(result), json, folder, next_steps.after_run(result))
    deferred.raise_failure()
