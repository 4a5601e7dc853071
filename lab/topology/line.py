"""Defines a line: the part that delays, rate-limits and drops a link's packets, and counts them."""

from abc import ABC, abstractmethod

from analysis.formats.line import LineRecord
from lab.errors import MeasurementFailed
from lab.machines.machine import Process


class Line(ABC):
    # The relay process that emulates the line, or None if the kernel does it.
    relay: Process | None = None

    @abstractmethod
    def record(self) -> LineRecord:
        """Returns the line's packet counts since it was created."""


class FragmentsDropped(MeasurementFailed):
    """The tunnel stalled because the line dropped IP fragments. That is reported as a finding."""

    def __init__(self, finding: str, line: LineRecord) -> None:
        super().__init__(finding)
        self.line = line
