"""The end of every command: the answer on the terminal, or the saved document alone."""

import os
import re
import sys
from pathlib import Path

from pydantic import BaseModel
from rich.console import Console, Group, RenderableType

from analysis.formats import store


def show(shown: RenderableType, stderr: bool = False) -> None:
    stream = sys.stderr if stderr else sys.stdout
    screen = Console(
        file=stream,
        highlight=False,
        markup=False,
        emoji=False,
        width=None if stream.isatty() else 100,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    with screen.capture() as drawn:
        screen.print(shown, crop=False)
    text = "".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    text = re.sub(r"\n{3,}", "\n\n", text)  # around a part that had nothing to show
    stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()


def answer(
    document: BaseModel, shown: RenderableType, as_json: bool, folder: Path | None = None
) -> None:
    show(Group("", shown), stderr=as_json)
    if folder:
        kinds = (".html", ".json", ".svg", ".csv", ".md", ".xml", ".sh")
        paths = [path for kind in kinds for path in sorted(folder.glob(f"*{kind}"))]
        print("", *paths, sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        sys.stdout.write(store.to_json(document))
