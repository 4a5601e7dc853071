"""Starts tunnels in batches and measures them, for `run`, `compare` and `matrix`.

The tunnels of a batch start together, so that the lab waits for their handshakes only once. With
`state=fresh`, a tunnel that would have to wait too long for its turn starts later, between two
windows. No window opens until all started tunnels are connected, so that none holds a handshake.

An `Order` asks for one trial. A tunnel is ready once a ping has come back through it.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice

from analysis.formats.trials import TrialRecord, save_trial
from analysis.statistics import intervals
from lab.controller.interrupts import uninterrupted
from lab.errors import LabError
from lab.measuring import timing
from lab.measuring.trial import Order, launched, measure_trials, prepare_sampling
from lab.runners.session import Session
from lab.tunnels import tls_polling
from lab.workloads.workload import Testbed
from scenarios.errors import InvalidInput
from scenarios.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Start:
    """The trials that are measured together: a single one, or one for each variant, in turns."""

    name: str
    orders: Sequence[Order]

    @property
    def scenarios(self) -> list[Scenario]:
        return [order.scenario for order in self.orders]


class Schedule(ABC):
    """A command implements this to say what it wants measured, and to receive the trials."""

    @abstractmethod
    def upcoming(self) -> Iterator[Start]:
        """Yields the starts that are wanted now, in order. It is called again for each batch."""

    def still_wants(self, start: Start) -> bool:
        """Returns False if a start that was planned is no longer needed, or has no time left."""
        return True

    def prepare(self) -> None:
        """Loads what the command will need later. It is called while the handshakes run."""
        intervals.load_library()

    def batch_is_ready(self) -> None:  # noqa: B027
        """Is called when a batch's first tunnels are up, before any of them is measured."""

    @abstractmethod
    def measured(self, start: Start, records: Sequence[TrialRecord]) -> None:
        """Receives the trials of one start. Their raw files have been saved."""

    def failed(self, start: Start, error: LabError | InvalidInput) -> None:
        """Receives the error of a start. If this returns, the other starts go on."""
        raise error


class _Launched(ExitStack):
    """The running tunnels of one start."""

    def __init__(self, start: Start) -> None:
        super().__init__()
        self.start = start
        self.files: list[dict[str, str]] = [{} for _ in start.orders]
        self.testbeds: list[Testbed] = []
        self.failed = False

    def launch(self, session: Session) -> None:
        """Starts a tunnel for each of the start's trials, without waiting for the handshakes."""
        count, testbeds = len(self.start.orders), {}
        # The order is random, so that no variant is always the first.
        for index in random.sample(range(count), count):
            scenario = self.start.orders[index].scenario
            testbeds[index] = self.enter_context(launched(session, scenario, self.files[index]))
        self.testbeds = [testbeds[index] for index in range(count)]

    def await_ready(self) -> None:
        for testbed in self.testbeds:
            testbed.tunnel.await_ready()

    def save(self, records: Sequence[TrialRecord | None]) -> None:
        """Ends the tunnels, which completes their logs, and saves each trial's files."""
        with uninterrupted():
            self.close()
            for order, files, record in zip(self.start.orders, self.files, records, strict=True):
                save_trial(order.folder, files, record)


@contextmanager
def _keeping_evidence(schedule: Schedule, tunnels: _Launched) -> Iterator[None]:
    """Saves the configs and logs if the block fails, and passes the error to the schedule."""
    try:
        yield
    except (LabError, InvalidInput, KeyboardInterrupt) as error:
        tunnels.failed = True
        tunnels.save([None] * len(tunnels.files))
        if isinstance(error, KeyboardInterrupt):
            raise
        schedule.failed(tunnels.start, error)


