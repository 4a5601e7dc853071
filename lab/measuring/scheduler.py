"""Starts tunnels in batches and measures them, for `run`, `compare` and `matrix`.

The tunnels of a batch start together, so that the lab waits for their handshakes only once. With
`state=fresh`, a tunnel that would have to wait too long for its turn starts later, between two
windows. No window opens until all started tunnels are connected, so that none holds a handshake.

A command says what it wants with a `Schedule`, and then loops over the `outcomes`. An `Order` asks
for one trial. A tunnel is ready once a ping has come back through it.
"""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from itertools import islice, zip_longest

from analysis.formats.trials import TrialRecord, save_trial
from analysis.statistics import intervals
from lab.controller.interrupts import uninterrupted
from lab.errors import LabError
from lab.measuring import lockstep, timing
from lab.measuring.lockstep import Reference
from lab.measuring.trial import Order, launched, measure_trials, prepare_sampling
from lab.runners.session import Session
from lab.tunnels import tls_polling
from lab.tunnels.tunnel import Tunnel
from lab.workloads.workload import Testbed
from scenarios.errors import InvalidInput
from scenarios.meters import CPU_TIME
from scenarios.scenario import Scenario

COUNTED_TRIALS = 3  # A result's first trials count its system calls, which hardly vary.


@dataclass(frozen=True, eq=False)
class Start:
    """The trials that are measured together: a single one, or one for each variant, in turns."""

    name: str
    orders: Sequence[Order]
    counts_calls: bool = False  # The trials also count their ends' system calls.
    is_comparison: bool = False  # They are a comparison's variants, and not a matrix's cells.

    @property
    def scenarios(self) -> list[Scenario]:
        return [order.scenario for order in self.orders]

    @property
    def seconds(self) -> float:
        """Estimates how long the start takes by the controller's clock."""
        return sum(
            timing.wall_seconds(order.scenario, order.timing, bool(order.references))
            for order in self.orders
        )


class Schedule(ABC):
    """A command implements this to say what it wants measured."""

    @abstractmethod
    def upcoming(self) -> Iterator[Start]:
        """Yields the starts that are wanted now, in order. It is called again for each batch."""

    def still_wants(self, start: Start) -> bool:
        """Returns False if a start that was planned is no longer needed, or has no time left."""
        return True


@dataclass(frozen=True)
class Outcome:
    """What became of one start. Its trials' raw files have been saved."""

    start: Start
    ready_at: float  # At this monotonic time, the first tunnels of its batch were up.
    trials: Sequence[TrialRecord] = ()
    error: LabError | InvalidInput | None = None

    def records(self) -> Sequence[TrialRecord]:
        """Returns the trials, or raises the error."""
        if self.error:
            raise self.error
        return self.trials


class _Launched(ExitStack):
    """The running tunnels of one start."""

    def __init__(self, session: Session, start: Start) -> None:
        super().__init__()
        self._session, self.start = session, start
        self._files: list[dict[str, str]] = [{} for _ in start.orders]
        self._testbeds: list[Testbed] = []
        self._references: list[Reference | None] = []
        self.failed = False
        self.records: Sequence[TrialRecord] = ()

    def lock(self) -> None:
        for scenario in self.start.scenarios:
            self._session.runner(scenario).lock(scenario)

    def launch(self) -> None:
        """Starts a tunnel for each of the start's trials, without waiting for the handshakes."""
        count, testbeds = len(self.start.orders), {}
        # The order is random, so that no variant is always the first.
        for index in random.sample(range(count), count):
            tunnel = launched(self._session, self.start.orders[index].scenario, self._files[index])
            testbeds[index] = self.enter_context(tunnel)
        self._testbeds = [testbeds[index] for index in range(count)]
        self._references = list(map(self._launch_reference, self.start.orders, self._testbeds))

    def _launch_reference(self, order: Order, testbed: Testbed) -> Reference | None:
        """Starts a second tunnel with the order's reference build, if it should have one."""
        if not (order.references and order.scenario.meter is CPU_TIME):
            return None
        if not (build := order.references.for_tunnel(testbed)):
            return None
        tunnel = launched(self._session, order.scenario, {}, instead=build)
        return Reference(self.enter_context(tunnel), build.digest)

    def _tunnels(self) -> Iterator[Tunnel]:
        yield from (testbed.tunnel for testbed in self._testbeds)
        yield from (reference.testbed.tunnel for reference in self._references if reference)

    def prepare_sampling(self) -> None:
        for testbed, order in zip(self._testbeds, self.start.orders, strict=True):
            prepare_sampling(testbed, order.downloads)

    def await_quiet(self) -> None:
        """Waits until the handshakes can no longer disturb another tunnel's window."""
        for tunnel in self._tunnels():
            tunnel.await_quiet()

    def await_ready(self) -> None:
        for tunnel in self._tunnels():
            tunnel.await_ready()

    def measure(self) -> None:
        start = self.start
        with self._session.progress.step(start.name, log=False):
            self.await_ready()
            if start.scenarios[0].in_lockstep:
                self.records = lockstep.measure_trials(
                    self._testbeds, self._references, start.counts_calls, start.is_comparison
                )
            else:
                self.records = measure_trials(
                    start.orders, self._testbeds, self._files, start.counts_calls
                )

    def save(self) -> None:
        """Ends the tunnels, which completes their logs, and saves each trial's files."""
        with uninterrupted():
            self.close()
            for order, files, record in zip_longest(self.start.orders, self._files, self.records):
                save_trial(order.folder, files, record)


