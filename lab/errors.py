"""Defines the expected failures and their exit codes.

Each message says what failed, gives the evidence, and says what to do.
"""

from scenarios.credentials import without_credentials
from scenarios.text import printable

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNSUPPORTED = 3
EXIT_REGRESSION = 4
EXIT_INTERRUPTED = 130

# The exit codes by which a command tells `git bisect run` its verdict on a commit.
BISECT_BAD = 1
BISECT_SKIP = 125
BISECT_ABORT = 128


class LabError(Exception):
    exit_code = EXIT_FAILED


class MeasurementFailed(LabError):
    """A process died or hung, or what ran was not what the scenario asked for."""


class MachineLost(MeasurementFailed):
    """The supervisor no longer answers."""


class Unsupported(LabError):
    """The machine lacks something that the command needs."""

    exit_code = EXIT_UNSUPPORTED


class RegressionFound(LabError):
    exit_code = EXIT_REGRESSION


def quote(text: str, lines: int = 8) -> str:
    """Returns the last lines of a program's output, indented for use in an error message.

    Passwords and terminal control characters are removed.
    """
    kept = [line for line in text.splitlines() if line.strip()][-lines:]
    return "".join("\n    " + printable(without_credentials(line)[:300]) for line in kept)
