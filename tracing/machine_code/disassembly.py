"""Disassembles machine code with Capstone."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import capstone

Instruction = tuple[int, int, str, str]  # address, size, mnemonic, operands

ARM_CONDITION = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"

_RUN_BYTES = 1024
_RIP_RELATIVE = re.compile(r"\[rip ([+-]) (0x[0-9a-f]+|\d)\]")
_LITERAL = re.compile(r"\[pc(?:, #(-?(?:0x[0-9a-f]+|\d+)))?\]")
_VEX, _EVEX = 0xC4, 0x62
# Capstone lacks these x86 instructions. The key is the opcode table and the opcode.
_NEWER_OPCODES = {
    (2, 0xB4): "vpmadd52luq",
    (2, 0xB5): "vpmadd52huq",
    (2, 0xDC): "vaesenc",
    (2, 0xDD): "vaesenclast",
    (2, 0xDE): "vaesdec",
    (2, 0xDF): "vaesdeclast",
    (3, 0x44): "vpclmulqdq",
}


@cache
def _decoders(architecture: str) -> list[Any]:
    """Returns Capstone's decoder for the architecture. armv7 has two: Thumb first, then Arm
    state."""
    modes = {
        "x86_64": [(capstone.CS_ARCH_X86, capstone.CS_MODE_64)],
        "aarch64": [(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)],
        "armv7": [
            (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_V8),
            (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM | capstone.CS_MODE_V8),
        ],
    }
    return [capstone.Cs(*mode) for mode in modes[architecture]]


def is_arm_state(code: bytes, address: int) -> bool:
    """Guesses whether `code` is in Arm state instead of Thumb, which a sample does not say.

    Nearly every Arm-state instruction has "always" or NEON in its top four bits, and few pairs of
    Thumb instructions do.
    """
    tops = [byte >> 4 >= 0xE for byte in code[3::4]]
    return address % 4 == 0 and sum(tops) >= 0.8 * len(tops)


def arm(code: bytes, address: int, thumb: bool) -> Iterator[Instruction]:
    yield from _decoders("armv7")[0 if thumb else 1].disasm_lite(code, address)


def decode(code: bytes, address: int, architecture: str) -> Iterator[Instruction]:
    """Yields the instructions in `code`, up to the first bytes that are not an instruction."""
    if architecture == "x86_64":
        yield from _x86_64(code, address)
        return
    in_arm_state = architecture == "armv7" and is_arm_state(code, address)
    yield from _decoders(architecture)[1 if in_arm_state else 0].disasm_lite(code, address)


def _x86_64(code: bytes, start: int) -> Iterator[Instruction]:
    """Yields x86_64 instructions. Where Capstone stops at a vector instruction that it lacks, this
    decodes that one itself and goes on."""
    at = start
    while True:
        for instruction in _decoders("x86_64")[0].disasm_lite(code[at - start :], at):
            at += instruction[1]
            yield instruction
        if not (unknown := _unknown_vector_instruction(code[at - start :][:16], at)):
            return
        at += unknown[1]
        yield unknown


def _unknown_vector_instruction(code: bytes, address: int) -> Instruction | None:
    """Decodes the length of an x86 VEX or EVEX instruction, since Capstone lacks the newer ones.

    The operands that it gives are only a register of the right width. Returns None for any other
    bytes.
    """
    if len(code) < 6 or code[0] not in (_VEX, _EVEX):
        return None
    at = 4 if code[0] == _EVEX else 3
    table, opcode, mode, register = code[1] & 3, code[at], code[at + 1] >> 6, code[at + 1] & 7
    size = at + 2
    if mode != 3 and register == 4:  # a SIB byte follows, which names the base register
        register = code[size] & 7 if size < len(code) else 0
        size += 1
    size += {0: 4 if register == 5 else 0, 1: 1, 2: 4, 3: 0}[mode]
    if table == 3 or (
        table == 1 and (0x70 <= opcode <= 0x73 or opcode in (0xC2, 0xC4, 0xC5, 0xC6))
    ):
        size += 1  # an immediate operand
    if size > len(code):
        return None
    width = code[3] >> 5 & 3 if code[0] == _EVEX else code[2] >> 2 & 1
    return address, size, _NEWER_OPCODES.get((table, opcode), "vunknown"), f"{'xyzz'[width]}mm0"


def rip_relative_address(instruction: Instruction) -> int | None:
    """Returns the address of an x86_64 instruction's RIP-relative operand, if it has one."""
    at, size, _, operands = instruction
    found = _RIP_RELATIVE.search(operands)
    return at + size + int(found[1] + found[2], 0) if found else None


def literal_address(instruction: Instruction, thumb: bool) -> int | None:
    """Returns the address from which an armv7 instruction loads a PC-relative constant, if it
    does."""
    at, _, _, operands = instruction
    if "[pc" not in operands or not (found := _LITERAL.search(operands)):
        return None
    return (at + 4 & ~3 if thumb else at + 8) + int(found[1] or "0", 0)


def sweep(
    code: bytes, start: int, architecture: str, without_thumb: bool = False
) -> Iterator[Instruction]:
    """Yields the instructions of whole functions. Unlike `decode`, it goes on past bytes that it
    cannot decode, and it skips the constants that armv7 code keeps among its instructions."""
    armv7 = architecture == "armv7"
    thumb = armv7 and not (without_thumb or is_arm_state(code[:96], start))
    smallest = 1 if architecture == "x86_64" else 2 if thumb else 4
    constants: set[int] = set()
    following = start
    while following < start + len(code):
        at, following = following, following + smallest
        if at in constants:
            continue
        run = code[at - start : at - start + _RUN_BYTES]
        for instruction in arm(run, at, thumb) if armv7 else decode(run, at, architecture):
            if instruction[0] in constants:
                break
            following = instruction[0] + instruction[1]
            if armv7 and (place := literal_address(instruction, thumb)):
                size = 8 if instruction[2] == "ldrd" or instruction[3][0] == "d" else 4
                constants.update(range(place, place + size, 2))
            yield instruction
