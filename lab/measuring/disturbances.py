"""Finds what disturbed a window, in the kernel's counters. It needs no sampler.

A snapshot is one reading of the kernel's counters, and an epoch is the time between two. A
`WatchedNode` is one client or server: its `work` has the PIDs of the tunnel's processes, and its
`traffic_pids` are those of the traffic generators. A flow is the payload from one sending process,
at its source, to one receiving process, at its sink.

In a freeze, a process or a whole machine did not run. In a stall, no payload arrived. Ticks here
are the kernel's own accounting of CPU time, not the sampler's.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

from analysis.formats.result import Disturbance
from lab.machines.counters import Snapshot
from lab.measuring.watch import WatchedNode
from lab.workloads.workload import RunningFlow

# This is TCP's first retransmission timeout, plus an epoch at each edge of a freeze.
_TIME_OUT_SECONDS = 0.45
# Other tasks disturb a window if they take the first share of an end's cores over all of it, or the
# second share over any stretch of _STRETCH_SECONDS.
_NOTABLE_OTHERS, _NOTABLE_IN_A_STRETCH = 0.1, 0.25
_STRETCH_SECONDS = 1
# The share is higher on the cores of many clients, because the counters are read there too.
_NOTABLE_BESIDE_A_CROWD = 0.25
_FEWEST_OTHER_SECONDS = 0.06  # The kernel counts a core's time in hundredths of a second.


def _seconds(early: Snapshot, late: Snapshot) -> float:
    return (late.at_ns - early.at_ns) / 1e9


def _runs(flags: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """Yields the index of the first and last snapshot of each run of epochs whose flag is set."""
    index = 0
    for flag, run in groupby(flags):
        length = len(list(run))
        if flag:
            yield index, index + length
        index += length


def silences(received: Sequence[int]) -> list[tuple[int, int]]:
    """Returns the index of the first and last snapshot of each stretch in which no byte arrived."""
    return list(_runs([early >= late for early, late in pairwise(received)]))


def _stood_still(watched: WatchedNode, snapshots: Sequence[Snapshot]) -> list[tuple[int, int]]:
    """Returns the stretches in which the tunnel's processes used no CPU time. The call sends four
    packets a second or more, so they always have work."""
    times = [sum(shot.times[pid].seconds for pid in watched.work.pids) for shot in snapshots]
    still = [bool(watched.work.pids) and early == late for early, late in pairwise(times)]
    return list(_runs(still))


def _freeze(
    snapshots: Sequence[Snapshot], start: Snapshot, seconds: float, evidence: str
) -> Disturbance:
    at_seconds = _seconds(snapshots[0], start)
    return Disturbance(kind="freeze", at_seconds=at_seconds, seconds=seconds, evidence=evidence)


def frozen_processes(
    watched: WatchedNode, snapshots: Sequence[Snapshot], name: str, shortest_seconds: float
) -> Iterator[Disturbance]:
    """Finds stretches in which the tunnel's processes used no CPU time. A short one counts only if
    a signal had stopped them. `name` is the tunnel's, for the message."""
    for first, last in _stood_still(watched, snapshots):
        seconds = _seconds(snapshots[first], snapshots[last])
        stopped = any(snapshots[first].times[pid].stopped for pid in watched.work.pids)
        if stopped or seconds >= shortest_seconds:
            how = "was stopped by a signal" if stopped else "got no CPU time"
            said = f"the {watched.node.id}'s {name} froze: it {how} for {seconds:.1f} s or more."
            yield _freeze(snapshots, snapshots[first], seconds, said)


def stalled_flow(
    flow: RunningFlow,
    snapshots: Sequence[Snapshot],
    received: Sequence[int],
    shortest_seconds: float,
) -> Iterator[Disturbance]:
    """Finds stretches of `shortest_seconds` or more in which no payload arrived. `received` has the
    flow's count of bytes at each snapshot."""
    for first, last in silences(received):
        if (seconds := _seconds(snapshots[first], snapshots[last])) >= shortest_seconds:
            yield Disturbance(
                kind="stall",
                at_seconds=_seconds(snapshots[0], snapshots[first]),
                seconds=seconds,
                evidence=f"the traffic stalled: no payload reached the {flow.sink.id} for "
                f"{seconds:.1f} s or more.",
            )


