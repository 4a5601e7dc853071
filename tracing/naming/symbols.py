"""Looks up the symbols that a program or library has itself, or that its debug file has."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from tracing.machine_code.elf import PARSE_ERRORS, Elf, Symbol, SymbolTable, build_id
from tracing.machine_code.go_table import GoTable
from tracing.stacks import source_name


class Symbols:
    def __init__(
        self, elf: Elf, go: GoTable, find_debug_file: Callable[[str], bytes | None]
    ) -> None:
        self._elf, self._go, self._find_debug_file = elf, go, find_debug_file

    @cached_property
    def _full_symbols(self) -> Elf | None:
        """Returns the ELF file that also names the functions that are not exported, if any."""
        if self._elf.section(".symtab"):
            return self._elf
        wanted = build_id(self._elf.data)
        if wanted and (data := self._find_debug_file(wanted)) and build_id(data) == wanted:
            try:
                return Elf(data)
            except PARSE_ERRORS:
                pass
        return self._elf.embedded_symbols()

    @cached_property
    def with_lines(self) -> Elf | None:
        """Returns the ELF file that has the source line of each address, if any has."""
        full = self._full_symbols
        return full if full and full.section(".debug_line") else None

    @property
    def stripped(self) -> bool:
        return not self._go and self._full_symbols is None

    @cached_property
    def _table(self) -> SymbolTable:
        symbols = list(self._elf.functions(".dynsym", ".dynstr"))
        if self._full_symbols:
            symbols += self._full_symbols.functions(".symtab", ".strtab")
        return SymbolTable(symbols)

    def at(self, address: int) -> Symbol | None:
        """Returns the symbol at `address`, from Go's function table or else from the ELF symbols.
        Compiler suffixes such as `.cold` are removed."""
        if function := self._go.function(address):
            return Symbol(function.start, function.end - function.start, function.name)
        symbol = self._table.covering(address)
        return symbol and replace(symbol, name=source_name(symbol.name))
