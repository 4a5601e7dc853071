"""Unwinds 32-bit Arm code with the tables in `.ARM.exidx`.

The tables follow Arm's "Exception Handling ABI for the Arm Architecture". They describe a
function's body only, so a sample in a prologue or an epilogue unwinds wrongly.

`registers` maps DWARF register numbers to values, and `read` returns the sampled stack word at an
address.
"""

import struct
from bisect import bisect_right
from dataclasses import dataclass

from tracing.machine_code.elf import Elf
from tracing.unwinding.call_frames import ReadWord, Registers

_SP, _LR, _PC = 13, 14, 15
_CANNOT_UNWIND = 1
_COMPACT = 1 << 31
_FINISH = 0xB0


def _prel31_target(word: int, position: int) -> int:
    """Returns the address that a signed 31-bit offset points to, if it is stored at `position`."""
    return position + (word & 0x3FFFFFFF) - (word & 0x40000000)


@dataclass(frozen=True, slots=True)
class ArmRule:
    """Holds the unwinding bytecode of one function."""

    code: bytes
    outermost: bool = False

    def step(self, registers: Registers, read: ReadWord, pc: int) -> int:
        """Changes `registers` to the caller's, and returns the return address, or 0 if it is
        unknown.

        Each opcode either moves the stack pointer or pops registers. `popped` has a bit for each
        register to pop. The return address is the popped pc, or else lr.
        """
        code, start = iter(self.code), registers[_SP]
        registers.pop(_PC, None)
        for op in code:
            popped = 0
            if op < 0x80:
                registers[_SP] += ((op & 0x3F) * 4 + 4) * (-1 if op & 0x40 else 1)
            elif op < 0x90:
                if not (popped := ((op & 0xF) << 8 | next(code, 0)) << 4):
                    return 0
            elif op < 0xA0:
                registers[_SP] = registers.get(op & 0xF, 0)
            elif op < 0xB0:
                popped = ((2 << (op & 7)) - 1) << 4 | (op & 8) << 11
            elif op == _FINISH:
                break
            elif op == 0xB1:
                popped = next(code, 0)
            elif op == 0xB2:
                registers[_SP] += 0x204
                for position, byte in enumerate(code):
                    registers[_SP] += (byte & 0x7F) << 7 * position + 2
                    if byte < 0x80:
                        break
            elif op in (0xB3, 0xC8, 0xC9):  # floating-point registers, with a count byte
                registers[_SP] += ((next(code, 0) & 0xF) + 1) * 8 + (4 if op == 0xB3 else 0)
            elif op & 0xF8 in (0xB8, 0xD0):
                registers[_SP] += ((op & 7) + 1) * 8 + (4 if op < 0xC0 else 0)
            else:
                return 0
            at = registers[_SP]
            registers[_SP] += 4 * popped.bit_count()
            while popped:
                registers[(popped & -popped).bit_length() - 1] = read(at)
                at, popped = at + 4, popped & popped - 1
        link = registers.pop(_LR, 0)
        return registers.pop(_PC, link) if registers[_SP] >= start else 0


class ArmFrames:
    """Looks up unwinding rules in a file's `.ARM.exidx`."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        index = elf.segment("PT_ARM_EXIDX")
        self._address = index.address if index else 0
        table = elf.read(index.address, index.size) if index else b""
        words = struct.unpack_from(f"<{len(table) // 8 * 2}I", table)
        self._starts = [_prel31_target(w, self._address + 8 * n) for n, w in enumerate(words[::2])]
        self._entries = words[1::2]

    def rule(self, address: int) -> ArmRule | None:
        """Returns the rule of the function at `address`, or None if the table has none.

        A short bytecode is in the index entry itself. Otherwise the entry points into `.ARM.extab`,
        where the first byte tells the layout: 0x80 has three opcodes, and the others give a count
        of further words.
        """
        position = bisect_right(self._starts, address) - 1
        if position < 0 or (entry := self._entries[position]) == _CANNOT_UNWIND:
            return None
        if entry & _COMPACT:
            return ArmRule(entry.to_bytes(4, "big")[1:])
        table = self._elf.read(_prel31_target(entry, self._address + 8 * position + 4), 1032)
        # Instructions are packed from each little-endian word's high byte down.
        code = b"".join(table[at : at + 4][::-1] for at in range(0, len(table), 4))
        if len(code) < 8:
            return ArmRule(code[1:4]) if code[:1] == b"\x80" else None
        if code[0] == 0x80:
            return ArmRule(code[1:4])
        if code[0] > 0x80:
            return ArmRule(code[2 : 4 + 4 * code[1]])
        return ArmRule(code[5 : 8 + 4 * code[4]])  # after a personality routine's address