def stopped_traffic(watched: WatchedNode, snapshots: Sequence[Snapshot]) -> Iterator[Disturbance]:
    """Finds a traffic generator that someone else stopped. The lab stops none during a window."""
    stopped = [
        any(shot.times[pid].stopped for pid in watched.traffic_pids) for shot in snapshots[1:]
    ]
    for first, last in _runs(stopped):
        program = (*watched.sent, *watched.received)[0].program
        said = f"the {watched.node.id}'s {program} froze: it was stopped by a signal."
        yield _freeze(
            snapshots, snapshots[first], _seconds(snapshots[first], snapshots[last]), said
        )


def frozen_machine(
    name: str, snapshots: Sequence[Snapshot], epoch_seconds: float, shortest_seconds: float
) -> Iterator[Disturbance]:
    """Finds pauses of the whole machine. Only those can delay the counters' reader, which has the
    highest priority."""
    for early, late in pairwise(snapshots):
        if (seconds := _seconds(early, late) - epoch_seconds) >= shortest_seconds:
            said = f"{name} froze: its counters were read {seconds:.1f} s late."
            yield _freeze(snapshots, early, seconds, said)


def leads_to(freeze: Disturbance, at_seconds: float) -> bool:
    """Returns whether a stall that began at `at_seconds` can be due to this freeze. It can begin
    with the freeze, or just after, when the packets that had queued up overflow the next queue."""
    delay = at_seconds - freeze.at_seconds
    is_near = -_TIME_OUT_SECONDS < delay < freeze.seconds + _TIME_OUT_SECONDS
    return freeze.kind in ("freeze", "stall") and is_near


def explains(freeze: Disturbance, seconds: float) -> bool:
    """Returns whether the freeze can explain a stall of this length. TCP doubles its timeout at
    each try, so it can stay silent for twice as long as the freeze lasted."""
    return seconds < 2 * (freeze.seconds + _TIME_OUT_SECONDS)


def without_repeats(freezes: Sequence[Disturbance]) -> list[Disturbance]:
    """Keeps only the first of freezes that overlap, because one shows in several counters."""
    kept: list[Disturbance] = []
    for new in freezes:
        ends = new.at_seconds + new.seconds
        if not any(
            old.at_seconds <= ends and new.at_seconds <= old.at_seconds + old.seconds
            for old in kept
        ):
            kept.append(new)
    return kept


def silent_streams(flow: RunningFlow, first: Snapshot, last: Snapshot) -> Iterator[Disturbance]:
    """Finds TCP connections of the flow that received no payload during the window. A connection's
    first bytes are the generator's greeting, and do not count."""
    before, after = (shot.sockets[flow.receiver_pid].streams for shot in (first, last))
    moved = sum(
        late > max(early, flow.greeting_bytes) for early, late in zip(before, after, strict=False)
    )
    if moved < flow.streams:
        yield Disturbance(
            kind="silent-streams",
            at_seconds=0,
            seconds=_seconds(first, last),
            evidence=f"{flow.streams - moved} of the {flow.streams} streams {flow.direction} "
            "carried nothing in a window; the others took their share.",
        )


def _others_seconds(
    cores: Collection[int], own: Sequence[WatchedNode], early: Snapshot, late: Snapshot
) -> float:
    """Returns a lower bound on the CPU time that tasks outside the lab took on the nodes' cores.

    A core's ticks are split into user, system and interrupts, but a process's only into user and
    the rest. So there are two bounds: the cores' user ticks less the lab's, and the cores' user and
    system ticks less all of the lab's. The second is wrong if kernel threads work for the tunnel.
    """
    group = [watched for watched in own if watched.cores & {*cores}]
    pids = {pid for watched in group for pid in watched.all_pids}
    for watched in own:
        if watched.node.traffic_cores and not watched.in_a_crowd:  # Its flows run on those cores.
            is_here = not {*cores}.isdisjoint(watched.node.traffic_cores)
            pids = pids | {*watched.traffic_pids} if is_here else pids - {*watched.traffic_pids}

    def others(shot: Snapshot) -> tuple[float, float]:
        user = sum(shot.cores[core].user_seconds for core in cores)
        system = sum(shot.cores[core].system_seconds for core in cores)
        times = [shot.times[pid] for pid in pids]
        return (
            user - sum(time.user_tick_seconds for time in times),
            user + system - sum(time.tick_seconds for time in times),
        )

    in_user, in_all = (b - a for a, b in zip(others(early), others(late), strict=True))
    return in_user if any(each.work.kernel_work for each in group) else max(in_user, in_all)


