"""A pipe to a program that the supervisor runs inside the guests' network."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from lab.machines.machine import Machine, Netns
from lab.machines.pipes import Pipe


class SupervisedPipe(Pipe):
    """A pipe to a program that the supervisor starts, so that it can run in a namespace that the
    user cannot enter. `context` returns further text for error messages."""

    def __init__(
        self, machine: Machine, netns: Netns, command: Sequence[str], context: Callable[[], str]
    ) -> None:
        """Connects to the program through two FIFOs. A shell opens them and prints an empty line,
        after which their names can be removed."""
        self._context = context
        with tempfile.TemporaryDirectory(prefix="ovpnlab-") as folder:
            paths = [Path(folder, "requests"), Path(folder, "replies")]
            for path in paths:
                os.mkfifo(path, 0o600)
            # With these flags, opening a FIFO does not wait for the program to open its end.
            requests = os.fdopen(os.open(paths[0], os.O_RDWR), "wb")
            replies = os.fdopen(os.open(paths[1], os.O_RDONLY | os.O_NONBLOCK), "rb")
            script = 'exec <"$1" >"$2"; shift 2; echo; exec "$@"'
            self._process = machine.spawn(["sh", "-c", script, "sh", *paths, *command], netns)
            super().__init__(requests, replies)
            self.read_line(time.monotonic() + 20)
        os.set_blocking(replies.fileno(), True)

    def error_output(self) -> str:
        time.sleep(0.3)
        return f"{self._process.stderr}\n{self._context()}"

    def close(self, seconds: float) -> None:
        with suppress(OSError):
            self.requests.close()
        self._process.__exit__()
