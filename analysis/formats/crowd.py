"""Defines the parts of a result that describe many clients, and their logins."""

from pydantic import Field

from analysis.formats.base import Model
from tracing.numbers import Amount, Count, Positive


class Dropout(Model):
    """A client whose traffic ended early."""

    client: str
    reason: str


class CrowdRecord(Model):
    """The figures of one trial with several clients."""

    connect_seconds: Amount = Field(description="Until all had connected, their start included")
    bytes_per_client: Amount = Field(description="What each added to the servers' memory")
    renegotiations: Count = Field(description="Of keys, by all clients, until the traffic ended")
    dropouts: list[Dropout]


class Crowd(CrowdRecord):
    """The figures of several clients over all trials.

    The connection time and the memory are medians. Dropouts and renegotiations are totals. The
    rates are those of the median trial.
    """

    mean_mbps: Amount = Field(description="For each client, those that dropped out included")
    slowest_client: str
    slowest_mbps: Amount
    server_mbps: dict[str, Amount] = Field(description="What each server process carried")


class LoginTimes(Model):
    """The logins that were attempted during one trial."""

    seconds: Positive = Field(description="Of the windows, and until the last had logged in")
    times_ms: list[Amount | None] = Field(description="Each attempt's; null for one that failed")
    server_cpu_ms: Amount


class Logins(Model):
    """The logins of all trials.

    A login is timed from the client's first packet until it could carry traffic. The times are null
    if no login completed.
    """

    attempted: Count
    completed: Count
    per_second: Amount = Field(description="Completed")
    p50_ms: Amount | None
    p99_ms: Amount | None = Field(description="Under 100 logins, the longest")
    server_cpu_ms: Amount = Field(description="For each, on an idle server, without its script")


class Storm(Model):
    """A login storm, in which all clients log in at once after the server was restarted."""

    clients: Count
    completed: Count
    seconds: Amount | None = Field(description="Until the last had logged in; null if one did not")
    p50_ms: Amount | None
    p99_ms: Amount | None
    server_cpu_seconds: Amount = Field(description="Of all server processes, without their script")
    rate_limited: bool = Field(
        default=False, description="A server dropped handshakes, by its connect-freq-initial"
    )

    @property
    def cpu_seconds_per_login(self) -> float | None:
        """Returns the server's CPU time for one login.

        It is unknown if the server dropped handshakes, since those attempts cost it time too.
        """
        if self.rate_limited or not self.completed:
            return None
        return self.server_cpu_seconds / self.completed