def other_tasks(
    watched: WatchedNode, on_machine: Sequence[WatchedNode], snapshots: Sequence[Snapshot]
) -> Iterator[Disturbance]:
    """Finds other tasks on a node's cores, over the whole window or in its worst stretch.

    Nodes that share a core with it are judged together, since each one's work would otherwise look
    like another task's.
    """
    group = [each for each in on_machine if each.cores & watched.cores]
    cores = sorted({core for each in group for core in each.cores})

    def share(early: Snapshot, late: Snapshot) -> float:
        seconds = _others_seconds(cores, on_machine, early, late)
        return (
            seconds / _seconds(early, late) / len(cores) if seconds >= _FEWEST_OTHER_SECONDS else 0
        )

    first, last = snapshots[0], snapshots[-1]
    if share(first, last) < _NOTABLE_OTHERS:
        epochs = max(round(_STRETCH_SECONDS * (len(snapshots) - 1) / _seconds(first, last)), 1)
        stretches = zip(snapshots, snapshots[epochs:], strict=False)
        busy = [pair for pair in stretches if share(*pair) >= _NOTABLE_IN_A_STRETCH]
        if not busy:
            return
        first, last = max(busy, key=lambda pair: share(*pair))
    yield _other_tasks(watched.node.id, cores, snapshots, first, last, share(first, last))


def _other_tasks(
    name: str,
    cores: Sequence[int],
    snapshots: Sequence[Snapshot],
    first: Snapshot,
    last: Snapshot,
    share: float,
) -> Disturbance:
    """Returns the disturbance for other tasks that took `share` of the cores from `first` to
    `last`."""
    where = f"core {cores[0]}" if len(cores) == 1 else f"cores {', '.join(map(str, cores))}"
    return Disturbance(
        kind="other-tasks",
        at_seconds=_seconds(snapshots[0], first),
        seconds=_seconds(first, last),
        evidence=f"other tasks took at least {min(share, 1):.0%} of the {name}'s {where} for "
        f"{_seconds(first, last):.1f} s.",
    )


def other_tasks_beside_a_crowd(
    on_machine: Sequence[WatchedNode], snapshots: Sequence[Snapshot]
) -> Iterator[Disturbance]:
    """Finds other tasks on the cores of many clients, over the whole window.

    The clients' times are read only at the window's edges. Their ticks are too coarse to add up,
    so this uses their exact times, which also include some interrupts.
    """
    first, last = snapshots[0], snapshots[-1]
    clients = {core for each in on_machine if each.node.role == "client" for core in each.cores}
    elsewhere = {pid for each in on_machine if not each.cores & clients for pid in each.work.pids}
    pids = {pid for each in on_machine for pid in each.all_pids} - elsewhere

    def others_seconds(shot: Snapshot) -> float:
        busy = sum(shot.cores[n].user_seconds + shot.cores[n].system_seconds for n in clients)
        return busy - sum(shot.times[pid].seconds for pid in pids)

    share = (others_seconds(last) - others_seconds(first)) / _seconds(first, last)
    if clients and (share := share / len(clients)) >= _NOTABLE_BESIDE_A_CROWD:
        yield _other_tasks("client", sorted(clients), snapshots, first, last, share)


def stolen_time(watched: WatchedNode, snapshots: Sequence[Snapshot]) -> Iterator[Disturbance]:
    """Finds a hypervisor that took one of the node's cores away.

    Steal time includes the time that an idle core takes to wake, which does not slow a tunnel that
    has time to spare. So it counts only if it exceeds the core's idle time.
    """
    first, last = snapshots[0], snapshots[-1]
    seconds = _seconds(first, last)
    for core in sorted(watched.cores):
        early, late = first.cores[core], last.cores[core]
        stolen = late.stolen_seconds - early.stolen_seconds
        least = max(_NOTABLE_OTHERS * seconds, _FEWEST_OTHER_SECONDS)
        if stolen >= max(least, late.idle_seconds - early.idle_seconds):
            yield Disturbance(
                kind="hypervisor",
                at_seconds=0,
                seconds=seconds,
                evidence=f"a hypervisor took {min(stolen / seconds, 1):.0%} of the "
                f"{watched.node.id}'s core {core}.",
            )
