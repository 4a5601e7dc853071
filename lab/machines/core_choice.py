"""Puts a machine's cores in order of preference, and says what speaks for one. It is pure."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from analysis.formats.result import CoreChoice
from lab.machines.cpu_layout import Core, CpuLayout

# Cores of one design differ a little: the best of a chip are allowed a higher clock rate.
_ALIKE = 0.85
_WANTED = 4  # a tunnel process and an iperf3 at each end


def _alike(fastest: Core, other: Core) -> bool:
    return (
        other.model == fastest.model
        and other.capacity >= _ALIKE * fastest.capacity
        and other.top_khz >= _ALIKE * fastest.top_khz
    )


def kinds_of(layout: CpuLayout) -> dict[int, int]:
    """Each core's kind, by the core's number. Kind 0 is the fastest."""
    fastest_of_each: list[Core] = []
    kinds = {}
    for core in sorted(layout.cores.values(), key=lambda c: (c.little, -c.capacity, -c.top_khz)):
        fitting = (kind for kind, first in enumerate(fastest_of_each) if _alike(first, core))
        kinds[core.number] = next(fitting, len(fastest_of_each))
        if kinds[core.number] == len(fastest_of_each):
            fastest_of_each.append(core)
    return kinds


def _cards(layout: CpuLayout, core: Core) -> list[str]:
    """An interrupt slows every thread of the physical core that takes it."""
    threads = (layout.cores[number] for number in core.threads if number in layout.cores)
    return sorted({card for thread in threads for card in thread.cards})


def _physical(layout: CpuLayout) -> list[Core]:
    """One allowed thread of each physical core."""
    first: dict[tuple[int, ...], Core] = {}
    for number in layout.allowed:
        first.setdefault(layout.cores[number].threads, layout.cores[number])
    return list(first.values())


def in_order(layout: CpuLayout, ends: int = 2) -> list[int]:
    """All allowed cores, best first, for a machine that runs `ends` ends of a tunnel.

    docs/cores.md has the rules. The first `ends` cores are for the tunnel's processes.
    """
    kinds, physical = kinds_of(layout), _physical(layout)
    counts = Counter(kinds[core.number] for core in physical)
    # A lone fastest core would make one end faster than the other.
    kind = min(counts, key=lambda each: (counts[each] < ends, each))
    own = [core for core in physical if kinds[core.number] == kind]
    on_node = Counter(core.node for core in own)
    node = min(on_node, key=lambda n: (-min(on_node[n], _WANTED), n not in layout.card_nodes, n))
    in_package = Counter(core.package for core in own if core.node == node)
    package = min(in_package, key=lambda each: (-min(in_package[each], _WANTED), each))

    def drawbacks(core: Core) -> tuple[int, ...]:
        return (
            core.node != node,
            kinds[core.number] != kind,
            kinds[core.number],
            bool(_cards(layout, core)),
            in_package[package] > 1 and core.package != package,
            len(physical) > 2 and 0 in core.threads,  # it takes the other devices' interrupts
            core.number,
        )

    order = sorted(physical, key=drawbacks)
    # Which end gets which of the two means nothing, so it does not follow the interrupts about.
    order[:ends] = sorted(order[:ends], key=lambda core: core.number)
    # With cores to spare, a further thread goes beside an iperf3 before it goes beside a tunnel.
    allowed = set(layout.allowed)
    further = [
        thread
        for core in (*order[ends:], *order[:ends])
        for thread in core.threads
        if thread != core.number and thread in allowed
    ]
    return list(dict.fromkeys([*(core.number for core in order), *further]))


def _listed(numbers: Sequence[int]) -> str:
    if len(numbers) > 8:
        return f"{len(numbers)} cores"
    return f"core{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _reasons(layout: CpuLayout, core: Core) -> Iterator[str]:
    kinds = kinds_of(layout)
    if (count := len(set(kinds.values()))) > 1:
        place = kinds[core.number]
        rank = f"number {place + 1} by speed" if place else "the fastest"
        yield f"its kind is {rank} of the machine's {count}"
    if cards := _cards(layout, core):
        yield f"it takes interrupts of {', '.join(cards)}"
    elif layout.interrupt_cores:
        yield f"the network's interrupts go elsewhere, to {_listed(layout.interrupt_cores)}"
    else:
        yield "no core is seen to take a network card's interrupts"
    if others := [thread for thread in core.threads if thread != core.number]:
        yield f"it is one physical core with {_listed(others)}"
    if len({each.node for each in layout.cores.values()}) > 1:
        near = ", as a network card is" if core.node in layout.card_nodes else ""
        yield f"it is on NUMA node {core.node}{near}"
    if len(layout.allowed) < len(layout.cores):
        yield f"the lab was started with {_listed(layout.allowed)} of {len(layout.cores)}"


def explain(layout: CpuLayout, number: int) -> CoreChoice:
    """It holds also for a core that an inventory chose."""
    core = layout.cores[number]
    return CoreChoice(
        kind=kinds_of(layout)[number],
        numa_node=core.node,
        threads=list(core.threads),
        interrupt_cores=list(layout.interrupt_cores),
        quota_cores=layout.quota_cores,
        reasons=list(_reasons(layout, core)),
    )


def model_of(layout: CpuLayout, numbers: Iterable[int]) -> str:
    """Of these cores; where they differ, the fastest comes first."""
    kinds = kinds_of(layout)
    known = sorted(kinds.keys() & set(numbers), key=lambda number: (kinds[number], number))
    return " and ".join(dict.fromkeys(layout.cores[number].model for number in known)) or "unknown"
