"""Unwinds Go programs with Go's own function table. Frame pointers do not work there, because the
ChaCha20 assembly uses that register for data.

`registers` maps DWARF register numbers to values, and `read` returns the sampled stack word at an
address. `frame_bytes` is how far the stack pointer is below its value on entry. An `outermost`
function is one at which unwinding stops.
"""

from dataclasses import dataclass

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.go_table import GoTable
from tracing.unwinding.call_frames import ReadWord, Registers


@dataclass(frozen=True, slots=True)
class GoRule:
    architecture: Architecture
    frame_bytes: int
    outermost: bool

    def step(self, registers: Registers, read: ReadWord, pc: int) -> int:
        """Changes `registers` to the caller's, and returns the return address, or 0 if it is
        unknown."""
        link, sp = self.architecture.link_register, registers[self.architecture.stack_pointer]
        if link is None:  # the call pushed the return address
            registers[self.architecture.stack_pointer] = (
                sp + self.frame_bytes + self.architecture.word_bytes
            )
            return read(sp + self.frame_bytes)
        # A function with a frame keeps the link register at the frame's bottom.
        registers[self.architecture.stack_pointer] = sp + self.frame_bytes
        in_register = registers.pop(link, 0)
        return read(sp) if self.frame_bytes else in_register


def go_rule(table: GoTable, architecture: Architecture, address: int) -> GoRule | None:
    """Returns the rule at `address`, or None if Go's table does not cover it."""
    if not (function := table.function(address)):
        return None
    frame_bytes = 0 if function.outermost else table.frame_bytes(function, address)
    return None if frame_bytes is None else GoRule(architecture, frame_bytes, function.outermost)
