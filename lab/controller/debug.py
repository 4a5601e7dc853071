"""Implements `--debug`, which logs each program that the lab runs, and its end, to stderr."""

import logging
import shlex
from collections.abc import Iterable

from scenarios.credentials import without_credentials
from scenarios.text import printable

_log = logging.getLogger("ovpnlab")


def enable() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("debug %(relativeCreated)7.0f ms  %(message)s"))
    _log.addHandler(handler)
    _log.setLevel(logging.DEBUG)


def _write_line(text: str) -> None:
    # Secret keys are passed in files, which are never logged. But a URL may hold a password.
    _log.debug("%s", " ".join(printable(without_credentials(text)).split()))


def started(where: str, command: Iterable[object]) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        _write_line(f"{where}: run {shlex.join(map(str, command))}")


def ended(where: str, name: object, code: int | None) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        _write_line(f"{where}: {name} {how_it_ended(code)}")


def how_it_ended(code: int | None) -> str:
    """Returns a phrase that says how a program ended, such as "exited with status 1".

    `code` is negative for a signal, and None if the program is still running.
    """
    if code is None:
        return "hangs"
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
