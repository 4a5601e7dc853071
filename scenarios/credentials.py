"""Keeps passwords and tokens out of text that the lab shows or stores."""

import re

# A closing quote or a sentence's punctuation is not part of the URL.
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]{,30}://)(?P<rest>\S*[^\s'\"`).,;:])")
_HOST = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?")


def _host_alone(url: re.Match[str]) -> str:
    """Returns the URL with dots in place of its user, password and path."""
    if url["rest"].startswith("/") and url["scheme"].endswith("file://"):
        return url[0]
    before, at, after = url["rest"].rpartition("@")
    host, *path = re.split(r"[/?#]", after, maxsplit=1)
    # With a "/" before the "@", either side may be the secret: a password, or a token in the path.
    if re.search(r"[/?#]", before) or not _HOST.fullmatch(host):
        return f"{url['scheme']}..."
    return f"{url['scheme']}{'...@' if at else ''}{host}{'/...' if any(path) else ''}"


def without_credentials(text: str) -> str:
    """Cuts each URL down to its scheme and host, since any other part can hold a token."""
    return _URL.sub(_host_alone, text)
