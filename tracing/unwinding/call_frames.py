"""Unwinds with the DWARF tables in `.eh_frame`, which a stripped file still has.

`registers` maps DWARF register numbers to values, and `read` returns the sampled stack word at an
address.
"""

import io
import operator
import struct
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from elftools.common.exceptions import DWARFError
from elftools.dwarf.callframe import FDE, CallFrameInfo
from elftools.dwarf.dwarf_expr import DWARFExprOp, DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.elf import PARSE_ERRORS, Elf

Registers = dict[int, int]
ReadWord = Callable[[int], int]

# `.eh_frame_hdr` begins with version 1, and the encodings that every linker uses for its table.
_HEADER = bytes([1, 0x1B, 0x03, 0x3B])
_RED_ZONE_BYTES = 128
_LARGEST_FRAME_BYTES = 4096
_STACK_REACH_BYTES = 1 << 20  # FRAME_REACH in sampler/process.c
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "DW_OP_plus": operator.add,
    "DW_OP_minus": operator.sub,
    "DW_OP_mul": operator.mul,
    "DW_OP_and": operator.and_,
    "DW_OP_shl": lambda value, bits: value << min(bits, 64),
    "DW_OP_ge": operator.ge,
}


@dataclass(frozen=True, slots=True)
class FrameRule:
    """Says how to get from the registers at one instruction to the caller's registers.

    The frame's address (DWARF's CFA) is the register `base` plus `offset`. `outermost` marks the
    entry point, which has no caller.
    """

    base: int | None
    offset: int
    expression: list[DWARFExprOp] | None  # if set, it gives the frame's address instead
    saved: tuple[tuple[int, int], ...]  # register, and its distance from the frame's address
    moved: tuple[tuple[int, int], ...]  # register, and the register that holds it
    return_register: int
    stack_pointer: int
    outermost: bool

    def step(self, registers: Registers, read: ReadWord, pc: int) -> int:
        """Changes `registers` to the caller's, and returns the return address, or 0 if it is
        unknown."""
        sp = registers[self.stack_pointer]
        if self.expression:
            frame = _evaluate(
                self.expression, {**registers, 16: pc}, partial(_read_with_red_zone, read, sp)
            )
        else:
            frame = registers.get(self.base or 0, 0) + self.offset
        if frame < sp:
            return 0
        for register, holder in self.moved:
            registers[register] = registers.get(holder, 0)
        for register, distance in self.saved:
            # An epilogue's rules still name slots that it has popped.
            if frame + distance >= sp:
                registers[register] = read(frame + distance)
        registers[self.stack_pointer] = frame
        return registers.pop(self.return_register, 0)


def is_in_stack(word: int, sp: int) -> bool:
    """Returns whether a sampled word points into the stack. The sampler keeps only addresses, so
    any other word except 0 points into code."""
    return 0 <= word - sp < _STACK_REACH_BYTES


def _read_with_red_zone(read: ReadWord, sp: int, address: int) -> int:
    """Reads a stack word for a DWARF expression, even from x86_64's red zone below the stack
    pointer, which no sample holds.

    OpenSSL's AVX2 SHA-2 moves the stack pointer as it works, and keeps its original stack pointer
    in the red zone. It also saved a copy on entry, further up the stack, with only its message
    schedule in between. This function finds that copy as the first word that points to a return
    address.
    """
    if not sp - _RED_ZONE_BYTES <= address < sp:
        return read(address)
    for slot in range(sp, sp + _LARGEST_FRAME_BYTES, 8):
        if slot < (saved := read(slot)) < sp + _LARGEST_FRAME_BYTES:
            caller = read(saved)
            if caller and not is_in_stack(caller, sp):
                return saved
    return 0


def _evaluate(expression: list[DWARFExprOp], registers: Registers, read: ReadWord) -> int:
    """Evaluates a DWARF expression. It knows the operations that PLT stubs and OpenSSL's assembly
    use, and returns 0 if it meets any other."""
    stack = [0, 0]
    for operation in expression:
        name, arguments = operation.op_name, operation.args
        if name.startswith("DW_OP_breg") and name != "DW_OP_bregx":
            stack.append(registers.get(int(name.removeprefix("DW_OP_breg")), 0) + arguments[0])
        elif name.startswith("DW_OP_lit"):
            stack.append(int(name.removeprefix("DW_OP_lit")))
        elif name.startswith("DW_OP_const"):
            stack.append(arguments[0])
        elif name == "DW_OP_plus_uconst":
            stack[-1] += arguments[0]
        elif name == "DW_OP_deref":
            stack[-1] = read(stack[-1])
        elif name in _OPERATORS and len(stack) > 1:
            right = stack.pop()
            stack[-1] = _OPERATORS[name](stack[-1], max(right, 0) if "shl" in name else right)
        else:
            return 0
    return stack[-1]