def _next_batch(session: Session, schedule: Schedule) -> list[Start]:
    """Returns as many of the upcoming starts as the runners have room for, but at least one."""
    batch: list[Start] = []
    for start in schedule.upcoming():
        scenarios = [scenario for each in (*batch, start) for scenario in each.scenarios]
        room = min(session.runner(each).tunnels_at_once(each) for each in scenarios)
        if any(each.clients > 1 for each in scenarios):
            room = 1  # Even idle clients take memory and time.
        # Where both ends share one guest, other scenarios would keep other guests running.
        mixes_guests = any(each.clock_row.needs_one_guest for each in scenarios)
        if batch and (
            len(scenarios) > room or (mixes_guests and start.scenarios != batch[0].scenarios)
        ):
            break
        batch.append(start)
    return batch


def how_many_stay_fresh(starts: Sequence[Start]) -> int:
    """Returns how many of the starts can come up now and still be in the wanted state in their
    turn. That is at least one. The instruction clock needs no limit: its meter measures again.

    A fresh OpenVPN can become busy some seconds after it is ready, so a start is left out if its
    trials would end later than that.
    """
    seconds = 0.0
    for index, start in enumerate(starts):
        seconds += sum(timing.wall_seconds(order.scenario, order.timing) for order in start.orders)
        # These are the scenarios that are measured in real time.
        drifting = [scenario for scenario in start.scenarios if scenario.clock_row.drifts]
        if index and any(
            seconds > tls_polling.seconds_until_polling_may_restart(s) for s in drifting
        ):
            return index
    return len(starts)


def run_batches(session: Session, schedule: Schedule) -> None:
    """Measures starts until the schedule has no more."""
    while batch := _next_batch(session, schedule):
        with ExitStack() as stack:
            waiting = [stack.enter_context(_Launched(start)) for start in batch]
            launched_count = how_many_stay_fresh(batch)
            _bring_up(session, schedule, waiting[:launched_count], ready_count=1)
            schedule.batch_is_ready()
            for index, tunnels in enumerate(waiting):
                # When at most this start is left running, bring up as many more as will stay fresh.
                if launched_count <= index + 1:
                    due = waiting[launched_count : index + how_many_stay_fresh(batch[index:])]
                    _bring_up(session, schedule, due)
                    launched_count += len(due)
                if not tunnels.failed and schedule.still_wants(tunnels.start):
                    _measure(session, schedule, tunnels)


def _bring_up(
    session: Session, schedule: Schedule, batch: Sequence[_Launched], ready_count: int = 0
) -> None:
    """Starts the tunnels. Returns when all are connected and the first `settling` are ready."""

    def alive() -> Iterator[_Launched]:
        return (each for each in batch if not each.failed and schedule.still_wants(each.start))

    if not any(alive()):
        return
    for tunnels in alive():
        with _keeping_evidence(schedule, tunnels):
            for scenario in tunnels.start.scenarios:
                session.runner(scenario).lock(scenario)
    with session.progress.step("Starting the tunnels", log=False):
        for tunnels in alive():
            with _keeping_evidence(schedule, tunnels):
                tunnels.launch(session)
        # Handshakes take seconds, in which the controller has nothing else to do.
        schedule.prepare()
        for tunnels in alive():
            with _keeping_evidence(schedule, tunnels):
                for testbed, order in zip(tunnels.testbeds, tunnels.start.orders, strict=True):
                    prepare_sampling(testbed, order.downloads)
        for tunnels in alive():
            with _keeping_evidence(schedule, tunnels):
                for testbed in tunnels.testbeds:
                    # This waits until its handshake can no longer disturb another tunnel's window.
                    testbed.tunnel.await_quiet()
        for tunnels in islice(alive(), ready_count):
            with _keeping_evidence(schedule, tunnels):
                tunnels.await_ready()


def _measure(session: Session, schedule: Schedule, tunnels: _Launched) -> None:
    """Measures one start, saves its trials and hands them to the schedule. After a failure the
    schedule gets the error instead."""
    with _keeping_evidence(schedule, tunnels), session.progress.step(tunnels.start.name, log=False):
        tunnels.await_ready()
        records = measure_trials(tunnels.start.orders, tunnels.testbeds, tunnels.files)
    if not tunnels.failed:
        tunnels.save(records)
        schedule.measured(tunnels.start, records)
