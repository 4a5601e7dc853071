"""Detects that the controller was suspended, as by Ctrl-Z, so that deadlines can skip that time."""

import threading
import time
from functools import cache

_WAKE_INTERVAL_SECONDS = 1


class _SuspensionDetector:
    """Runs a thread that wakes every second. A gap of over 2 s counts as a suspension."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = time.monotonic()
        self.suspended_seconds = 0.0
        self.latest_gap_seconds, self.latest_gap_ended = 0.0, 0.0
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_WAKE_INTERVAL_SECONDS)
            self.update()

    def update(self) -> float:
        """Records any suspension since the last call, and returns the time without suspensions."""
        with self._lock:
            now = time.monotonic()
            if (gap := now - self._last) > 2 * _WAKE_INTERVAL_SECONDS:
                self.suspended_seconds += gap
                self.latest_gap_seconds, self.latest_gap_ended = gap, now
            self._last = now
            return now - self.suspended_seconds


_detector = cache(_SuspensionDetector)


def awake_seconds() -> float:
    """Returns the time on a monotonic clock that stops while the controller is suspended."""
    return _detector().update()


def just_suspended_seconds(within_seconds: float) -> float:
    """Returns the length of a suspension that ended in the last `within_seconds`, or else 0."""
    detector = _detector()
    detector.update()
    is_recent = time.monotonic() - detector.latest_gap_ended < within_seconds
    return detector.latest_gap_seconds if is_recent else 0
