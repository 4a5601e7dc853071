"""Unpacks Debian's own OpenVPN of a series into the cache, to run beside this machine's."""

import shlex
import shutil
from pathlib import Path

from lab.setup import debian
from lab.setup.cache import cached
from scenarios.cpus import host_arch

_SUITES = {"2.5": "bullseye", "2.6": "trixie", "2.7": "trixie-backports"}
_COMMON = ("libc6", "liblzo2-2", "liblz4-1", "libsystemd0", "libpkcs11-helper1")
_LIBRARIES = {
    "bullseye": (*_COMMON, "libssl1.1"),
    "trixie": (*_COMMON, "libssl3t64", "libcap-ng0", "libnl-genl-3-200"),
}
_UNPACK = 'apt-get download "$1" && dpkg-deb --extract openvpn_*.deb root && rm openvpn_*.deb'


def released(series: str) -> Path:
    """Returns a script that runs this series' OpenVPN with the libraries of its own suite."""
    suite, arch = _SUITES[series], host_arch()
    assert arch
    name, base = f"openvpn-release-{suite}-{arch}", suite.partition("-")[0]

    def make(folder: Path) -> None:
        root = folder / "root"
        then = ["sh", "-ec", _UNPACK, "sh", f"openvpn/{suite}"]
        debian.unpack(root, arch, _LIBRARIES[base], then, base)
        for unused in ("usr/share", "var", *(str(x) for x in root.glob("usr/lib/*/gconv"))):
            shutil.rmtree(root / unused, ignore_errors=True)
        # The cache renames the folder when it is complete, so the script needs the final path.
        final = folder.with_name(name) / "root"
        loaders = (x for x in sorted(root.rglob("ld-*.so*")) if not x.is_symlink())
        loader = final / next(loaders).relative_to(root)
        folders = {str(final / x.parent.relative_to(root)) for x in root.rglob("lib*.so.*")}
        words = [loader, "--library-path", ":".join(sorted(folders)), final / "usr/sbin/openvpn"]
        script = folder / "openvpn"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        script.chmod(0o755)

    return cached("programs", name, make) / "openvpn"
