"""Observes some processes for a stretch of time, by reading counters and taking CPU samples.

An observation sends no traffic, and knows nothing of what the processes do. A trial's window and
`ovpnlab profile` are both made from one.

On each machine a reader, the supervisor's `watch` command, reads the kernel's counters. Each
reading is a snapshot, and an epoch is the time between two. A capture is one run of the sampler.
`timeout_scale` is the factor by which timeouts grow on a slow machine, such as an emulated one.
"""

import math
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from analysis.formats.timeline import step_count
from lab.controller.local import Command
from lab.controller.suspension import awake_seconds
from lab.machines import counters
from lab.machines.channel import Refused, wait_until
from lab.machines.counters import Snapshot
from lab.machines.machine import SUPERVISOR, Machine, Process
from lab.measuring import sampling
from lab.measuring.sampling import BinaryLoader, Capture, NoProfile
from tracing.attribution import SampledEnd
from tracing.tally import Tally

# Results are stored in steps. The counters are read more often, once in each epoch, so that a
# short freeze shows in a long observation too.
_EPOCH_SECONDS, _MOST_EPOCHS = 0.125, 14_400
_EPOCH_SECONDS_PER_FLOW, _MOST_READINGS = 0.005, 200_000

# The reader of the counters needs this long to start, on this machine and on another.
_LEAST_LEAD_SECONDS, _LEAST_REMOTE_LEAD_SECONDS = 0.01, 0.02
_GRACE_SECONDS = 15


@dataclass(frozen=True)
class Subject:
    """Says what to observe on one machine."""

    machine: Machine
    counter_names: Sequence[str]  # lab/supervisor/watch.c lists the possible names.
    sampled_ends: Sequence[SampledEnd] = ()  # If this is empty, no sampler runs.
    reader_cores: Collection[int] = ()  # The counters are read on these cores, or else on any.
    load_binary: BinaryLoader | None = None
    sample_hz: int | None = None  # By default the machine's usual rate.


