"""Defines the format of `probe.json`."""

from analysis.formats.base import Document
from analysis.formats.result import BuildFile, MachineFacts
from tracing.probes.output import Findings


class ProbeResult(Findings, Document):
    probe: str
    pid: int
    seconds: float
    cost: str
    bpftrace_version: str
    machine: MachineFacts
    openvpn_version: str | None = None
    build: BuildFile | None = None
    process_ended: bool = False  # This is True if OpenVPN ended before the time was up.
