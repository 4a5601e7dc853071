"""Removes control characters from text that comes from a measured machine."""


def printable(text: str, replacement: str = "") -> str:
    """Returns the text with `replacement` in place of each character that cannot be printed."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else replacement for character in text)
