"""Implements the controller's side of the pipe to a supervisor.

lab/supervisor/message.h defines the message format. A remote machine may send anything, so every
length is bounded and every wait has a deadline.
"""

import itertools
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from lab.controller import debug
from lab.controller.suspension import awake_seconds, just_suspended_seconds
from lab.errors import MachineLost, quote
from lab.machines.pipes import Pipe

MAX_BODY_BYTES = 256 << 20
# A supervisor that gets no message for this long ends all the processes that it started.
SILENCE_LIMIT_SECONDS = 20

_MAX_OUTPUT_BYTES = 128 << 20
_HEARTBEAT_SECONDS = 2

# All machines share one condition variable, so that one wait can watch processes on several.
_message_arrived = threading.Condition()


def wait_until(happened: Callable[[], object], seconds: float) -> bool:
    """Waits until `happened()` is true, and returns False if the time runs out first.

    It calls `happened` again whenever any machine sends a message.
    """
    deadline = awake_seconds() + seconds
    with _message_arrived:
        while not _message_arrived.wait_for(happened, max(deadline - awake_seconds(), 0)):
            if awake_seconds() >= deadline:
                return False
    return True


def poll_until(happened: Callable[[], object], seconds: float, every_seconds: float) -> bool:
    """Calls `happened` at intervals until it is true. Returns False if the time runs out first.

    Use it instead of `wait_until` when only a request to a machine can reveal the change.
    """
    deadline = awake_seconds() + seconds
    while not happened():
        if awake_seconds() >= deadline:
            return False
        time.sleep(every_seconds)
    return True


class Refused(Exception):
    """A system call of the supervisor failed. The message is the text from strerror."""


@dataclass
class Output:
    """Collects the output and the exit code of one process as they arrive."""

    name: str
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    code: int | None = None  # None while it runs, and negative if a signal killed it
    abandoned: bool = False  # if set, the channel discards this object when the process ends

    def take_stdout(self) -> bytes:
        """Returns the output collected so far, and empties the buffer."""
        with _message_arrived:
            data = bytes(self.stdout)
            self.stdout.clear()
        return data


