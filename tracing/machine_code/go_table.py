"""Reads the function table that the Go linker leaves in every program, even a stripped one.

The table gives each function's name and bounds, and the size of its stack frame at each
instruction. This module reads the format of Go 1.18 and later.
"""

import struct
from bisect import bisect_right
from dataclasses import dataclass

from tracing.machine_code.elf import Elf

# This gives the offset of the flags in a function's record, by the table's magic number.
_FLAGS_AT = {0xFFFFFFF0: 37, 0xFFFFFFF1: 41}
# These flags mark a function at the root of a stack, and one that switches to another stack.
_TOP_FRAME, _WRITES_SP = 1, 2
_LONGEST_NAME = 1000


@dataclass(frozen=True)
class GoFunction:
    name: str
    start: int
    end: int
    outermost: bool
    frame_sizes_at: int  # the offset of its frame sizes in the table's data


class GoTable:
    """The function table of one program. It is empty, and false, if the program is not in Go."""

    def __init__(self, elf: Elf) -> None:
        """Reads the table's header and index.

        The header gives the unit of code lengths (`_quantum`), and the offsets of the names, of the
        frame sizes (`_values`) and of the index. The index pairs each function's start with its
        record.
        """
        self._data = elf.section(".gopclntab") or elf.section(".data.rel.ro.gopclntab")
        self._starts: tuple[int, ...] = ()
        try:
            magic, self._quantum, word_bytes = struct.unpack_from("<IxxBB", self._data)
            self._flags_at = _FLAGS_AT[magic]
            header = struct.unpack_from("<8Q" if word_bytes == 8 else "<8I", self._data, 8)
            count, _, text, self._names, _, _, self._values, self._functions = header
            # The index has one more start than there are functions, which is the last one's end.
            index = struct.unpack_from(f"<{2 * count + 1}I", self._data, self._functions)
        except (struct.error, KeyError, OverflowError):
            return
        # A position-independent program has this word filled in only when it is loaded.
        self._text = text or elf.section_address(".text")
        self._starts, self._records = index[::2], index[1::2]

    def __bool__(self) -> bool:
        return bool(self._starts)

    def function(self, address: int) -> GoFunction | None:
        """Returns the function at `address`, or None. It is `outermost` if unwinding must stop
        there."""
        if not self or not 0 <= (
            place := bisect_right(self._starts, address - self._text) - 1
        ) < len(self._records):
            return None
        record = self._functions + self._records[place]
        try:
            name_at, frame_sizes_at = struct.unpack_from("<4xI8xI", self._data, record)
            flags = self._data[record + self._flags_at]
        except (struct.error, IndexError):
            return None
        name = self._data[self._names + name_at : self._names + name_at + _LONGEST_NAME].partition(
            b"\0"
        )[0]
        start, end = (self._text + edge for edge in self._starts[place : place + 2])
        outermost = bool(flags & (_TOP_FRAME | _WRITES_SP))
        return GoFunction(name.decode(errors="replace"), start, end, outermost, frame_sizes_at)

    def frame_bytes(self, function: GoFunction, address: int) -> int | None:
        """Returns how far the stack pointer at `address` is below its value on entry."""
        # The data is pairs of numbers: a signed change of the size, and the length of code for
        # which the new size holds.
        at, value, end = self._values + function.frame_sizes_at, -1, function.start
        try:
            while function.frame_sizes_at and (self._data[at] or end == function.start):
                change, at = self._read_varint(at)
                length, at = self._read_varint(at)
                value += ~(change >> 1) if change & 1 else change >> 1
                if address < (end := end + length * self._quantum):
                    return value if value >= 0 else None
        except IndexError:
            pass
        return None

    def _read_varint(self, at: int) -> tuple[int, int]:
        """Returns the number at `at`, and the offset of the next one. Each byte holds seven bits,
        the lowest first."""
        number = 0
        for place in range(5):
            number |= (self._data[at + place] & 0x7F) << 7 * place
            if self._data[at + place] < 0x80:
                return number, at + place + 1
        raise IndexError
