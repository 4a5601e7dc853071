"""Follows the branches of a 32-bit Arm function, to find its end and the addresses that it uses.

Constants and jump tables lie among the instructions, so reading straight through would take them
for code. The few instructions that matter are decoded here, which is far quicker than Capstone.

A pool is a group of such constants, which the code loads relative to the pc. Position-independent
code computes an address by adding the pc to one, so `constants` tracks what each register was
loaded with.
"""

import heapq
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tracing.machine_code.architecture import is_without_thumb

_PC = 15
_ALWAYS = 0xE
# A function start that is found late splits a function, which is then read again. Three passes are
# usually enough.
_PASSES = 6
# Bytes that are not code would be split into a huge number of short functions.
_MAX_FUNCTIONS_READ = 10_000
# The start-up code has a few Arm-state instructions. Read as Thumb, they look like jumps of up to
# this distance, so such short jumps do not mark the start of a function.
_SHORT_JUMP_BYTES = 2100

# These match the top byte of an Arm-state `bl`, and of the `b` of a tail call.
_CALL = re.compile(rb"\xeb")
_CALL_OR_JUMP = re.compile(rb"[\xea\xeb]")
# These match the same instructions in Thumb, starting at their second byte.
_THUMB_CALL = re.compile(rb"(?s)[\xf0-\xf7](?=.[\xc0-\xff])")
_THUMB_CALL_OR_JUMP = re.compile(rb"(?s)[\xf0-\xf7](?=.[\x90-\x9f\xb0-\xff])")

# This maps each register to the constant that was last loaded into it.
_Constants = dict[int, int]


def signed(word: int, bits: int) -> int:
    """Returns the lowest `bits` bits of `word` as a two's complement number."""
    return (word & (1 << bits - 1) - 1) - (word & 1 << bits - 1)


def _branch_offset(high: int, low: int) -> int:
    """Returns the offset of a Thumb `bl`, `blx` or unconditional `b.w`, from its two halfwords."""
    sign = high >> 10 & 1
    top = (~(low >> 13 ^ sign) & 1) << 1 | ~(low >> 11 ^ sign) & 1
    return (top << 22 | (high & 0x3FF) << 12 | (low & 0x7FF) << 1) - (sign << 24)


class ControlFlow(ABC):
    """Reads one function along all its branches, and collects what it calls and refers to.

    `code` begins with the function, and may go on past its end.
    """

    POINTER_BIT: int  # 1 if a pointer to a function has its lowest bit set, as in Thumb
    _PADDING: tuple[bytes, ...]

    def __init__(self, code: bytes, start: int) -> None:
        self._code, self._start, self._limit = code + bytes(4), start, start + len(code)
        self.targets: set[int] = set()  # the targets of its calls, and of jumps that leave it
        self.addresses: set[int] = set()  # the addresses that it computes from the pc
        self._seen: set[int] = set()  # the address of each halfword read so far, code or data
        self._pending = [start]
        self._constants: dict[int, _Constants] = {start: {}}
        # The code is read in the order of its addresses, so that a constant among the instructions
        # is known to be data before the reader gets there.
        while self._pending:
            self._follow(heapq.heappop(self._pending))

    @property
    def end(self) -> int:
        """Returns the address after the function and the padding that follows it."""
        end = max(self._seen, default=self._start) + 2
        while end < self._limit:
            place = end - self._start
            if not (pads := [pad for pad in self._PADDING if self._code.startswith(pad, place)]):
                return end
            end += len(pads[0])
        return self._limit

    @abstractmethod
    def _follow(self, at: int) -> None:
        """Reads instructions from `at` until the path ends, or until code at a lower address has to
        be read first."""

    def _defer_for_earlier_code(self, at: int, constants: _Constants) -> bool:
        """Returns whether code at a lower address is still to be read. If so, it queues `at` to be
        continued later."""
        if not (self._pending and self._pending[0] < at):
            return False
        self._constants[at] = constants
        heapq.heappush(self._pending, at)
        return True

    def _read_data(self, address: int, size: int) -> int:
        """Returns the number at `address` and marks its bytes as data. Returns 0 if the address is
        outside the code."""
        if not self._start <= address <= self._limit - size:
            return 0
        self._seen.update(range(address & ~1, address + size, 2))
        place = address - self._start
        return int.from_bytes(self._code[place : place + size], "little")

    def _add_branch(self, target: int, constants: _Constants) -> None:
        """Queues a branch's target to be read, or notes it in `targets` if it is outside the
        code."""
        if not self._start <= target < self._limit:
            self.targets.add(target)
        elif target not in self._constants:
            self._constants[target] = dict(constants)
            heapq.heappush(self._pending, target)

    def _add_word_table(self, table: int, constants: _Constants) -> None:
        """Queues the cases of a jump table whose words are distances from the table's start."""
        for at in range(table, self._limit - 3, 4):
            (distance,) = struct.unpack_from("<i", self._code, at - self._start)
            target = table + distance - self.POINTER_BIT
            if target & 1 or not self._start <= target < self._limit:
                break
            self._read_data(at, 4)
            self._add_branch(target, constants)


