"""Estimates function bounds in stripped 32-bit Arm code. It takes every address that is called,
pointed to or exported as the start of a function."""

import struct
from bisect import bisect_right
from itertools import pairwise

from tracing.machine_code.arm_flow import branches
from tracing.machine_code.elf import Elf


class ArmFunctions:
    def __init__(self, elf: Elf) -> None:
        code, start = elf.section(".text"), elf.section_address(".text")
        data = elf.section(".data.rel.ro") + elf.section(".got")
        pointers = struct.unpack_from(f"<{len(data) // 4}I", data)
        called = (target for target, _ in branches(code, start))
        starts = {start, *called, *(pointer & ~1 for pointer in pointers)}
        for symbol in elf.functions(".dynsym", ".dynstr"):
            starts.update((symbol.start, symbol.start + symbol.size))
        end = start + len(code)
        self._edges = [*sorted(edge for edge in starts if start <= edge < end), end]

    def bounds(self, address: int) -> tuple[int, int] | None:
        """Returns the start and the end of the function at `address`, or None outside the code."""
        place = bisect_right(self._edges, address)
        return (
            (self._edges[place - 1], self._edges[place]) if 0 < place < len(self._edges) else None
        )

    def all_bounds(self) -> list[tuple[int, int]]:
        return list(pairwise(self._edges))
