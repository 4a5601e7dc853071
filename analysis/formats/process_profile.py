"""Defines the format of `profile.json`, the profile of an OpenVPN that the lab did not start."""

from typing import Literal

from pydantic import Field

from analysis.formats.base import Document
from analysis.formats.result import BuildFile, MachineFacts
from analysis.formats.timeline import BudgetChange, TimeStep
from tracing.numbers import Positive
from tracing.profile import Profile

ProcessBottleneck = Literal["cpu", "unknown"]


class ProcessProfile(Profile, Document):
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

    @property
    def title(self) -> str:
        return f"OpenVPN {self.openvpn_version}, PID {self.pid} on {self.machine.hostname}"
