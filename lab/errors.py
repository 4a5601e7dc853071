"""Expected failures. Each message says what failed, the evidence, and what to do."""

from scenarios.credentials import without_credentials
from scenarios.text import printable

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNSUPPORTED = 3
EXIT_REGRESSION = 4
EXIT_INTERRUPTED = 130

# What `git bisect run` takes them to mean.
BISECT_BAD = 1
BISECT_SKIP = 125
BISECT_ABORT = 128


class LabError(Exception):
    exit_code = EXIT_FAILED


class MeasurementFailed(LabError):
    """Something died, hung, or was not what was asked for."""


class MachineLost(MeasurementFailed):
    """The supervisor no longer answers."""


class Unsupported(LabError):
    """This machine cannot do that."""

    exit_code = EXIT_UNSUPPORTED


class RegressionFound(LabError):
    exit_code = EXIT_REGRESSION


def quote(text: str, lines: int = 8) -> str:
    """The end of a program's output, indented, with no password and nothing that a terminal
    would obey."""
    kept = [line for line in text.splitlines() if line.strip()][-lines:]
    return "".join("\n    " + printable(without_credentials(line)[:300]) for line in kept)
