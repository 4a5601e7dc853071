"""How many frames of a stripped OpenVPN get a name, and is any of those names wrong?"""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench.figure import Figure
from bench.rig import PROGRAM
from lab.controller import local
from lab.setup import openvpn_builds, packages
from lab.setup.name_tables import SUITES
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import host_arch
from tracing import stacks
from tracing.functions import is_named
from tracing.machine_code.architecture import ARCHITECTURES
from tracing.machine_code.elf import Elf
from tracing.stacks import source_name
from tracing.unwinding.binary import Binary

_HARDENED = "-O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2"
# The tables come from gcc without optimisation, on x86_64. Series, compiler and architecture:
_HELD_OUT = (
    ("2.5", "clang", "x86_64"),
    ("2.6", "clang", "x86_64"),
    ("2.7", "clang", "x86_64"),
    ("2.6", "gcc", "x86_64"),
    ("2.7", "gcc", "aarch64"),
    ("2.6", "clang", "aarch64"),
    ("2.6", "gcc", "armv7"),
    ("2.6", "clang", "armv7"),
)
# Debian has one release of each series. This names the unpacked sources of others, as in PATH.
_OTHER_RELEASES = "OVPNLAB_OPENVPN_SOURCES"
_SCENARIOS = (
    "--mode p2p --proto udp",
    "--mode server --proto udp --cipher CHACHA20-POLY1305",
    "--mode server --proto tcp --cipher AES-256-CBC",
)
_LEAST_SHARES = {"x86_64": 0.95, "aarch64": 0.90, "armv7": 0.90}

# How often each function of each file was a frame of a sample.
Frames = Counter[tuple[str, str]]


def _sampled_frames(*words: str) -> Frames:
    frames = Frames()
    for scenario in _SCENARIOS:
        with tempfile.TemporaryDirectory() as out:
            flags = [*scenario.split(), *words, "--duration", "2", "--repeats", "1"]
            local.require(f"run {scenario}", [PROGRAM, "run", *flags, "--out", out], 3600)
            for role in ("client", "server"):
                folded = stacks.from_folded((Path(out) / f"{role}.folded").read_text())
                for (_, stack), count in folded.items():
                    for frame in stack:
                        frames[stacks.split_frame(frame)] += count
    return frames


def _functions_of(frames: Frames, *files: str) -> Counter[str]:
    functions: Counter[str] = Counter()
    for (function, file), count in frames.items():
        if file.startswith(files):
            functions[function] += count
    return functions


def _named_share(functions: Counter[str]) -> float:
    return sum(count for name, count in functions.items() if is_named(name)) / functions.total()


def named_share() -> Iterator[Figure]:
    """Of Debian's stripped packages: this machine's own, and those in the guests."""
    cases = {f"{host_arch()}, this machine's": (_LEAST_SHARES[str(host_arch())], "")}
    for arch, least in _LEAST_SHARES.items():
        cases[f"{arch} guest"] = least, f"--runner qemu --arch {arch}"
    for case, (least, flags) in cases.items():
        frames = _sampled_frames(*flags.split())
        own, both = _functions_of(frames, "openvpn"), _functions_of(frames, "openvpn", "libcrypto")
        yield Figure(f"{case}: named, of OpenVPN's {own.total():,} frames", _named_share(own))
        yield Figure(f"{case}: named, with libcrypto's", _named_share(both), at_least=least)


def _shown_when_stripped(program: Path, arch: str) -> dict[str, list[set[str]]]:
    """By each function's real name, what the lab shows in each of its parts, the largest first."""
    packages.ensure(f"gcc-{arch}")
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder) / "openvpn"
        strip = f"{PLATFORMS[arch].triplet}-strip"
        local.require("strip OpenVPN", [strip, "-o", stripped, program])
        binary = Binary("openvpn", Elf(stripped.read_bytes()), ARCHITECTURES[arch], lambda _: None)
    symbols = list(Elf(program.read_bytes()).functions(".symtab", ".strtab"))
    aliases = defaultdict(set)
    for symbol in symbols:
        aliases[symbol.start].add(stacks.INFERRED + source_name(symbol.name))
    shown = defaultdict(list)
    for symbol in sorted(symbols, key=lambda each: -each.size):
        name, offsets = source_name(symbol.name), (0, symbol.size // 2, symbol.size - 1)
        found = {
            stacks.split_frame(binary.frame_and_rule(symbol.start + at)[0])[0] for at in offsets
        }
        shown[name].append({name if each in aliases[symbol.start] else each for each in found})
    return shown


def _checked(case: str, program: Path, arch: str) -> Iterator[Figure]:
    """A function with several parts or copies is wrong if any is, and named if the largest is."""
    shown = _shown_when_stripped(program, arch)
    right = {name for name, parts in shown.items() if parts[0] == {name}}
    wrong = {
        name for name, parts in shown.items() if any(map(is_named, set().union(*parts) - {name}))
    }
    yield Figure(f"{case}: named, of {len(shown):,} functions", len(right) / len(shown))
    yield Figure(f"{case}: functions with a wrong name", len(wrong))
    if arch == host_arch():
        # With its symbols, so that the frames tell which functions the samples were really in.
        sampled = _functions_of(_sampled_frames("--openvpn", str(program)), "openvpn")
        named = sum(sampled[name] for name in right | {"plt"})
        yield Figure(f"{case}: named, of {sampled.total():,} frames", named / sampled.total())
        yield Figure(
            f"{case}: frames with a wrong name", sum(sampled[name] for name in wrong), at_most=0
        )


def held_out() -> Iterator[Figure]:
    """Builds that no table was made from are stripped, and held to their own symbols."""
    for series, compiler, arch in _HELD_OUT:
        source = openvpn_builds.debian_source(SUITES[series])
        program = openvpn_builds.built(
            source, compiler, _HARDENED if compiler == "gcc" else "-O2", arch
        )
        yield from _checked(f"{series} {compiler} {arch}", program, arch)
    for folder in filter(None, os.environ.get(_OTHER_RELEASES, "").split(os.pathsep)):
        program = openvpn_builds.built(Path(folder), "gcc", _HARDENED, "x86_64")
        yield from _checked(f"{Path(folder).name} gcc x86_64", program, "x86_64")
