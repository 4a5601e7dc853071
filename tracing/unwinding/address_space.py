"""Looks up the file, the function name and the unwinding rule for an address in a process.

An unwinding rule says how to get from the registers at one address to the caller's registers. A
frame is the text `function [origin]`, where the origin is a file or the kernel. A `Binary` is a
parsed program or library.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracing import stacks
from tracing.capture.reader import Mapping
from tracing.unwinding.binary import Binary, UnwindRule


@dataclass(frozen=True, slots=True)
class CodeLocation:
    """Describes one address in a process. Only `frame` is known if its file cannot be read."""

    frame: str
    rule: UnwindRule | None = None
    binary: Binary | None = None
    address: int = 0  # as the ELF file numbers it, not as the process does


def file_name(mapping: Mapping) -> str:
    return mapping.path.removesuffix(" (deleted)").rpartition("/")[2].strip("[]") or "anonymous"


class AddressSpace:
    """Holds the code mappings of one process.

    `load` is called only for the files that are needed, and returns None for one that it cannot
    read.
    """

    def __init__(
        self, mappings: Sequence[Mapping], load: Callable[[Mapping], Binary | None]
    ) -> None:
        self.mappings = mappings
        self._load = load
        self._starts = [mapping.start for mapping in mappings]
        self._binaries: dict[Mapping, Binary | None] = {}
        self._locations: dict[int, CodeLocation] = {}

    def binary(self, mapping: Mapping) -> Binary | None:
        if mapping not in self._binaries:
            self._binaries[mapping] = self._load(mapping)
        return self._binaries[mapping]

    def locate(self, address: int) -> CodeLocation:
        if (known := self._locations.get(address)) is None:
            known = self._locations[address] = self._look_up(address)
        return known

    def _look_up(self, address: int) -> CodeLocation:
        """Finds the mapping that holds `address`, turns the address into the ELF file's own
        numbering, and asks that file for the frame and the rule."""
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= (mapping := self.mappings[index]).end:
            return CodeLocation(stacks.frame(stacks.UNKNOWN, "unmapped"))
        binary = self.binary(mapping)
        inside = binary.elf.address_of(address - mapping.start + mapping.offset) if binary else None
        if binary is None or inside is None:
            return CodeLocation(stacks.frame(stacks.UNKNOWN, file_name(mapping)))
        return CodeLocation(*binary.frame_and_rule(inside), binary, inside)
