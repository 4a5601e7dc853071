"""Holds back a measurement's failure, so that its finished trials can be saved first."""

from dataclasses import dataclass
from typing import Self

from analysis.formats.base import Status
from analysis.formats.result import Result
from lab.errors import LabError, MeasurementFailed, Unsupported
from lab.topology.line import FragmentsDropped
from scenarios.errors import InvalidInput


@dataclass
class DeferredFailure:
    """Catches an expected failure or Ctrl-C in a `with` block, for `raise_failure` to raise."""

    failure: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if expected := isinstance(error, LabError | InvalidInput | KeyboardInterrupt):
            self.failure = error
        return expected

    @property
    def status(self) -> Status:
        if self.failure is None:
            return "ok"
        return "unsupported" if isinstance(self.failure, Unsupported | InvalidInput) else "failed"

    @property
    def error(self) -> str | None:
        return None if self.failure is None else str(self.failure) or "Interrupted."

    def reconcile_with(self, result: Result) -> None:
        """Brings the failure and the result into agreement, in both directions.

        A result can fail while it is put together, if its figures contradict one another. That then
        becomes the failure. And if no trial finished because the line drops IP fragments, the
        result names the link as its bottleneck, and gets the line's packet counts as evidence.
        """
        stalled = result.scenario.link_fragments == "drop" and not result.trials
        if stalled and isinstance(self.failure, FragmentsDropped):
            result.bottleneck, result.cause, result.line = "link", "fragments", self.failure.line
        if self.failure is None and result.status != "ok":
            self.failure = MeasurementFailed(result.error)

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure
