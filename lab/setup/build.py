"""Builds the lab's small C programs, on first use, into the cache."""

import os
from dataclasses import dataclass
from pathlib import Path

import tracing
from lab.controller import local
from lab.errors import Unsupported
from lab.setup import debian, packages
from lab.setup.cache import cached, digest
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import host_arch

_LAB = Path(__file__).parents[1]
_FLAGS = ["-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]
_SYSROOT = ("base-files", "libc6-dev", "libgcc-14-dev", "libbpf-dev", "libzstd-dev")


@dataclass(frozen=True)
class Program:
    folder: Path
    linking: tuple[str, ...] = ("-static",)
    may_be_dynamic: bool = False  # It may be linked dynamically if a static library is missing.


PROGRAMS = {
    "supervisor": Program(_LAB / "supervisor"),
    "relay": Program(_LAB / "relay"),
    "lockstep": Program(_LAB / "lockstep"),
    "users": Program(_LAB / "users", ("-static", "-lm")),
    "per-packet": Program(_LAB / "per_packet", ("-ldl",)),
    "sampler": Program(
        Path(tracing.__file__).parent / "capture" / "sampler",
        ("-static", "-lbpf", "-lelf", "-lz", "-lzstd"),
        may_be_dynamic=True,  # Fedora has no static libelf.
    ),
}


def _sysroot(arch: str) -> Path:
    """Returns a folder with the headers and libraries for cross-compiling to `arch`."""

    def make(folder: Path) -> None:
        debian.unpack(folder / "root", arch, _SYSROOT)

    return cached("sysroots", f"{arch}-{digest([debian.SUITE, *_SYSROOT])}", make) / "root"


def _linker_flags(program: Program, compiler: list[str]) -> list[str]:
    """Returns the linker's flags. It drops -static if a static library is missing and the program
    allows that. The program then runs only on machines that have its libraries."""
    if "-static" not in program.linking:
        return list(program.linking)
    archives = ["libc.a", *(f"lib{word[2:]}.a" for word in program.linking if word[:2] == "-l")]
    lacking = [
        name
        for name in archives
        # The compiler prints the bare name of a file that it does not find.
        if local.attempt([*compiler, f"-print-file-name={name}"]).stdout.strip() == name
    ]
    if lacking and not program.may_be_dynamic:
        raise Unsupported(
            f"The lab's programs are linked statically, and this machine has no {lacking[0]}. "
            "Install its static C library: glibc-static on Fedora, libc6-dev on Debian."
        )
    return [word for word in program.linking if not (lacking and word == "-static")]


def built_program(name: str, arch: str) -> Path:
    """Returns the path of one of the PROGRAMS, and builds it first if it is not in the cache.

    For another architecture it cross-compiles with clang. Files named *.bpf.c are compiled first,
    for BPF. A change in the sources or flags gives a new build.
    """
    program, triplet = PROGRAMS[name], PLATFORMS[arch].triplet
    flags = [*_FLAGS, *os.environ.get("OVPNLAB_CFLAGS", "").split()]
    sources = sorted(program.folder.glob("*.c"))

    def make(folder: Path) -> None:
        root, compiler = Path("/"), ["clang" if local.which("clang") else "cc"]
        if arch != host_arch():
            packages.ensure("cross")
            root = _sysroot(arch)
            compiler = ["clang", f"--target={triplet}", f"--sysroot={root}", "-fuse-ld=lld"]
        headers = [f"-idirafter{root}/usr/include/{part}" for part in (triplet, "")]
        for source in sources:
            if source.name.endswith(".bpf.c"):
                command = ["clang", "-target", "bpf", "-nostdlibinc", "-g", *flags, *headers]
                local.require(f"compile {source.name}", [*command, "-c", source], cwd=folder)
        plain = [source for source in sources if not source.name.endswith(".bpf.c")]
        local.require(
            f"build the {name} for {arch}",
            [*compiler, *flags, "-s", *plain, *_linker_flags(program, compiler), "-o", name],
            cwd=folder,
        )

    inputs_digest = digest(
        [*flags, *program.linking, *sources, *sorted(program.folder.glob("*.h"))]
    )
    return cached("programs", f"{name}-{arch}-{inputs_digest}", make) / name
