"""Turns the rates of the cipher benchmarks into rows of `speed.json`."""

from collections.abc import Sequence

from analysis.formats.speed import REFERENCE, Operation, SpeedRow, Tool
from analysis.statistics.intervals import estimate

Case = tuple[Tool, str, str, Operation, int]  # with the cpu and the cipher in between


def row_of(
    case: Case, bytes_per_second: Sequence[float], ns_per_instruction: int | None
) -> SpeedRow:
    tool, cpu, cipher, operation, size = case
    figure = estimate(
        [1e9 / ns_per_instruction / r if ns_per_instruction else r / 1e6 for r in bytes_per_second]
    )
    return SpeedRow(
        tool=tool,
        cipher=cipher,
        operation=operation,
        block_bytes=size,
        cpu=cpu,
        mb_per_s=None if ns_per_instruction else figure.median,
        instructions_per_byte=figure.median if ns_per_instruction else None,
        low=figure.low,
        high=figure.high,
        trials=figure.trials,
    )


def set_shares(rows: Sequence[SpeedRow]) -> None:
    def setting(row: SpeedRow) -> object:
        return row.tool, row.cpu, row.operation, row.block_bytes

    references = {setting(row): row for row in rows if row.cipher == REFERENCE}
    for row in rows:
        if reference := references.get(setting(row)):
            row.share_of_aes = reference.cost_per_block / row.cost_per_block
