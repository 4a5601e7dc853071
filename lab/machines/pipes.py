"""Writes to a program's standard input and reads its standard output, with deadlines."""

import os
import select
import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from lab.controller import debug
from lab.controller.local import CONTROLLER


class Pipe(ABC):
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests, self.replies = requests, replies
        os.set_blocking(requests.fileno(), False)

    @abstractmethod
    def error_output(self) -> str:
        """Returns the program's recent error output, which may explain a failed connection."""

    @abstractmethod
    def close(self, seconds: float) -> None:
        """Closes the program's input, and kills the program if it still runs after `seconds`."""

    def write(self, data: memoryview, seconds: float) -> memoryview:
        """Writes as much as fits and returns the rest. Raises TimeoutError if nothing fits."""
        if not select.select([], [self.requests], [], seconds)[1]:
            raise TimeoutError
        return data[os.write(self.requests.fileno(), data) :]

    def read_line(self, deadline: float) -> bytes:
        """Reads one line, or returns b"" at the end of the output or at the deadline.

        It uses no buffer, so that it consumes none of the supervisor's messages that follow.
        """
        line = b""
        while not line.endswith(b"\n") and len(line) < 4096:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self.replies], [], [], left)[0]:
                return b""
            if not (byte := os.read(self.replies.fileno(), 1)):
                return b""
            line += byte
        return line


class LocalPipe(Pipe):
    def __init__(self, command: Sequence[str], own_session: bool = True) -> None:
        """Starts the program on the controller. In a session of its own, Ctrl-C on the terminal
        does not reach it."""
        debug.started(CONTROLLER, command)
        self._name = command[0]
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=own_session,
        )
        assert self._child.stdin and self._child.stdout
        super().__init__(self._child.stdin, self._child.stdout)
        self._stderr_tail = b""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._child.stderr
        with self._child.stderr as stream:
            while data := os.read(stream.fileno(), 4096):
                self._stderr_tail = (self._stderr_tail + data)[-8192:]

    def error_output(self) -> str:
        self._listener.join(0.3)
        return self._stderr_tail.decode(errors="replace")

    def close(self, seconds: float) -> None:
        with suppress(OSError):
            self.requests.close()
        deadline = time.monotonic() + seconds
        while self._child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(PermissionError, subprocess.TimeoutExpired):
                self._child.send_signal(ending)
                self._child.wait(2)
        debug.ended(CONTROLLER, self._name, self._child.returncode)
