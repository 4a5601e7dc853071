"""Infers the function names of one stripped OpenVPN, and caches them.

A table, shipped for each OpenVPN series, says which strings and functions each source function
uses. The program's functions are named by matching what they use against it. Bounds are a
function's start and the address after its end. `all_bounds` gives rough ones, from the unwind
tables or, on armv7, from the targets of calls.
"""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.arm_flow import exact_bounds
from tracing.machine_code.elf import PARSE_ERRORS, Bounds, Elf
from tracing.machine_code.references import read_references
from tracing.naming.build_memo import BuildMemo
from tracing.naming.inference import infer_names
from tracing.naming.source_graph import from_json, table_for

Named = tuple[int, int, str]  # start, end, name

# OpenVPN has under 1 MB of code. A program with far more has its libraries linked in, and no table
# describes their functions.
_MOST_CODE_BYTES = 2 << 20
# If less than this share of the functions can be named, the program is not the OpenVPN that its
# version string says.
_LEAST_NAMED_SHARE = 0.3


class OpenVpnNames:
    """Names OpenVPN's functions. Any other program, or a version without a table, gets none."""

    def __init__(
        self,
        elf: Elf,
        architecture: Architecture,
        all_bounds: Callable[[], list[Bounds]],
        cache: Path | None,
    ) -> None:
        self._elf, self._architecture = elf, architecture
        self._all_bounds, self._cache = all_bounds, cache

    @cached_property
    def functions(self) -> list[Named]:
        """Returns the named functions in address order."""
        if not (table := table_for(self._elf.section(".rodata"))):
            return []
        rows = table.read_bytes()
        # The cache key is a digest of the contents, since a program may have no build ID.
        memo = BuildMemo(self._cache, hashlib.sha256(rows + self._elf.data).hexdigest()[:32])
        stored = memo.remembered("openvpn", lambda: json.dumps(self._infer(rows.decode())).encode())
        return [(start, end, name) for start, end, name in json.loads(stored)]

    def at(self, address: int) -> str | None:
        """Returns the name of the function that holds `address`, or None if it has none."""
        place = bisect_right(self.functions, address, key=lambda function: function[0])
        if place and address < self.functions[place - 1][1]:
            return self.functions[place - 1][2]
        return None

    def _infer(self, table: str) -> list[Named]:
        """Matches the program's functions against the table. Returns none if too few of them match.

        The entry point is not in OpenVPN's source, so it is named separately, and it shows `main`.
        """
        entry = self._elf.file["e_entry"] & ~1
        try:
            ends = dict(self._bounds(entry))
            program = read_references(self._elf, self._architecture, list(ends.items()))
        except PARSE_ERRORS:
            return []
        start_up = program.pop(entry, None)
        names = infer_names(from_json(table), program)
        if not names or len(names) < _LEAST_NAMED_SHARE * len(program):
            return []
        if start_up:
            names[entry] = "_start"
            if len(start_up.pointers) == 1:  # the one function that _start passes to libc
                names[min(start_up.pointers)] = "main"
        return [(start, ends[start], names[start]) for start in sorted(names)]

    def _bounds(self, entry: int) -> list[Bounds]:
        """Returns the start and the end of each function in .text, without overlaps."""
        code, address = self._elf.section(".text"), self._elf.section_address(".text")
        if len(code) > _MOST_CODE_BYTES:
            return []
        rough = self._all_bounds()
        if self._architecture.name == "armv7":
            # There the rough bounds join a function that is only jumped to with the one before it.
            return exact_bounds(code, address, entry, [start for start, _ in rough])
        # A damaged index may be out of order, and would have the same code read many times.
        found, reached = [], address
        for start, end in sorted(rough):
            if reached <= start < end <= address + len(code):
                found.append((start, end))
                reached = end
        return found
