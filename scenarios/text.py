"""Makes text from a user or a program safe to show, or to paste into a shell."""

import os
import shlex
from collections.abc import Iterable
from pathlib import PurePath


def printable(text: str) -> str:
    """Replaces each character that cannot be shown with a space, and keeps line ends.

    A terminal would obey control characters, and XML forbids them even when they are escaped.
    """
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _escaped(character: str) -> str:
    """Returns the character as it is written inside a shell's $'...' quotes."""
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
