"""Holds an end's samples to the kernel's own account of its processes' CPU time.

The two never agree exactly. The scheduler charges a thread from the moment at which it is woken,
while samples see whatever runs until the switch: the softirq that woke it, or another task.
"""

import math
import re
from functools import lru_cache

from tracing import stacks
from tracing.classification import rules
from tracing.tally import Tally

_LEAST_RATIO, _MOST_RATIO = 0.85, 1.25  # of the samples to the account
_STANDARD_ERRORS = 3


@lru_cache(maxsize=1 << 16)
def _starts_interrupt_time(frame: str) -> bool:
    function, origin = stacks.split_frame(frame)
    pattern = f"{rules.INTERRUPT_ENTRY}|{rules.NETWORK_SOFTIRQ}|handle_softirqs|_*do_softirq"
    return origin.startswith(stacks.KERNEL) and bool(re.fullmatch(pattern, function))


def _ticks_outside_interrupts(tally: Tally) -> int:
    """Returns the processes' ticks that every kernel charges to them. A kernel that is built with
    CONFIG_IRQ_TIME_ACCOUNTING keeps the time of interrupts and softirqs apart."""
    return sum(
        ticks
        for (_, frames), ticks in tally.stacks.items()
        if not stacks.is_borrowed(frames) and not any(map(_starts_interrupt_time, frames))
    )


def _accounted_ticks(tally: Tally) -> float:
    """Returns the kernel's account, less what the processes did for the peer; 0 without one."""
    counts = tally.counts
    return max((counts.kernel_ns or 0) / counts.period_ns - counts.handed_to_peer, 0)


def tunnel_ns(tally: Tally) -> float:
    """Returns the tunnel's CPU time, which is at least what the kernel counted."""
    return max(tally.stacks.total(), _accounted_ticks(tally)) * tally.counts.period_ns


def overstates_time(tally: Tally) -> bool:
    """Whether the samples hold far more time than the processes got, as when a hypervisor takes
    their core. Their shares still hold then, but no cost does."""
    if tally.counts.kernel_ns is None:
        return False
    accounted = _accounted_ticks(tally)
    most = _MOST_RATIO * accounted
    most += _STANDARD_ERRORS * math.sqrt(accounted + tally.borrowed_ticks + 1)
    return tally.stacks.total() > most and _ticks_outside_interrupts(tally) > most


def why_too_little_was_seen(tally: Tally) -> str | None:
    """Returns a reason if the samples miss so much time that it could belong to any category."""
    counts, samples = tally.counts, tally.stacks.total()
    if not samples:
        return None
    # Ticks that a core skipped altogether favour no category.
    cores = {core for core, _ in tally.stacks}
    seen = samples + sum(rest.total() for core, rest in counts.bystanders.items() if core in cores)
    coverage = min(seen * counts.period_ns / counts.window_ns / len(cores), 1)
    expected = _accounted_ticks(tally) * coverage
    error = math.sqrt(expected * max(1 - expected / seen, 0))
    if samples >= _LEAST_RATIO * expected - _STANDARD_ERRORS * error:
        return None
    return f"the samples miss {1 - samples / expected:.0%} of the CPU time that the kernel counted"
