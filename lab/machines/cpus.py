"""Asks a machine for its cores. cpu_layout.py reads the answer, and core_choice.py ranks them."""

from functools import cache

from lab.errors import MeasurementFailed
from lab.machines import core_choice, cpu_layout
from lab.machines.machine import Machine


@cache
def layout_of(machine: Machine) -> cpu_layout.CpuLayout:
    """Read once, so that all trials and arms of a command get the same cores."""
    return cpu_layout.parse_layout(machine.attempt(["sh", "-c", cpu_layout.SCRIPT]).stdout)


@cache
def usable_cores(machine: Machine, ends: int = 2) -> list[int]:
    """In order of preference, for a machine that runs both ends of a tunnel or only one."""
    return core_choice.in_order(layout_of(machine), ends)


def online_cores(machine: Machine) -> tuple[int, ...]:
    """The kernel's own workers run on all of these, whatever the lab is allowed."""
    return tuple(layout_of(machine).cores)


@cache
def can_use(machine: Machine, core: int) -> bool:
    """A core that `isolcpus` keeps free is not among the usable ones, but may be asked for."""
    layout = layout_of(machine)
    if core in layout.allowed or core not in layout.cores:
        return core in layout.allowed
    try:
        with machine.spawn(["true"], cores=[core]) as process:
            return process.result(10).code == 0
    except MeasurementFailed:
        machine.check()
        return False
