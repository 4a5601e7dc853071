"""Builds a snapshot of OpenVPN's source in the cache, with symbols.

A program is cached by all that it is made from. All snapshots with the same build rules and
toolchain share one configured tree, in which `make` compiles only the files that differ.
"""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from analysis.formats.source_build import SourceBuild
from lab.controller import local
from lab.controller.local import Command
from lab.controller.progress import Progress
from lab.errors import Unsupported, quote
from lab.setup import openvpn_builds, packages
from lab.setup.cache import cached, digest, working_folder
from lab.setup.platforms import PLATFORMS
from lab.setup.sources import Snapshot
from lab.setup.unprivileged import Builder
from scenarios.builds import CryptoLibraryName
from scenarios.cpus import host_arch
from scenarios.errors import BrokenBuild

_DEFAULT_FLAGS = "-O2"
_CONFIGURE = ("--disable-plugin-auth-pam", "--disable-plugin-down-root", "--disable-unit-tests")
_SECONDS = 1800
_SYNCED = ".synced"  # This file in a tree lists the source files that the lab has put there.
_CONFIGURED = ".configured"
_PROGRAM = "src/openvpn/openvpn"


@dataclass(frozen=True)
class _Library:
    debian_package: str | None = None  # packages.txt has a group with the library's own name.
    variable: str = ""  # `configure` takes the linker's flags from this.
    names: tuple[str, ...] = ()
    shim: Path | None = None  # This header is included before every file.
    has_openssl_headers: bool = False  # It has its own, which must come before OpenSSL's.


_LIBRARIES: dict[CryptoLibraryName, _Library] = {
    "openssl": _Library(),
    "mbedtls": _Library("libmbedtls-dev", "MBEDTLS", ("mbedtls", "mbedx509", "mbedcrypto")),
    "wolfssl": _Library(
        "libwolfssl-dev",
        "WOLFSSL",
        ("wolfssl",),
        Path(__file__).with_name("wolfssl-shim.h"),
        has_openssl_headers=True,
    ),
}


@dataclass(frozen=True)
class Target:
    arch: str
    library: CryptoLibraryName
    # The program runs on another machine, which may lack any crypto library but OpenSSL.
    is_portable: bool


@dataclass(frozen=True)
class Built:
    program: Path
    source: SourceBuild


class _Toolchain:
    """The compiler, its flags and the options for `configure`. It installs what they need.

    CC and CFLAGS choose them, as for any build. Another architecture always gets clang.
    """

    def __init__(self, target: Target, builder: Builder) -> None:
        library, triplet = _LIBRARIES[target.library], PLATFORMS[target.arch].triplet
        is_cross = target.arch != host_arch()
        packages.ensure("openvpn-source", "autotools", "cross" if is_cross else target.library)
        self.flags = " ".join([*os.environ.get("CFLAGS", _DEFAULT_FLAGS).split(), "-g"])
        self.options = [*_CONFIGURE, f"--with-crypto-library={target.library}"]
        compiler, root = "clang" if is_cross else os.environ.get("CC") or "gcc", Path("/")
        self.version = _version_of(compiler)
        self.variables = [f"CC={compiler}"]
        if is_cross:
            root = openvpn_builds.sysroot(target.arch, list(filter(None, [library.debian_package])))
            seen = builder.sees(root)
            self.options.append(f"--host={triplet}")
            self.variables = [
                f"CC=clang --target={triplet} -fuse-ld=lld --sysroot={seen} -Qunused-arguments",
                "LDFLAGS=-Wl,--as-needed",  # The target may lack libraries that nothing calls.
                f"PKG_CONFIG_SYSROOT_DIR={seen}",
                f"PKG_CONFIG_LIBDIR={seen}/usr/lib/{triplet}/pkgconfig",
            ]
        self.shim = library.shim.read_bytes() if library.shim else b""
        if library.variable:
            linked = [f"-l:lib{n}.a" if target.is_portable else f"-l{n}" for n in library.names]
            self.variables.append(f"{library.variable}_LIBS={' '.join(linked)} -lm")
        if library.has_openssl_headers:
            include = (builder.sees(root) if is_cross else root) / "usr/include" / target.library
            self.variables.append(f"{library.variable}_CFLAGS=-I{include}")
        # An upgrade of a library changes these headers, and so must give a new build.
        patterns = f"{target.library}/*v*.h", "features.h", "lz4.h", "lzo/lzoconf.h"
        headers = sorted(path for each in patterns for path in root.glob(f"usr/include/{each}"))
        linked_in = library.names if library.variable and target.is_portable else ()
        archives = sorted(
            path for n in linked_in for path in root.glob(f"usr/lib/{triplet}/lib{n}.a")
        )
        self.digest = digest(
            [
                self.version,
                self.flags,
                *self.options,
                *self.variables,
                self.shim,
                *headers,
                *archives,
            ]
        )


