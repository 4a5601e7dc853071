"""Asks a machine about its cores. cpu_layout.py parses the answer; core_choice.py ranks them."""

from functools import cache

from lab.errors import MeasurementFailed
from lab.machines import core_choice, cpu_layout
from lab.machines.machine import Machine


@cache
def layout_of(machine: Machine) -> cpu_layout.CpuLayout:
    """Reads the layout only once, so that all trials and arms of a command get the same cores."""
    return cpu_layout.parse_layout(machine.attempt(["sh", "-c", cpu_layout.SCRIPT]).stdout)


@cache
def usable_cores(machine: Machine, ends: int = 2) -> list[int]:
    """Returns the allowed cores, best first, for a machine that runs one or both tunnel ends."""
    return core_choice.in_order(layout_of(machine), ends)


def online_cores(machine: Machine) -> tuple[int, ...]:
    """Returns all online cores. Kernel workers use them all, whatever the lab's affinity is."""
    return tuple(layout_of(machine).cores)


@cache
def can_use(machine: Machine, core: int) -> bool:
    """Tells whether a process can be pinned to this core.

    A core that `isolcpus` reserves is not among the usable cores, but a user may still ask for it.
    """
    layout = layout_of(machine)
    if core in layout.allowed or core not in layout.cores:
        return core in layout.allowed
    try:
        with machine.spawn(["true"], cores=[core]) as process:
            return process.result(10).code == 0
    except MeasurementFailed:
        machine.check_connected()
        return False
