"""The end of every command: the answer on the terminal, or the saved document alone."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel
from rich.console import Console, RenderableType
from rich.text import Text

from analysis import store


def console(stderr: bool = False) -> Console:
    plain = bool(os.environ.get("NO_COLOR"))
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 100
    system = None if plain else "auto"
    return Console(
        stderr=stderr, highlight=False, markup=False, emoji=False, width=width, color_system=system
    )  # type: ignore[arg-type]


def answer(
    document: BaseModel, shown: RenderableType, as_json: bool, folder: Path | None = None
) -> None:
    screen = console(stderr=as_json)
    screen.print()
    screen.print(shown)
    if folder:
        kinds = (".html", ".json", ".svg", ".csv", ".md", ".xml")
        paths = [path for kind in kinds for path in sorted(folder.glob(f"*{kind}"))]
        screen.print()
        for path in paths:
            screen.print(Text(str(path)), soft_wrap=True)
    if as_json:
        sys.stdout.write(store.to_json(document))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For saving what was measured: a second Ctrl-C must not lose it."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = [signal.signal(number, signal.SIG_IGN) for number in endings]
    try:
        yield
    finally:
        for number, handler in zip(endings, before, strict=True):
            signal.signal(number, handler)