class ThumbFlow(ControlFlow):
    """Reads Thumb code, which Debian and Ubuntu compile for."""

    POINTER_BIT = 1
    _PADDING = (b"\x00\xbf", b"\xaf\xf3\x00\x80", b"\xc0\x46", b"\0\0", b"\xd4\xd4")

    def _add_thumb_table(self, table: int, entry_bytes: int, constants: _Constants) -> None:
        """Queues the cases of the table after a `tbb` or `tbh`. The table ends where its first case
        begins."""
        at, first_case = table, self._limit
        while at < first_case:
            target = table + 2 * self._read_data(at, entry_bytes)
            at += entry_bytes
            if not at <= target < self._limit:
                break
            first_case = min(first_case, target)
            self._add_branch(target, constants)

    def _follow(self, at: int) -> None:
        """Reads Thumb instructions from `at` until the path ends or reaches code that was already
        read.

        A first halfword from 0xE800 up begins a 32-bit instruction. `conditional` counts the
        instructions left in an `it` block, none of which can end the path. A pop into lr releases
        the stack frame, so a jump after it is a tail call.
        """
        constants, conditional, frame_released = self._constants[at], 0, False
        while at < self._limit and at not in self._seen:
            if not conditional and self._defer_for_earlier_code(at, constants):
                return
            high, low = struct.unpack_from("<HH", self._code, at - self._start)
            self._seen.add(at)
            if high >= 0xE800:
                self._seen.add(at + 2)
                falls_through = self._read_32_bit(at, high, low, constants, frame_released)
                frame_released |= high == 0xE8BD and bool(low & 0x4000) and not conditional
                at += 4
            else:
                falls_through = self._read_16_bit(at, high, constants)
                at += 2
            if conditional:
                conditional -= 1
            elif not falls_through:
                return
            # An `it` instruction makes the next few conditional. Its lowest set bit says how many.
            elif high >> 8 == 0xBF and high & 15:
                conditional = 5 - (high & -high).bit_length()

    def _read_16_bit(self, at: int, word: int, constants: _Constants) -> bool:
        """Reads a 16-bit instruction, and returns whether execution can go on to the next one."""
        pc = at + 4
        if word >> 11 == 0b01001:  # ldr from a pool
            constants[word >> 8 & 7] = self._read_data((pc & ~3) + 4 * (word & 0xFF), 4)
        elif word & 0xFF78 == 0x4478:  # add pc to a register
            if (constant := constants.pop(word >> 4 & 8 | word & 7, None)) is not None:
                self.addresses.add(constant + pc & 0xFFFFFFFF)
        elif word >> 8 == 0x46:  # mov
            target, source = word >> 4 & 8 | word & 7, word >> 3 & 15
            if source in constants:
                constants[target] = constants[source]
            return target != _PC
        elif word >> 11 == 0b11100:  # b
            self._add_branch(pc + 2 * signed(word, 11), constants)
            return False
        elif word >> 12 == 0xD:
            if word >> 8 == 0xDE:  # udf
                return False
            if word >> 8 != 0xDF:  # b on a condition
                self._add_branch(pc + 2 * signed(word, 8), constants)
        elif word & 0xF500 == 0xB100:  # cbz, cbnz
            self._add_branch(pc + (word >> 3 & 0x40 | word >> 2 & 0x3E), constants)
        elif word & 0xFF80 == 0x4700:  # bx
            if word >> 3 & 15 != 14:
                self._add_word_table(at + 5 & ~3, constants)
            return False
        return word >> 8 != 0xBD  # pop into pc

    def _read_32_bit(
        self, at: int, high: int, low: int, constants: _Constants, frame_released: bool
    ) -> bool:
        """Reads a 32-bit instruction, and returns whether execution can go on to the next one.

        `frame_released` says that the function has popped its frame, so that a jump is a tail call.
        """
        pc = at + 4
        if high >> 11 == 0b11110 and low & 0x8000:
            if low & 0x4000:  # bl, blx
                self.targets.add((pc if low & 0x1000 else pc & ~3) + _branch_offset(high, low))
            elif low & 0x1000:  # b
                if frame_released:
                    self.targets.add(pc + _branch_offset(high, low))
                else:
                    self._add_branch(pc + _branch_offset(high, low), constants)
                return False
            elif high >> 7 & 7 != 7:  # b on a condition
                top = (high >> 10 & 1) << 2 | (low >> 11 & 1) << 1 | low >> 13 & 1
                distance = signed(top << 17 | (high & 0x3F) << 11 | low & 0x7FF, 20)
                self._add_branch(pc + 2 * distance, constants)
        elif high & 0xFF7F == 0xF85F:  # ldr from a pool
            distance = low & 0xFFF if high & 0x80 else -(low & 0xFFF)
            constants[low >> 12] = self._read_data((pc & ~3) + distance, 4)
        elif high & 0xFF3F == 0xED1F:  # vldr from a pool
            distance = 4 * (low & 0xFF) if high & 0x80 else -4 * (low & 0xFF)
            self._read_data((pc & ~3) + distance, 8 if low & 0x100 else 4)
        elif high & 0xFB70 == 0xF240:  # movw, movt
            half = (high & 15) << 12 | (high & 0x400) << 1 | low >> 4 & 0x700 | low & 0xFF
            target = low >> 8 & 15
            if high & 0x80:
                constants[target] = half << 16 | constants.get(target, 0) & 0xFFFF
            else:
                constants[target] = half
        elif high == 0xE8DF and low & 0xFFE0 == 0xF000:
            self._add_thumb_table(pc, 2 if low & 0x10 else 1, constants)
            return False
        elif high == 0xE8BD:  # pop
            return not low & 0x8000
        elif high & 0xFF70 == 0xF850:  # ldr
            return low >> 12 != _PC
        return True


