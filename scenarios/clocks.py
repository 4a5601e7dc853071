"""Describes the clocks that a tunnel can be measured by: real time, or instructions executed."""

from dataclasses import dataclass
from typing import Literal

ClockName = Literal["real", "instructions"]
ClockChoice = Literal["auto", "real", "instructions"]


@dataclass(frozen=True)
class ClockRow:
    name: ClockName
    unit: str  # A result's figure has this unit.
    # The figure is a cost, so less is better. It holds only for the CPU that it was counted on.
    counts_instructions: bool = False
    # The machine's speed varies over time, so variants must take turns to be compared fairly.
    drifts: bool = True
    # Two guests would not share this clock, so both ends run in one, on one core.
    needs_one_guest: bool = False
    # Retransmissions happen at random and would add to the count, so the lab avoids them.
    avoids_retransmits: bool = False


REAL = ClockRow("real", "Mbit/s")
INSTRUCTIONS = ClockRow(
    "instructions",
    "instructions per byte",
    counts_instructions=True,
    drifts=False,
    needs_one_guest=True,
    avoids_retransmits=True,
)

CLOCKS: dict[str, ClockRow] = {row.name: row for row in (REAL, INSTRUCTIONS)}


def choose(choice: ClockChoice, one_foreign_architecture: bool) -> ClockName:
    """Resolves `auto`. It counts instructions where real time would only measure the emulator."""
    if choice != "auto":
        return choice
    return INSTRUCTIONS.name if one_foreign_architecture else REAL.name
