"""Builds the lab's small static programs, on first use, into the cache."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

import tracing
from lab import local
from lab.cache import cached, digest

_FLAGS = ["-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]


@dataclass(frozen=True)
class Program:
    folder: Path
    libraries: tuple[str, ...] = ()


PROGRAMS = {
    "supervisor": Program(Path(__file__).with_name("supervisor")),
    "sampler": Program(Path(tracing.__file__).with_name("sampler"), ("bpf", "elf", "z", "zstd")),
}


def static_program(name: str, arch: str) -> Path:
    program = PROGRAMS[name]
    flags = [*_FLAGS, *os.environ.get("OVPNLAB_CFLAGS", "").split()]
    sources = sorted(program.folder.glob("*.c"))

    def make(folder: Path) -> None:
        headers = f"-I/usr/include/{_triplet()}"
        for source in sources:
            if source.name.endswith(".bpf.c"):
                command = ["clang", "-target", "bpf", "-g", *flags, headers, "-c", str(source)]
                local.require(f"compile {source.name}", command, cwd=folder)
        plain = [source for source in sources if not source.name.endswith(".bpf.c")]
        libraries = [f"-l{library}" for library in program.libraries]
        compiler = "clang" if local.which("clang") else "cc"
        local.require(
            f"build the {name} for {arch}",
            [compiler, *flags, "-static", "-s", *plain, *libraries, "-o", name],
            cwd=folder,
        )

    key = digest([*flags, *sources, *sorted(program.folder.glob("*.h"))])
    return cached("programs", f"{name}-{arch}-{key}", make) / name


def _triplet() -> str:
    machine = platform.machine()
    return "arm-linux-gnueabihf" if machine.startswith("arm") else f"{machine}-linux-gnu"
