"""Progress, on standard error: one live line on a terminal, plain lines elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from scenarios.text import printable


def abandon(stream: TextIO) -> None:
    """After a failed write. What is left in its buffer would fail again when Python exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _ForgivingConsole(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads the progress any more, which is no reason to lose the measurement."""
        self.quiet = True
        abandon(sys.stderr)


class Progress:
    def __init__(self, quiet: bool = False, prefix: str = "") -> None:
        self._console = _ForgivingConsole(stderr=True, quiet=quiet, highlight=False, soft_wrap=True)
        self._prefix = prefix
        self._animated = (
            sys.stderr.isatty()
            and not (quiet or prefix or os.environ.get("NO_COLOR"))
            and threading.current_thread() is threading.main_thread()
        )
        self._busy = False

    def note(self, text: str) -> None:
        try:
            self._console.print(Text(printable(self._prefix + text)))
        except OSError:
            self._console.on_broken_pipe()

    @contextmanager
    def step(self, text: str, log: bool = True) -> Iterator[None]:
        """Shows `text` while the block runs. Without `log`, only on a terminal."""
        if not self._animated or self._busy:
            if log:
                self.note(text)
            yield
            return
        start = time.monotonic()

        def line() -> Text:
            return Text.assemble(text, (f"  {time.monotonic() - start:.0f} s", "dim"))

        # Drawing takes CPU time from the measurement, so it is rare.
        live = Live(
            console=self._console, get_renderable=line, refresh_per_second=1, transient=True
        )
        self._busy = True
        try:
            with live:
                yield
        finally:
            self._busy = False
