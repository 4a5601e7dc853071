"""Turns one machine's capture into a tally for each end of a tunnel on it.

A capture is the sampler's output. Each `Sample` in it is one distinct state of a core, with its
number of `ticks` in each time step. Its `task` is an index into `targets`, or stands for the idle
task or any other. `kernel` holds its kernel stack, leaf first, and `user` its user registers and
stack. The sampler sends each distinct state once and then refers to it by number; `PiecesDiscarded`
says that it starts to reuse the numbers.

A stack is the name of the running task, and then its frames from the root to the leaf. A label is a
category of CPU time, such as `tun-io`, or a part of one, such as `crypto/encrypt`. In a tally's
`counts`, `blind` says why the categories cannot be told apart, and `bystanders` are the ticks that
were not the tunnel's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from tracing import stacks
from tracing.capture.reader import (
    TASK_IDLE,
    CaptureReader,
    CaptureTotals,
    DamagedCapture,
    Mapping,
    PiecesDiscarded,
    ProcessMappings,
    Sample,
)
from tracing.classification import classify, implementation, late_samples, rules
from tracing.machine_code.architecture import Architecture
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.stacks import Frames, Stacks
from tracing.tally import Counts, Tally
from tracing.unwinding.address_space import AddressSpace, CodeLocation, file_name
from tracing.unwinding.binary import Binary
from tracing.unwinding.unwind import Unwound, unwind

_HIDDEN_SYMBOLS = "the kernel hides its symbols' addresses; set kernel.kptr_restrict to 1 or 0"


@dataclass(frozen=True)
class SampledEnd:
    """Describes one end of a tunnel to the sampler: its processes and its cores."""

    name: str
    pids: tuple[int, ...]  # the tunnel's own processes, whose user stacks are sampled
    program: str = "openvpn"  # the name at the root of their stacks
    traffic_pids: tuple[int, ...] = ()  # the processes that make or take the test traffic
    # These are the lab's own processes. Only the network softirqs that run in them are the tunnel's
    # work.
    lab_pids: tuple[int, ...] = ()
    cores: frozenset[int] = frozenset()  # the cores that carry only this tunnel's traffic
    kernel_work: str | None = None  # a pattern for the kernel functions that belong to the tunnel
    sends: bool = True  # whether this end sends the payload
    has_host_behind: bool = False  # It forwards to a host in the same kernel.


class Place(NamedTuple):
    """An address that was sampled, or that called what was sampled."""

    binary: Binary
    address: int
    frame: str
    is_leaf: bool


@dataclass(frozen=True, slots=True)
class _TunnelWork:
    """A sample that counts for the tunnel, after unwinding and naming."""

    stack: tuple[int, Frames]  # the core and the frames
    cipher_code: str | None  # the kind of instructions at the sample, if it is in the cipher
    # For the tunnel's own processes, this is `whole` or the reason why the stack is broken.
    unwinding: str | None = None
    places: tuple[Place, ...] = ()  # This has each of its frames whose file has source lines.


class Attribution:
    """Decides which end each sample of a capture counts for.

    Start a sampler with `targets`, call `set_steps`, pass the sampler's output to `feed`, and then
    call `finish`. `load` returns the file behind a mapping of the process with the given PID.
    """

    def __init__(
        self,
        ends: Sequence[SampledEnd],
        architecture: Architecture,
        kernel: KernelSymbols,
        load: Callable[[int, Mapping], Binary | None],
    ) -> None:
        self._ends = ends
        self._architecture = architecture
        self._kernel = kernel
        self._kernel_callers = lru_cache(4096)(self._caller_frames)
        self._load = load
        self._tasks = [(e, pid) for e in ends for pid in (*e.pids, *e.traffic_pids, *e.lab_pids)]
        # The sampler copies the user stack of a `stack:` process, and only identifies a `task:`
        # one.
        self.targets = [
            f"{'stack' if pid in end.pids else 'task'}:{pid}" for end, pid in self._tasks
        ]
        self._reader = CaptureReader()
        self._spaces: dict[int, AddressSpace] = {}
        self._totals: CaptureTotals | None = None
        self._tallies = {s: Tally(Counts.empty()) for s in ends}
        self._ticks: defaultdict[int, Counter[tuple[SampledEnd | None, str]]] = defaultdict(Counter)
        self._work_by_sample: dict[int, _TunnelWork] = {}  # by the sample's number
        # Most samples are in the kernel, under the same few system calls.
        self._unwound_system_calls: dict[tuple[int, tuple[int, ...]], Unwound] = {}
        # keeps one copy of each stack
        self._stacks: dict[tuple[int, Frames], tuple[int, Frames]] = {}
        # This has each end's ticks at the addresses whose source lines can be looked up.
        self.places: dict[str, Counter[Place]] = {end.name: Counter() for end in ends}
        self._remainder_offset = self._busy_ticks = 0
        self._has_host = any(end.has_host_behind for end in ends)
        self._kernel_work = "|".join({end.kernel_work for end in ends if end.kernel_work})

    def set_steps(self, count: int) -> None:
        """Divides the window into `count` time steps, each of which gets its own stacks."""
        for tally in self._tallies.values():
            tally.steps = [Stacks() for _ in range(count)]

    def feed(self, data: bytes) -> Iterator[None]:
        """Counts the samples in `data`. It yields after each one, so that the caller can pause the
        work, and does nothing unless it is iterated."""
        for item in self._reader.feed(data):
            if isinstance(item, Sample):
                self._busy_ticks += sum(item.ticks.values()) if item.task != TASK_IDLE else 0
                self._count_sample(item)
            elif isinstance(item, ProcessMappings):
                self._add_address_space(item)
            elif isinstance(item, PiecesDiscarded):
                self._work_by_sample.clear()
                self._unwound_system_calls.clear()
            else:
                self._totals = item
            yield

    def _add_address_space(self, process: ProcessMappings) -> None:
        """Records where a process has mapped its code, and whether its crypto can be recognised
        there."""
        if process.task >= len(self._tasks):
            raise DamagedCapture("the layout of a process that was not asked for")
        end, pid = self._tasks[process.task]
        space = AddressSpace(process.mappings, lambda mapping: self._load(pid, mapping))
        self._spaces[process.task] = space
        self._tallies[end].counts.blind = self._why_crypto_is_hidden(space)

    def _why_crypto_is_hidden(self, space: AddressSpace) -> str | None:
        """Returns why this process's crypto cannot be told from its other code, or None if it
        can."""
        if any(re.fullmatch(rules.CRYPTO_LIBRARIES, file_name(m)) for m in space.mappings):
            return None
        program = space.binary(space.mappings[0]) if space.mappings else None
        if program is None or program.names.stripped:
            return (
                "this program has its crypto library linked in and its symbols stripped, so "
                "crypto cannot be told from the rest; install its debug symbols"
            )
        return None

    def _caller_frames(self, addresses: tuple[int, ...]) -> Frames:
        """Returns the frames of kernel return addresses, root first. A return address may lie just
        past the end of its function, so the byte before it is looked up."""
        return tuple(self._kernel.frame(address - 1) for address in reversed(addresses))

    def _kernel_frames(self, sample: Sample) -> Frames:
        """Returns the sample's kernel frames, root first.

        A sample that was delayed by disabled interrupts lands in the function that enables them
        again. That function is dropped, so that its caller is charged.
        """
        if not sample.kernel:
            return ()
        leaf, *callers = sample.kernel
        frames = (*self._kernel_callers(tuple(callers)), self._kernel.frame(leaf))
        return late_samples.without_irq_enable_frames(frames)

    def _count_sample(self, sample: Sample) -> None:
        """Adds a sample's ticks to the end that it worked for, or to the rest of its core's
        time."""
        owner = self._tasks[sample.task][0] if sample.task < len(self._tasks) else None
        if self._has_host and classify.is_hosts_work(self._kernel_frames(sample)):
            self._ticks[sample.core][None, "iperf3"] += (ticks := sum(sample.ticks.values()))
            if owner and sample.task in self._spaces:
                self._tallies[owner].counts.handed_to_peer += ticks
            return
        if owner and sample.task in self._spaces:
            if sample.number not in self._work_by_sample:
                self._work_by_sample[sample.number] = self._unwind_sample(owner, sample)
            end, work = self._reassign_peer_receive(owner, self._work_by_sample[sample.number])
            for step, ticks in sample.ticks.items():
                self._add_ticks(end, work, step, ticks)
                if end is not owner:
                    self._tallies[owner].counts.handed_to_peer += ticks
            return
        # The sample is in another task. Only the kernel's network work in it can be the tunnel's,
        # and not even that where one of the lab's own processes just wakes another core (RPS).
        in_lab_process = bool(owner and self._tasks[sample.task][1] in owner.lab_pids)
        if in_lab_process:
            owner = None
        task = "iperf3" if owner else "idle" if sample.task == TASK_IDLE else "other"
        ends_on_core = [end for end in self._ends if sample.core in end.cores]
        kernel = self._kernel_frames(sample)
        frames = classify.tunnel_work(kernel, bool(ends_on_core), self._kernel_work)
        if not frames or (in_lab_process and classify.steers_to_another_core(frames)):
            self._ticks[sample.core][owner, task] += sum(sample.ticks.values())
            return
        work = self._make_work(sample.core, (stacks.other_task_root(task), *frames))
        # Softirqs count for the end that owns the core, whichever task they interrupt. If nothing
        # tells whose work it was, the ends share the ticks and take turns at the remainder.
        owners = ends_on_core or [end for end in self._ends if end.kernel_work]
        if owner in owners:
            owners = [owner]
        if len({end.sends for end in ends_on_core}) > 1:
            owners = [end for end in ends_on_core if end.sends == classify.is_senders_work(kernel)]
        for step, ticks in sample.ticks.items():
            for place, end in enumerate(owners):
                extra = (place + self._remainder_offset) % len(owners)
                self._add_ticks(end, work, step, (ticks + extra) // len(owners))
            self._remainder_offset += 1

    def _reassign_peer_receive(
        self, owner: SampledEnd, work: _TunnelWork
    ) -> tuple[SampledEnd, _TunnelWork]:
        """Returns the end that a sample of `owner`'s process counts for, and its work there.

        On a core that both ends share, the peer's receive path runs inside this end's send. Such a
        sample counts for the peer.
        """
        core, frames = work.stack
        peer = next((end for end in self._ends if end is not owner and core in end.cores), None)
        if not (peer and core in owner.cores and classify.is_peer_receive(frames)):
            return owner, work
        root = (stacks.other_task_root("peer"), stacks.frame("net_rx_action", stacks.KERNEL))
        return peer, self._make_work(core, (*root, *classify.receiving(frames)))

    def _unwind_sample(self, end: SampledEnd, sample: Sample) -> _TunnelWork:
        """Builds the whole stack, user and kernel, of a sample in one of the tunnel's processes."""
        locations: list[CodeLocation] = []
        failure: str | None = "no-user-registers"
        if sample.user:
            if not (
                unwound := self._unwound_system_calls.get(key := (sample.task, sample.user_words))
            ):
                unwound = unwind(sample.user(), self._spaces[sample.task], self._architecture)
            if sample.kernel:
                self._unwound_system_calls[key] = unwound
            locations, failure = unwound.locations, unwound.failure
        frames = (
            *((end.program, stacks.BROKEN) if failure else (end.program,)),
            *(location.frame for location in reversed(locations)),
            *self._kernel_frames(sample),
        )
        # The kernel leaves a system call with interrupts off, so a sample at the very next
        # instruction is really the kernel's time.
        leaf = locations[0] if locations and not sample.kernel else None
        if leaf and leaf.binary and late_samples.follows_system_call(leaf.binary, leaf.address):
            frames, leaf = (*frames, late_samples.SYSTEM_CALL_RETURN), None
        places = tuple(
            Place(each.binary, each.address, each.frame, each is leaf)
            for each in locations
            if each.binary
            and each.binary.names.with_lines
            and not each.binary.name.startswith("libc.")
        )
        return replace(
            self._make_work(sample.core, frames, leaf, failure or "whole"), places=places
        )

    def _make_work(
        self,
        core: int,
        frames: Frames,
        user_leaf: CodeLocation | None = None,
        unwinding: str | None = None,
    ) -> _TunnelWork:
        """Wraps a stack and, if it is in the cipher, notes which kind of instructions ran.
        `user_leaf` is the sampled code if the sample was in user space."""
        kind = None
        if classify.label_of(frames) in rules.IN_THE_CIPHER:
            if user_leaf is None:
                kind = implementation.kind_of_kernel_function(frames[-1])
            elif user_leaf.binary:
                kind = implementation.kind_at(user_leaf.binary, user_leaf.address)
        return _TunnelWork(self._stacks.setdefault((core, frames), (core, frames)), kind, unwinding)

    def _add_ticks(self, end: SampledEnd, work: _TunnelWork, step: int, ticks: int) -> None:
        """Adds ticks of the tunnel's work to the end's stacks, to their time step and to its
        counts."""
        tally = self._tallies[end]
        if step >= len(tally.steps):
            raise DamagedCapture("a tick past the end of the window")
        if not ticks:
            return
        tally.stacks[work.stack] += ticks
        tally.steps[step][work.stack] += ticks
        self._ticks[work.stack[0]][end, "tunnel"] += ticks
        for place in work.places:
            self.places[end.name][place] += ticks
        if work.unwinding:
            tally.counts.unwinding[work.unwinding] += ticks
        if work.cipher_code:
            tally.counts.cipher_code[work.cipher_code] += ticks

    def finish(self) -> dict[str, Tally]:
        """Completes each end's tally with the sampler's totals, and with the samples on its cores
        that were not the tunnel's. Returns the tallies by the ends' names. Raises DamagedCapture if
        the capture was cut short."""
        if not (totals := self._totals):
            raise DamagedCapture("the capture ends before its totals")
        for end, tally in self._tallies.items():
            counts = tally.counts
            counts.period_ns, counts.window_ns = totals.period_ns, totals.window_ns
            if self._kernel.hidden:
                # Without the kernel's symbols, the categories cannot be told apart.
                counts.blind = _HIDDEN_SYMBOLS
            counts.lost = sum(totals.lost.values())
            counts.by_counter, counts.busy_ticks = totals.by_counter, self._busy_ticks
            counts.sampler_cpu_ns = totals.sampler_cpu_ns
            counts.sampler_peak_bytes = totals.sampler_peak_bytes
            for core in totals.lost:  # This has an entry for every core that was sampled.
                rest = counts.bystanders[core] = Counter()
                for (owner, what), ticks in self._ticks[core].items():
                    if owner not in (end, None):
                        rest["other"] += ticks
                    elif what != "tunnel":
                        rest[what] += ticks
        return {end.name: tally for end, tally in self._tallies.items()}
