"""ovpnlab compare"""

import os
from pathlib import Path
from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import Json, Out, check_budget, command_line
from scenarios.errors import InvalidInput


def compare(
    context: typer.Context,
    results: Annotated[
        list[Path] | None,
        typer.Argument(metavar="DIR", help="Stored results to compare, without measuring."),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B[,C]", help="One arm for each value.")
    ] = None,
    arm: Annotated[
        list[str] | None, typer.Option(metavar="'KEY=V KEY=V'", help="One arm; repeatable.")
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The longest to measure.")] = 60,
    margin: Annotated[
        float, typer.Option(metavar="PERCENT", help="Arms this close are the same.")
    ] = 3,
    out: Out = None,
    json: Json = False,
) -> None:
    """Compare set-ups against the first.

    They take turns in short slices, until the answer is clear.

    Example: ovpnlab compare --vary cipher=AES-256-GCM,CHACHA20-POLY1305
    """
    from analysis.formats import store
    from scenarios.arms import parse_arms
    from scenarios.parse import key_name, parse_values

    keys = given_keys(context)
    check_budget(budget)
    if not 0 < margin <= 100:
        raise InvalidInput(f"margin should be a percentage above 0, up to 100, not {margin:g}.")
    if results and (vary or arm or keys or len(results) < 2):
        raise InvalidInput("Give two stored results or more, or else --vary or --arm; not both.")
    if out:
        store.check_free(out)
    if results:
        return _compare_stored(results, margin / 100, out, json)
    arms = parse_arms(vary or [], arm or [], parse_values(keys.items()))

    from analysis.views.comparison_report import show_comparison
    from lab.cli.answer import answer
    from lab.commands import compare as measuring
    from lab.progress import Progress
    from lab.session import Session

    key = key_name(vary[0].partition("=")[0]) if vary else None
    own_duration = "duration" in keys or len({each.scenario.duration for each in arms}) > 1
    settings = measuring.CompareSettings(budget, margin / 100, own_duration)
    command = command_line("compare", keys, vary=vary, arm=arm, budget=budget, margin=margin)
    with Session(Progress()) as session:
        session.refuse_bad_input(each.scenario for each in arms)
        folder = store.claim(out, "compare")
        outcome = measuring.compare(session, arms, folder, settings, key, command)
    answer(outcome.comparison, show_comparison(outcome.comparison, outcome.summaries), json, folder)
    return outcome.deferred.raise_failure()


def _compare_stored(paths: list[Path], margin: float, out: Path | None, json: bool) -> None:
    from analysis.formats import store
    from analysis.formats.base import now
    from analysis.formats.comparison import COMPARE
    from analysis.formats.result_folder import load_summary
    from analysis.judgements.comparison import of_stored
    from analysis.views.comparison_report import show_comparison, write_comparison
    from lab.cli.answer import answer

    folders = [path.parent if path.name == store.RESULT else path for path in paths]
    summaries = [load_summary(folder) for folder in folders]
    folder = store.claim(out, "compare")
    comparison = of_stored(
        now(),
        [str(path) for path in folders],
        [summary.result for summary in summaries],
        [os.path.relpath(path, folder) for path in folders],
        margin,
        command_line("compare", {}, *paths),
    )
    write_comparison(folder, comparison, summaries)
    store.finish(folder / COMPARE, comparison)
    answer(comparison, show_comparison(comparison, summaries), json, folder)
