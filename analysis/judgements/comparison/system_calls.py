"""Finds the system calls that a variant makes more or less often per packet than the baseline."""

import statistics

from analysis.formats.comparison import SyscallChange
from analysis.formats.result import Result
from scenarios.scenario import ROLES

_SMALLEST_CHANGE_PER_PACKET = 0.02
# A change must be this many times the range over the trials, of both variants added together.
_TIMES_THE_RANGE = 2


def syscall_changes(baseline: Result, result: Result) -> list[SyscallChange]:
    """Returns the calls that changed at each end, the largest change first."""
    changes = []
    for role in ROLES:
        before, after = (
            [trial.syscalls[role] for trial in each.trials if role in trial.syscalls]
            for each in (baseline, result)
        )
        if not (before and after):
            continue
        for name in sorted({name for counted in (*before, *after) for name in counted.counts}):
            rates = [[counted.per_packet(name) for counted in own] for own in (before, after)]
            was, now = map(statistics.fmean, rates)
            noise = _TIMES_THE_RANGE * sum(max(own) - min(own) for own in rates)
            if abs(now - was) > max(noise, _SMALLEST_CHANGE_PER_PACKET):
                changes.append(SyscallChange(name=name, role=role, before=was, after=now))
    return sorted(changes, key=lambda change: -round(abs(change.after - change.before), 2))
