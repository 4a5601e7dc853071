"""Implements `ovpnlab history`, and the exit codes that it shares with `ovpnlab nightly`.

The archive is all the results under a folder, grouped into series. A series is failing if its
latest night failed, is missing or cannot be read. The user accepts a regression or a failure by its
ID, and it then no longer sets the exit code.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.options import Json, Out
from lab.errors import MeasurementFailed, RegressionFound
from scenarios.errors import InvalidInput

if TYPE_CHECKING:
    from analysis.formats.history import History


def check_regressions(found: "History") -> None:
    if found.regressions:
        ids = ", ".join(change.id for change in found.regressions)
        raise RegressionFound(f"These regressions are neither fixed nor accepted: {ids}.")


def check_failing(found: "History") -> None:
    if found.failing:
        raise MeasurementFailed(
            f"The latest night of {len(found.failing):,} series gave no figure. A good night "
            "clears that. For a series that has ended, use `ovpnlab history DIR --accept ID`."
        )


def history(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that holds results.")],
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Accept this regression or failure; repeatable."),
    ] = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Find what changed over time. Exits 4 while a regression is neither fixed nor accepted.

    Otherwise it exits 1 if the latest night of a series failed, is missing or cannot be read.

    Example: ovpnlab history results/nightly
    """
    from analysis.formats import store
    from analysis.judgements.history import trends as judging
    from analysis.judgements.history.archive import read_archive
    from analysis.views.reports.history import history_report
    from lab.cli import next_steps
    from lab.cli.answer import print_answer

    archive = read_archive(folder)
    if not (archive.results or archive.failing):
        raise InvalidInput(
            "".join(f"{why}.\n" for why in archive.damaged[:5])
            + f"There is no readable result under {folder}. Give the folder of your nightly runs."
        )
    found, trends = judging.judge(archive, folder)
    judging.accept(found, folder, accept or [])
    place = store.claim_for_view(out, "history")
    report = history_report.write_history(place, found, trends, folder)
    print_answer(found, report, json, place, next_steps.after_history(found, folder))
    check_regressions(found)
    check_failing(found)
    if not found.series:
        raise MeasurementFailed(f"No result under {folder} has a figure that can be judged.")
