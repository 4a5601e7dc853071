"""Fetches Debian's sources of OpenVPN, and builds them as Debian would, for the tables of names.

`source_builds.py` builds the sources that a scenario names.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab.controller import local
from lab.setup import debian, packages
from lab.setup.cache import cached, digest
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import host_arch

# These are close to Debian's own options, but leave out the plug-ins.
_CONFIGURE = (
    "--enable-pkcs11",
    "--enable-systemd",
    "--enable-x509-alt-username",
    "--disable-plugin-auth-pam",
    "--disable-plugin-down-root",
    "--disable-unit-tests",
)
# Without these, `configure` wants all of systemd installed and not just its library.
_SYSTEMD = ("libsystemd_CFLAGS=-I.", "libsystemd_LIBS=-lsystemd")
# A cross gcc brings its own libc, and libraries from a newer suite would not link against that.
_SYSROOT_SUITE = "bookworm"
_SYSROOT = (
    "base-files",
    "libc6-dev",
    "libgcc-12-dev",
    "libssl-dev",
    "liblzo2-dev",
    "liblz4-dev",
    "libcap-ng-dev",
    "libnl-genl-3-dev",
    "libsystemd-dev",
    "libpkcs11-helper1-dev",
)


def debian_source(suite: str) -> Path:
    """Returns a folder with the upstream OpenVPN source from a Debian suite or its backports."""

    def make(folder: Path) -> None:
        arch = host_arch()
        assert arch
        fetch = debian.fetching_source(f"openvpn/{suite}")
        debian.unpack(folder / "root", arch, ["base-files"], fetch, suite.partition("-")[0])
        shutil.rmtree(folder / "root")

    return cached("programs", f"openvpn-source-{suite}", make) / "source"


def sysroot(arch: str, more: Sequence[str] = ()) -> Path:
    """Returns a folder with the headers and libraries for cross-compiling OpenVPN to `arch`.
    `more` names further packages for it."""
    wanted = [*_SYSROOT, *more]

    def make(folder: Path) -> None:
        root = folder / "root"
        debian.unpack(root, arch, wanted, suite=_SYSROOT_SUITE)
        for link in [path for path in root.rglob("*.so") if path.is_symlink()]:
            # The linker would follow an absolute link out of the folder.
            if (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))

    return cached("sysroots", f"{arch}-{digest([_SYSROOT_SUITE, *wanted])}", make) / "root"


def _toolchain(compiler: str, arch: str) -> list[str]:
    """Returns the arguments that make `configure` use this compiler for this architecture."""
    if arch == host_arch():
        return [f"CC={compiler}"]
    triplet, root = PLATFORMS[arch].triplet, sysroot(arch)
    if compiler == "gcc":
        packages.ensure(f"gcc-{arch}")
        command = f"{triplet}-gcc"
    else:
        packages.ensure("cross")
        command = f"{compiler} --target={triplet} -fuse-ld=lld"
    return [
        f"--host={triplet}",
        f"CC={command} --sysroot={root}",
        f"PKG_CONFIG_SYSROOT_DIR={root}",
        f"PKG_CONFIG_LIBDIR={root}/usr/lib/{triplet}/pkgconfig",
    ]


def built(source: Path, compiler: str, flags: str, arch: str) -> Path:
    """Returns the path of an OpenVPN that is built from the unpacked release in `source`.
    `compiler` is gcc or clang."""

    def make(folder: Path) -> None:
        packages.ensure("openvpn-source")
        build = shutil.copytree(source, folder / "build")
        variables = [*_toolchain(compiler, arch), f"CFLAGS={flags} -w", *_SYSTEMD]
        configure = ["./configure", *_CONFIGURE, *variables]
        local.require("configure OpenVPN", configure, 600, build)
        for part in ("include", "src/compat", "src/openvpn"):
            command = ["make", f"-j{len(os.sched_getaffinity(0))}", "-C", part]
            local.require("build OpenVPN", command, 1800, build, {"MAKEFLAGS": ""})
        (build / "src/openvpn/openvpn").rename(folder / "openvpn")
        shutil.rmtree(build)

    code = sorted(source.glob("src/openvpn/*.[ch]"))
    inputs_digest = digest([compiler, flags, *_CONFIGURE, *code])
    return cached("programs", f"openvpn-{arch}-{inputs_digest}", make) / "openvpn"
