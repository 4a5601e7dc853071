"""Turns the rates of the cipher benchmarks into rows of `speed.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from analysis.formats.speed import REFERENCE, Operation, SpeedRow, Tool
from analysis.judgements.result import clean_trials
from analysis.statistics.intervals import estimate

Case = tuple[Tool, str, str, Operation, int]  # with the cpu and the cipher in between


@dataclass
class Rounds:
    """One case's rates in bytes per second, apart by whether something disturbed the round."""

    clean: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)

    def are_enough(self, repeats: int) -> bool:
        measured = len(self.clean) + len(self.disturbed)
        return clean_trials.are_enough(len(self.clean), measured, repeats)


def row_of(case: Case, rounds: Rounds, repeats: int, ns_per_instruction: int | None) -> SpeedRow:
    tool, cpu, cipher, operation, size = case
    is_sound = rounds.are_enough(repeats)
    rates = rounds.clean if is_sound else rounds.clean + rounds.disturbed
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
        low=figure.low if is_sound else None,
        high=figure.high if is_sound else None,
        is_lower_bound=not is_sound,
        trials=figure.trials,
    )


def set_shares(rows: Sequence[SpeedRow]) -> None:
    def setting(row: SpeedRow) -> object:
        return row.tool, row.cpu, row.operation, row.block_bytes

    rows = [row for row in rows if not row.is_lower_bound]
    references = {setting(row): row for row in rows if row.cipher == REFERENCE}
    for row in rows:
        if reference := references.get(setting(row)):
            row.share_of_aes = reference.cost_per_block / row.cost_per_block
