"""`ovpnlab run`: one scenario's trials, each saved as it ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from analysis.result import Result, now
from analysis.summarise import save_summary, summarise
from analysis.trials import TrialRecord, save_trial
from analysis.views import report
from analysis.wording import slice_text
from lab.commands.ending import Ending
from lab.errors import LabError
from lab.interrupts import uninterrupted
from lab.measuring.trial import launched, make_ready, run_trial
from lab.measuring.tunnel import Tunnel
from lab.workshop import Workshop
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


def start_trial(workshop: Workshop, batch: ExitStack, scenario: Scenario, folder: Path) -> Pending:
    files: dict[str, str] = {}
    stack = batch.enter_context(ExitStack())
    try:
        tunnel = stack.enter_context(launched(workshop, scenario, files))
    except LabError:
        save_trial(folder, files, None)
        raise
    return Pending(tunnel, folder, files, stack)


def run_scenario(workshop: Workshop, scenario: Scenario, folder: Path) -> tuple[Result, Ending]:
    """Measures and saves. What finished before a failure is kept."""
    started_at, records, progress = now(), list[TrialRecord](), workshop.progress
    with Ending() as ending:
        runner = workshop.runner(scenario)
        runner.check(scenario)
        while (left := scenario.repeats - len(records)) > 0:
            with ExitStack() as batch:
                count = min(left, runner.tunnels_at_once(scenario), BATCH)
                with progress.step("Starting the tunnels"):
                    waiting = [start_trial(workshop, batch, scenario, folder) for _ in range(count)]
                for pending in waiting:
                    name = f"Trial {len(records) + 1} of {scenario.repeats}"
                    with progress.step(name, log=False):
                        records.append(pending.run())
                    progress.note(f"{name}: {slice_text(records[-1])}")
    with uninterrupted():
        summary = summarise(scenario, started_at, records, ending.status, ending.error)
        save_summary(folder, summary)
        report.write_result(folder, summary)
    return summary.result, ending
