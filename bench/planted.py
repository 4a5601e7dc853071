"""An OpenVPN with a known cost planted in it."""

import shlex
from pathlib import Path
from typing import Any

from lab.controller import local

FUNCTION = "planted_cost"
SOURCE = Path(__file__).with_suffix(".c")

_COMPILE = ["clang", "-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-shared", "-fPIC"]


def compile_command(cost_ns: int | str, after_seconds: float, library: Path | str) -> list[str]:
    settings = [f"-DCOST_NS={cost_ns}", f"-DAFTER_NS={round(after_seconds * 1e9)}ll"]
    return [*_COMPILE, *settings, str(SOURCE), "-o", str(library)]


def wrapper(folder: Path, library: Path) -> Path:
    """A script that runs this machine's OpenVPN with the library preloaded."""
    script = folder / f"openvpn-{library.stem}"
    script.write_text(f'#!/bin/sh\nLD_PRELOAD={shlex.quote(str(library))} exec openvpn "$@"\n')
    script.chmod(0o755)
    return script


def openvpn_with(folder: Path, cost_ns: int, after_seconds: float = 0) -> Path:
    library = folder / f"planted-{cost_ns}.so"
    local.require("build the planted cost", compile_command(cost_ns, after_seconds, library))
    return wrapper(folder, library)


def preloading(folder: Path, name: str, source: str, *settings: str) -> Path:
    """A script, called after `name`, that runs OpenVPN with one of this folder's C files."""
    library = folder / f"{name}.so"
    command = [
        *_COMPILE,
        "-Wno-unused-function",
        *settings,
        SOURCE.with_name(source),
        "-o",
        library,
    ]
    local.require(f"build {source}", [*map(str, command)])
    return wrapper(folder, library)


def doing(folder: Path, name: str, work: str, every: int = 1, smallest_bytes: int = 1000) -> Path:
    """An OpenVPN that runs the C statement `work` at each end, for one large packet in `every`."""
    settings = f"-DWORK={work}", f"-DEVERY={every}", f"-DSMALLEST_BYTES={smallest_bytes}"
    return preloading(folder, name, "planted_work.c", *settings)


def cost_per_packet(end: Any) -> float:
    """What a result's end found of it; 0 if that is too little to be listed."""
    costs = {each["name"]: each["total_per_packet"] for each in end["profile"]["functions"]}
    return float(costs.get(FUNCTION, 0))
