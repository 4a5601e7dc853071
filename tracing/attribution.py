"""Turns one machine's capture into a tally for each end of a tunnel on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tracing import stacks
from tracing.capture.reader import (
    TASK_IDLE,
    CaptureReader,
    CaptureTotals,
    DamagedCapture,
    Forget,
    Layout,
    Mapping,
    Sample,
)
from tracing.classification import classify, implementation, late_samples, rules
from tracing.machine_code.architecture import Architecture
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.stacks import Frames, Stacks
from tracing.tally import Counts, Tally
from tracing.unwinding.address_space import AddressSpace, Place, file_name
from tracing.unwinding.binary import Binary
from tracing.unwinding.unwind import Unwound, unwind

_HIDDEN_SYMBOLS = "the kernel hides its symbols' addresses; set kernel.kptr_restrict to 1 or 0"


@dataclass(frozen=True)
class SampledEnd:
    """One end of a tunnel, as the sampler is to see it."""

    name: str
    pids: tuple[int, ...]  # of the tunnel's own processes, whose user stacks are taken
    program: str = "openvpn"  # the root of their stacks
    traffic_pids: tuple[int, ...] = ()
    lab_pids: tuple[int, ...] = ()  # in which only the network's softirqs are the tunnel's work
    cores: frozenset[int] = frozenset()  # those that carry only this tunnel's traffic
    kernel_work: str | None = None  # a pattern of the kernel's functions that work for it
    sends: bool = True  # the payload


@dataclass(frozen=True, slots=True)
class _Work:
    """What a sample of the tunnel's work comes to."""

    stack: tuple[int, Frames]  # with its core
    cipher_code: str | None  # the kind of instruction, if it is in the cipher
    unwinding: str | None = None  # `whole` or why not, for the tunnel's own processes


