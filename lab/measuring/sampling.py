"""Runs the sampler on a machine, and fetches what attribution needs from there.

Attribution unwinds and names each sample, and counts it in the tally of the end that it worked for.
`timeout_scale` is the factor by which timeouts grow on a slow machine, such as an emulated one.
"""

import math
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache, partial

from analysis.formats.timeline import step_count
from lab.errors import Unsupported, quote
from lab.machines.channel import wait_until
from lab.machines.machine import Machine
from lab.measuring import cycle_counter
from lab.measuring.binaries import hot_mappings, load_binary
from lab.measuring.source_lines import add_lines
from tracing.attribution import Attribution, SampledEnd
from tracing.capture.reader import DamagedCapture, Mapping
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.tally import Tally
from tracing.unwinding.binary import Binary

# Each rate is a prime number, so that it falls into step with no timer. The first costs a tunnel in
# a virtual machine under 1%, as docs/benchmarks.md shows. The second is for windows that would
# otherwise hold too few samples, and for emulators, which run little code in a second.
SAMPLE_HZ, FAST_SAMPLE_HZ = 199, 499

_LOAD_SECONDS = 30
_LEAD_SECONDS = 0.02
_END_SECONDS = 10  # The sampler must have ended this long after its window.
_REFUSED_EXIT_CODE = 3  # The kernel did not let the sampler run.
_MOST_LOST_SHARE = 0.05
# A long window's samples are attributed as they come, in bursts too short to show in its figures.
PACE_SECONDS, _BURST_SECONDS = 0.1, 0.005
_PART_BYTES = 1 << 20  # Until its window ends, the sampler sends parts of at least this size.
_MOST_WAITING_BYTES = 8 << 20  # With more than this waiting, the controller catches up at once.
# Machines that are measured at the same time share their binaries, which are not thread-safe.
_unwinding = threading.Lock()

# This returns the binary behind one of a process's mappings, or None if it cannot be read.
BinaryLoader = Callable[[int, Mapping], Binary | None]


class NoProfile(Unsupported):
    """Sampling did not work. A run goes on without it, and says why."""


def kernel_symbols(machine: Machine) -> KernelSymbols:
    """Returns the kernel's symbols. They are read again after a module has been loaded."""
    modules = frozenset(re.findall(r"(?m)^\S+", machine.text("/proc/modules")))
    return _kernel_symbols(machine, modules)


@lru_cache(maxsize=8)
def _kernel_symbols(machine: Machine, _modules: frozenset[str]) -> KernelSymbols:
    return KernelSymbols(machine.get("/proc/kallsyms") or b"")


class Capture(ExitStack):
    """Runs the sampler once on one machine. The sampled processes must outlive `finish`."""

    def __init__(
        self,
        machine: Machine,
        ends: Sequence[SampledEnd],
        load: BinaryLoader | None = None,
        hz: int | None = None,
    ) -> None:
        """`load` gives a process's binaries. By default each is fetched when a sample hits it."""
        super().__init__()
        self._machine = machine
        hz = hz or (FAST_SAMPLE_HZ if machine.is_emulated else SAMPLE_HZ)
        self._attribution = Attribution(
            ends,
            machine.architecture,
            kernel_symbols(machine),
            load or partial(load_binary, machine),
        )
        self._work: Iterator[None] | None = None  # This attributes the output taken so far.
        self._damage: DamagedCapture | None = None
        program = sampler(machine)
        self._window_file = self.enter_context(machine.scratch_file("window"))
        # This is the hardware event that takes a busy core's samples, where it works.
        counter = str(cycle_counter.counter_for(machine, hz) or "none")
        if machine.ns_per_instruction:
            counter = "icount"
        command = [program, str(hz), counter, self._window_file, *self._attribution.targets]
        self.process = self.enter_context(machine.spawn(command))

    def await_ready(self) -> None:
        """Waits until the sampler has loaded or failed. `finish` reports a failure."""
        wait_until(
            lambda: self._ready or self.process.ended, _LOAD_SECONDS * self._machine.timeout_scale
        )

    @property
    def _ready(self) -> bool:
        return "ready" in self.process.stderr.splitlines()

    def schedule(self, start_ns: int, seconds: float, steps: int) -> None:
        """Tells a sampler that is ready when to sample, by the machine's own clock.

        The start, the end and the number of the timeline's steps go into a file, which SIGUSR1
        makes the sampler read.
        """
        if self._ready:
            self._attribution.set_steps(steps)
            window = b"%d %d %d" % (start_ns, start_ns + int(seconds * 1e9), steps)
            self._machine.put(self._window_file, window)
            self.process.signal(signal.SIGUSR1)

    def start(self, seconds: float) -> None:
        """Starts sampling as soon as the sampler is ready."""
        self.await_ready()
        start_ns = self._machine.now_ns() + int(_LEAD_SECONDS * self._machine.timeout_scale * 1e9)
        self.schedule(start_ns, seconds, step_count(seconds))

    def keep_up(self) -> None:
        """Attributes some samples. Call it every PACE_SECONDS, so that they do not fill memory.

        It works only briefly, so as not to disturb the window, unless too much output is waiting.
        """
        waiting = len(self.process.output.stdout)
        if waiting > _MOST_WAITING_BYTES:
            self._attribute(math.inf)
        elif (self._work or waiting >= _PART_BYTES) and not self.process.ended:
            self._attribute(_BURST_SECONDS)

    def _attribute(self, seconds: float) -> None:
        """Attributes the samples that have arrived, but works for only about `seconds`.

        The work is a generator, so the next call goes on where this one stopped. Damaged output is
        remembered for `finish` to report.
        """
        deadline = time.monotonic() + seconds
        try:
            with _unwinding:
                while not self._damage and (self._work or self.process.output.stdout):
                    if not self._work:
                        self._work = self._attribution.feed(self.process.output.take_stdout())
                    for _ in self._work:
                        if time.monotonic() > deadline:
                            return
                    self._work = None
        except DamagedCapture as error:
            self._damage = error

    def finish(self) -> dict[str, Tally]:
        """Waits for the sampler, and returns each end's tally by its name."""
        if not self.process.wait(_END_SECONDS) or self.process.output.code:
            text = f"The sampler {self.process.how_it_ended()} on {self._machine.name}"
            if said := quote(self.process.stderr.strip().rpartition("\n")[2].partition(": ")[2]):
                text += f": {said.strip()}"
            if self.process.output.code == _REFUSED_EXIT_CODE:
                text += ". It needs Linux 5.7 or later with BPF and perf events, and CAP_SYS_ADMIN"
            raise NoProfile(f"{text}.")
        self._attribute(math.inf)
        try:
            if self._damage:
                raise self._damage
            tallies = self._attribution.finish()
        except DamagedCapture as error:
            raise NoProfile(f"The sampler's output is damaged: {error}.") from None
        add_lines({name: tally.counts for name, tally in tallies.items()}, self._attribution.places)
        return tallies


