"""Text that came from a user or a program, made safe to show."""

import os
import shlex
from collections.abc import Iterable
from pathlib import PurePath


def printable(text: str) -> str:
    """Without control characters, which a terminal obeys, and XML forbids even when escaped."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'":
        return character
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))


def shell_word(word: PurePath | str) -> str:
    """Returns the word as it can be pasted into a shell, where it is one argument.

    A path is never taken for a flag. A character that cannot be shown is written as an escape.
    """
    text = str(word)
    if isinstance(word, PurePath) and text.startswith("-"):
        text = f"./{text}"
    return shlex.quote(text) if text.isprintable() else f"$'{''.join(map(_escaped, text))}'"


def shell_line(words: Iterable[PurePath | str]) -> str:
    return " ".join(map(shell_word, words))
