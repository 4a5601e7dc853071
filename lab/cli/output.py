"""Writes to standard output and standard error, and copes with a closed pipe."""

from typing import TextIO

from lab.controller.progress import abandon
from scenarios.text import printable


def write(text: str, stream: TextIO) -> None:
    """Writes the text at once. A closed pipe, as after `| head`, is no error, because the results
    were saved before."""
    try:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        # Further output goes to /dev/null, so that Python's exit does not fail on it again.
        abandon(stream)
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Cannot print the answer: {error.strerror}. It is saved.") from None


def say(text: str, stream: TextIO) -> None:
    """Writes text that may quote a user's files, without its control characters."""
    write(printable(text), stream)