def _still_wanted(schedule: Schedule, batch: Iterable[_Launched]) -> Iterator[_Launched]:
    return (each for each in batch if not each.failed and schedule.still_wants(each.start))


def _for_each(batch: Iterable[_Launched], step: Callable[[_Launched], None]) -> Iterator[Outcome]:
    """Takes one step with each start. If that fails, it saves the start's configs and logs, and
    yields the failure."""
    for tunnels in batch:
        try:
            step(tunnels)
        except (LabError, InvalidInput, KeyboardInterrupt) as error:
            tunnels.failed = True
            tunnels.save()
            if isinstance(error, KeyboardInterrupt):
                raise
            yield Outcome(tunnels.start, time.monotonic(), error=error)


def _next_batch(session: Session, schedule: Schedule) -> list[Start]:
    """Returns as many of the upcoming starts as the runners have room for, but at least one."""
    batch: list[Start] = []
    for start in schedule.upcoming():
        scenarios = [scenario for each in (*batch, start) for scenario in each.scenarios]
        room = min(session.runner(each).tunnels_at_once(each) for each in scenarios)
        if any(each.clients > 1 for each in scenarios):
            room = 1  # Even idle clients take memory and time.
        # Where both ends share one guest, other scenarios would keep other guests running.
        mixes_guests = any(s.meter.shares_one_core and s.runner_row.boots_guests for s in scenarios)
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
        seconds += start.seconds
        # These are the scenarios that are measured in real time.
        drifting = [scenario for scenario in start.scenarios if scenario.meter.drifts]
        if index and any(
            seconds > tls_polling.seconds_until_polling_may_restart(s) for s in drifting
        ):
            return index
    return len(starts)


def outcomes(
    session: Session, schedule: Schedule, meanwhile: Callable[[], object] = lambda: None
) -> AbstractContextManager[Iterator[Outcome]]:
    """Gives an iterator that measures starts until the schedule has no more. Leaving the block ends
    all tunnels.

    `meanwhile` may load what the command will need later. It is called while handshakes run.
    """
    return closing(_outcomes(session, schedule, meanwhile))


def _outcomes(
    session: Session, schedule: Schedule, meanwhile: Callable[[], object]
) -> Generator[Outcome]:
    while batch := _next_batch(session, schedule):
        with ExitStack() as stack:
            waiting = [stack.enter_context(_Launched(session, start)) for start in batch]
            launched_count = how_many_stay_fresh(batch)
            yield from _bring_up(session, schedule, waiting[:launched_count], meanwhile)
            first = islice(_still_wanted(schedule, waiting[:launched_count]), 1)
            yield from _for_each(first, _Launched.await_ready)
            ready_at = time.monotonic()
            for index, tunnels in enumerate(waiting):
                # When at most this start is left running, bring up as many more as will stay fresh.
                if launched_count <= index + 1:
                    due = waiting[launched_count : index + how_many_stay_fresh(batch[index:])]
                    yield from _bring_up(session, schedule, due, meanwhile)
                    launched_count += len(due)
                yield from _for_each(_still_wanted(schedule, [tunnels]), _Launched.measure)
                if tunnels.records:
                    tunnels.save()
                    yield Outcome(tunnels.start, ready_at, tunnels.records)


def _bring_up(
    session: Session,
    schedule: Schedule,
    batch: Sequence[_Launched],
    meanwhile: Callable[[], object],
) -> Iterator[Outcome]:
    """Starts the tunnels, and returns when all are connected. It yields the starts that fail."""
    if not any(_still_wanted(schedule, batch)):
        return
    yield from _for_each(_still_wanted(schedule, batch), _Launched.lock)
    with session.progress.step("Starting the tunnels", log=False):
        yield from _for_each(_still_wanted(schedule, batch), _Launched.launch)
        # Handshakes take seconds, in which the controller has nothing else to do.
        intervals.load_library()
        meanwhile()
        for step in (_Launched.prepare_sampling, _Launched.await_quiet):
            yield from _for_each(_still_wanted(schedule, batch), step)
