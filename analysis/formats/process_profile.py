"""Defines the format of `profile.json`, the profile of an OpenVPN that the lab did not start."""

from typing import Literal

from pydantic import Field

from analysis.formats.base import Document, Model
from analysis.formats.causes import Cause, Load, User
from analysis.formats.result import BuildFile, MachineFacts
from analysis.formats.timeline import BudgetChange, TimeStep
from tracing.numbers import Amount, Positive, Share
from tracing.profile import Profile

PROFILE = "profile.json"

ProcessBottleneck = Literal["cpu", "unknown"]


class ProcessEntry(Model):
    """One of the OpenVPNs that were observed together."""

    pid: int
    name: str = Field(description="That of its config file, or else of its device")
    openvpn_version: str
    data_path: Literal["userspace", "dco"]
    devices: list[str]
    load: Load
    crypto_share: Share | None
    per_packet: dict[str, Amount] | None
    causes: list[Cause]
    folder: str = Field(description="Of its whole profile, relative to this file")


class ProcessProfile(Profile, Document):
    """The fields before `causes` describe one process: the slowest, or else the busiest."""

    pid: int
    openvpn_version: str
    build: BuildFile | None = None
    crypto_build: BuildFile | None = None
    data_path: Literal["userspace", "dco"]
    devices: list[str] = Field(description="Those whose packets were counted")
    machine: MachineFacts
    openvpn_cpu_seconds: float = Field(description="By the kernel's own accounting")
    openvpn_wait_seconds: float | None = Field(description="Ready to run, without a core")
    bottleneck: ProcessBottleneck
    bottleneck_evidence: str
    free_cipher_gain: Positive | None
    process_ended: bool = Field(
        default=False, description="Whether OpenVPN ended before the time was up"
    )
    timeline: list[TimeStep] = []
    changes: list[BudgetChange] = []
    load: Load | None = Field(default=None, description="Null in the profiles of release 0.1")
    causes: list[Cause] = Field(
        default=[], description="Of all processes, the most harmful first; empty if all are healthy"
    )
    processes: list[ProcessEntry] = []
    users: list[User] | None = Field(default=None, description="With --status; the busiest first")
    users_pid: int | None = Field(default=None, description="Their server, if it is not this one")
    users_seconds: Positive | None = Field(
        default=None, description="What their rates cover; if null, the time since each connected"
    )

    @property
    def title(self) -> str:
        return f"OpenVPN {self.openvpn_version}, PID {self.pid} on {self.machine.hostname}"
