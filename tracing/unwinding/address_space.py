"""A process's code: from a sampled address to its file, name and unwinding rule."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracing import stacks
from tracing.capture.reader import Mapping
from tracing.unwinding.binary import Binary, UnwindRule


@dataclass(frozen=True, slots=True)
class Place:
    frame: str
    rule: UnwindRule | None = None
    binary: Binary | None = None
    address: int = 0  # in the binary


def file_name(mapping: Mapping) -> str:
    return mapping.path.removesuffix(" (deleted)").rpartition("/")[2].strip("[]") or "anonymous"


class AddressSpace:
    """`load` is asked only for the files that samples hit; it returns None if it cannot."""

    def __init__(
        self, mappings: Sequence[Mapping], load: Callable[[Mapping], Binary | None]
    ) -> None:
        self.mappings = mappings
        self._load = load
        self._starts = [mapping.start for mapping in mappings]
        self._binaries: dict[Mapping, Binary | None] = {}
        self._places: dict[int, Place] = {}

    def binary(self, mapping: Mapping) -> Binary | None:
        if mapping not in self._binaries:
            self._binaries[mapping] = self._load(mapping)
        return self._binaries[mapping]

    def place(self, address: int) -> Place:
        if (known := self._places.get(address)) is None:
            known = self._places[address] = self._locate(address)
        return known

    def _locate(self, address: int) -> Place:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= (mapping := self.mappings[index]).end:
            return Place(stacks.frame(stacks.UNKNOWN, "unmapped"))
        binary = self.binary(mapping)
        inside = binary.elf.address_of(address - mapping.start + mapping.offset) if binary else None
        if binary is None or inside is None:
            return Place(stacks.frame(stacks.UNKNOWN, file_name(mapping)))
        return Place(*binary.place(inside), binary, inside)
