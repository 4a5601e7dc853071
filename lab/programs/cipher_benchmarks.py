"""Runs the three cipher benchmarks (OpenSSL's, BoringSSL's and the lab's), and parses them.

The lab's own is called per-packet. It encrypts and decrypts one packet at a time.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from analysis.formats.speed import Operation, Tool
from lab.controller.local import Command
from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import health
from lab.machines.channel import wait_until
from lab.machines.machine import Machine, Netns, Process
from scenarios import ciphers

Rates = dict[tuple[Operation, int], float]  # bytes per second, by operation and block size

BORINGSSL_NAMES = {
    "AES-128-GCM": "AES-128-GCM",
    "AES-256-GCM": "AES-256-GCM",
    "CHACHA20-POLY1305": "ChaCha20-Poly1305",
}

_PER_PACKET_SECONDS = 0.1
_READ_EVERY_SECONDS = 0.02
_NOTABLE_LOST_SHARE = 0.1
_FEWEST_LOST_NS = 15_000_000  # less is noise: the kernel updates run time only at each tick


def parse_openssl(text: str) -> Rates:
    """Parses the output of `openssl speed -mr`."""
    sizes = re.search(r"(?m)^\+H:([\d:]+)", text)
    rates = re.search(r"(?m)^\+F:\d+:[^:\n]+:(\d[\d.:]*)", text)
    with suppress(ValueError):
        if sizes and rates:
            pairs = zip(sizes[1].split(":"), rates[1].split(":"), strict=True)
            return {("encrypt", int(size)): float(rate) for size, rate in pairs}
    return {}


def parse_boringssl(text: str, name: str) -> Rates:
    """Parses `bssl speed`. The name must match exactly, as its filter also selects GCM-SIV."""
    pattern = (
        rf"(?m)^Did (\d{{1,15}}) {name} \((\d{{1,6}}) bytes?\) seal operations in ([1-9]\d*)us"
    )
    return {
        ("encrypt", int(size)): int(calls) * int(size) / int(microseconds) * 1e6
        for calls, size, microseconds in re.findall(pattern, text)
    }


def parse_per_packet(text: str) -> Rates:
    lines = re.findall(r"(?m)^(encrypt|decrypt) (\d{1,6}) ([1-9]\d*\.\d+)$", text)
    return {(operation, int(size)): int(size) / float(ns) * 1e9 for operation, size, ns in lines}


def measures_gcm_differently(openssl_version: str) -> bool:
    """Tells whether this version's `openssl speed` gives GCM more work than ChaCha20-Poly1305.

    Such versions set a new key and compute a tag for every block of GCM, but run ChaCha20-Poly1305
    as one stream.
    """
    version = tuple(map(int, re.findall(r"\d+", openssl_version)[:3]))
    # This is the first patch release of each series that does so.
    first: dict[tuple[int, ...], int] = {(3, 0): 16, (3, 1): 8, (3, 2): 4, (3, 3): 3, (3, 4): 1}
    return version >= (3, 5) or version >= (*version[:2], first.get(version[:2], 1000))


@dataclass
class Bench:
    """Runs cipher benchmarks on one core of a machine."""

    machine: Machine
    netns: Netns
    core: int
    env: Mapping[str, str]
    auth: str | None
    _output: str = ""
    _lost_share: float = 0

    def output(self) -> str:
        """Returns what the benchmarks have printed since the last call."""
        said, self._output = self._output, ""
        return said

    def rates(self, tool: Tool, cipher: str, sizes: Sequence[int]) -> tuple[Rates, str | None]:
        """Runs one benchmark. Returns its rates, and what disturbed it if anything did."""
        run = {"openssl": self._openssl, "boringssl": self._boringssl}.get(tool, self._per_packet)
        self._lost_share, before = 0, health.read(self.machine, self.core)
        rates, after = run(cipher, sizes), health.read(self.machine, self.core)
        if before and after and health.between(before, after).throttled:
            return rates, "heat or low voltage throttled the CPU."
        if self._lost_share >= _NOTABLE_LOST_SHARE:
            lost = f"the benchmark was kept from core {self.core} for {self._lost_share:.0%}"
            return rates, f"{lost} of its time. Stop other tasks, and run again."
        return rates, None

    def _await(self, process: Process, is_done: Callable[[], bool], seconds: float) -> None:
        """Waits for the benchmark, and records the share of the time for which it had no CPU.

        A benchmark never sleeps, so any time in which it did not run was taken by something else.
        """
        if self.machine.is_emulated:  # an emulator's speed is uneven anyway
            wait_until(is_done, seconds)
            return
        deadline, readings = time.monotonic() + seconds, []
        while not wait_until(is_done, _READ_EVERY_SECONDS) and time.monotonic() < deadline:
            ran_ns = self.machine.text(f"/proc/{process.pid}/schedstat").partition(" ")[0]
            if ran_ns.isdecimal():
                readings.append((self.machine.now_ns(), int(ran_ns)))
        if len(readings) > 1:
            passed, ran = (
                late - early for early, late in zip(readings[0], readings[-1], strict=True)
            )
            if passed - ran > _FEWEST_LOST_NS:
                self._lost_share = max(self._lost_share, 1 - ran / passed)

    def _run(
        self, command: Command, parse: Callable[[str], Rates], wanted: int, env: Mapping[str, str]
    ) -> Rates:
        """Runs a command until it has printed `wanted` rates, and returns them."""
        machine = self.machine
        with machine.spawn(command, self.netns, [self.core], env) as process:
            seconds = (20 + 5 * wanted) * machine.timeout_scale
            self._await(
                process, lambda: process.ended or len(parse(process.stdout)) >= wanted, seconds
            )
            machine.check_connected()
            self._output += process.stdout
            if len(rates := parse(process.stdout)) < wanted or not all(rates.values()):
                # These exit codes mean that libcrypto (3) or the program itself (127) is missing.
                kind = Unsupported if process.output.code in (3, 127) else MeasurementFailed
                raise kind(f"{process.name} {process.how_it_ended()}:{quote(process.stderr, 4)}")
        return rates

    def _openssl(self, cipher: str, sizes: Sequence[int]) -> Rates:
        """Runs `openssl speed` for a second at each size. Since OpenSSL 3, old ciphers need its
        legacy provider."""
        command = ["openssl", "speed", "-mr", "-elapsed", "-seconds", "1", "-evp", cipher.lower()]
        if ciphers.needs_legacy_provider(cipher) and " 1." not in self.version("openssl"):
            command += ["-provider", "legacy", "-provider", "default"]
        rates: Rates = {}
        for size in sizes:
            rates |= self._run([*command, "-bytes", size], parse_openssl, 1, self.env)
        return rates

    def _boringssl(self, cipher: str, sizes: Sequence[int]) -> Rates:
        """Runs BoringSSL's `speed` once for all sizes, with the same CPU features hidden as from
        OpenSSL."""
        name, chunks = BORINGSSL_NAMES[cipher], ",".join(map(str, sizes))
        # With line-buffered output, the lab can stop it before it goes on to GCM-SIV.
        script = 'stdbuf -oL true 2>/dev/null >&2 && set -- stdbuf -oL "$@"; exec "$@"'
        command = ["sh", "-c", script, "sh", "bssl-tool", "speed"]
        command += ["-filter", name, "-chunks", chunks]
        env = boringssl_mask(self.env)
        return self._run(command, lambda text: parse_boringssl(text, name), len(sizes), env)

    def _per_packet(self, cipher: str, sizes: Sequence[int]) -> Rates:
        auth = "none" if ciphers.is_aead(cipher) else self.auth or "SHA256"
        program = self.machine.tool("per-packet")
        command = [program, cipher, auth, str(_PER_PACKET_SECONDS), *map(str, sizes)]
        return self._run(command, parse_per_packet, 2 * len(sizes), self.env)

    def version(self, program: str) -> str:
        said = self.machine.attempt([program, "version"]).stdout
        return " ".join(quote(said, 1).split()[:2])


def boringssl_mask(env: Mapping[str, str]) -> dict[str, str]:
    """Converts the environment that masks OpenSSL's CPU features to BoringSSL's form."""
    if "OPENSSL_armcap" in env:
        raise Unsupported(
            "BoringSSL ignores OpenSSL's mask on Arm, so AES cannot be hidden from it."
        )
    # BoringSSL refuses a mask of more than two colon-separated words.
    return {name: ":".join(value.split(":")[:2]) for name, value in env.items()}
