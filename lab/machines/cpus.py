"""A machine's cores, ranked by how well they suit a measurement."""

from dataclasses import dataclass
from functools import cache

from lab.machines.machine import Machine

_ENOUGH = 64


@dataclass(frozen=True)
class Core:
    number: int
    siblings: tuple[int, ...]  # the hardware threads of its physical core
    capacity: int


def parse_list(text: str) -> tuple[int, ...]:
    """The kernel's notation for sets of cores: `0-3,8`."""
    numbers: list[int] = []
    for span in text.strip().split(","):
        first, _, last = span.partition("-")
        if first.isdecimal() and (last or first).isdecimal():
            numbers += range(int(first), min(int(last or first), 4095) + 1)
    return tuple(numbers)


def rank(cores: list[Core]) -> list[int]:
    """Best first: separate physical cores, the big ones of a big.LITTLE chip, and core 0,
    which takes most interrupts, only when it is needed."""
    allowed = {core.number for core in cores}

    def thread(core: Core) -> int:
        return sum(sibling < core.number for sibling in core.siblings if sibling in allowed)

    spare = sum(thread(core) == 0 for core in cores) > 4
    order = sorted(cores, key=lambda c: (thread(c), -c.capacity, spare and not c.number, c.number))
    return [core.number for core in order]


@cache
def usable_cores(machine: Machine) -> list[int]:
    status = machine.text("/proc/self/status")
    allowed = parse_list(status.partition("Cpus_allowed_list:")[2].partition("\n")[0])
    online = parse_list(machine.text("/sys/devices/system/cpu/online")) or allowed
    cores = []
    for number in [core for core in allowed if core in online][:_ENOUGH] or [0]:
        folder = f"/sys/devices/system/cpu/cpu{number}"
        capacity = machine.text(f"{folder}/cpu_capacity")
        siblings = parse_list(machine.text(f"{folder}/topology/thread_siblings_list"))
        cores.append(Core(number, siblings, int(capacity) if capacity.isdecimal() else 0))
    return rank(cores)


@cache
def online_cores(machine: Machine) -> tuple[int, ...]:
    """The kernel's own workers run on all of these, whatever the lab is allowed."""
    online = parse_list(machine.text("/sys/devices/system/cpu/online"))
    return online or tuple(usable_cores(machine))