def check_samples(tally: Tally, machine: Machine, seconds: float, cpu_share: float | None) -> None:
    """Compares the samples with the kernel's own accounting, and records that in the tally.

    `seconds` is how long the sampler should have run, and `cpu_share` is the part of a core that
    the kernel counted for the end's processes. Missing samples would look like idle time, so this
    raises NoProfile if many are missing.
    """
    counts = tally.counts
    sampled, period = counts.window_ns / 1e9, counts.period_ns / 1e9
    if abs(sampled - seconds) > 0.05 * seconds + 0.1 * machine.timeout_scale**0.5:
        raise NoProfile(
            f"The sampler ran for {sampled:.2f} s, in a window of {seconds:.2f} s. Something "
            "stopped it, or held it up."
        )
    # `bystanders` has each core's ticks that were not the tunnel's, by category.
    # Idle cores do not count, or on a large machine all of the tunnel's samples could be lost.
    busy = sum(rest.total() - rest["idle"] for rest in counts.bystanders.values())
    busy += tally.stacks.total() + counts.lost
    ticks = max(busy, sampled / period * min(len(counts.bystanders), 2))
    if counts.lost > _MOST_LOST_SHARE * ticks:
        raise NoProfile(
            f"The sampler lost {counts.lost / ticks:.0%} of its samples. Something stopped it, or "
            "held it up."
        )
    # Borrowed ticks are the kernel's work for the tunnel in other tasks, which it does not charge
    # to the tunnel's processes.
    own = (tally.stacks.total() - tally.borrowed_ticks) * period * seconds / sampled
    # The kernel also charges a task for the time that its core takes to wake, which is long in an
    # emulator. tracing/accounting.py judges a smaller gap.
    cpu_seconds = (cpu_share or 0) * seconds
    if cpu_seconds and own < (0.3 if machine.is_emulated else 0.5) * cpu_seconds - 0.1:
        raise NoProfile(
            f"The samples hold {own:.2f} s of the tunnel's CPU time, but the kernel counted "
            f"{cpu_seconds:.2f} s."
        )
    # An emulated kernel also counts the time in which its core waits for the host.
    if cpu_share is not None and not machine.is_emulated:
        counts.kernel_ns = cpu_share * counts.window_ns


@cache
def _sampler_or_why_not(machine: Machine) -> str | NoProfile:
    try:
        return machine.tool("sampler")
    except Unsupported as error:
        return NoProfile(str(error))


def sampler(machine: Machine) -> str:
    if isinstance(found := _sampler_or_why_not(machine), NoProfile):
        raise found
    return found


def prepare(machine: Machine, pids: Sequence[int] = ()) -> None:
    """Builds the sampler and reads the symbols in advance, so that no window waits for that.

    It loads each process's program, libc and libcrypto. A first look-up reads a file's symbols, and
    `guesses` infers the names that a stripped file lacks.
    """
    _sampler_or_why_not(machine)
    kernel_symbols(machine)
    for pid in pids:
        for mapping in hot_mappings(machine, pid):
            if binary := load_binary(machine, pid, mapping):
                with _unwinding:
                    binary.names.at(0)
                    binary.guesses.prepare()
