"""Writes to standard output and error, whoever is or is not reading them."""

from typing import TextIO

from lab.progress import abandon
from scenarios.text import printable


def write(text: str, stream: TextIO) -> None:
    """A reader that has gone, as `head` does, is no failure: all was saved before."""
    try:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        abandon(stream)
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Cannot print the answer: {error.strerror}. It is saved.") from None


def say(text: str, stream: TextIO) -> None:
    """For text that may quote a user's files."""
    write(printable(text), stream)
