"""Defines the format of `negotiate.json`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from analysis.formats.base import Document, Model, Status
from analysis.formats.ratio import Ratio, Verdict
from analysis.formats.result import MachineFacts
from tracing.numbers import Amount

Protocol = Literal["TLSv1.2", "TLSv1.3"]

CLIENT_CPUS = ("host", "noaes")


class Handshake(Model):
    """The cipher that one kind of client negotiated with one server and policy."""

    server: str
    policy: str
    protocol: Protocol | None = Field(description="Null for OpenVPN")
    client_cpu: str
    cipher: str | None = Field(description="Null if the two had none in common")
    throughput_mbps: Amount | None = None
    ratio: Ratio | None = Field(default=None, description="This client's, to the fixed policy")
    verdict: Verdict | None = None


class Negotiation(Document):
    status: Status
    error: str | None
    command: str
    rows: list[Handshake]
    configuration: dict[str, list[str]] = Field(
        description="Of the policies that let clients choose"
    )
    machine: MachineFacts | None = None
    software: list[str] = Field(default=[], description="The servers' and the client's versions")

    @model_validator(mode="after")
    def _has_each_handshake_once(self) -> Self:
        if any(row.client_cpu not in CLIENT_CPUS for row in self.rows):
            raise ValueError(f"a row's client_cpu is not {' or '.join(CLIENT_CPUS)}")
        cases = {(row.server, row.policy, row.protocol, row.client_cpu) for row in self.rows}
        if len(cases) < len(self.rows):
            raise ValueError("two rows are for the same handshake")
        return self
