"""Shows progress on standard error: one updating line on a terminal, and plain lines elsewhere."""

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
    """Redirects a stream to /dev/null after a write to it has failed.

    Otherwise, flushing what is left in its buffer would fail again when Python exits.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _PipeTolerantConsole(Console):
    def on_broken_pipe(self) -> None:
        """Stops printing instead of exiting, so that a closed pipe loses no measurement."""
        self.quiet = True
        abandon(sys.stderr)


class Progress:
    def __init__(self, quiet: bool = False, prefix: str = "") -> None:
        """`prefix` begins every note, to tell parallel runs apart. The updating line is shown only
        by the main thread, on a terminal, and without a prefix."""
        self._console = _PipeTolerantConsole(
            stderr=True, quiet=quiet, highlight=False, soft_wrap=True
        )
        self._prefix = prefix
        self._animated = (
            sys.stderr.isatty()
            and not (quiet or prefix or os.environ.get("NO_COLOR"))
            and threading.current_thread() is threading.main_thread()
        )
        self._is_showing_step = False

    def note(self, text: str) -> None:
        try:
            self._console.print(Text(printable(self._prefix + text)))
        except OSError:
            self._console.on_broken_pipe()

    @contextmanager
    def step(self, text: str, log: bool = True) -> Iterator[None]:
        """Shows `text` while the block runs, with the elapsed time on a terminal.

        Where no updating line can be shown, it prints `text` once, unless `log` is False.
        """
        if not self._animated or self._is_showing_step:
            if log:
                self.note(text)
            yield
            return
        start = time.monotonic()

        def line() -> Text:
            return Text.assemble(text, (f"  {time.monotonic() - start:.0f} s", "dim"))

        # Drawing takes CPU time from the measurement, so it happens only once a second.
        live = Live(
            console=self._console, get_renderable=line, refresh_per_second=1, transient=True
        )
        self._is_showing_step = True
        try:
            with live:
                yield
        finally:
            self._is_showing_step = False
