"""The format of `speed.json`."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from analysis.intervals import estimate
from analysis.result import Document, End, Model, Status

Tool = Literal["openssl", "boringssl", "per-packet"]
Operation = Literal["encrypt", "decrypt"]

REFERENCE = "AES-256-GCM"


class SpeedRow(Model):
    tool: Tool
    cipher: str
    operation: Operation
    block_bytes: int
    cpu: str
    mb_per_s: float | None = Field(description="The median; null under the instruction clock")
    instructions_per_byte: float | None = Field(description="Null under the real clock")
    low: float | None = Field(description="With `high`, a 95% interval of whichever is not null")
    high: float | None
    trials: list[float]
    share_of_aes: float | None = Field(
        default=None, description="Its speed over AES-256-GCM's; null where that would mislead"
    )

    @property
    def median(self) -> float:
        return self.mb_per_s or self.instructions_per_byte or 0

    @property
    def cost_per_block(self) -> float:
        """In nanoseconds, or in instructions."""
        return self.block_bytes * (1e3 / self.mb_per_s if self.mb_per_s else self.median)


class Prediction(Model):
    cipher: str
    cpu: str
    predicted: bool = Field(description="False for the one tunnel that was measured")
    throughput_mbps: float | None
    instructions_per_byte: float | None
    low: float | None = Field(description="The measured tunnel's interval, scaled")
    high: float | None
    tunnel_ratio: float = Field(description="To the measured tunnel; above 1 is better")
    benchmark_ratio: float = Field(description="The same, by the per-packet benchmark alone")
    result: str = Field(description="The measured tunnel's folder, from this one")


class Speed(Document):
    status: Status
    error: str | None
    command: str
    clock: Literal["real", "instructions"]
    cpus: dict[str, End] = Field(description="What each value of `cpu` ran on")
    rows: list[SpeedRow]
    predictions: list[Prediction]
    warnings: list[str]

    @property
    def misleading(self) -> bool:
        return self.clock == "real" and any(end.emulated for end in self.cpus.values())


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
