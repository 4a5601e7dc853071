"""Text that came from a user or a program, made safe to show."""

import shlex
from pathlib import PurePath


def printable(text: str) -> str:
    """Without control characters, which a terminal obeys, and XML forbids even when escaped."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def shell_word(path: PurePath) -> str:
    """A path as it can be pasted into a shell, where it is one argument and no flag."""
    text = str(path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)
