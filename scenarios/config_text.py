"""Splits an OpenVPN config into directives, as OpenVPN does. It also reads the forms in which
OpenWrt and NetworkManager keep theirs.

A config holds keys and passwords, so inline blocks are passed over unread, and no message here
quotes a line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from scenarios.errors import InvalidInput
from scenarios.user_files import read_text

_DOUBLE, _SINGLE = r'"((?:[^"\\]|\\.)*)"', r"'([^']*)'"
_BARE = r"""((?:[^\s"'#;\\]|\\.?)(?:[^\s\\]|\\.?)*)"""  # a comment starts only where a word would
_WORD = re.compile(rf"\s*(?:{_DOUBLE}|{_SINGLE}|{_BARE})")
_MOST_WORDS = 16

# NetworkManager's names, where they differ from OpenVPN's.
_NETWORK_MANAGER = {
    "connection-type=static-key": "secret",
    "connection-type=tls": "client",
    "connection-type=password": "client",
    "connection-type=password-tls": "client",
    "proto-tcp=yes": "proto tcp",
    "mssfix=yes": "mssfix",
    "mssfix=no": "",
    "comp-lzo=no-by-default": "comp-lzo no",
    "comp-lzo=no": "",
    "compress=yes": "compress",
    "compress=no": "",
    "tunnel-mtu": "tun-mtu",
    "fragment-size": "fragment",
    "reneg-seconds": "reneg-sec",
}
_UCI_SWITCHES = ("client", "fast-io", "tls-client", "tls-server", "tcp-nodelay", "mlock", "passtos")


@dataclass(frozen=True)
class Directive:
    line: int
    name: str
    arguments: tuple[str, ...] = ()
    pushed: bool = False
    connection: int = 0  # which <connection> block it stands in, from 1


def _words(text: str, path: Path, line: int) -> list[str]:
    words, at = list[str](), 0
    while len(words) < _MOST_WORDS and (found := _WORD.match(text, at)):
        quoted, literal, bare = found.groups()
        words.append(
            literal if literal is not None else re.sub(r"\\(.)", r"\1", quoted or bare or "")
        )
        at = found.end()
    if text[at:].lstrip().startswith(('"', "'")) and len(words) < _MOST_WORDS:
        raise InvalidInput(f"{path}:{line}: a quotation is not closed. Close it.")
    return words


def _directive(words: list[str], path: Path, line: int) -> Directive:
    name = words[0].removeprefix("--").lower()
    if name == "setenv" and words[1:2] == ["opt"] and words[2:]:
        return _directive(words[2:], path, line)
    if name == "push" and (inner := _words(" ".join(words[1:]), path, line)):
        return Directive(line, inner[0].removeprefix("--").lower(), tuple(inner[1:]), pushed=True)
    return Directive(line, name, tuple(words[1:]))


def _plain(lines: list[str], path: Path) -> Iterator[Directive]:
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
                yield (block := Directive(line, tag[2]))
        elif words := _words(text, path, line):
            yield replace(_directive(words, path, line), connection=connections * inside)
    if block or inside:
        place = f"{path}:{block.line}: this block" if block else f"{path}: a <connection> block"
        raise InvalidInput(f"{place} is never closed. Is the file cut short?")


def _openwrt(lines: list[str], path: Path) -> Iterator[Directive]:
    sections: list[list[Directive]] = [[]]
    for line, text in enumerate(lines, 1):
        kind, name, *values = [*_words(text, path, line), "", ""]
        name = name.replace("_", "-")
        if kind == "config":
            sections.append([])
        elif kind in ("option", "list") and not (name in _UCI_SWITCHES and values[:1] == ["0"]):
            words = [] if name in _UCI_SWITCHES else _words(" ".join(values), path, line)
            sections[-1].append(_directive([name, *words], path, line))
    on = [s for s in sections if any((d.name, d.arguments) == ("enabled", ("1",)) for d in s)]
    if len(chosen := on or list(filter(None, sections))) != 1:
        raise InvalidInput(
            f"{path} has {len(chosen)} OpenVPN instances to choose from. Enable one."
        )
    ciphers = [d for d in chosen[0] if d.name in ("data-ciphers", "ncp-ciphers")]
    yield from (d for d in chosen[0] if d.name != "enabled" and d not in ciphers)
    if ciphers:  # a list there, one item to a line
        yield replace(ciphers[0], arguments=(":".join(a for d in ciphers for a in d.arguments),))


def _network_manager(lines: list[str], path: Path) -> Iterator[Directive]:
    section = ""
    for line, text in enumerate(map(str.strip, lines), 1):
        key, equals, value = map(str.strip, text.partition("="))
        if text.startswith("["):
            section = text
        elif section == "[vpn]" and equals and not key.startswith(("#", "service-type")):
            said = _NETWORK_MANAGER.get(
                f"{key}={value}", f"{_NETWORK_MANAGER.get(key, key)} {value}"
            )
            if words := said.split():
                yield _directive(words, path, line)


def read_directives(path: Path) -> list[Directive]:
    text = read_text(path)
    reader = _plain
    if re.search(r"(?m)^[ \t]*config[ \t]+['\"]?openvpn['\"]?(\s|$)", text):
        reader = _openwrt
    elif re.search(r"(?m)^[ \t]*service-type[ \t]*=.*openvpn", text):
        reader = _network_manager
    return list(reader(text.split("\n"), path))
