"""Finds where each function of a library is called from, without disassembling the library."""

import re
import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterator

from tracing.machine_code.arm_flow import branches, signed
from tracing.machine_code.elf import Elf

# These patterns match calls, and the jumps that serve as tail calls. Bytes that only look like such
# an instruction seldom point at the start of a function.
_X86_64 = re.compile(rb"(?s)[\xe8\xe9](?=...[\x00\xff])")
_AARCH64_TOP_BYTE = re.compile(rb"[\x14\x17\x94\x97]")


def _x86_64(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    for match in _X86_64.finditer(code):
        at = match.start()
        yield start + at + 5 + struct.unpack_from("<i", code, at + 1)[0], start + at


def _aarch64(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Yields the target and the address of each `b` and `bl`, which it finds by their top byte."""
    for match in _AARCH64_TOP_BYTE.finditer(code[3::4]):
        at = 4 * match.start()
        (word,) = struct.unpack_from("<I", code, at)
        yield start + at + 4 * signed(word, 26), start + at


def _armv7(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    return branches(code, start, jumps=True)


def index_calls(elf: Elf, architecture: str) -> bytes:
    """Builds the index for `CallSites`: a sorted array with one 64-bit word for each call.

    The high half of a word is the call's target, and the low half is the call's own address.
    """
    code, start = elf.section(".text"), elf.section_address(".text")
    if (end := start + len(code)) >> 32:
        return b""
    calls = {"x86_64": _x86_64, "aarch64": _aarch64, "armv7": _armv7}[architecture](code, start)
    return array("Q", sorted(to << 32 | at for to, at in calls if start <= to < end)).tobytes()


class CallSites:
    def __init__(self, index: bytes) -> None:
        self._calls = array("Q", index)

    def of(self, function: int) -> list[int]:
        """Returns the addresses of the calls to the function that starts at this address."""
        first, last = (bisect_left(self._calls, to << 32) for to in (function, function + 1))
        return [call & 0xFFFFFFFF for call in self._calls[first:last]]
