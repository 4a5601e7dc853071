"""Turns the rates of the cipher benchmarks into rows of `speed.json`.

A round is one measurement of a benchmark's case. It is clean if nothing disturbed it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from analysis.formats.speed import REFERENCE, Operation, SpeedRow, Tool
from analysis.judgements.result import clean_trials
from analysis.statistics.intervals import estimate

# A case is a tool, a value of `cpu`, a cipher, an operation and a block size in bytes.
Case = tuple[Tool, str, str, Operation, int]


@dataclass
class Rounds:
    """The rates of one case in bytes per second, split into clean and disturbed rounds."""

    clean: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)

    def are_enough(self, repeats: int) -> bool:
        measured = len(self.clean) + len(self.disturbed)
        return clean_trials.are_enough(len(self.clean), measured, repeats)


def row_of(case: Case, rounds: Rounds, repeats: int, ns_per_instruction: int | None) -> SpeedRow:
    """Summarises a case's rounds. With too few clean ones, all count, and give a lower bound.

    `ns_per_instruction` is set only under the instruction clock, where the guest's time advances by
    that much for each instruction. The rates are then turned into instructions per byte.
    """
    tool, cpu, cipher, operation, size = case
    has_enough_clean = rounds.are_enough(repeats)
    rates = rounds.clean if has_enough_clean else rounds.clean + rounds.disturbed
    figure = estimate(
        [1e9 / ns_per_instruction / r if ns_per_instruction else r / 1e6 for r in rates]
    )
    return SpeedRow(
        tool=tool,
        cipher=cipher,
        operation=operation,
        block_bytes=size,
        cpu=cpu,
        mb_per_s=None if ns_per_instruction else figure.median,
        instructions_per_byte=figure.median if ns_per_instruction else None,
        low=figure.low if has_enough_clean else None,
        high=figure.high if has_enough_clean else None,
        is_lower_bound=not has_enough_clean,
        trials=figure.trials,
    )


def set_speeds_relative_to_aes(rows: Sequence[SpeedRow]) -> None:
    """Fills in each row's speed relative to AES-256-GCM, unless either is only a lower bound."""

    def setting(row: SpeedRow) -> object:
        return row.tool, row.cpu, row.operation, row.block_bytes

    rows = [row for row in rows if not row.is_lower_bound]
    references = {setting(row): row for row in rows if row.cipher == REFERENCE}
    for row in rows:
        if reference := references.get(setting(row)):
            row.share_of_aes = reference.cost_per_block / row.cost_per_block
