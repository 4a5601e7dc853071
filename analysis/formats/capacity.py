"""Defines the format of `capacity.json`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from analysis.formats.base import Document, Model, Status, StoredScenario
from analysis.formats.line import LimitReason
from analysis.formats.result import Bottleneck
from analysis.formats.users import Need
from scenarios.users import mean_mbps
from tracing.numbers import Amount, Count, Positive

CAPACITY = "capacity.json"


class LoadStep(Model):
    """The figures of the server with one number of clients."""

    clients: Count
    throughput_mbps: Positive = Field(description="Of all clients, in the median trial")
    packets_per_second: Amount | None = None
    server_busy: Amount = Field(description="The share of the server's core")
    clients_busy: Amount = Field(description="The share of the clients' busiest core")
    bottleneck: Bottleneck
    cause: LimitReason | None = Field(description="`offered` where every client got its rate")
    slowest_mbps: Amount = Field(description="Of one client")
    call_p50_ms: Amount | None
    call_p99_ms: Amount | None
    storm_seconds: Amount | None = Field(description="Until all had logged in after a restart")
    result: str = Field(description="The folder of its own result, from this one")
    is_lower_bound: bool = Field(
        default=False, description="Something outside held it back, so no answer rests on it"
    )
    failing_kind: str | None = Field(default=None, description="The worst served kind of user")
    failing_need: Need | None = None


class ServerLimit(Model):
    """The payload rate, in Mbit/s, that one server process carries when its core is saturated."""

    estimate: Positive
    low: Amount | None = Field(description="With `high`, a 95% interval; null where unknown")
    high: Amount | None
    saturated: bool = Field(
        description="Measured; otherwise estimated from its cost at lower loads"
    )

    @model_validator(mode="after")
    def _lies_in_its_interval(self) -> Self:
        if not (self.low or 0) <= self.estimate <= (self.high or self.estimate):
            raise ValueError("its estimate lies outside its interval")
        return self


class PacketCost(Model):
    """What the server's core spends on a packet."""

    ns_per_packet: Positive = Field(description="Whatever its size")
    ns_per_byte: Amount
    mean_bytes: Positive = Field(description="Of these users' IP packets, both ways")

    @property
    def ns(self) -> float:
        return self.ns_per_packet + self.ns_per_byte * self.mean_bytes


class FirstFailure(Model):
    kind: str
    need: Need
    measured: bool = Field(description="Otherwise it is expected, as the strictest need")


class BestChange(Model):
    change: str
    factor: Positive = Field(description="By which it would multiply the users")
    evidence: str


class LoadOfProfile(Model):
    """The load of a running server, which `--like` shares out among the lab's clients."""

    folder: str
    packets_per_second: Positive
    mbps: Positive
    clients: Positive = Field(description="How many of the lab's clients make that load")
    times: Amount | None = Field(default=None, description="How many times it one process carries")


class Capacity(Document):
    """How many users a server carries, with the steps that were measured.

    The answers are null if no undisturbed step supports them, and after a failure.
    """

    status: Status
    error: str | None
    command: str
    scenario: StoredScenario = Field(description="What the steps share; each has its own `clients`")
    wanted_users: Count | None
    user_mbps: Positive = Field(description="In each direction; with a mix, a download's")
    steps: list[LoadStep] = Field(description="By their clients")
    server_limit_mbps: ServerLimit | None = None
    users: Count | None = Field(default=None, description="That one server process carries")
    runs_out_first: Literal["server-cpu", "link", "unknown"] = "unknown"
    processes: Count | None = Field(
        default=None, description="That the wanted users' traffic needs, with a core for each"
    )
    logins_per_second: Positive | None = Field(
        default=None, description="The most that one process completes, doing nothing else"
    )
    relogin_seconds: Amount | None = Field(
        default=None, description="For the wanted users; never less than a smaller storm took"
    )
    bytes_per_client: Amount | None = Field(default=None, description="Of the server's memory")
    cost: PacketCost | None = None
    fails_first: FirstFailure | None = None
    best_change: BestChange | None = None
    like: LoadOfProfile | None = None
    notes: list[str] = Field(description="On how the config was read")
    left_out: dict[str, list[str]] = Field(description="Directives by name, under the reason")

    @property
    def mbps_per_user(self) -> float:
        if self.scenario.traffic == "mix":
            return mean_mbps(self.scenario)
        return self.user_mbps * len(self.scenario.senders())
