"""`ovpnlab run`: one scenario's trials, each saved as it ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from analysis.formats.result import Result, now
from analysis.formats.trials import TrialRecord, save_trial
from analysis.judgements.summarise import summarise
from analysis.views import report
from analysis.views.report import save_summary
from analysis.wording import slice_text
from lab.commands.deferred_failure import DeferredFailure
from lab.errors import LabError
from lab.interrupts import uninterrupted
from lab.measuring.trial import launched, make_ready, run_trial
from lab.session import Session
from lab.tunnels.openvpn import Tunnel
from scenarios.scenario import Scenario

# Tunnels started together, so that all settle in one wait and none starts inside a window.
BATCH = 8


@dataclass
class Pending:
    """A trial whose tunnel is starting."""

    tunnel: Tunnel
    folder: Path
    files: dict[str, str]
    stack: ExitStack

    @contextmanager
    def saving(self) -> Iterator[Callable[[TrialRecord], None]]:
        """Ends the tunnel after the block, and saves its files with the record, if it got one."""
        kept: list[TrialRecord] = []
        try:
            with self.stack:
                yield kept.append
        finally:
            save_trial(self.folder, self.files, kept[0] if kept else None)

    def await_quietly(self) -> None:
        """So that no handshake falls into another tunnel's window. `run` reports a failure."""
        with suppress(LabError):
            self.tunnel.await_ready()

    def run(self, control: bool = False) -> TrialRecord:
        with self.saving() as keep:
            make_ready(self.tunnel)
            keep(record := run_trial(self.tunnel, self.files, control))
        return record


def start_trial(session: Session, batch: ExitStack, scenario: Scenario, folder: Path) -> Pending:
    files: dict[str, str] = {}
    stack = batch.enter_context(ExitStack())
    try:
        tunnel = stack.enter_context(launched(session, scenario, files))
    except LabError:
        save_trial(folder, files, None)
        raise
    return Pending(tunnel, folder, files, stack)


def run_scenario(
    session: Session, scenario: Scenario, folder: Path
) -> tuple[Result, DeferredFailure]:
    """Measures and saves. What finished before a failure is kept."""
    started_at, records, progress = now(), list[TrialRecord](), session.progress
    with DeferredFailure() as deferred:
        runner = session.runner(scenario)
        runner.check(scenario)
        while (left := scenario.repeats - len(records)) > 0:
            with ExitStack() as batch:
                count = min(left, runner.tunnels_at_once(scenario), BATCH)
                with progress.step("Starting the tunnels"):
                    waiting = [start_trial(session, batch, scenario, folder) for _ in range(count)]
                for pending in waiting:
                    name = f"Trial {len(records) + 1} of {scenario.repeats}"
                    with progress.step(name, log=False):
                        records.append(pending.run())
                    progress.note(f"{name}: {slice_text(records[-1])}")
    with uninterrupted():
        summary = summarise(scenario, started_at, records, deferred.status, deferred.error)
        save_summary(folder, summary)
        report.write_result(folder, summary)
    return summary.result, deferred