class CallFrames:
    """Looks up function bounds and unwinding rules in a file's `.eh_frame`. It decodes only the
    entries that samples hit, because decoding all of libcrypto's would take seconds."""

    def __init__(self, elf: Elf, architecture: Architecture) -> None:
        """Reads the index in `.eh_frame_hdr`, which pairs each function's start with its entry.

        Without a usable index, no address has a rule.
        """
        self._architecture = architecture
        self._structs = DWARFStructs(
            little_endian=True, dwarf_format=32, address_size=architecture.word_bytes
        )
        self._starts: list[int] = []
        self._offsets: list[int] = []
        index = elf.segment("PT_GNU_EH_FRAME")
        table = elf.read(index.address, index.size) if index else b""
        if not index or not table.startswith(_HEADER) or len(table) < 12:
            return
        distance, count = struct.unpack_from("<iI", table, 4)
        address = index.address + 4 + distance
        pairs = struct.unpack_from(f"<{min(count, (len(table) - 12) // 8) * 2}i", table, 12)
        self._starts = [index.address + start for start in pairs[::2]]
        self._offsets = [index.address + entry - address for entry in pairs[1::2]]
        data = self._entries = elf.read(address, len(elf.data))
        self._info = CallFrameInfo(io.BytesIO(data), len(data), address, self._structs, True)

    def _entry(self, address: int) -> FDE | None:
        """Returns the entry (FDE) that covers `address`, or None if there is none or it is
        damaged."""
        if (place := bisect_right(self._starts, address) - 1) < 0:
            return None
        try:
            entry = self._info._parse_entry_at(self._offsets[place])
        except (DWARFError, RecursionError, *PARSE_ERRORS):
            return None
        if isinstance(entry, FDE) and address - self._starts[place] < entry["address_range"]:
            return entry
        return None

    def bounds(self, address: int) -> tuple[int, int] | None:
        if not (entry := self._entry(address)):
            return None
        return entry["initial_location"], entry["initial_location"] + entry["address_range"]

    def all_bounds(self) -> list[tuple[int, int]]:
        """Returns the bounds of every function, without parsing the entries. It assumes that their
        addresses take 4 bytes, so that an entry's fourth word is the function's length."""
        return [
            (start, start + int.from_bytes(self._entries[offset + 12 : offset + 16], "little"))
            for start, offset in zip(self._starts, self._offsets, strict=True)
        ]

    def rule(self, address: int) -> FrameRule | None:
        """Returns the unwinding rule in force at `address`, or None if the file gives none."""
        if not (entry := self._entry(address)) or not entry.cie:
            return None
        try:
            rows = entry.get_decoded().table
            row = rows[bisect_right(rows, address, key=operator.itemgetter("pc")) - 1]
            return self._rule_from_row(row, entry.cie["return_address_register"])
        except (DWARFError, *PARSE_ERRORS):
            return None

    def _rule_from_row(self, row: dict[Any, Any], return_register: int) -> FrameRule:
        """Converts one row of pyelftools' decoded table. An undefined return address marks the
        entry point."""
        architecture, frame = self._architecture, row["cfa"]
        rules = {number: rule for number, rule in row.items() if isinstance(number, int)}
        return FrameRule(
            base=frame.reg,
            offset=frame.offset or 0,
            expression=frame.expr and DWARFExprParser(self._structs).parse_expr(frame.expr),
            saved=tuple((n, rule.arg) for n, rule in rules.items() if rule.type == "OFFSET"),
            moved=tuple((n, rule.arg) for n, rule in rules.items() if rule.type == "REGISTER"),
            return_register=return_register,
            stack_pointer=architecture.stack_pointer,
            outermost=return_register in rules and rules[return_register].type == "UNDEFINED",
        )