class ArmStateFlow(ControlFlow):
    """Reads Arm-state code, which Raspberry Pi OS and clang compile for."""

    POINTER_BIT = 0
    _PADDING = (b"\x00\xf0\x20\xe3", b"\x00\x00\xa0\xe1", b"\0\0\0\0", b"\xd4\xd4\xd4\xd4")

    def _follow(self, at: int) -> None:
        """Reads Arm-state instructions from `at` until the path ends or reaches code that was
        already read.

        The top four bits are the condition, and only a branch that is always taken ends the path.
        The value 15 there marks instructions such as NEON's, which are skipped.
        """
        constants, frame_released = self._constants[at], False
        while (
            at < self._limit
            and at not in self._seen
            and not self._defer_for_earlier_code(at, constants)
        ):
            (word,) = struct.unpack_from("<I", self._code, at - self._start)
            self._seen.update((at, at + 2))
            falls_through = word >> 28 == 15 or self._read_instruction(
                at, word, constants, frame_released
            )
            if not falls_through and word >> 28 == _ALWAYS:
                return
            frame_released |= word & 0xFFFFC000 == 0xE8BD4000  # pop into lr
            at += 4

    def _read_instruction(
        self, at: int, word: int, constants: _Constants, frame_released: bool
    ) -> bool:
        """Reads an instruction, and returns whether execution can go on to the next one when this
        one's condition holds.

        `frame_released` says that the function has popped its frame, so that a jump is a tail call.
        """
        pc, target, sign = at + 8, word >> 12 & 15, 1 if word & 0x800000 else -1
        if word & 0x0E000000 == 0x0A000000:  # b, bl
            calls = bool(word & 0x01000000)
            if calls or frame_released:
                self.targets.add(pc + 4 * signed(word, 24))
            else:
                self._add_branch(pc + 4 * signed(word, 24), constants)
            return calls
        if word & 0x0F7F0000 == 0x051F0000:  # ldr from a pool
            constants[target] = self._read_data(pc + sign * (word & 0xFFF), 4)
        elif word & 0x0F3F0E00 == 0x0D1F0A00:  # vldr from a pool
            self._read_data(pc + sign * 4 * (word & 0xFF), 8 if word & 0x100 else 4)
        elif word & 0x0FFFFFF0 == 0x008FF100:  # gcc's jump into a row of branches
            for case in range(pc, self._limit, 4):
                if self._code[case - self._start + 3] != 0xEA:
                    break
                self._add_branch(case, constants)
        elif word & 0x0FF0F000 == 0x0080F000:  # clang's jump by a table
            self._add_word_table(at + 4, constants)
            return False
        elif word & 0x0FFF0FF0 == 0x008F0000:  # add pc to a register
            if word & 15 in constants:
                self.addresses.add(constants[word & 15] + pc & 0xFFFFFFFF)
            constants.pop(target, None)
        return not (
            word & 0x0FFFFFF0 == 0x012FFF10  # bx
            or word & 0x0E108000 == 0x08108000  # pop into pc
            or word & 0x0C50F000 == 0x0410F000  # ldr into pc
        )


