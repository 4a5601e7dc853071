"""Defines the format of `speed.json`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from analysis.formats.base import Document, Model, Status
from analysis.formats.metered import Metered
from analysis.formats.result import End, times_an_emulated_cpu
from scenarios.meters import ClockName, MeterRow, meter_of
from tracing.numbers import Amount, Count, Positive

Tool = Literal["openssl", "boringssl", "per-packet"]
Operation = Literal["encrypt", "decrypt"]

REFERENCE = "AES-256-GCM"  # The other ciphers' speeds are given relative to this one.


class SpeedRow(Model):
    """One benchmark's figure for one cipher, operation, block size and CPU."""

    tool: Tool
    cipher: str
    operation: Operation
    block_bytes: Count
    cpu: str
    mb_per_s: Amount | None = Field(description="The median; null under the instruction clock")
    instructions_per_byte: Amount | None = Field(description="Null under the real clock")
    low: Amount | None = Field(description="With `high`, a 95% interval of whichever is not null")
    high: Amount | None
    trials: list[Positive] = Field(min_length=1)
    is_lower_bound: bool = Field(default=False, description="Too few of its rounds were clean")
    share_of_aes: Amount | None = Field(
        default=None, description="Its speed over AES-256-GCM's; null where that would mislead"
    )

    @property
    def median(self) -> float:
        return self.mb_per_s or self.instructions_per_byte or 0

    @property
    def cost_per_block(self) -> float:
        """Returns the cost of one block, in nanoseconds or in instructions."""
        return self.block_bytes * (1e3 / self.mb_per_s if self.mb_per_s else self.median)


class Prediction(Model):
    """A tunnel's figure with one cipher, predicted from a measured tunnel and the benchmark."""

    cipher: str
    cpu: str
    predicted: bool = Field(description="False for the one tunnel that was measured")
    throughput_mbps: Amount | None
    instructions_per_byte: Amount | None
    low: Amount | None = Field(description="The measured tunnel's interval, scaled")
    high: Amount | None
    tunnel_ratio: Amount = Field(description="To the measured tunnel; above 1 is better")
    benchmark_ratio: Amount = Field(description="The same, by the per-packet benchmark alone")
    result: str = Field(description="The measured tunnel's folder, from this one")

    @property
    def figure(self) -> float | None:
        return self.throughput_mbps or self.instructions_per_byte


class Speed(Document, Metered):
    status: Status
    error: str | None
    command: str
    clock: ClockName
    cpus: dict[str, End] = Field(description="What each value of `cpu` ran on")
    rows: list[SpeedRow]
    predictions: list[Prediction]

    @property
    def timed_an_emulated_cpu(self) -> bool:
        return times_an_emulated_cpu(self.meter, self.cpus.values())

    @property
    def meter(self) -> MeterRow:
        return meter_of(self.clock)

    @model_validator(mode="after")
    def _knows_its_cpus(self) -> Self:
        if not all(row.cpu in self.cpus and row.median for row in self.rows):
            raise ValueError("a row lacks its figure or its CPU")
        if any((row.low is None) != (row.high is None) for row in self.rows):
            raise ValueError("a row's interval has only one end")
        return self
