"""Text that came from a user or a program, made safe to show."""


def printable(text: str) -> str:
    """Without control characters, which a terminal obeys, and XML forbids even when escaped."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