class Attribution:
    """Feed it the output of a sampler that was started with `targets`, then call `finish`."""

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
        self._kernel_callers = lru_cache(4096)(self._name_callers)
        self._load = load
        self._tasks = [(e, pid) for e in ends for pid in (*e.pids, *e.traffic_pids, *e.lab_pids)]
        self.targets = [
            f"{'stack' if pid in end.pids else 'task'}:{pid}" for end, pid in self._tasks
        ]
        self._reader = CaptureReader()
        self._spaces: dict[int, AddressSpace] = {}
        self._totals: CaptureTotals | None = None
        self._tallies = {s: Tally(Counts.empty()) for s in ends}
        self._ticks: defaultdict[int, Counter[tuple[SampledEnd | None, str]]] = defaultdict(Counter)
        self._known: dict[int, _Work] = {}  # by the number of its sample
        # Most samples are in the kernel, under the same few system calls.
        self._system_calls: dict[tuple[int, tuple[int, ...]], Unwound] = {}
        self._stacks: dict[tuple[int, Frames], tuple[int, Frames]] = {}  # one copy of each
        self._turn = self._busy_ticks = 0
        self._kernel_work = "|".join({end.kernel_work for end in ends if end.kernel_work})

    def set_steps(self, count: int) -> None:
        for tally in self._tallies.values():
            tally.steps = [Stacks() for _ in range(count)]

    def feed(self, data: bytes) -> Iterator[None]:
        """Works as it is iterated, so that the caller sets the pace."""
        for item in self._reader.feed(data):
            if isinstance(item, Sample):
                self._busy_ticks += sum(item.ticks.values()) if item.task != TASK_IDLE else 0
                self._count(item)
            elif isinstance(item, Layout):
                self._learn(item)
            elif isinstance(item, Forget):
                self._known.clear()
                self._system_calls.clear()
            else:
                self._totals = item
            yield

    def _learn(self, layout: Layout) -> None:
        if layout.task >= len(self._tasks):
            raise DamagedCapture("the layout of a process that was not asked for")
        end, pid = self._tasks[layout.task]
        space = AddressSpace(layout.mappings, lambda mapping: self._load(pid, mapping))
        self._spaces[layout.task] = space
        self._tallies[end].counts.blind = self._blindness(space)

    def _blindness(self, space: AddressSpace) -> str | None:
        if any(re.fullmatch(rules.CRYPTO_LIBRARIES, file_name(m)) for m in space.mappings):
            return None
        program = space.binary(space.mappings[0]) if space.mappings else None
        if program is None or program.names.stripped:
            return (
                "this program has its crypto library linked in and its symbols stripped, so "
                "crypto cannot be told from the rest; install its debug symbols"
            )
        return None

    def _name_callers(self, addresses: tuple[int, ...]) -> Frames:
        """They are return addresses, which may lie just past their function."""
        return tuple(self._kernel.frame(address - 1) for address in reversed(addresses))

    def _kernel_frames(self, sample: Sample) -> Frames:
        if not sample.kernel:
            return ()
        leaf, *callers = sample.kernel
        frames = (*self._kernel_callers(tuple(callers)), self._kernel.frame(leaf))
        return late_samples.charged_to_caller(frames)

    def _count(self, sample: Sample) -> None:
        owner = self._tasks[sample.task][0] if sample.task < len(self._tasks) else None
        if owner and sample.task in self._spaces:
            if sample.number not in self._known:
                self._known[sample.number] = self._unwound(owner, sample)
            end, work = self._rightful(owner, self._known[sample.number])
            for step, ticks in sample.ticks.items():
                self._keep(end, work, step, ticks)
                if end is not owner:
                    self._tallies[owner].counts.handed_to_peer += ticks
            return
        in_the_lab = bool(owner and self._tasks[sample.task][1] in owner.lab_pids)
        if in_the_lab:
            owner = None
        task = "iperf3" if owner else "idle" if sample.task == TASK_IDLE else "other"
        hosts = [end for end in self._ends if sample.core in end.cores]
        kernel = self._kernel_frames(sample)
        frames = classify.tunnel_work(kernel, bool(hosts), self._kernel_work)
        if not frames or (in_the_lab and classify.hands_packets_on(frames)):
            self._ticks[sample.core][owner, task] += sum(sample.ticks.values())
            return
        work = self._work(sample.core, (stacks.borrowed_root(task), *frames))
        # A core's softirqs serve the end that has the core, whichever task they interrupt. Where
        # nothing tells whose work it was, the ends take turns.
        candidates = hosts or list(self._ends)
        if owner in candidates:
            candidates = [owner]
        if len({host.sends for host in hosts}) > 1:
            candidates = [host for host in hosts if host.sends == classify.is_senders_work(kernel)]
        for step, ticks in sample.ticks.items():
            for place, end in enumerate(candidates):
                extra = (place + self._turn) % len(candidates)
                self._keep(end, work, step, (ticks + extra) // len(candidates))
            self._turn += 1

    def _rightful(self, owner: SampledEnd, work: _Work) -> tuple[SampledEnd, _Work]:
        """On a core that both ends share, the peer receives within this end's send."""
        core, frames = work.stack
        peer = next((end for end in self._ends if end is not owner and core in end.cores), None)
        if not (peer and core in owner.cores and classify.is_peer_receive(frames)):
            return owner, work
        root = (stacks.borrowed_root("peer"), stacks.frame("net_rx_action", stacks.KERNEL))
        return peer, self._work(core, (*root, *classify.receiving(frames)))

    def _unwound(self, end: SampledEnd, sample: Sample) -> _Work:
        places: list[Place] = []
        failure: str | None = "no-user-registers"
        if sample.user:
            if not (unwound := self._system_calls.get(key := (sample.task, sample.user_words))):
                unwound = unwind(sample.user(), self._spaces[sample.task], self._architecture)
            if sample.kernel:
                self._system_calls[key] = unwound
            places, failure = unwound.places, unwound.failure
        frames = (
            *((end.program, stacks.BROKEN) if failure else (end.program,)),
            *(place.frame for place in reversed(places)),
            *self._kernel_frames(sample),
        )
        leaf = places[0] if places and not sample.kernel else None
        if leaf and leaf.binary and late_samples.follows_system_call(leaf.binary, leaf.address):
            frames, leaf = (*frames, late_samples.SYSTEM_CALL_RETURN), None
        return self._work(sample.core, frames, leaf, failure or "whole")

    def _work(
        self,
        core: int,
        frames: Frames,
        user_leaf: Place | None = None,
        unwinding: str | None = None,
    ) -> _Work:
        kind = None
        if classify.label_of(frames) in rules.IN_THE_CIPHER:
            if user_leaf is None:
                kind = implementation.kind_of_kernel_function(frames[-1])
            elif user_leaf.binary:
                kind = implementation.kind_at(user_leaf.binary, user_leaf.address)
        return _Work(self._stacks.setdefault((core, frames), (core, frames)), kind, unwinding)

    def _keep(self, end: SampledEnd, work: _Work, step: int, ticks: int) -> None:
        tally = self._tallies[end]
        if step >= len(tally.steps):
            raise DamagedCapture("a tick past the end of the window")
        if not ticks:
            return
        tally.stacks[work.stack] += ticks
        tally.steps[step][work.stack] += ticks
        self._ticks[work.stack[0]][end, "tunnel"] += ticks
        if work.unwinding:
            tally.counts.unwinding[work.unwinding] += ticks
        if work.cipher_code:
            tally.counts.cipher_code[work.cipher_code] += ticks

    def finish(self) -> dict[str, Tally]:
        if not (totals := self._totals):
            raise DamagedCapture("the capture ends before its totals")
        for end, tally in self._tallies.items():
            counts = tally.counts
            counts.period_ns, counts.window_ns = totals.period_ns, totals.window_ns
            if self._kernel.hidden:
                counts.blind = _HIDDEN_SYMBOLS
            counts.lost = sum(totals.lost.values())
            counts.by_counter, counts.busy_ticks = totals.by_counter, self._busy_ticks
            counts.sampler_cpu_ns = totals.sampler_cpu_ns
            counts.sampler_peak_bytes = totals.sampler_peak_bytes
            for core in totals.lost:
                rest = counts.bystanders[core] = Counter()
                for (owner, what), ticks in self._ticks[core].items():
                    if owner not in (end, None):
                        rest["other"] += ticks
                    elif what != "tunnel":
                        rest[what] += ticks
        return {end.name: tally for end, tally in self._tallies.items()}
