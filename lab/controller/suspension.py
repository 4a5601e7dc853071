"""Notices that the controller was suspended, as by Ctrl-Z, and keeps that out of deadlines."""

import threading
import time
from functools import cache

_PULSE_SECONDS = 1


class _Pulse:
    """A thread that wakes every second. A longer gap is time in which nothing here ran."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = time.monotonic()
        self.suspended_seconds = 0.0
        self.latest_gap_seconds, self.latest_gap_ended = 0.0, 0.0
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_PULSE_SECONDS)
            self.beat()

    def beat(self) -> float:
        with self._lock:
            now = time.monotonic()
            if (gap := now - self._last) > 2 * _PULSE_SECONDS:
                self.suspended_seconds += gap
                self.latest_gap_seconds, self.latest_gap_ended = gap, now
            self._last = now
            return now - self.suspended_seconds


_pulse = cache(_Pulse)


def awake_seconds() -> float:
    """A monotonic clock that stands still while the controller does."""
    return _pulse().beat()


def just_suspended_seconds(within_seconds: float) -> float:
    """The length of a suspension that ended so lately, or 0."""
    pulse = _pulse()
    pulse.beat()
    lately = time.monotonic() - pulse.latest_gap_ended < within_seconds
    return pulse.latest_gap_seconds if lately else 0
