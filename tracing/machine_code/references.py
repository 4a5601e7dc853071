"""Finds what each function of a program refers to: imports, strings and other functions."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tracing.machine_code import disassembly
from tracing.machine_code.architecture import Architecture
from tracing.machine_code.arm_flow import ControlFlow, flow_for, signed
from tracing.machine_code.elf import Elf

_STUB_BYTES = 24
_LONGEST_STRING = 2000
_STRING = re.compile(rb"([\t\n\r -~]{3,})\0")
# A program that is not position-independent gives addresses as immediates. They lie above 4 MiB.
_IMMEDIATE = re.compile(r"(?:^|, )0x([0-9a-f]{6,})$")

# A use is an address in an instruction, and whether the code calls it or jumps to it.
Use = tuple[int, bool]


@dataclass
class References:
    imports: set[str] = field(default_factory=set)
    strings: set[bytes] = field(default_factory=set)
    callees: set[int] = field(default_factory=set)
    pointers: set[int] = field(default_factory=set)  # the functions whose address it takes


def _x86_64_uses(code: bytes, start: int) -> Iterator[Use]:
    """Yields the addresses that x86_64 code uses: the targets of its branches, what it computes
    with a RIP-relative `lea`, and large immediates."""
    for instruction in disassembly.decode(code, start, "x86_64"):
        _, _, mnemonic, operands = instruction
        is_branch = mnemonic[0] == "j" or mnemonic.endswith(("call", "jmp"))
        if (address := disassembly.rip_relative_address(instruction)) is not None:
            if is_branch or mnemonic == "lea":
                yield address, is_branch
        elif is_branch and operands.startswith("0x"):
            yield int(operands, 16), True
        elif mnemonic in ("mov", "push") and (found := _IMMEDIATE.search(operands)):
            yield int(found[1], 16), False


def _aarch64_uses(code: bytes, start: int) -> Iterator[Use]:
    """Yields the addresses that aarch64 code uses.

    Building an address takes two instructions: `adrp` loads its page, and a later one adds the
    offset. Branches may lie between the two, so the pages that the registers hold are carried to
    each branch's target.
    """
    pages: dict[int, int] = {}
    carried: dict[int, dict[int, int]] = {}
    for place, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        at, target, source = start + 4 * place, word & 31, word >> 5 & 31
        if at in carried:
            pages.update(carried[at])
        if word & 0xFC000000 == 0x94000000:  # bl
            yield at + 4 * signed(word, 26), True
        elif (distance := _aarch64_jump(word)) is not None:
            carried.setdefault(at + distance, dict(pages))
            yield at + distance, True
        elif word & 0x1F000000 == 0x10000000:
            distance = signed(word >> 5 << 2 | word >> 29 & 3, 21)
            if word >> 31:  # adrp
                pages[target] = (at & ~0xFFF) + (distance << 12)
            else:  # adr
                yield at + distance, False
        elif word & 0xFFC00000 == 0x91000000:  # add
            if source in pages:
                yield pages[source] + (word >> 10 & 0xFFF), False
            pages.pop(target, None)
        elif word & 0xFFC00000 == 0xF9400000:  # ldr, perhaps of an import's address
            if source in pages:
                yield pages[source] + 8 * (word >> 10 & 0xFFF), True
            pages.pop(target, None)
        elif word & 0xFFE0FFE0 == 0xAA0003E0:  # mov
            pages.pop(target, None)
            if word >> 16 & 31 in pages:
                pages[target] = pages[word >> 16 & 31]


def _aarch64_jump(word: int) -> int | None:
    """Returns a jump's distance in bytes, or None if the instruction is not a jump."""
    if word & 0xFC000000 == 0x14000000:  # b
        return 4 * signed(word, 26)
    if word >> 24 == 0x54 or word & 0x7E000000 == 0x34000000:  # b on a condition, cbz, cbnz
        return 4 * signed(word >> 5, 19)
    if word & 0x7E000000 == 0x36000000:  # tbz, tbnz
        return 4 * signed(word >> 5, 14)
    return None


def _armv7_uses(flow_class: type[ControlFlow], code: bytes, start: int) -> Iterator[Use]:
    """Yields the addresses that armv7 code uses. `flow_class` reads the function along its
    branches, so that the constants among its instructions are not taken for code."""
    flow = flow_class(code, start)
    yield from ((target, True) for target in flow.targets)
    yield from ((address, False) for address in flow.addresses)


def _arm_stub_uses(code: bytes, start: int) -> Iterator[Use]:
    """Yields the GOT slot that an armv7 PLT stub jumps through.

    The stub is `add ip, pc, #a; add ip, ip, #b; ldr pc, [ip, #c]!`, perhaps after a switch from
    Thumb.
    """
    slot = 0
    for place, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        rotation = (word >> 8 & 15) * 2
        constant = ((word & 0xFF) >> rotation | (word & 0xFF) << 32 - rotation) & 0xFFFFFFFF
        if word & 0xFFFFF000 == 0xE28FC000:
            slot = start + 4 * place + 8 + constant
        elif word & 0xFFFFF000 == 0xE28CC000:
            slot += constant
        elif word & 0xFFFFF000 == 0xE5BCF000:
            yield slot + (word & 0xFFF), True


UseReader = Callable[[bytes, int], Iterator[Use]]


def _readers(elf: Elf, architecture: Architecture) -> tuple[UseReader, UseReader]:
    """Returns this architecture's reader for functions, and its reader for PLT stubs."""
    if architecture.name == "armv7":
        return partial(_armv7_uses, flow_for(elf.section(".text"))), _arm_stub_uses
    reader = {"x86_64": _x86_64_uses, "aarch64": _aarch64_uses}[architecture.name]
    return reader, reader


def read_references(
    elf: Elf, architecture: Architecture, functions: Sequence[tuple[int, int]]
) -> dict[int, References]:
    """Returns what each function refers to, by its start address. `functions` gives their
    bounds."""
    uses, stub_uses = _readers(elf, architecture)
    imports = elf.imports()
    starts = {start for start, _ in functions if not elf.in_plt(start)}
    constants, constants_at = elf.section(".rodata"), elf.section_address(".rodata")
    without_thumb_bit = ~1 if architecture.name == "armv7" else ~0
    found = {}
    for start, end in functions:
        if elf.in_plt(start):
            continue
        own = found[start] = References()
        for address, is_branch in set(uses(elf.read(start, end - start), start)):
            if not is_branch:
                place = address - constants_at
                if 0 <= place < len(constants) and (
                    text := _STRING.match(constants, place, place + _LONGEST_STRING)
                ):
                    own.strings.add(text[1])
                elif address & without_thumb_bit in starts:
                    own.pointers.add(address & without_thumb_bit)
            elif start <= address < end:
                continue
            elif address in imports:
                own.imports.add(imports[address])
            elif elf.in_plt(address):
                slots = (slot for slot, _ in stub_uses(elf.read(address, _STUB_BYTES), address))
                if slot := next((slot for slot in slots if slot in imports), None):
                    imports[address] = imports[slot]
                    own.imports.add(imports[slot])
            elif address in starts:
                own.callees.add(address)
    return found
