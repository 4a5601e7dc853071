"""Unpacks Debian's packages into a folder. It runs none of their code, and needs no root."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab.controller import local
from lab.errors import Unsupported
from lab.setup import packages
from lab.setup.platforms import PLATFORMS

SUITE = "trixie"

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_SECONDS = 3600
_LIST = '"$1/etc/apt/sources.list"'


def _more_sources(suite: str) -> str:
    """Returns a shell command that adds the suite's sources and backports to apt's lists. It
    derives them from the first line that mmdebstrap wrote, so its default mirror works too."""
    lines = "h;s/^deb/deb-src/p"
    if suite == SUITE:  # Mirrors drop the backports of older suites.
        lines += f";g;s/ {suite} / {suite}-backports /p;s/^deb/deb-src/p"
    return f"sed -n '1{{{lines}}}' {_LIST} >\"$1/etc/apt/sources.list.d/more.list\""


# Only the upstream tarball is wanted, and apt checks it against Debian's signed index.
_FETCH_SOURCE = r"""
apt-get source --print-uris "$1" | tr -d "'" | grep -E '\.orig\.tar\.(gz|xz) ' | {
    read -r uri _ _ hash
    /usr/lib/apt/apt-helper download-file "$uri" source.tar "$hash"
}
mkdir source
tar -xf source.tar -C source --strip-components=1 --no-same-owner
"""


def fetching_source(package: str) -> local.Command:
    """Returns a command for `unpack`'s `then`, which puts the upstream source in `source/`."""
    return ["sh", "-ec", _FETCH_SOURCE, "sh", package]


@cache
def mirror() -> str | None:
    """Returns the Debian mirror that this machine uses, or None to let mmdebstrap choose."""
    if chosen := os.environ.get("OVPNLAB_DEBIAN_MIRROR", "").strip():
        if not re.fullmatch(r"[a-z+]+:/[^\s\[\]#]+", chosen):
            raise Unsupported(
                "OVPNLAB_DEBIAN_MIRROR should be a mirror's URL, such as http://HOST/debian, with "
                "no space, bracket or #."
            )
        return chosen
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return next(iter(local.attempt(listing).stdout.split()), None)


def unpack(
    root: Path,
    arch: str,
    wanted: Iterable[str],
    then: local.Command = (),
    suite: str = SUITE,
    variant: str = "extract",
) -> None:
    """Unpacks the `wanted` packages and their dependencies into `root`.

    The command `then` runs in the root's parent folder, at a moment when apt-get can still fetch
    from the suite, its backports and its sources.

    `variant` is mmdebstrap's. With "extract", the packages are only unpacked and not installed.
    """
    packages.ensure("debian")
    command = ["mmdebstrap", f"--variant={variant}", f"--arch={PLATFORMS[arch].debian}"]
    command += [f"--include={','.join(wanted)}", "--aptopt=APT::Sandbox::User root"]
    if variant == "extract":
        command += ["--mode=chrootless", "--skip=check/qemu,check/chrootless"]
    if then:
        hook = f"APT_CONFIG=$MMDEBSTRAP_APT_CONFIG {shlex.join(map(str, then))}"
        command += [f"--setup-hook={_more_sources(suite)}", f'--extract-hook=cd "$1/.." && {hook}']
    # The URL of a mirror or a proxy may hold a password, and every user can read a command line.
    source = mirror() and f"deb [signed-by={_KEYRING}] {mirror()} {suite} main\n"
    try:
        with _proxy_settings() as proxies:
            command += [f"--aptopt={proxies}", suite, str(root), *(["-"] if source else [])]
            purpose = f"fetch Debian's packages for {arch}"
            local.require(purpose, command, _SECONDS, cwd=root.parent, stdin=source or "")
    except Unsupported as error:
        raise Unsupported(f"{error}\nOVPNLAB_DEBIAN_MIRROR names another mirror.") from None
    finally:
        if variant == "extract":  # apt never runs in such a tree, so its files can go.
            for folder in ("etc/apt", "var/lib/apt"):
                shutil.rmtree(root / folder, ignore_errors=True)


@contextmanager
def _proxy_settings() -> Iterator[str]:
    """Yields a file with this machine's proxies for apt, which only the user can read."""
    settings = local.attempt(["apt-config", "dump"]).stdout
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(re.findall(r"(?m)^Acquire::\w+::Proxy.*\n", settings))
        file.flush()
        yield file.name
