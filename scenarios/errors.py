"""The errors with which the lab refuses a user's input."""

import difflib
from collections.abc import Iterable


class InvalidInput(Exception):
    """The user's input is wrong. The message names the cause and the fix."""


class ImpossibleScenario(InvalidInput):
    """Each value is valid, but they do not go together. A matrix skips such a cell."""


class BrokenBuild(InvalidInput):
    """A program that was given as an OpenVPN is there, but does not run as one."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest choice, or an empty string if none is close."""
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[close[0]]}?" if close else ""
