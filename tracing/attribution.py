"""Turns one machine's capture into a tally for each end of a tunnel on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tracing import stacks
from tracing.capture.reader import (
    TASK_IDLE,
    CaptureReader,
    CaptureTotals,
    DamagedCapture,
    Layout,
    Mapping,
    Sample,
)
from tracing.classification import classify, implementation, rules
from tracing.machine_code.architecture import Architecture
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.stacks import Frames
from tracing.tally import Counts, Tally
from tracing.unwinding.address_space import AddressSpace, Place, file_name
from tracing.unwinding.binary import Binary
from tracing.unwinding.unwind import unwind

_HIDDEN_SYMBOLS = "the kernel hides its symbols' addresses; set kernel.kptr_restrict to 1 or 0"


@dataclass(frozen=True)
class SampledEnd:
    """One end of a tunnel, as the sampler is to see it."""

    name: str
    pids: tuple[int, ...]  # of the tunnel's own processes, whose user stacks are taken
    program: str = "openvpn"  # the root of their stacks
    traffic_pids: tuple[int, ...] = ()
    cores: frozenset[int] = frozenset()  # those that carry only this tunnel's traffic
    kernel_work: str | None = None  # a pattern of the kernel's functions that work for it
    sends: bool = True  # the payload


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
        self._tasks = [(end, pid) for end in ends for pid in (*end.pids, *end.traffic_pids)]
        self.targets = [
            f"{'stack' if pid in end.pids else 'task'}:{pid}" for end, pid in self._tasks
        ]
        self._reader = CaptureReader()
        self._spaces: dict[int, AddressSpace] = {}
        self._totals: CaptureTotals | None = None
        self._tallies = {s: Tally(Counts.empty()) for s in ends}
        self._ticks: defaultdict[int, Counter[tuple[SampledEnd | None, str]]] = defaultdict(Counter)
        self._turn = 0
        self._kernel_work = "|".join({end.kernel_work for end in ends if end.kernel_work})

    def feed(self, data: bytes) -> None:
        for item in self._reader.feed(data):
            if isinstance(item, Sample):
                self._count(item)
            elif isinstance(item, Layout):
                self._learn(item)
            else:
                self._totals = item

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

    def _count(self, sample: Sample) -> None:
        kernel: Frames = ()
        if sample.kernel:
            leaf, *callers = sample.kernel
            kernel = (*self._kernel_callers(tuple(callers)), self._kernel.frame(leaf))
        owner = self._tasks[sample.task][0] if sample.task < len(self._tasks) else None
        if owner and sample.task in self._spaces:
            self._count_own(owner, sample, kernel)
            return
        task = "iperf3" if owner else "idle" if sample.task == TASK_IDLE else "other"
        hosts = [end for end in self._ends if sample.core in end.cores]
        if not (work := classify.tunnel_work(kernel, bool(hosts), self._kernel_work)):
            self._ticks[sample.core][owner, task] += sample.ticks
            return
        # Where nothing tells whose work it was, the ends take turns.
        candidates = [owner] if owner else hosts or list(self._ends)
        if len({host.sends for host in hosts}) > 1:
            candidates = [host for host in hosts if host.sends == classify.is_senders_work(kernel)]
        for place, end in enumerate(candidates):
            ticks = (sample.ticks + (place + self._turn) % len(candidates)) // len(candidates)
            self._keep(end, sample.core, (stacks.borrowed_root(task), *work), ticks, None)
        self._turn += 1

    def _count_own(self, end: SampledEnd, sample: Sample, kernel: Frames) -> None:
        places: list[Place] = []
        failure: str | None = "no-user-registers"
        if sample.user:
            unwound = unwind(sample.user, self._spaces[sample.task], self._architecture)
            places, failure = unwound.places, unwound.failure
        self._tallies[end].counts.unwinding[failure or "whole"] += sample.ticks
        frames = (
            *((end.program, stacks.BROKEN) if failure else (end.program,)),
            *(place.frame for place in reversed(places)),
            *kernel,
        )
        leaf = places[0] if places and not kernel else None
        self._keep(end, sample.core, frames, sample.ticks, leaf)

    def _keep(
        self, end: SampledEnd, core: int, frames: Frames, ticks: int, user_leaf: Place | None
    ) -> None:
        if not ticks:
            return
        tally = self._tallies[end]
        tally.stacks[core, frames] += ticks
        self._ticks[core][end, "tunnel"] += ticks
        if classify.label_of(frames) not in rules.IN_THE_CIPHER:
            return
        if user_leaf is None:
            tally.counts.cipher_code[implementation.kind_of_kernel_function(frames[-1])] += ticks
        elif user_leaf.binary:
            kind = implementation.kind_at(user_leaf.binary, user_leaf.address)
            tally.counts.cipher_code[kind] += ticks

    def finish(self) -> dict[str, Tally]:
        if not (totals := self._totals):
            raise DamagedCapture("the capture ends before its totals")
        for end, tally in self._tallies.items():
            counts = tally.counts
            counts.period_ns, counts.window_ns = totals.period_ns, totals.window_ns
            if self._kernel.hidden:
                counts.blind = _HIDDEN_SYMBOLS
            counts.lost = sum(totals.lost.values())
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
