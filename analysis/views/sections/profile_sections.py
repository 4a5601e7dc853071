"""Builds the sections that say where the CPU time went. Profiles are keyed by their end."""

from collections.abc import Iterator, Mapping, Sequence

from analysis import wording
from analysis.views.charts.core_bars import CoreBar
from analysis.views.charts.flamegraph import Flame
from analysis.views.charts.frame_notes import frame_notes
from analysis.views.charts.graphs import Graphs
from analysis.views.model import Caption, Chart, CoreBars, Fact, Functions, PacketCosts, Section
from tracing.profile import Profile
from tracing.stacks import split_frame

_MOST_HOTTEST = 3


def hottest(profiles: Mapping[str, Profile]) -> list[Fact]:
    """Returns a fact with a line for each end: the functions whose own code costs most."""
    lines = []
    for name, profile in profiles.items():
        top = [
            f"{split_frame(function.frame)[0]} {wording.percent(function.self_share)}"
            for function in profile.functions[:_MOST_HOTTEST]
        ]
        if top:
            lines.append((f"{name}: " if len(profiles) > 1 else "") + ", ".join(top))
    return [("Costliest functions", ";\n".join(lines))] if lines else []


def _packet_costs(profiles: Mapping[str, Profile]) -> Section:
    costs = PacketCosts(profiles)
    notes = [note for name, p in costs.known.items() for note in wording.profile_notes(name, p)]
    notes += frame_notes(
        p.implementation.evidence for p in costs.known.values() if p.implementation
    )
    return Section("What one packet costs", [costs, *map(Caption, notes)])


def flame_graphs(title: str, flames: Mapping[str, Flame]) -> Section:
    return Section(title, [Chart("profiling.flame_graphs", flames=flames)] if flames else [])


def all_of(
    profiles: Mapping[str, Profile], cores: Sequence[CoreBar], graphs: Graphs
) -> Iterator[Section]:
    """Yields the sections on the cost per packet, the cores, the functions, the timeline and the
    flame graphs.
    """
    yield _packet_costs(profiles)
    yield Section("Each core", [CoreBars(cores)])
    yield Section("Functions", [Functions(profiles, graphs.flames)])
    if timeline := graphs.timeline:
        # A range of time can be selected only if a flame graph has the stacks of each of the
        # timeline's columns.
        has_graphs = any(flame.columns for flame in graphs.flames.values())
        chart = Chart(
            "timeline.over_time", timeline=timeline, roles=list(profiles), selectable=has_graphs
        )
        yield Section("Over time", [chart])
    yield flame_graphs("Flame graphs" if len(graphs.flames) > 1 else "Flame graph", graphs.flames)
