"""Implements `ovpnlab report`, which draws stored results again or merges several.

A command's document is the JSON file from which its page is drawn. A draft is an unfinished
document, which a long command saves as it goes. A folder was cut short if its command was killed
before it wrote a result; recovering it makes one from the saved trials. The overview is the report
on all the results that were found.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.options import Json
from scenarios.errors import InvalidInput

if TYPE_CHECKING:
    from analysis.views.model import Report


def report(
    dirs: Annotated[list[Path], typer.Argument(metavar="DIR", help="Folders that hold results.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where to save; by default in one run's own folder, or a new one."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Rebuild or merge reports from stored results. Needs no root.

    If a command was cut short, the report shows the trials that it finished.

    Example: ovpnlab report results/shard-1 results/shard-2 --out results/merged
    """
    from analysis.formats import drafts, store
    from analysis.formats.cautions import caution
    from analysis.formats.collection import walk
    from analysis.formats.matrix_folder import holds_a_matrix
    from analysis.judgements.collection.collecting import collect
    from analysis.judgements.recovery import recover, was_cut_short
    from analysis.views import rebuild
    from analysis.views.reports.collection.collection_page import write_overview
    from analysis.views.reports.collection.collection_report import Overview
    from analysis.views.reports.result.result_report import write_result
    from lab.cli import next_steps
    from lab.cli.answer import print_answer

    dirs = [path.parent if path.suffix == ".json" and path.is_file() else path for path in dirs]
    one_folder = dirs[0] if len(dirs) == 1 else None
    in_place = one_folder and (out is None or out.resolve() == one_folder.resolve())
    damaged: list[str] = []
    if one_folder and was_cut_short(one_folder):
        recovered = recover(one_folder)
        dirs = [one_folder if in_place else store.claim(out, "report")]
        rebuild.save_recovered(dirs[0], recovered)
        damaged += recovered.damaged
    document_path, draw = _find_document(dirs[0]) if one_folder else (None, None)
    is_draft = document_path and document_path.name not in rebuild.PAGES
    # The killed command may have left unfinished results in subfolders too.
    if is_draft and in_place:
        for part in filter(was_cut_short, (part for part, _, _ in walk(dirs[0]))):
            with suppress(store.Damaged):  # `collect` reports the damage below.
                rebuild.save_recovered(part, recovered := recover(part))
                damaged += recovered.damaged
                if not recovered.comparison:  # The draft's page links to this result's page.
                    write_result(part, recovered.summaries[0])
    found = collect(dirs)
    found.damaged += damaged
    if not found.entries and (found.damaged or not document_path):
        raise InvalidInput(
            "".join(f"{why}.\n" for why in found.damaged)
            + f"There is no readable result under {', '.join(map(str, dirs))}. Give a run's folder."
        )
    # The folder of a single command is updated in place, unless --out names another.
    one_run = one_folder and (document_path or holds_a_matrix(dirs[0]))
    if one_run and (out is None or out.resolve() == dirs[0].resolve()):
        folder = dirs[0]
    else:
        folder = store.claim_for_view(out, "report")
    overview = Overview(found)
    if is_draft:
        overview.cautions.insert(0, caution("cut-short"))
    if document_path and found.entries:
        overview.write_csv(folder)  # A comparison's own CSV then replaces this one.
    own_report = None
    try:
        if document_path and draw:
            own_report = draw(document_path, folder)
    except store.Damaged as error:
        if not found.entries:
            raise
        overview.leave_out(str(error))
        document_path = None
    document = (
        overview.write_document(folder) if document_path else write_overview(overview, folder)
    )
    if own_report:
        cut_short = [drafts.CUT_SHORT] if is_draft else []
        errors = [own_report.failure.error] if own_report.failure else []
        said = [*errors, *cut_short, *map(str, overview.left_out()), *own_report.cautions]
        own_report.cautions = list(dict.fromkeys(said))
    shown = own_report or overview.report()
    print_answer(document, shown, json, folder, next_steps.after_report(shown))


def _find_document(folder: Path) -> "tuple[Path | None, Callable[[Path, Path], Report] | None]":
    """Returns the folder's document, or else its draft, and the function that draws it."""
    from analysis.formats.drafts import draft_of
    from analysis.views import rebuild

    if page := rebuild.own_page(folder):
        return page, rebuild.PAGES[page.name]
    drafted = ((draft_of(folder / name), draw) for name, draw in rebuild.PAGES.items())
    return next(((path, draw) for path, draw in drafted if path.exists()), (None, None))