def flow_for(code: bytes) -> type[ControlFlow]:
    """Returns the class that reads this program's functions. `code` is all of its code."""
    return ArmStateFlow if is_without_thumb(code) else ThumbFlow


def branches(code: bytes, address: int, jumps: bool = False) -> Iterator[tuple[int, int]]:
    """Yields the target and the address of each unconditional call in a program's code.

    With `jumps`, it yields unconditional jumps too. It matches byte patterns, so some results are
    bytes that only look like a branch.
    """
    if is_without_thumb(code):
        for match in (_CALL_OR_JUMP if jumps else _CALL).finditer(code[3::4]):
            at = 4 * match.start()
            (word,) = struct.unpack_from("<I", code, at)
            yield address + at + 8 + 4 * signed(word, 24), address + at
        return
    for match in (_THUMB_CALL_OR_JUMP if jumps else _THUMB_CALL).finditer(code):
        if (at := match.start() - 1) % 2 == 0:
            high, low = struct.unpack_from("<HH", code, at)
            to_thumb, after = low & 0x1000, address + at + 4
            yield (after if to_thumb else after & ~3) + _branch_offset(high, low), address + at


def exact_bounds(
    code: bytes, address: int, entry: int, known: Iterable[int]
) -> list[tuple[int, int]]:
    """Returns the bounds of all functions in `code`, or none if it does not look like code.

    `known` gives likely starts, which are used for Thumb code. Further functions are found where
    one jumps to them or takes their address, and in the gaps between the others.
    """
    end, flow_class = address + len(code), flow_for(code)
    if flow_class is ArmStateFlow:
        known = (target for target, _ in branches(code, address))
    starts = {address, *(start for start in (entry, *known) if address <= start < end)}
    flows: dict[tuple[int, int], ControlFlow] = {}
    for _ in range(_PASSES):
        bounds, found = [], set(starts)
        for start, limit in pairwise([*sorted(starts), end]):
            while start < limit:
                if (start, limit) not in flows:
                    flows[start, limit] = flow_class(code[start - address : limit - address], start)
                flow = flows[start, limit]
                bit = flow_class.POINTER_BIT
                found |= {at for at in flow.targets if abs(at - start) > _SHORT_JUMP_BYTES}
                found |= {used - bit for used in flow.addresses if used & 1 == bit}
                bounds.append((start, flow.end))
                start = bounds[-1][1]
                if len(flows) > _MAX_FUNCTIONS_READ:
                    return []
        found = {start for start in found if address <= start < end}
        if found <= {start for start, _ in bounds}:
            break
        starts = found
    return bounds
