"""Writes the tables from which a stripped OpenVPN's functions are named, for `make names`.

A table lists each function of one release series, with what it calls and its marks. Marks are
digests of the strings and library functions that a function uses, by which it can be recognised
without symbols.
"""

import sys
from collections import defaultdict
from pathlib import Path

from lab.errors import LabError, Unsupported
from lab.setup import openvpn_builds
from tracing.machine_code.architecture import of_elf_header
from tracing.machine_code.elf import Elf
from tracing.machine_code.references import read_references
from tracing.naming.source_graph import (
    TABLES,
    SourceFunction,
    SourceGraph,
    marks_of,
    to_json,
)

SUITES = {"2.5": "bullseye", "2.6": "trixie", "2.7": "trixie-backports"}
# With these flags no function is inlined, and the debug information gives each one's source file.
FLAGS = "-O0 -g"


def graph_of(program: Path) -> SourceGraph:
    """Returns the call graph of a program that was built with FLAGS. The copies of a function from
    a header count as one function."""
    elf = Elf(program.read_bytes())
    architecture = of_elf_header(elf.data)
    ranges = elf.file.get_dwarf_info().get_aranges()
    assert architecture and ranges
    units = list(dict.fromkeys(entry.info_offset for entry in ranges.entries))
    # Each symbol gets the number of its source file, from the DWARF address ranges.
    files = {
        symbol: units.index(entry.info_offset)
        for symbol in sorted(elf.functions(".symtab", ".strtab"), key=lambda each: each.start)
        for entry in ranges.entries
        if 0 <= symbol.start - entry.begin_addr < entry.length
    }
    names = {symbol.start: symbol.name for symbol in files}
    found = read_references(elf, architecture, [(s.start, s.start + s.size) for s in files])
    copies = defaultdict(list)
    for symbol in files:
        copies[names[symbol.start]].append(symbol)
    return {
        name: SourceFunction(
            files=frozenset(files[symbol] for symbol in symbols),
            exported=any(symbol.exported for symbol in symbols),
            marks=frozenset(mark for s in symbols for mark in marks_of(found[s.start])),
            calls=frozenset(names[at] for s in symbols for at in found[s.start].callees),
            pointers=frozenset(names[at] for s in symbols for at in found[s.start].pointers),
        )
        for name, symbols in copies.items()
    }


def main() -> int:
    """Builds each series from Debian's source, writes its table, and returns the exit code."""
    try:
        for series, suite in SUITES.items():
            source = openvpn_builds.debian_source(suite)
            program = openvpn_builds.built(source, "gcc", FLAGS, "x86_64")
            if f"OpenVPN {series}.".encode() not in program.read_bytes():
                raise Unsupported(f"Debian's {suite} has no OpenVPN {series} now. Change SUITES.")
            graph = graph_of(program)
            (TABLES / f"{series}.json").write_text(to_json(graph))
            print(f"OpenVPN {series}: {len(graph):,} functions")
    except LabError as error:
        print(f"ovpnlab: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
