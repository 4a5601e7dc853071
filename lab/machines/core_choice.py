"""Ranks a machine's cores for measuring, and explains the choice of a core. It does no I/O.

Cores are of one kind if they have the same model and about the same speed. A core's `capacity` is
the scheduler's measure of its speed, `little` marks a power-saving design, and `threads` has its
SMT siblings and itself. A core is allowed if it is in the lab's affinity mask.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from analysis.formats.result import CoreChoice
from lab.machines.cpu_layout import Core, CpuLayout

# A core counts as the same kind as a faster one if it has this share of its capacity and clock
# rate. Cores of one design differ a little, because a chip's best cores are allowed a higher clock
# rate.
_SAME_KIND_SHARE = 0.85
_WANTED_CORES = 4  # a tunnel process and an iperf3 at each end


def _is_same_kind(fastest: Core, other: Core) -> bool:
    return (
        other.model == fastest.model
        and other.capacity >= _SAME_KIND_SHARE * fastest.capacity
        and other.top_khz >= _SAME_KIND_SHARE * fastest.top_khz
    )


def kinds_of(layout: CpuLayout) -> dict[int, int]:
    """Returns each core's kind, by core number. Equally fast cores share a kind; 0 is fastest."""
    fastest_of_each: list[Core] = []
    kinds = {}
    for core in sorted(layout.cores.values(), key=lambda c: (c.little, -c.capacity, -c.top_khz)):
        fitting = (kind for kind, first in enumerate(fastest_of_each) if _is_same_kind(first, core))
        kinds[core.number] = next(fitting, len(fastest_of_each))
        if kinds[core.number] == len(fastest_of_each):
            fastest_of_each.append(core)
    return kinds


def _interrupting_cards(layout: CpuLayout, core: Core) -> list[str]:
    """Returns the network cards whose interrupts go to any thread of this physical core.

    An interrupt slows every thread of the physical core that handles it.
    """
    threads = (layout.cores[number] for number in core.threads if number in layout.cores)
    return sorted({card for thread in threads for card in thread.cards})


def _physical_cores(layout: CpuLayout) -> list[Core]:
    """Returns the first allowed hardware thread of each physical core."""
    first: dict[tuple[int, ...], Core] = {}
    for number in layout.allowed:
        first.setdefault(layout.cores[number].threads, layout.cores[number])
    return list(first.values())


def in_order(layout: CpuLayout, ends: int = 2) -> list[int]:
    """Returns all allowed cores, best first, for a machine that runs `ends` ends of a tunnel.

    The first `ends` cores are for the tunnel's processes. docs/cores.md has the rules.
    """
    kinds, physical = kinds_of(layout), _physical_cores(layout)
    counts = Counter(kinds[core.number] for core in physical)
    # Prefer the fastest kind that has a core for every end. Otherwise one end would be faster.
    kind = min(counts, key=lambda each: (counts[each] < ends, each))
    own = [core for core in physical if kinds[core.number] == kind]
    on_node = Counter(core.node for core in own)
    # Then choose the NUMA node and the package with enough of those cores, a node with a network
    # card first.
    node = min(
        on_node, key=lambda n: (-min(on_node[n], _WANTED_CORES), n not in layout.card_nodes, n)
    )
    in_package = Counter(core.package for core in own if core.node == node)
    package = min(in_package, key=lambda each: (-min(in_package[each], _WANTED_CORES), each))

    def drawbacks(core: Core) -> tuple[int, ...]:
        """Returns a key that sorts the best core first. Earlier entries weigh more."""
        return (
            core.node != node,
            kinds[core.number] != kind,
            kinds[core.number],
            bool(_interrupting_cards(layout, core)),
            in_package[package] > 1 and core.package != package,
            len(physical) > 2 and 0 in core.threads,  # core 0 handles other devices' interrupts
            core.number,
        )

    order = sorted(physical, key=drawbacks)
    # It does not matter which end gets which of the best cores. Sorting them by number keeps the
    # ends from swapping cores when interrupts move.
    order[:ends] = sorted(order[:ends], key=lambda core: core.number)
    # SMT siblings come last: first those of the cores that run iperf3 or nothing, then the
    # tunnel's.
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
    """Yields the facts about a core that bear on its rank, as phrases for a report."""
    kinds = kinds_of(layout)
    if (count := len(set(kinds.values()))) > 1:
        kind = kinds[core.number]
        rank = f"number {kind + 1} by speed" if kind else "the fastest"
        yield f"its kind is {rank} of the machine's {count}"
    if cards := _interrupting_cards(layout, core):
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
    """Describes a core for a result. This also works for a core that an inventory chose."""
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
    """Returns the model name of these cores. If they differ, it names all, the fastest first."""
    kinds = kinds_of(layout)
    known = sorted(kinds.keys() & set(numbers), key=lambda number: (kinds[number], number))
    return " and ".join(dict.fromkeys(layout.cores[number].model for number in known)) or "unknown"
