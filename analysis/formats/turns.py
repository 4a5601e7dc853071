"""Defines what a trial stores of its lock-step turns, and of its system calls."""

from pydantic import Field

from analysis.formats.base import Model
from scenarios.scenario import Role
from tracing.numbers import Count, Positive, PositiveCount


class ReferenceCost(Model):
    """What a packet cost a fixed build of OpenVPN, in the same turns."""

    build: str = Field(description="A digest of its programs and crypto libraries")
    ns_per_packet: Positive


class Turns(Model):
    """What a packet cost one tunnel, in its timed turns."""

    start: str = Field(description="The same for all the trials that took these turns together")
    count: PositiveCount
    packets: PositiveCount
    burst: PositiveCount = Field(description="The packets that were sent at a time")
    real_time: bool = Field(description="Whether the kernel granted real-time priority")
    client_ns: Positive = Field(description="Its mean CPU time per packet")
    server_ns: Positive
    typical_ns: Positive = Field(
        description="Both ends' CPU time per packet, without the dearest and the cheapest fifth "
        "of the turns"
    )
    elapsed_ns: Positive = Field(description="The time per packet, with any waiting")
    reference: ReferenceCost | None = Field(default=None, description="Nightly runs only")

    @property
    def ns_per_packet(self) -> float:
        return self.client_ns + self.server_ns

    def ns_at(self, role: Role) -> float:
        return self.client_ns if role == "client" else self.server_ns


class SystemCalls(Model):
    """An end's system calls during a short stretch of traffic, outside the measured windows."""

    packets: PositiveCount = Field(description="Through its tun device, in both directions")
    counts: dict[str, Count]

    def per_packet(self, name: str) -> float:
        return self.counts.get(name, 0) / self.packets