def steps_and_epochs(seconds: float, flows: int = 1) -> tuple[int, int]:
    """Returns how many steps an observation has, and how many epochs, which is a multiple of that.
    Each flow takes time to read, so there are fewer epochs with many flows."""
    steps, epoch_seconds = step_count(seconds), max(_EPOCH_SECONDS, flows * _EPOCH_SECONDS_PER_FLOW)
    most = min(_MOST_EPOCHS, _MOST_READINGS // flows)
    return steps, steps * max(min(math.ceil(seconds / steps / epoch_seconds), most // steps), 1)


class Observation(ExitStack):
    """Call `load_samplers`, `begin` and `wait` in that order. Then take the `snapshots` and the
    `tallies`, while the processes still run."""

    def __init__(
        self, subjects: Sequence[Subject], seconds: float, epochs: int, steps: int | None = None
    ) -> None:
        super().__init__()
        self._steps = steps or step_count(seconds)
        self._subjects, self._seconds, self._epochs = subjects, seconds, epochs
        self._timeout_scale = max(subject.machine.timeout_scale for subject in subjects)
        self._lead_seconds = 0.0
        self._readers: dict[Machine, Process] = {}
        self._captures: dict[Machine, Capture] = {}
        self._sampler_errors: dict[Machine, NoProfile] = {}

    def load_samplers(self) -> None:
        """Starts the samplers, and waits until they are ready. If one cannot run, the counters are
        still read, and `tallies` gives the reason."""
        for subject in filter(lambda subject: subject.sampled_ends, self._subjects):
            try:
                capture = Capture(
                    subject.machine, subject.sampled_ends, subject.load_binary, subject.sample_hz
                )
                self._captures[subject.machine] = self.enter_context(capture)
            except NoProfile as error:
                self._sampler_errors[subject.machine] = error
        for capture in self._captures.values():
            capture.await_ready()

    def begin(
        self, not_before_ns: Mapping[Machine, int] | None = None, extra_lead_seconds: float = 0
    ) -> dict[Machine, int]:
        """Schedules the observation for the same moment on all machines, and returns that moment by
        each machine's own clock.

        The moment is no earlier than `not_before_ns`, and far enough ahead for the readers to
        start. `extra_lead_seconds` gives them longer.
        """
        machines = [subject.machine for subject in self._subjects]
        is_remote = any(machine.remote for machine in machines)
        least_seconds = _LEAST_REMOTE_LEAD_SECONDS if is_remote else _LEAST_LEAD_SECONDS
        least_ns = int((least_seconds + extra_lead_seconds) * self._timeout_scale * 1e9)
        now_ns = {machine: machine.now_ns() for machine in machines}
        waits_ns = [ns - now_ns[machine] for machine, ns in (not_before_ns or {}).items()]
        lead_ns = max([least_ns, *waits_ns])
        self._lead_seconds = lead_ns / 1e9
        starts_ns = {machine: now_ns[machine] + lead_ns for machine in machines}
        for subject in self._subjects:
            machine, epoch_ns = subject.machine, int(self._seconds * 1e9) // self._epochs
            if capture := self._captures.get(machine):
                capture.schedule(starts_ns[machine], self._seconds, self._steps)
            command: Command = [
                *(SUPERVISOR, "watch", starts_ns[machine], epoch_ns, self._epochs),
                *subject.counter_names,
            ]
            # The reader has the highest priority, because it must wake on time on a full core.
            reader = machine.spawn(command, cores=subject.reader_cores, nice=-20)
            self._readers[machine] = self.enter_context(reader)
        return starts_ns

    def wait(
        self,
        should_stop: Callable[[], object],
        pace: float = 1,
        poll: Callable[[], object] = lambda: False,
        poll_seconds: float = sampling.PACE_SECONDS,
    ) -> bool:
        """Waits until the observation is over, or `should_stop` or `poll` is true. Returns False if
        none of that happened in time.

        `should_stop` is called whenever a machine sends something, and must not make a request.
        `poll` may, and is called every `poll_seconds` while a sampler runs. One second on the
        machines may take `pace` seconds on the controller.
        """
        seconds = (self._lead_seconds + self._seconds) * pace + _GRACE_SECONDS * self._timeout_scale
        deadline = awake_seconds() + seconds
        while not wait_until(
            lambda: should_stop() or self._is_over,
            poll_seconds if self._captures else seconds,
        ):
            if awake_seconds() >= deadline:
                return False
            for capture in self._captures.values():
                capture.keep_up()  # This processes some samples, so that they do not fill memory.
            if poll():
                break
        return True

    @property
    def _is_over(self) -> bool:
        return all(reader.ended for reader in self._readers.values())

    @property
    def has_lost_a_sampler(self) -> bool:
        ended = any(capture.process.ended for capture in self._captures.values())
        return ended or bool(self._sampler_errors)

    def stop_early(self) -> None:
        """Ends the observation now, unless it is over, and keeps what it has so far."""
        if self._is_over:
            return
        samplers = [capture.process for capture in self._captures.values()]
        for process in (*samplers, *self._readers.values()):
            with suppress(Refused):  # It has ended already.
                process.signal(signal.SIGINT)
        for reader in self._readers.values():
            reader.wait(_GRACE_SECONDS)

    def snapshots(self) -> dict[Machine, list[Snapshot]]:
        """Returns each machine's readings. Raises ValueError or LookupError if any is malformed."""
        return {machine: counters.parse_watch(p.stdout) for machine, p in self._readers.items()}

    @property
    def reader_errors(self) -> str:
        return " ".join(reader.stderr for reader in self._readers.values()).strip()

    def tallies(self, machine: Machine) -> dict[str, Tally]:
        """Returns the samples of each end on the machine, by its name. Raises NoProfile if the
        sampler failed."""
        if error := self._sampler_errors.get(machine):
            raise error
        return self._captures[machine].finish()
