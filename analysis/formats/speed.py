"""The format of `speed.json`."""

from typing import Literal

from pydantic import Field

from analysis.formats.result import Document, End, Model, Status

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
    def emulated_wall_clock(self) -> bool:
        return self.clock == "real" and any(end.emulated for end in self.cpus.values())
