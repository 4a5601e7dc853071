"""Prints a command's answer: its report and the saved files, or with `--json` its document.

A command's document is the JSON file that it saves; its report is the same for people to read.
"""

import io
import os
import re
import sys
from pathlib import Path

from pydantic import BaseModel
from rich.console import Console, Group, RenderableType
from rich.segment import Segments

from analysis.formats import store
from analysis.views.model import Report
from analysis.views.render import terminal
from lab.cli.output import say, write
from scenarios.text import printable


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
        width=None if stream.isatty() else 100,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    with screen.capture() as drawn:
        segments = screen.render(shown)
        screen.print(Segments(s._replace(text=printable(s.text)) for s in segments), crop=False)
    text = "".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    text = re.sub(r"\n{3,}", "\n\n", text)  # An empty part leaves blank lines behind.
    write(text, stream)


def print_answer(
    document: BaseModel, report: Report, as_json: bool, folder: Path | None = None
) -> None:
    """Prints the report and lists the folder's files. With `as_json` both go to standard error, so
    that standard output holds only the document."""
    show(Group("", terminal.draw(report)), stderr=as_json)
    if folder:
        kinds = (".html", ".json", ".svg", ".csv", ".md", ".txt", ".xml", ".sh")
        paths = [path for kind in kinds for path in sorted(folder.glob(f"*{kind}"))]
        paths = [path for path in paths if not path.name.endswith(".speedscope.json")]
        say("".join(f"{line}\n" for line in ("", *paths)), sys.stderr if as_json else sys.stdout)
    if step := report.next_step:
        say(f"\n{step.purpose}:\n  {step.command}\n", sys.stderr if as_json else sys.stdout)
    if as_json:
        write(store.to_json(document), sys.stdout)
