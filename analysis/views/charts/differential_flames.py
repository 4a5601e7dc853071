"""Builds the differential flame graphs of a comparison, in cost per packet.

A `Summary` is a result with each end's sampled stacks.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis import wording
from analysis.formats.comparison import Comparison
from analysis.formats.result_folder import Summary
from analysis.views.charts import flamegraph
from analysis.views.charts.flamegraph import Flame
from scenarios.scenario import ROLES, Role
from tracing import stacks
from tracing.matching import aligned


def _same_files(pair: Sequence[Summary], role: Role) -> set[str]:
    """Returns the files in which an address is known to mean the same in both variants."""
    one, other = (summary.result.known_ends[role] for summary in pair)
    same = set()
    if one.build and other.build and one.build.sha256 == other.build.sha256:
        same |= {stacks.program_file(summary.stacks[role]) or "" for summary in pair}
    libraries = [build for end in (one, other) if (build := end.crypto_build)]
    if len(libraries) == 2 and libraries[0].sha256 == libraries[1].sha256:
        same.add(Path(libraries[0].path).name)
    return same


def _differential(
    comparison: Comparison, summaries: Sequence[Summary], place: int, role: Role
) -> Flame | None:
    """Returns the graph of the variant at index `place` against the baseline, for one end. Returns
    None if either lacks a cost per packet, or they may not be compared.
    """
    baseline = comparison.arms[place].baseline
    pair, costs_per_sample, units = (summaries[baseline], summaries[place]), [], set()
    for summary in pair:
        profile = summary.result.profiles.get(role)
        if not (profile and profile.total_per_packet and role in summary.stacks):
            return None
        costs_per_sample.append(profile.total_per_packet / profile.samples)
        units.add(profile.per_packet_unit)
    if len(units) > 1 or not (comparison.arms[place].ratio or comparison.arms[place].cost_ratio):
        return None
    labels = [comparison.label(comparison.arms[n]) for n in (baseline, place)]
    # This renames frames so that a function has the same frame in both builds.
    matched = aligned([summary.stacks[role] for summary in pair], _same_files(pair, role))
    return flamegraph.differential(
        list(zip(labels, matched, costs_per_sample, strict=True)),
        f"{role.capitalize()}: {labels[1]} against {labels[0]}",
        f"{units.pop()} per packet",
        wording.category_names(arm.scenario for arm in comparison.arms),
        " and ".join(dict.fromkeys(summary.result.known_ends[role].software for summary in pair)),
    )


def differentials(
    comparison: Comparison, summaries: Sequence[Summary]
) -> Iterator[tuple[str, Flame]]:
    """Yields the file name and the graph for each end of each variant but the baseline."""
    for place, arm in enumerate(comparison.arms):
        for role in ROLES if arm.baseline != place else ():
            if flame := _differential(comparison, summaries, place, role):
                yield f"{role}-arm-{place + 1}.svg", flame
