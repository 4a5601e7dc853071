"""Describes each processor family, as far as unwinding needs it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    name: str
    elf_machine: int
    word_bytes: int
    # This gives the DWARF number of each register in a sample, in the order of REGISTER_MASK in
    # sampler/process.h. A sample holds the program counter separately.
    sampled_registers: tuple[int, ...]
    stack_pointer: int
    frame_pointer: int
    link_register: int | None
    # Subtracting this from a return address gives an address inside the call instruction. On armv7
    # it must be 2, because the Thumb bit adds 1 to the address.
    step_back_bytes: int


ARCHITECTURES = {
    row.name: row
    for row in (
        Architecture("x86_64", 62, 8, (0, 3, 2, 1, 4, 5, 6, 7, 16, *range(8, 16)), 7, 6, None, 1),
        Architecture("aarch64", 183, 8, tuple(range(33)), 31, 29, 30, 2),
        Architecture("armv7", 40, 4, tuple(range(16)), 13, 7, 14, 2),
    )
}


def of_elf_header(header: bytes) -> Architecture | None:
    """Returns the architecture of a program, or None if the lab does not know it. `uname` would
    mislead, because a 32-bit Raspberry Pi OS may run on a 64-bit kernel."""
    if not header.startswith(b"\x7fELF"):
        return None
    machine = int.from_bytes(header[18:20], "little")
    return next((row for row in ARCHITECTURES.values() if row.elf_machine == machine), None)


def is_without_thumb(code: bytes) -> bool:
    """Returns whether a 32-bit Arm program was compiled for Arm state instead of Thumb.

    In Arm state, most instructions begin with the condition "always". `code` must be all of the
    program's code, because one function is too short to tell.
    """
    tops = code[3::4]
    return 2 * sum(tops.count(byte) for byte in range(0xE0, 0xF0)) > len(tops)
