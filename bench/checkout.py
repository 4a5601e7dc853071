"""Debian's source of OpenVPN as a scratch git repository, and the lab's own edits to it."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.controller import local
from lab.errors import MeasurementFailed
from lab.setup import openvpn_builds

_IDENTITY = "-c", "user.name=ovpnlab", "-c", "user.email=ovpnlab@example.invalid"


def git(folder: Path, *words: str) -> str:
    return local.require(f"run git {words[0]}", ["git", *_IDENTITY, *words], 120, folder).strip()


def commit(folder: Path, message: str) -> str:
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")


@contextmanager
def checkout(suite: str = "trixie") -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(openvpn_builds.debian_source(suite), Path(name, "openvpn"))
        git(folder, "init", "--quiet")
        commit(folder, "Debian's source")
        yield folder


def insert(folder: Path, file: str, function: str, statement: str, above: str = "") -> None:
    """Makes a statement the first of a function. `above` goes before the file's first function."""
    path = folder / "src/openvpn" / file
    pattern = re.compile(rf"(?ms)^{function}\([^;]*?\n\{{\n")
    text, count = pattern.subn(lambda found: f"{found[0]}    {statement}\n", path.read_text(), 1)
    if not count:
        raise MeasurementFailed(f"OpenVPN's {file} has no function {function} any more.")
    head, include, rest = text.partition('#include "memdbg.h"\n')
    path.write_text(head + include + above + rest)


def plant_steps(folder: Path, steps: int, every: int = 1) -> None:
    """Makes one packet in `every` cost a chain of multiplications, as it is encrypted."""
    loop = f"for (int n = 0; n < {steps}; n++) {{ planted = planted * 3 + 1; }}"
    statement = f"static volatile unsigned planted, seen; if (++seen % {every} == 0) {loop}"
    insert(folder, "forward.c", "encrypt_sign", statement)


def stop_polling(folder: Path) -> None:
    """Makes a packet that waited before `tls_process` began count as no activity of TLS."""
    insert(folder, "ssl.c", "tls_process", "const bool waited = to_link->len;")
    path = folder / "src/openvpn/ssl.c"
    before, start, rest = path.read_text().partition("\ntls_process(")
    body, end, after = rest.partition("\n}\n")
    early, test, late = body.rpartition("if (to_link->len)")
    if not test:
        raise MeasurementFailed("OpenVPN's tls_process has changed, so the fix does not apply.")
    path.write_text(f"{before}{start}{early}if (to_link->len && !waited){late}{end}{after}")