def _version_of(compiler: str) -> str:
    try:
        said = local.attempt([*shlex.split(compiler), "--version"])
    except ValueError:
        said = local.Completed(1, "", "Its quotes do not match.")
    if said.code or not said.stdout:
        raise Unsupported(f"The compiler {compiler} does not run:{quote(said.stderr)}\nCheck CC.")
    return said.stdout.splitlines()[0]


def _compiler_errors(output: str) -> str:
    """Quotes the output from its first error on. Warnings and make's own lines come before it."""
    lines = [line for line in output.splitlines() if not line.startswith("make")]
    first = next(
        (n for n, line in enumerate(lines) if re.search(r"error|undefined ref", line)), None
    )
    return quote(output, 12) if first is None else quote("\n".join(lines[first : first + 12]), 12)


def _sync(tree: Path, files: dict[str, bytes], builder: Builder) -> None:
    """Makes the tree hold these files. One that is unchanged keeps its time, so make skips it."""
    listing = tree / _SYNCED
    for name in os.fsdecode(listing.read_bytes()).split("\0") if listing.exists() else ():
        if name not in files:
            (tree / name).unlink(missing_ok=True)
    listing.write_bytes(os.fsencode("\0".join(files)))
    for name, data in files.items():
        if not (path := tree / name).is_file() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            for each in (path, *(tree / folder for folder in Path(name).parents)):
                builder.give(each)


def _build_in(tree: Path, name: str, toolchain: _Toolchain, builder: Builder) -> None:
    """Configures the tree if it is new, and compiles OpenVPN there. `name` is for messages."""

    def run(step: str, command: Command) -> None:
        # With a fixed date, the same source always gives the same program.
        done = builder.attempt(command, _SECONDS, tree, {"SOURCE_DATE_EPOCH": "0"})
        if done.code in (local.TIMED_OUT, 127) or re.match(
            r"(unshare|mount|setpriv):", done.stderr
        ):
            raise Unsupported(
                f"Could not {step} {name} as a user other than root:{quote(done.stderr)}"
            )
        if done.code:
            raise BrokenBuild(
                f"Could not {step} {name}:{_compiler_errors(done.stderr or done.stdout)}"
            )

    if not (tree / _CONFIGURED).exists():
        seen = builder.sees(tree)
        flags = [f"CFLAGS={toolchain.flags} -fdebug-prefix-map={seen}=."]
        run("prepare", ["autoreconf", "--force", "--install"])
        run("configure", ["./configure", *toolchain.options, *toolchain.variables, *flags])
        (tree / _CONFIGURED).touch()
    shim = ["CPPFLAGS=-include $(top_srcdir)/shim.h"] if toolchain.shim else []
    for part in ("include", "src/compat", "src/openvpn"):
        run("compile", ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-C", part, *shim])


def built(snapshot: Snapshot, name: str, target: Target, progress: Progress) -> Built:
    """Returns the program for a snapshot. Raises BrokenBuild if its source does not compile."""
    builder = Builder()
    toolchain = _Toolchain(target, builder)

    def make(folder: Path) -> None:
        tree_name = digest([snapshot.rules_digest, toolchain.digest, str(builder.uid)])
        with (
            working_folder("trees", tree_name) as tree,
            progress.step(f"Building {name} for {target.arch} with {target.library}"),
        ):
            _sync(tree, {**snapshot.files, "shim.h": toolchain.shim}, builder)
            _build_in(tree, name, toolchain, builder)
            shutil.copy(tree / _PROGRAM, folder / "openvpn")

    entry = f"openvpn-{target.arch}-{digest([snapshot.digest, toolchain.digest])}"
    source = SourceBuild(
        commit=snapshot.commit,
        edited=snapshot.edited,
        digest=snapshot.digest,
        compiler=toolchain.version,
        flags=toolchain.flags,
        configure=toolchain.options,
    )
    return Built(cached("programs", entry, make) / "openvpn", source)
