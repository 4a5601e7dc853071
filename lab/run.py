"""`ovpnlab run`: one scenario's trials, each saved as it ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from analysis.result import Status, now
from analysis.summarise import Summary, summarise
from analysis.trials import TrialRecord, save_trial
from analysis.wording import slice_text
from lab.errors import LabError, Unsupported
from lab.trial import launched, make_ready, run_trial
from lab.tunnel import Tunnel
from lab.workshop import Workshop
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario

# Tunnels started together, so that all settle in one wait and none starts inside a window.
BATCH = 8

INTERRUPTED = "Interrupted."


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


def status_of(error: BaseException | None) -> Status:
    if error is None:
        return "ok"
    return "unsupported" if isinstance(error, Unsupported | InvalidInput) else "failed"


def run_scenario(
    workshop: Workshop, scenario: Scenario, folder: Path
) -> tuple[Summary, BaseException | None]:
    """The result, and what cut it short, if anything did."""
    started_at, records, progress = now(), list[TrialRecord](), workshop.progress
    try:
        workshop.runner(scenario).check(scenario)
        while (left := scenario.repeats - len(records)) > 0:
            with ExitStack() as batch:
                with progress.step("Starting the tunnels"):
                    waiting = [
                        start_trial(workshop, batch, scenario, folder)
                        for _ in range(
                            min(left, workshop.runner(scenario).tunnels_at_once(scenario), BATCH)
                        )
                    ]
                for pending in waiting:
                    name = f"Trial {len(records) + 1} of {scenario.repeats}"
                    with progress.step(name, log=False):
                        records.append(pending.run())
                    progress.note(f"{name}: {slice_text(records[-1])}")
    except (LabError, InvalidInput, KeyboardInterrupt) as error:
        message = str(error) or INTERRUPTED
        return summarise(scenario, started_at, records, status_of(error), message), error
    return summarise(scenario, started_at, records), None
