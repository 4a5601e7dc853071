"""Splits an OpenVPN config into directives, as OpenVPN does.

A config holds keys and passwords, so inline blocks are skipped without being read, and no message
here quotes a line.

The data path's directives are those that affect how the tunnel's data packets are handled.
`shapes.SHAPES` lists them, each with a check of its arguments and a description of valid ones.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scenarios.configs import shapes
from scenarios.configs.names import is_known
from scenarios.errors import InvalidInput

_DOUBLE, _SINGLE = r'"((?:[^"\\]|\\.)*)"', r"'([^']*)'"
# A comment can begin only at the start of a word.
_BARE = r"""((?:[^\s"'#;\\]|\\.?)(?:[^\s\\]|\\.?)*)"""
_WORD = re.compile(rf"\s*(?:{_DOUBLE}|{_SINGLE}|{_BARE})")
_MOST_WORDS = 16
_NUMERIC = {
    *("bcast-buffers", "fragment", "link-mtu", "mssfix", "nice", "rcvbuf", "reneg-bytes"),
    *("reneg-pkts", "reneg-sec", "replay-window", "shaper", "sndbuf", "tcp-queue-limit"),
    *("tun-mtu", "tun-mtu-extra", "tun-mtu-max", "txqueuelen", "udp-mtu", "verb"),
}
# Before 2.7, OpenVPN reads a word or a negative number as 0. It still starts if that happens in one
# of these directives.
_ZERO_IS_DEFAULT = {"mssfix", "rcvbuf", "reneg-pkts", "reneg-sec", "sndbuf", "txqueuelen"}
# If one of these directives is repeated, OpenVPN checks only the last one's algorithm names.
_ONLY_LAST_IS_CHECKED = {"auth", "cipher", "data-ciphers", "ncp-ciphers"}


@dataclass(frozen=True)
class Directive:
    """A directive is one option of a config, with its arguments and where it was found."""

    line: int  # This is 0 for a directive that comes from no file.
    name: str
    arguments: tuple[str, ...] = ()
    # The directive is the argument of a `push` line.
    pushed: bool = False
    # This is the number of its <connection> block, counted from 1. Outside a block it is 0.
    connection: int = 0
    path: Path | None = None
    optional: bool = False  # An OpenVPN that does not know the directive skips it.
    has_stray_text: bool = False  # Text follows the number, as in `mssfix 1300;`.

    @property
    def place(self) -> str:
        return f"{self.path.name}:{self.line}" if self.path else "added"

    @property
    def first(self) -> str:
        """Returns the first argument, or an empty string if there is none."""
        return self.arguments[0] if self.arguments else ""

    @property
    def is_of_data_path(self) -> bool:
        """Returns whether the directive affects how the tunnel's data packets are handled."""
        if self.name == "pull-filter":
            return shapes.is_data_path_filter(self.arguments)
        return self.name in shapes.SHAPES

    @property
    def text_without_push(self) -> str:
        """Returns the directive as text that is safe to show, without `push` around it.

        Only the data path's directives keep their arguments, because others may hold secrets.
        """
        if not self.is_of_data_path:
            return self.name if is_known(self.name) else "(not known)"
        if self.name == "pull-filter":
            return f'pull-filter {self.first} "{self.arguments[1]}"'
        return " ".join([self.name, *self.arguments])

    @property
    def text(self) -> str:
        return f'push "{self.text_without_push}"' if self.pushed else self.text_without_push


def _where(path: Path | None, line: int) -> str:
    return f"{path}:{line}" if path else "An added line"


def split_words(text: str, path: Path | None, line: int) -> list[str]:
    """Splits one line into words, by OpenVPN's rules for quotes, escapes and comments."""
    words, at = list[str](), 0
    while len(words) < _MOST_WORDS and (found := _WORD.match(text, at)):
        quoted, literal, bare = found.groups()
        words.append(
            literal if literal is not None else re.sub(r"\\(.)", r"\1", quoted or bare or "")
        )
        at = found.end()
    if text[at:].lstrip().startswith(('"', "'")) and len(words) < _MOST_WORDS:
        raise InvalidInput(f"{_where(path, line)}: a quotation is not closed. Close it.")
    return words


def directive_of(words: Sequence[str], path: Path | None, line: int) -> Directive:
    """Makes a directive from a line's words. It unwraps `setenv opt` and `push`."""
    name = words[0].removeprefix("--").lower()
    if name == "setenv" and words[2:] and words[1].lower() == "opt":
        return replace(directive_of(words[2:], path, line), optional=True)
    if name == "push" and (inner := split_words(" ".join(words[1:]), path, line)):
        name = inner[0].removeprefix("--").lower()
        return Directive(line, name, tuple(inner[1:]), pushed=True, path=path)
    return Directive(line, name, tuple(words[1:]), path=path)


def split_directives(lines: Sequence[str], path: Path | None) -> Iterator[Directive]:
    """Yields the directives in the lines. An inline block, such as <ca>, yields only its name."""
    block: Directive | None = None
    connections, inside = 0, False
    for line, text in enumerate(map(str.strip, lines), 1):
        if block:
            block = None if text.lower().startswith(f"</{block.name}>") else block
        elif tag := re.match(r"(?:--)?<(/?)([\w-]+)>\s*(?:$|[#;])", text.lower()):
            if tag[2] == "connection":
                inside = not tag[1]
                connections += inside
            elif not tag[1]:
                block = Directive(line, tag[2], path=path)
                yield replace(block, connection=connections if inside else 0)
        elif words := split_words(text, path, line):
            yield replace(directive_of(words, path, line), connection=connections if inside else 0)
    if block or inside:
        place = f"{path}:{block.line}: this block" if block else f"{path}: a <connection> block"
        raise InvalidInput(f"{place} is never closed. Is the file cut short?")


def _argument_error(found: Directive, expected: str) -> InvalidInput:
    where = _where(found.path, found.line)
    return InvalidInput(f"{where}: {found.name} takes {expected}. Correct it.")


def _without_stray_text(found: Directive) -> Directive:
    """Returns the directive with its number as releases before 2.7 read it.

    They read the digits at the start of the argument and drop the rest.
    """
    digits = re.match(r"([0-9]{1,10})[^0-9]", found.first)
    if found.name in _ZERO_IS_DEFAULT and re.fullmatch(r"-[0-9]+|auto|default", found.first):
        return replace(found, arguments=("0", *found.arguments[1:]), has_stray_text=True)
    if not digits or found.name not in _NUMERIC:
        return found
    rest = found.arguments[1:]
    if found.name in ("fragment", "mssfix") and len(rest) == 1:
        rest = tuple(word for word in rest if word.lower() in ("mtu", "fixed"))
    return replace(found, arguments=(digits[1], *rest), has_stray_text=True)


def _normalised(found: Directive) -> Directive:
    """Returns the directive with its arguments in standard spelling, or raises InvalidInput."""
    found = _without_stray_text(found)
    if found.name in shapes.SHAPES:
        if (arguments := shapes.standard_arguments(found.name, found.arguments)) is None:
            raise _argument_error(found, shapes.SHAPES[found.name][1])
        return replace(found, arguments=arguments)
    if found.name in ("remote", "local") and found.arguments[2:]:
        if not shapes.PROTOCOL.fullmatch(protocol := found.arguments[2].lower()):
            raise _argument_error(found, "udp or tcp as its protocol")
        return replace(found, arguments=(*found.arguments[:2], protocol))
    if found.name == "pull-filter":
        if len(found.arguments) != 2 or found.first.lower() not in ("accept", "ignore", "reject"):
            raise _argument_error(found, "accept, ignore or reject, and one text in quotes")
        return replace(found, arguments=(found.first.lower(), found.arguments[1]))
    return found


def _normalised_or_blanked(found: Directive, is_replaced: bool) -> Directive:
    """Normalises the directive, or blanks it out if OpenVPN would ignore its bad arguments.

    A server starts whatever it pushes, and a client skips a push that it cannot parse.
    `is_replaced` says that a later line overrides this one, so its algorithm name is not checked.
    """
    blanked = replace(found, name="", arguments=(), optional=True)
    if found.name == "socket-flags" and not found.arguments:
        return blanked
    try:
        return _normalised(found)
    except InvalidInput:
        if found.pushed or (is_replaced and len(found.arguments) == 1):
            return blanked
        raise


def marked_optional(directives: Sequence[Directive]) -> Iterator[Directive]:
    """Yields the directives, and marks as optional those that OpenVPN need not know.

    An earlier `ignore-unknown-option` or `setenv FORWARD_COMPATIBLE 1` has that effect.
    """
    optional_names, all_optional = set[str](), False
    for found in directives:
        if found.name == "ignore-unknown-option":
            optional_names |= {name.removeprefix("--").lower() for name in found.arguments}
        all_optional |= (found.name, found.arguments) == ("setenv", ("FORWARD_COMPATIBLE", "1"))
        optional = found.optional or all_optional or found.name in optional_names
        yield replace(found, optional=optional)


def checked(directives: Sequence[Directive]) -> tuple[Directive, ...]:
    """Returns the directives with the data path's arguments in their standard spelling.

    Raises InvalidInput for an argument that is not valid.
    """
    last = {found.name: found.line for found in directives if not found.pushed}
    return tuple(
        _normalised_or_blanked(
            found, found.name in _ONLY_LAST_IS_CHECKED and found.line != last.get(found.name)
        )
        for found in marked_optional(directives)
    )
