"""Finds function bounds in Arm code for which no table gives them.

A function starts at an instruction that the code before it neither falls through to nor branches
to.
"""

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property

from tracing.machine_code import disassembly
from tracing.machine_code.elf import Bounds, Elf

_MAX_RANGE_BYTES = 1 << 20
_BRANCH = re.compile(rf"b(\.?({disassembly.ARM_CONDITION}))?(\.w)?|[ct]bn?z")
_NEVER_FALLS_THROUGH = re.compile(
    r"(b|b\.w|bx|br|ret\w*|udf|tb[bh]) .*|(pop|ldm)(\.w)? .*pc\}|(ldr|mov)(\.w)? pc,.*"
)
_PADDING = re.compile(r"nop.*|mov r8, r8|movs r0, r0|andeq r0, r0, r0|udf #0")
_SAVES_REGISTERS = re.compile(r"(v?push(\.w)?|v?stmdb sp!,) .*|str(\.w)? lr, \[sp, #-4\]!")
_AARCH64_ENTRY = re.compile(r"paciasp |bti c|hint #(0x19|0x22)|stp x29, x30, \[sp, #-\w+\]!")
# A function saves its registers within this many instructions of its start.
_PROLOGUE_LENGTH = 4
_LONGEST_LOOP = 400  # instructions
_MAX_JOINS = 16


def _table_targets(elf: Elf, table: int, entry_bytes: int) -> list[int]:
    """Returns the targets in the jump table of a Thumb `tbb` or `tbh`. The table ends where the
    first of its targets begins."""
    targets: list[int] = []
    data = elf.read(table, 1024)
    for at in range(0, len(data), entry_bytes):
        target = table + 2 * int.from_bytes(data[at : at + entry_bytes], "little")
        if target <= table + at or (targets and table + at >= min(targets)):
            break
        targets.append(target)
    return targets


def _function_starts(elf: Elf, architecture: str, start: int, end: int) -> list[int]:
    """Returns the addresses between `start` and `end` at which a function begins.

    While it reads, `ended` says that the previous instruction does not fall through, and `saved`
    that the current function has already saved its registers.
    """
    code = list(
        disassembly.sweep(elf.read(start, end - start), start, architecture, elf.without_thumb)
    )
    texts = [f"{mnemonic} {operands}" for _, _, mnemonic, operands in code]
    starts = [start]
    targets: set[int] = set()  # the targets of this function's branches so far
    ended = saved = False
    after_call = None
    for index, (at, size, mnemonic, operands) in enumerate(code):
        text = texts[index]
        if _PADDING.fullmatch(text):
            continue
        if after_call is not None and at >= after_call + 4:
            ended = True  # constants follow the call, so it never returns
        after_call = at + size if architecture == "armv7" and mnemonic in ("bl", "blx") else None
        if architecture == "aarch64":
            # This does not need `ended`, because a data table may come before a function, and its
            # bytes can decode as any instruction.
            begins = bool(_AARCH64_ENTRY.fullmatch(text)) and at - starts[-1] > 64
        else:
            # Assembly branches to its variants, which then save registers of their own.
            prologue = texts[index : index + _PROLOGUE_LENGTH]
            begins = ended and saved and any(map(_SAVES_REGISTERS.fullmatch, prologue))
        if begins or (ended and at not in targets and not _is_loop(code, index, targets)):
            starts.append(at)
            saved, targets = False, set()
        saved = saved or bool(_SAVES_REGISTERS.fullmatch(text))
        ended = bool(_NEVER_FALLS_THROUGH.fullmatch(text))
        if _BRANCH.fullmatch(mnemonic) and "#" in operands:
            targets.add(int(operands.rpartition("#")[2], 0))
        elif mnemonic in ("tbb", "tbh"):
            targets.update(_table_targets(elf, at + size, 1 if mnemonic == "tbb" else 2))
            ended = False  # the table follows
    return starts


def _is_loop(code: list[disassembly.Instruction], index: int, targets: set[int]) -> bool:
    """Returns whether a later branch leads back to `code[index]`, from code that the function's
    earlier branches (`targets`) reach."""
    at, reached = code[index][0], False
    for here, _, mnemonic, operands in code[index : index + _LONGEST_LOOP]:
        reached = reached or here in targets
        if reached and _BRANCH.fullmatch(mnemonic) and operands.endswith(f"#{at:#x}"):
            return True
    return False


class FunctionEdges:
    """Refines the rough bounds that `all_bounds` gives. Those are the entries of `.eh_frame` or, on
    armv7, the ranges between likely function starts."""

    def __init__(self, elf: Elf, architecture: str, all_bounds: Callable[[], list[Bounds]]) -> None:
        self._elf, self._architecture, self._all_bounds = elf, architecture, all_bounds
        self._edges: dict[Bounds, list[int]] = {}
        self._false_starts: dict[int, bool] = {}

    @cached_property
    def _known(self) -> list[Bounds]:
        return self._all_bounds()

    def bounds(self, address: int) -> Bounds | None:
        """Returns the start and the end of the function at `address`, or None if they are
        unknown."""
        known = self._known
        if (index := bisect_right(known, address, key=lambda bounds: bounds[0]) - 1) < 0:
            return None
        # An entry of `.eh_frame` is exact, but armv7's rough ranges must be split. On aarch64,
        # assembly without unwind data lies in the gaps between the entries.
        if address < known[index][1]:
            if self._architecture != "armv7":
                return known[index]
            start, end = self._range_around(index)
        elif self._architecture == "aarch64" and index + 1 < len(known):
            start, end = known[index][1], known[index + 1][0]
        else:
            return None
        if end - start > _MAX_RANGE_BYTES:
            return None
        if (start, end) not in self._edges:
            self._edges[start, end] = [
                *_function_starts(self._elf, self._architecture, start, end),
                end,
            ]
        edges = self._edges[start, end]
        index = bisect_right(edges, address)
        return edges[index - 1], edges[index]

    def _range_around(self, index: int) -> Bounds:
        """Returns the rough range at `index`, joined with its neighbours across false starts."""
        first = last = index
        while index - first < _MAX_JOINS and self._is_false_start(first):
            first -= 1
        while last - index < _MAX_JOINS and self._is_false_start(last + 1):
            last += 1
        return self._known[first][0], self._known[last][1]

    def _is_false_start(self, index: int) -> bool:
        """Returns whether the rough range at `index` only continues the code before it.

        False starts arise because vector instructions and constants often look like calls.
        """
        if not 0 < index < len(self._known):
            return False
        if index not in self._false_starts:
            start, end = self._known[index]
            own = self._instruction_texts(start, min(end, start + 4 * _PROLOGUE_LENGTH))
            self._false_starts[index] = not any(map(_SAVES_REGISTERS.fullmatch, own)) and any(
                not _NEVER_FALLS_THROUGH.fullmatch(last) and not last.startswith(("bl ", "blx "))
                for last in self._instruction_texts(*self._known[index - 1])[-1:]
            )
        return self._false_starts[index]

    def _instruction_texts(self, start: int, end: int) -> list[str]:
        code = self._elf.read(start, min(end - start, _MAX_RANGE_BYTES))
        instructions = disassembly.sweep(code, start, "armv7", self._elf.without_thumb)
        texts = (f"{each[2]} {each[3]}" for each in instructions)
        return [text for text in texts if not _PADDING.fullmatch(text)]
