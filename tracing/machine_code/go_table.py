"""The table of functions that the Go linker leaves in every program, also a stripped one.

It gives each function's name and bounds, and the depth of its frame at each instruction. This reads
the layout of Go 1.18 and later.
"""

import struct
from bisect import bisect_right
from dataclasses import dataclass

from tracing.machine_code.elf import Elf

# By the table's first word: where in a function's record its flags are.
_FLAGS_AT = {0xFFFFFFF0: 37, 0xFFFFFFF1: 41}
# A function at the root of a stack, and one that switches to another stack.
_TOP_FRAME, _WRITES_SP = 1, 2
_LONGEST_NAME = 1000


@dataclass(frozen=True)
class GoFunction:
    name: str
    start: int
    end: int
    outermost: bool
    depths_at: int  # in the table's data


class GoTable:
    """Empty for a program that is not in Go."""

    def __init__(self, elf: Elf) -> None:
        self._data = elf.section(".gopclntab") or elf.section(".data.rel.ro.gopclntab")
        self._starts: tuple[int, ...] = ()
        try:
            magic, self._quantum, word_bytes = struct.unpack_from("<IxxBB", self._data)
            self._flags_at = _FLAGS_AT[magic]
            header = struct.unpack_from("<8Q" if word_bytes == 8 else "<8I", self._data, 8)
            count, _, text, self._names, _, _, self._values, self._functions = header
            # One more start than functions: the last one's end.
            index = struct.unpack_from(f"<{2 * count + 1}I", self._data, self._functions)
        except (struct.error, KeyError, OverflowError):
            return
        # A position-independent program has this word filled in only when it is loaded.
        self._text = text or elf.section_address(".text")
        self._starts, self._records = index[::2], index[1::2]

    def __bool__(self) -> bool:
        return bool(self._starts)

    def function(self, address: int) -> GoFunction | None:
        if not self or not 0 <= (
            place := bisect_right(self._starts, address - self._text) - 1
        ) < len(self._records):
            return None
        record = self._functions + self._records[place]
        try:
            name_at, depths_at = struct.unpack_from("<4xI8xI", self._data, record)
            flags = self._data[record + self._flags_at]
        except (struct.error, IndexError):
            return None
        name = self._data[self._names + name_at : self._names + name_at + _LONGEST_NAME].partition(
            b"\0"
        )[0]
        start, end = (self._text + edge for edge in self._starts[place : place + 2])
        outermost = bool(flags & (_TOP_FRAME | _WRITES_SP))
        return GoFunction(name.decode(errors="replace"), start, end, outermost, depths_at)

    def frame_bytes(self, function: GoFunction, address: int) -> int | None:
        """How far the stack pointer is below where it was on entry."""
        # Pairs of numbers: a signed change of the value, and for how many instructions it holds.
        at, value, end = self._values + function.depths_at, -1, function.start
        try:
            while function.depths_at and (self._data[at] or end == function.start):
                change, at = self._number(at)
                length, at = self._number(at)
                value += ~(change >> 1) if change & 1 else change >> 1
                if address < (end := end + length * self._quantum):
                    return value if value >= 0 else None
        except IndexError:
            pass
        return None

    def _number(self, at: int) -> tuple[int, int]:
        """Seven bits a byte, the lowest first. Returns it, and where the next one starts."""
        number = 0
        for place in range(5):
            number |= (self._data[at + place] & 0x7F) << 7 * place
            if self._data[at + place] < 0x80:
                return number, at + place + 1
        raise IndexError
