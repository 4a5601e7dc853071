"""Machine code as text, by Capstone."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import capstone

Instruction = tuple[int, int, str, str]  # address, size, mnemonic, operands


@cache
def _decoders(architecture: str) -> list[Any]:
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
    """A sample does not say whether the core was in Thumb state. Nearly every Arm-state
    instruction has "always" or NEON in its top four bits, and few Thumb pairs do."""
    tops = [byte >> 4 >= 0xE for byte in code[3::4]]
    return address % 4 == 0 and sum(tops) >= 0.8 * len(tops)


def arm(code: bytes, address: int, thumb: bool) -> Iterator[Instruction]:
    yield from _decoders("armv7")[0 if thumb else 1].disasm_lite(code, address)


def decode(code: bytes, address: int, architecture: str) -> Iterator[Instruction]:
    in_arm_state = architecture == "armv7" and is_arm_state(code, address)
    yield from _decoders(architecture)[1 if in_arm_state else 0].disasm_lite(code, address)