class Channel:
    """Sends requests to one supervisor, and receives its replies and its processes' output."""

    def __init__(self, name: str, pipe: Pipe) -> None:
        self.name = name
        self.lost: str | None = None  # the error message, once the connection has failed
        self.outputs: dict[str, Output] = {}
        self._pipe = pipe
        self._ids = itertools.count()
        self._replies: dict[str, tuple[bytes, bytes]] = {}
        self._sending = threading.Lock()
        self._closing = threading.Event()
        threading.Thread(target=self._receive, args=[pipe.replies], daemon=True).start()

    def await_hello(self, seconds: float, heartbeat: bool = True) -> int:
        """Waits for the supervisor's greeting, and returns its PID in its own PID namespace."""
        pid = self.number(self._await_reply("hello", seconds))
        if heartbeat:
            threading.Thread(target=self._send_heartbeats, daemon=True).start()
        return pid

    def new_id(self) -> str:
        return str(next(self._ids))

    def request(
        self, verb: str, *fields: object, seconds: float, message_id: str | None = None
    ) -> bytes:
        """Sends a request and returns the body of the reply. Raises Refused if it failed."""
        message_id = message_id or self.new_id()
        self.send(verb, message_id, *fields, seconds=seconds)
        return self._await_reply(message_id, seconds)

    def number(self, body: bytes) -> int:
        """Parses a reply as an integer. A malformed one ends the use of this channel."""
        if not body.removeprefix(b"-").isdigit() or len(body) > 20:
            raise self._mark_lost("its supervisor sent a malformed number")
        return int(body)

    def _await_reply(self, message_id: str, seconds: float) -> bytes:
        """Waits for the reply with this ID, and returns its body. Raises Refused for an error
        reply, and MachineLost if none comes."""
        if not wait_until(lambda: message_id in self._replies or self.lost, seconds):
            raise self._mark_lost(f"it gave no answer for {seconds:g} s")
        if message_id not in self._replies:
            raise MachineLost(self.lost)
        kind, body = self._replies.pop(message_id)
        if kind != b"ok":
            raise Refused(quote(body.decode(errors="replace"), 1).strip())
        return body

    def send(self, *fields: object, seconds: float = SILENCE_LIMIT_SECONDS) -> None:
        """Sends one message: the number of fields, and then each with its length. If it cannot be
        sent whole, the connection counts as lost, since the supervisor would misread what
        follows."""
        parts = [f if isinstance(f, bytes) else os.fsencode(str(f)) for f in fields]
        message = struct.pack("<I", len(parts)) + b"".join(
            struct.pack("<I", len(part)) + part for part in parts
        )
        rest = memoryview(message)
        with self._sending:
            if self.lost:
                raise MachineLost(self.lost)
            try:
                while rest:
                    rest = self._pipe.write(rest, seconds)
            except TimeoutError:
                raise self._mark_lost(f"it took nothing for {seconds:g} s") from None
            except (OSError, ValueError):
                raise self._mark_lost("the connection closed") from None
            except KeyboardInterrupt:
                if 0 < len(rest) < len(message):
                    self._mark_lost("a message to it was interrupted")
                raise

    def _mark_lost(self, why: str) -> MachineLost:
        """Marks the connection as lost, wakes all waiting threads, and returns the error.

        If the controller has just been suspended for about as long as a supervisor waits, that is
        given as the cause.
        """
        suspended = just_suspended_seconds(within_seconds=SILENCE_LIMIT_SECONDS)
        if suspended >= SILENCE_LIMIT_SECONDS - _HEARTBEAT_SECONDS:
            why = (
                f"ovpnlab was suspended for {suspended:.0f} s, as by Ctrl-Z. After "
                f"{SILENCE_LIMIT_SECONDS} s without a word from it, a machine ends all that it "
                "runs for the lab. Run the command again"
            )
        said = "" if self.lost or self._closing.is_set() else quote(self._pipe.error_output(), 12)
        with _message_arrived:
            self.lost = self.lost or f"Lost {self.name}: {why}.{said}"
            _message_arrived.notify_all()
        return MachineLost(self.lost)

    def _send_heartbeats(self) -> None:
        with suppress(MachineLost):
            while not self._closing.wait(_HEARTBEAT_SECONDS):
                self.send("beat", "")

    def _receive(self, stream: IO[bytes]) -> None:
        """Reads messages, in a thread of its own, until the pipe closes or one is malformed.

        Each message has three fields: its kind, an ID and a body.
        """

        def take(limit: int) -> bytes:
            (length,) = struct.unpack("<I", stream.read(4))
            if length > limit or len(data := stream.read(length)) < length:
                raise ValueError
            return data

        with stream:
            try:
                while (count := stream.read(4)) == struct.pack("<I", 3):
                    self._deliver(take(8), take(24).decode(), take(MAX_BODY_BYTES))
                garbled = bool(count)
            except (ValueError, struct.error):
                garbled = True
        self._mark_lost("it sent what no supervisor would" if garbled else "the connection closed")

    def _deliver(self, kind: bytes, message_id: str, body: bytes) -> None:
        """Stores a reply for its waiting request, or adds to the output of a process.

        Too many replies that nobody waits for raise ValueError. Output beyond the limit is dropped.
        """
        with _message_arrived:
            if kind in (b"ok", b"error"):
                if len(self._replies) > 64:
                    raise ValueError
                self._replies[message_id] = kind, body
            elif output := self.outputs.get(message_id):
                if kind == b"exit":
                    output.code = int(body)
                    debug.ended(self.name, output.name, output.code)
                    if output.abandoned:
                        del self.outputs[message_id]
                elif len(kept := output.stdout if kind == b"stdout" else output.stderr) < (
                    _MAX_OUTPUT_BYTES
                ):
                    kept += body
            _message_arrived.notify_all()

    def close(self) -> None:
        """Closes the pipe, which makes the supervisor exit and the kernel clean up after it."""
        self._closing.set()
        with self._sending:
            self._pipe.close(1 if self.lost else 10)
