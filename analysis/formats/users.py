"""Defines the parts of a result that say how each user fared, and how requests did."""

from typing import Literal

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count, Positive, Share

Need = Literal["latency", "loss", "rate", "response time"]


class UserRecord(Model):
    """One client's traffic in one trial. A figure that does not apply to its kind is null."""

    client: str
    kind: str
    mbps: Amount = Field(description="The payload that arrived, both ways together")
    loss_percent: Amount | None = Field(description="Of its datagrams, or its requests that failed")
    p50_ms: Amount | None = Field(description="A datagram's way there, or a whole request")
    p99_ms: Amount | None
    sent_share: Amount | None = Field(description="What the generator sent of the datagrams asked")
    unmet: Need | None = Field(description="Null if it was served")


class RequestTimes(Model):
    """The requests of all clients in one trial."""

    seconds: Positive
    attempted: Count
    times_ms: list[tuple[Amount, Count]] = Field(description="Each time, to 2%, with its count")


class Requests(Model):
    """The requests of all trials. One is timed from its connect call to its response's end."""

    per_second: Amount = Field(description="Completed")
    p50_ms: Amount | None
    p99_ms: Amount | None
    failed: Count


class KindOfUser(Model):
    """All users of one kind, over all trials."""

    kind: str
    users: Count
    served_share: Share
    unmet: Need | None = Field(description="The need that was missed most often")
    mbps: Amount = Field(description="Of the average user")
    loss_percent: Amount | None
    p99_ms: Amount | None = Field(description="Of the median user")
