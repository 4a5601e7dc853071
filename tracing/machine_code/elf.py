"""Reads the parts of an ELF file that profiling needs."""

import io
import lzma
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from elftools.common.exceptions import ELFError
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile

from tracing.machine_code.architecture import is_without_thumb

# pyelftools lets these through when a file is cut short or corrupt.
PARSE_ERRORS = (
    ELFError,
    ConstructError,
    struct.error,
    AssertionError,
    LookupError,
    OverflowError,
    ValueError,
)

Bounds = tuple[int, int]  # a function's start, and the address after its end

_STT_FUNC = 2
_STB_LOCAL = 0
_MAX_EMBEDDED_BYTES = 64 << 20


@dataclass(frozen=True)
class Symbol:
    start: int
    size: int
    name: str
    exported: bool = False  # whether the program's other source files can call it


@dataclass(frozen=True)
class Segment:
    kind: str
    offset: int
    address: int
    size: int


def build_id(head: bytes) -> str | None:
    """Returns the GNU build id from the first 4 KiB of a file, where linkers put it."""
    for length in (20, 16, 8):
        header = struct.pack("<III4s", 4, length, 3, b"GNU\0")
        if (at := head.find(header, 0, 4096)) >= 0:
            return head[at + len(header) : at + len(header) + length].hex()
    return None


class Elf:
    """A parsed ELF file. The constructor raises one of PARSE_ERRORS if the data is not one."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.file = ELFFile(io.BytesIO(data))
        self.segments = [
            Segment(str(part["p_type"]), part["p_offset"], part["p_vaddr"], part["p_filesz"])
            for part in self.file.iter_segments()
        ]
        self._loads = [segment for segment in self.segments if segment.kind == "PT_LOAD"]

    @cached_property
    def without_thumb(self) -> bool:
        """Returns whether this is 32-bit Arm code compiled for Arm state, as in Raspberry Pi OS."""
        return self.file["e_machine"] == "EM_ARM" and is_without_thumb(self.section(".text"))

    def segment(self, kind: str) -> Segment | None:
        return next((segment for segment in self.segments if segment.kind == kind), None)

    def address_of(self, offset: int) -> int | None:
        """Returns the virtual address of a file offset, or None if that part is not loaded."""
        for load in self._loads:
            if 0 <= offset - load.offset < load.size:
                return offset - load.offset + load.address
        return None

    def read(self, address: int, size: int) -> bytes:
        """Returns up to `size` bytes at a virtual address. It stops at the end of the segment."""
        for load in self._loads:
            if 0 <= (inside := address - load.address) < load.size:
                start = load.offset + inside
                return self.data[start : start + min(size, load.size - inside)]
        return b""

    @cached_property
    def _sections(self) -> dict[str, tuple[int, int, int]]:
        """Returns each section's file offset, size and address, by its name."""
        try:
            return {
                section.name: (section["sh_offset"], section["sh_size"], section["sh_addr"])
                for section in self.file.iter_sections()
                if section["sh_type"] != "SHT_NOBITS"
            }
        except PARSE_ERRORS:
            return {}

    def section(self, name: str) -> bytes:
        offset, size, _ = self._sections.get(name, (0, 0, 0))
        return self.data[offset : offset + size]

    def section_address(self, name: str) -> int:
        return self._sections.get(name, (0, 0, 0))[2]

    @cached_property
    def _plt(self) -> list[range]:
        return [
            range(start, start + size)
            for name, (_, size, start) in self._sections.items()
            if name.startswith((".plt", ".iplt"))
        ]

    def in_plt(self, address: int) -> bool:
        return any(address in stubs for stubs in self._plt)

    def imports(self) -> dict[int, str]:
        """Returns the names of imported functions, by the address of each one's GOT slot."""
        wide, names, symbols = (
            self.file.elfclass == 64,
            self.section(".dynstr"),
            self.section(".dynsym"),
        )
        layout = struct.Struct("<QQ8x" if wide else "<II")
        symbol_bytes, kind_at, shift = (24, 4, 32) if wide else (16, 12, 8)
        found = {}
        for table in (".rela.plt", ".rela.dyn") if wide else (".rel.plt", ".rel.dyn"):
            data = self.section(table)
            for slot, info in layout.iter_unpack(data[: len(data) - len(data) % layout.size]):
                symbol = symbols[(info >> shift) * symbol_bytes :][:symbol_bytes]
                if len(symbol) == symbol_bytes and symbol[kind_at] & 0xF == _STT_FUNC:
                    at = int.from_bytes(symbol[:4], "little")
                    found[slot] = names[at : names.find(b"\0", at)].decode(errors="replace")
        return found

    def functions(self, table: str, names: str) -> Iterator[Symbol]:
        """Yields the functions in the symbol section `table`, whose strings are in the section
        `names`. It unpacks them itself, because pyelftools takes a third of a second for
        libcrypto's."""
        wide, text = self.file.elfclass == 64, self.section(names)
        layout = struct.Struct("<IBBHQQ" if wide else "<IIIBBH")
        data = self.section(table)
        thumb_bit = int(self.file["e_machine"] == "EM_ARM")
        for entry in layout.iter_unpack(data[: len(data) - len(data) % layout.size]):
            name, info, section, start, size = (
                (entry[0], entry[1], entry[3], entry[4], entry[5])
                if wide
                else (entry[0], entry[3], entry[5], entry[1], entry[2])
            )
            if info & 0xF == _STT_FUNC and section and size:
                spelling = text[name : text.find(b"\0", name)].decode(errors="replace")
                yield Symbol(
                    start & ~thumb_bit, size, spelling.partition("@")[0], info >> 4 != _STB_LOCAL
                )

    def embedded_symbols(self) -> "Elf | None":
        """Returns the small symbol file that Fedora and others compress into `.gnu_debugdata`."""
        try:
            packed = self.section(".gnu_debugdata")
            return Elf(lzma.LZMADecompressor().decompress(packed, _MAX_EMBEDDED_BYTES))
        except (lzma.LZMAError, *PARSE_ERRORS):
            return None


class SymbolTable:
    def __init__(self, symbols: list[Symbol]) -> None:
        # If a function has several names, the last in this order is used: the shortest one without
        # a leading underscore.
        self._symbols = sorted(
            symbols, key=lambda s: (s.start, not s.name.startswith("_"), -len(s.name), s.name)
        )
        self._starts = [symbol.start for symbol in self._symbols]

    def covering(self, address: int) -> Symbol | None:
        """Returns the symbol whose range holds `address`. It never falls back on the nearest
        symbol, because in a stripped file that is some other function."""
        place = bisect_right(self._starts, address) - 1
        if place >= 0 and address - self._starts[place] < self._symbols[place].size:
            return self._symbols[place]
        return None
