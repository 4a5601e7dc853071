"""Checks an end's samples against the CPU time that the kernel counted for its processes.

The two never agree exactly. The scheduler charges a thread from the moment at which it is woken,
while samples see whatever runs until the switch: the softirq that woke it, or another task.

A tally's `stacks` count the tunnel's ticks by core and frames. In its `counts`, `period_ns` is the
length of a tick, and `kernel_ns` is the kernel's count. `bystanders` are the ticks on each core
that were not the tunnel's. `handed_to_peer` are the ticks in which this end's processes received
packets for the other end, on a core that both share. Borrowed ticks are those that the kernel spent
on the tunnel while another task was on the core.
"""

import math
import re
from functools import lru_cache

from tracing import stacks
from tracing.classification import rules
from tracing.tally import Tally

_MIN_RATIO, _MAX_RATIO = 0.85, 1.25  # sampled time divided by the kernel's count
_STANDARD_ERRORS = 3


@lru_cache(maxsize=1 << 16)
def _starts_interrupt_time(frame: str) -> bool:
    function, origin = stacks.split_frame(frame)
    pattern = f"{rules.INTERRUPT_ENTRY}|{rules.NETWORK_SOFTIRQ}|handle_softirqs|_*do_softirq"
    return origin.startswith(stacks.KERNEL) and bool(re.fullmatch(pattern, function))


def _ticks_outside_interrupts(tally: Tally) -> int:
    """Returns the processes' ticks outside interrupts and softirqs.

    Every kernel charges these to the processes. A kernel that is built with
    CONFIG_IRQ_TIME_ACCOUNTING counts the time of interrupts and softirqs separately.
    """
    return sum(
        ticks
        for (_, frames), ticks in tally.stacks.items()
        if not stacks.ran_in_other_task(frames) and not any(map(_starts_interrupt_time, frames))
    )


def _kernel_counted_ticks(tally: Tally) -> float:
    """Returns the CPU time that the kernel counted, in ticks, less the work that the processes did
    for the other end. Returns 0 if the kernel's count is unknown."""
    counts = tally.counts
    return max((counts.kernel_ns or 0) / counts.period_ns - counts.handed_to_peer, 0)


def tunnel_ns(tally: Tally) -> float:
    """Returns the tunnel's CPU time, which is at least what the kernel counted."""
    return max(tally.stacks.total(), _kernel_counted_ticks(tally)) * tally.counts.period_ns


def overstates_time(tally: Tally) -> bool:
    """Returns whether the samples add up to far more time than the processes really ran.

    That happens when a hypervisor takes their core away. The shares by category are still right
    then, but the costs per packet are not.
    """
    if tally.counts.kernel_ns is None:
        return False
    accounted = _kernel_counted_ticks(tally)
    most = _MAX_RATIO * accounted
    most += _STANDARD_ERRORS * math.sqrt(accounted + tally.borrowed_ticks + 1)
    return tally.stacks.total() > most and _ticks_outside_interrupts(tally) > most


def why_too_little_was_seen(tally: Tally) -> str | None:
    """Returns a reason if the samples miss so much time that it could belong to any category."""
    counts, samples = tally.counts, tally.stacks.total()
    if not samples:
        return None
    # Ticks at which a core took no sample at all affect every category alike, so the expected
    # number of samples is lowered by their share.
    cores = {core for core, _ in tally.stacks}
    seen = samples + sum(rest.total() for core, rest in counts.bystanders.items() if core in cores)
    coverage = min(seen * counts.period_ns / counts.window_ns / len(cores), 1)
    expected = _kernel_counted_ticks(tally) * coverage
    # This is the binomial standard error of the expected number of samples.
    error = math.sqrt(expected * max(1 - expected / seen, 0))
    if samples >= _MIN_RATIO * expected - _STANDARD_ERRORS * error:
        return None
    return f"the samples miss {1 - samples / expected:.0%} of the CPU time that the kernel counted"
