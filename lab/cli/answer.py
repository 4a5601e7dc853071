"""Prints a command's answer: its report and the saved files, or with `--json` its document.

A command's document is the JSON file that it saves; its report is the same for people to read.
"""

import io
import os
import re
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel
from rich.console import Console, Group, RenderableType
from rich.segment import Segments

from analysis.formats import store
from analysis.views.model import Report
from analysis.views.render import files, terminal
from analysis.wording import listed
from lab.cli.output import say, write
from scenarios.text import printable

if TYPE_CHECKING:
    from lab.cli.next_steps import NextStep

_WIDTH = 100  # in a pipe


def show(shown: RenderableType, stderr: bool = False) -> None:
    """Prints text or tables from Rich, without control characters or trailing spaces.

    Rich draws into a buffer first, so that the text can be cleaned before it is written.
    """
    stream = sys.stderr if stderr else sys.stdout
    screen = Console(
        file=io.StringIO(),
        force_terminal=stream.isatty(),
        highlight=False,
        markup=False,
        emoji=False,
        width=None if stream.isatty() else _WIDTH,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    with screen.capture() as drawn:
        segments = screen.render(shown)
        screen.print(Segments(s._replace(text=printable(s.text)) for s in segments), crop=False)
    text = "".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    text = re.sub(r"\n{3,}", "\n\n", text)  # An empty part leaves blank lines behind.
    write(text, stream)


def _saved_files(folder: Path) -> str:
    """Gives the path of the main file, and names the others that a person would open."""
    kinds = (".html", ".md", ".json", ".patch", ".svg", ".csv", ".txt", ".xml", ".sh")
    paths = [path for kind in kinds for path in sorted(folder.glob(f"*{kind}"))]
    paths.sort(key=lambda path: path.name not in (files.PAGE, files.MARKDOWN))
    if not (paths := [path for path in paths if not path.name.endswith(".speedscope.json")]):
        return ""
    others = f"Beside it are {listed([path.name for path in paths[1:]])}." if paths[1:] else ""
    others = textwrap.fill(others, _WIDTH, break_on_hyphens=False)
    return f"\nThe whole report is {paths[0]}\n{others}\n"


def print_answer(
    document: BaseModel,
    report: Report,
    as_json: bool,
    folder: Path | None = None,
    next_step: "NextStep | None" = None,
) -> None:
    """Prints the report, where its files are, and the next command. With `as_json` those go to
    standard error, so that standard output holds only the document."""
    stream = sys.stderr if as_json else sys.stdout
    show(Group("", terminal.draw(report)), stderr=as_json)
    if folder:
        say(_saved_files(folder), stream)
    if next_step:
        say(f"\n{next_step.purpose}:\n  {next_step.command}\n", stream)
    if as_json:
        write(store.to_json(document), sys.stdout)
