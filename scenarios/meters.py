"""Describes the three meters, each of which gives a result a different kind of figure.

The keys `clock` and `traffic` choose the meter, in `meter_of`. All other code asks its row.
"""

from dataclasses import dataclass
from typing import Literal

ClockName = Literal["real", "instructions"]
ClockChoice = Literal["auto", "real", "instructions"]


@dataclass(frozen=True)
class MeterRow:
    clock: ClockName
    title: str  # A heading calls the figure by this name.
    unit: str
    # The figure is a cost, so less is better. Rates and latencies mean nothing beside it.
    is_cost: bool = False
    # By default, two figures count as the same if they differ by no more than this share.
    margin: float = 0.03

    @property
    def counts_instructions(self) -> bool:
        """Tells whether the figure holds only for the CPU model that it was counted on."""
        return self.clock == "instructions"

    @property
    def drifts(self) -> bool:
        """Tells whether the figure follows the machine's own speed, which varies over time.
        Variants must then take turns to be compared fairly."""
        return self.clock == "real"

    @property
    def shares_one_core(self) -> bool:
        """Tells whether both ends run on one core of one machine, as they do for every cost."""
        return self.is_cost


THROUGHPUT = MeterRow("real", "Throughput", "Mbit/s")
CPU_TIME = MeterRow("real", "CPU time per packet", "ns per packet", is_cost=True, margin=0.01)
INSTRUCTIONS = MeterRow("instructions", "Instructions per byte", "instructions per byte", True)


def meter_of(clock: str, in_lockstep: bool = False) -> MeterRow:
    if clock == INSTRUCTIONS.clock:
        return INSTRUCTIONS
    return CPU_TIME if in_lockstep else THROUGHPUT


def choose_clock(choice: ClockChoice, one_foreign_architecture: bool) -> ClockName:
    """Resolves `auto`. It counts instructions where real time would only measure the emulator."""
    if choice != "auto":
        return choice
    return INSTRUCTIONS.clock if one_foreign_architecture else THROUGHPUT.clock
