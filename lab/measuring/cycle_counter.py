"""Chooses the hardware event on which the sampler takes a busy core's samples."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from lab.machines.machine import Machine

_PERF_TYPE_HARDWARE, _PERF_COUNT_HW_CPU_CYCLES = 0, 0
# With this ratio the counter keeps up with the timer down to 62% of the full clock rate, and never
# falls into step with it.
_OVERFLOWS_PER_TICK = 1.618
_LEAST_MHZ, _USUAL_MHZ, _MOST_MHZ = 200, 1500, 10_000


@dataclass(frozen=True)
class PerfEvent:
    type: int
    config: int
    period: int

    def __str__(self) -> str:
        return f"{self.type}:{self.config}:{self.period}"


def clock_mhz(cpufreq_khz: str, cpuinfo: str) -> float:
    """Reads the clock rate in cpuinfo_max_freq or /proc/cpuinfo. An Arm guest has neither."""
    stated = re.search(r"(?m)^cpu MHz\s*: (\S+)", cpuinfo)
    for text, per_mhz in ((cpufreq_khz, 1000), (stated[1] if stated else "", 1)):
        with suppress(ValueError):
            if _LEAST_MHZ <= (mhz := float(text) / per_mhz) <= _MOST_MHZ:
                return mhz
    return _USUAL_MHZ


def cycles(mhz: float, sample_hz: int) -> PerfEvent:
    """Returns the event for a core of this clock rate. The rate only sets how often the counter
    interrupts. No time is worked out from it."""
    period = round(mhz * 1e6 / sample_hz / _OVERFLOWS_PER_TICK)
    return PerfEvent(_PERF_TYPE_HARDWARE, _PERF_COUNT_HW_CPU_CYCLES, period)


@lru_cache(maxsize=8)
def counter_for(machine: Machine, sample_hz: int) -> PerfEvent | None:
    """Returns the event to try. The sampler finds out on each core whether it works.

    An emulator gets none. Its counter is only another timer, whose interrupts would count as work
    under the instruction clock.
    """
    if machine.is_emulated:
        return None
    khz = machine.text("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")
    return cycles(clock_mhz(khz, "" if khz else machine.text("/proc/cpuinfo")), sample_hz)
