"""Gives the function name, the function bounds and the unwinding rule for an address in one program
or library.

An unwinding rule says how to get from the registers at one address to the caller's registers. A
rule is `outermost` at the root of a stack. Bounds are a function's start and the address after its
end. A frame is the text `function [origin]`, where the origin is a file or the kernel.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from tracing import stacks
from tracing.machine_code.architecture import Architecture
from tracing.machine_code.arm_functions import ArmFunctions
from tracing.machine_code.elf import Elf
from tracing.machine_code.function_edges import FunctionEdges
from tracing.machine_code.go_table import GoTable
from tracing.naming.crypto_routines import is_openssl
from tracing.naming.guesses import InferredNames
from tracing.naming.symbols import Symbols
from tracing.unwinding.arm_frames import ArmFrames, ArmRule
from tracing.unwinding.arm_returns import ArmReturns, SimulatedReturnRule
from tracing.unwinding.call_frames import CallFrames, FrameRule
from tracing.unwinding.go_frames import GoRule, go_rule

UnwindRule = FrameRule | ArmRule | SimulatedReturnRule | GoRule

# The entry point's own code is shorter than this.
_THUMB_ENTRY_BYTES, _ARM_ENTRY_BYTES = 48, 80


class Binary:
    def __init__(
        self,
        name: str,
        elf: Elf,
        architecture: Architecture,
        find_debug_file: Callable[[str], bytes | None],
        cache: Path | None = None,
    ) -> None:
        self.name = name
        self.elf = elf
        self.architecture = architecture
        self._go = GoTable(elf)
        self.names = Symbols(elf, self._go, find_debug_file)
        self.guesses = InferredNames(elf, architecture, self._all_bounds, cache)
        self._call_frames = CallFrames(elf, architecture)
        self._arm_frames = ArmFrames(elf)
        self._arm_returns = ArmReturns(elf)
        self._edges = FunctionEdges(elf, architecture.name, self._all_bounds)
        self._frames_and_rules: dict[int, tuple[str, UnwindRule | None]] = {}

    def bounds(self, address: int) -> tuple[int, int] | None:
        """Returns the start and the end of the function at `address`, or None if they are
        unknown."""
        if symbol := self.names.at(address):
            return symbol.start, symbol.start + symbol.size
        if known := self._call_frames.bounds(address):
            return known
        if self._is_openssl:
            return self._edges.bounds(address)
        return self._arm_functions.bounds(address) if self.architecture.name == "armv7" else None

    @cached_property
    def _is_openssl(self) -> bool:
        """Returns whether the file holds OpenSSL. Its Arm assembly needs `FunctionEdges`, because
        it has no unwind tables and reaches its variants by branches instead of calls."""
        return is_openssl(self.elf)

    def _all_bounds(self) -> list[tuple[int, int]]:
        """Returns rough bounds of all functions: from `.eh_frame`, or on armv7 from likely
        starts."""
        if self.architecture.name == "armv7":
            return self._arm_functions.all_bounds()
        return self._call_frames.all_bounds()

    @cached_property
    def _arm_functions(self) -> ArmFunctions:
        return ArmFunctions(self.elf)

    def frame_and_rule(self, address: int) -> tuple[str, UnwindRule | None]:
        """Returns the frame for `address`, and the rule that leads to its caller."""
        if (known := self._frames_and_rules.get(address)) is None:
            known = self._frames_and_rules[address] = (
                stacks.frame(self._function_name(address), self.name),
                self._rule(address),
            )
        return known

    def _function_name(self, address: int) -> str:
        """Returns the function's symbol, or else an inferred name, or else its start address."""
        if symbol := self.names.at(address):
            return symbol.name
        if self.elf.in_plt(address):
            return "plt"
        if not (bounds := self.bounds(address)):
            return stacks.UNKNOWN
        inferred = self.guesses.name(address, bounds)
        return f"{stacks.INFERRED}{inferred}" if inferred else f"{bounds[0]:#x}"

    def _rule(self, address: int) -> UnwindRule | None:
        """Returns the unwinding rule from Go's function table, or else from `.eh_frame`.

        armv7 code often has neither. Its rule then comes from simulating the code up to a return,
        and from `.ARM.exidx`.
        """
        if in_go := go_rule(self._go, self.architecture, address):
            return in_go
        if (rule := self._call_frames.rule(address)) or self.architecture.name != "armv7":
            return rule
        entry = self.elf.file["e_entry"]
        length = _THUMB_ENTRY_BYTES if entry & 1 else _ARM_ENTRY_BYTES
        if entry and 0 <= address - (entry & ~1) < length:
            return ArmRule(b"", outermost=True)  # Arm marks `_start` only as "cannot unwind"
        return SimulatedReturnRule(self._arm_returns, address, self._arm_frames.rule(address))
