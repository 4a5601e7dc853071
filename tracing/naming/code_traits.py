"""Summarises one function's machine code: its instructions, constants, addresses and calls."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tracing.machine_code import disassembly
from tracing.machine_code.disassembly import Instruction
from tracing.machine_code.elf import Elf

_LONGEST_FUNCTION = 1 << 20
_WORD = 0xFFFFFFFF
_NUMBER = re.compile(r"(?<![\w.])-?(?:0x[0-9a-f]+|\d+)\b")
_ARM_BRANCH = re.compile(r"b(l|lx)?(\.?(eq|ne|hs|lo|mi|pl|hi|ls|ge|lt|gt|le))?(\.w)?")


@dataclass
class Traits:
    lines: Counter[str] = field(default_factory=Counter)  # counts each "mnemonic operands"
    mnemonics: Counter[str] = field(default_factory=Counter)
    constants: set[int] = field(default_factory=set)  # as 32-bit words
    addresses: set[int] = field(default_factory=set)  # the addresses that it reads or computes
    callees: set[int] = field(default_factory=set)  # the targets of its calls and its jumps

    def count(self, mnemonic: str) -> int:
        """Counts the instructions whose mnemonic starts with this pattern."""
        match = re.compile(mnemonic).match
        return sum(times for name, times in self.mnemonics.items() if match(name))

    def count_lines(self, line: str) -> int:
        """Counts the instructions whose whole text matches this pattern."""
        match = re.compile(line).fullmatch
        return sum(times for text, times in self.lines.items() if match(text))


def _numbers(operands: str) -> list[int]:
    return [int(text, 16 if "x" in text else 10) for text in _NUMBER.findall(operands)]


def _note_x86_64(traits: Traits, code: list[Instruction]) -> None:
    """Records the RIP-relative addresses, the branch targets and the constants of x86_64 code in
    `traits`."""
    for instruction in code:
        _, _, mnemonic, operands = instruction
        if "0x" not in operands:
            continue
        if (address := disassembly.rip_relative_address(instruction)) is not None:
            traits.addresses.add(address)
        elif operands.startswith("0x") and (mnemonic[0] == "j" or mnemonic.endswith("call")):
            traits.callees.add(int(operands, 16))
        else:
            for number in _numbers(operands.replace("- ", "-")):
                traits.constants.update((number & _WORD, number >> 32 & _WORD))


def _note_arm(traits: Traits, code: list[Instruction], elf: Elf, architecture: str) -> None:
    """Records the constants, addresses and callees of Arm code in `traits`.

    Arm builds a constant or an address in several instructions, so this tracks what the registers
    hold.
    """
    thumb = any(size == 2 for _, size, _, _ in code)
    # By register, `values` holds constants, and `places` holds addresses computed from the pc.
    values: dict[str, int] = {}
    places: dict[str, int] = {}
    for instruction in code:
        at, _, mnemonic, operands = instruction
        target, _, rest = operands.partition(", ")
        source, numbers = rest.partition(",")[0], _numbers(operands)
        kind = mnemonic.removesuffix(".w")
        pc = at + (4 if thumb else 8)
        value = place = None
        if _ARM_BRANCH.fullmatch(mnemonic):
            traits.callees.update(numbers)
            continue
        if architecture == "armv7" and (pool := disassembly.literal_address(instruction, thumb)):
            value = int.from_bytes(elf.read(pool, 8 if kind in ("ldrd", "vldr") else 4), "little")
        elif kind == "add" and rest in ("pc", f"pc, {target}") and target in values:
            place = values[target] + pc & _WORD
        elif not numbers:
            pass
        elif kind == "adrp":
            places[target] = numbers[0]
            continue
        elif kind == "adr":
            place = numbers[0] + (pc & ~3 if architecture == "armv7" else 0)
        elif kind in ("add", "adds", "addw", "sub", "subs", "subw"):
            base = pc & ~3 if source == "pc" else places.get(target if "#" in source else source)
            if base is not None and "lsl" not in rest:
                place = base + (numbers[0] if kind.startswith("add") else -numbers[0])
        elif kind in ("mov", "movw", "movz") and source.startswith("#"):
            value = numbers[0]
        elif kind in ("movt", "movk"):
            shift = 16 if kind == "movt" else numbers[1] if len(numbers) > 1 else 0
            value = values.get(target, 0) & ~(0xFFFF << shift) | numbers[0] << shift
        if not mnemonic.startswith(("st", "cmp", "tst", "cb", "tb")):
            values.pop(target, None)
            places.pop(target, None)
        if value is not None:
            values[target] = value
            traits.constants.update((value & _WORD, value >> 32 & _WORD))
        if place is not None:
            places[target] = place
            traits.addresses.add(place)


def read_traits(elf: Elf, architecture: str, bounds: tuple[int, int]) -> Traits:
    """Disassembles the function between `bounds` and summarises it. Jumps that stay inside it do
    not count as calls."""
    start, end = bounds
    data = elf.read(start, min(max(end - start, 0), _LONGEST_FUNCTION))
    code = list(disassembly.sweep(data, start, architecture, elf.without_thumb))
    traits = Traits(
        Counter(f"{mnemonic} {operands}" for _, _, mnemonic, operands in code),
        Counter(mnemonic for _, _, mnemonic, _ in code),
    )
    if architecture == "x86_64":
        _note_x86_64(traits, code)
    else:
        _note_arm(traits, code, elf, architecture)
    traits.callees = {callee for callee in traits.callees if not start <= callee < end}
    return traits
