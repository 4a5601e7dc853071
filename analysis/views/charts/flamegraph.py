"""Lays out flame graphs: the static drawing, and the data that templates/flame.js redraws from.

A node is an index into the tree of merged stacks, and node 0 is the root. A node's category is the
kind of work that it does, such as `crypto`, and gives its colour. A differential graph shows two
variants at once, in cost per packet, and is coloured by the change between them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any, NamedTuple

from analysis import wording
from analysis.views.charts import call_tree
from analysis.views.charts.call_tree import CallTree
from analysis.views.charts.frame_notes import frame_notes
from tracing.classification.rules import CATEGORIES
from tracing.functions import is_interrupt
from tracing.profile import FEWEST_SAMPLES, Profile
from tracing.stacks import Frames, Stacks

# Sizes of the static drawing, which needs no script, in pixels.
_WIDTH, _MARGIN, _ROW, _HEADER, _FOOTER = 1200, 10, 16, 64, 50
_LETTER_WIDTH, _NARROWEST_BOX = 6.6, 0.6

_MOST_ROWS = 300  # deeper frames count, but are not drawn
_LEGEND_CHANGES = {"less": -1, "the same": 0, "more": 1}


def _blend(change: float) -> str:
    """Returns the colour for a change: blue at -1, grey at 0 and orange at 1."""
    target, strength = (240, 144, 74) if change > 0 else (106, 166, 221), min(abs(change), 1)
    return "#" + "".join(f"{round(228 + (value - 228) * strength):02x}" for value in target)


class FlameSeries(NamedTuple):
    """One source of samples: a core, or a variant in a differential graph."""

    name: str
    worth: float | None  # what one sample stands for, in the graph's unit


class Leaf(NamedTuple):
    """Counts the samples of one stack in one series."""

    node: int
    series: int
    samples: int


class Box(NamedTuple):
    """One frame's rectangle in the static drawing.

    Its texts are already escaped, because the template is too slow at that for thousands of boxes.
    """

    x: float
    y: int
    width: float
    text: str
    description: str
    colour: str


@dataclass
class Flame:
    title: str
    tree: CallTree
    series: list[FlameSeries]
    # The key is the index of the series and the stack.
    leaves: dict[tuple[int, Frames], Leaf]
    unit: str
    category_names: Mapping[str, str]
    differential: bool = False
    has_shares: bool = True  # false where the profile cannot tell its categories apart
    link: str | None = None  # the URL of its own SVG file, relative to the page that shows it
    # The samples in each column of the page's timeline, if it has one.
    columns: Sequence[Stacks] = field(default_factory=list)

    @cached_property
    def notes(self) -> list[str]:
        return frame_notes(set(self.tree.frames[1:]))

    @property
    def legend(self) -> list[tuple[str, str]]:
        if self.differential:
            return [(f"costs {name}", _blend(side)) for name, side in _LEGEND_CHANGES.items()]
        seen = {label.partition("/")[0] for label in self.tree.labels}
        return [(self.category_names[n], row.colour) for n, row in CATEGORIES.items() if n in seen]

    @cached_property
    def _arms(self) -> list[list[float]]:
        """Returns the cost of each node in each variant of a differential graph."""
        return [
            self.tree.totals(
                (leaf.node, leaf.samples * (arm.worth or 0))
                for leaf in self.leaves.values()
                if leaf.series == place
            )
            for place, arm in enumerate(self.series)
        ]

    @cached_property
    def _weights(self) -> list[float]:
        if self.differential:
            return [before + after for before, after in zip(*self._arms, strict=True)]
        return self.tree.totals((leaf.node, leaf.samples) for leaf in self.leaves.values())

    def _colour(self, node: int) -> str:
        if not self.differential:
            return CATEGORIES[self.tree.category(node)].colour
        before, after = (arm[node] for arm in self._arms)
        # A change is relative to the frame's own size. 1% of the total is added to that size,
        # because the change of a very narrow frame is mostly sampling noise.
        return _blend(1.5 * (after - before) / (max(before, after) + self._weights[0] / 100 or 1))

    def data(self) -> dict[str, Any]:
        """Returns the data for flame.js, in flat lists of small numbers to keep the page small."""
        tree = self.tree
        names = {name: place for place, name in enumerate(dict.fromkeys(tree.frames))}
        order = list(CATEGORIES)
        categories = {label: order.index(label.partition("/")[0]) for label in set(tree.labels)}
        return {
            "title": self.title,
            "unit": self.unit,
            "series": [series._asdict() for series in self.series],
            "differential": self.differential,
            "hasShares": self.has_shares,
            "fewestSamples": FEWEST_SAMPLES,
            "mostRows": _MOST_ROWS,
            "categories": [[self.category_names[n], row.colour] for n, row in CATEGORIES.items()],
            "changeLegend": self.legend if self.differential else [],
            "notes": [note.replace("`", "") for note in self.notes],
            "names": list(names),
            "interrupts": [place for name, place in names.items() if is_interrupt(name)],
            "nodes": {
                "depth": tree.depths,
                "name": [names[frame] for frame in tree.frames],
                "category": [categories[label] for label in tree.labels],
                "colour": [self._colour(n) for n in range(len(tree.frames)) if self.differential],
            },
            "leaves": {
                name: [leaf[place] for leaf in self.leaves.values()]
                for place, name in enumerate(Leaf._fields)
            },
            "columns": self._packed_columns(),
        }

    def _packed_columns(self) -> list[list[int]]:
        """Returns each timeline column's samples as a flat list of pairs.

        A pair holds a leaf's index minus that of the leaf before, and its samples in the column.
        """
        places = {key: place for place, key in enumerate(self.leaves)} if self.columns else {}
        packed = []
        for column in self.columns:
            pairs, previous = [], 0
            for place, samples in sorted((places[key], n) for key, n in column.items()):
                pairs += [place - previous, samples]
                previous = place
            packed.append(pairs)
        return packed

    @cached_property
    def _drawn(self) -> list[tuple[int, float, float]]:
        """Returns the nodes that are wide enough to see, each with its left edge and its width."""
        scale = (_WIDTH - 2 * _MARGIN) / (self._weights[0] or 1)
        # For each depth, `starts` has the left edge of the next box. A node's callees begin at its
        # own left edge.
        drawn, starts = [], {0: float(_MARGIN)}
        for node, (depth, weight) in enumerate(zip(self.tree.depths, self._weights, strict=True)):
            x, width = starts[depth], weight * scale
            starts[depth], starts[depth + 1] = x + width, x
            if node == 0 or (width >= _NARROWEST_BOX and depth < _MOST_ROWS):
                drawn.append((node, x, width))
        return drawn

    @cached_property
    def height(self) -> int:
        rows = 1 + max(self.tree.depths[node] for node, _, _ in self._drawn)
        return _HEADER + _FOOTER + _ROW * rows

    def _figures(self, node: int) -> str:
        """Returns the figures in a frame's tooltip. A share is given only if the graph has enough
        samples.
        """
        if self.differential:
            before, after = (f"{arm[node]:,.0f}" for arm in self._arms)
            return f"{before} → {after} {self.unit}"
        samples, total = self._weights[node], self._weights[0]
        text = wording.counted(round(samples), "sample")
        if total >= FEWEST_SAMPLES:
            text += f", {wording.percent(samples / total)}"
        if self.has_shares and node:
            text += f", {self.category_names[self.tree.category(node)]}"
        return text

    def boxes(self) -> Iterator[Box]:
        """Yields the static drawing's boxes, for viewers that run no script, as in a README."""
        for node, x, width in self._drawn:
            name = text = self.tree.frames[node]
            room = int((width - 6) / _LETTER_WIDTH)
            if len(name) > room:
                text = f"{name[: room - 1]}…" if room > 2 else ""
            y = self.height - _FOOTER - _ROW * (self.tree.depths[node] + 1)
            text, description = escape(text), escape(f"{name}: {self._figures(node)}")
            yield Box(round(x, 1), y, round(width, 1), text, description, self._colour(node))


def of_stacks(
    stacks: Stacks, title: str, names: Mapping[str, str], profile: Profile | None, program: str
) -> Flame:
    """Builds the flame graph of one end, with a series for each core. `names` has the name that a
    reader sees for each category.
    """
    tree = call_tree.merge(f"all of {program}", (frames for _, frames in stacks))
    cores = {core: place for place, core in enumerate(sorted({core for core, _ in stacks}))}
    # A sample has a known cost per packet only if these are the very samples of the profile.
    worth = None
    if profile and profile.total_per_packet and profile.samples == stacks.total():
        worth = profile.total_per_packet / profile.samples
    return Flame(
        title,
        tree,
        [FlameSeries(f"core {core}", worth) for core in cores],
        {key: Leaf(tree.ends[key[1]], cores[key[0]], n) for key, n in stacks.most_common()},
        f"{profile.per_packet_unit} per packet" if profile else "",
        names,
        has_shares=bool(profile and profile.shares),
    )


def differential(
    arms: Sequence[tuple[str, Stacks, float]],
    title: str,
    unit: str,
    names: Mapping[str, str],
    program: str,
) -> Flame:
    """Builds the differential flame graph of two variants.

    `arms` has each variant's name, its stacks, and what one of its samples stands for in `unit`.
    """
    by_arm = Counter[tuple[int, Frames]]()
    for place, (_, stacks, _) in enumerate(arms):
        for (_, frames), samples in stacks.items():
            by_arm[place, frames] += samples
    tree = call_tree.merge(f"all of {program}", (frames for _, frames in by_arm))
    leaves = {key: Leaf(tree.ends[key[1]], key[0], n) for key, n in by_arm.items()}
    series = [FlameSeries(name, worth) for name, _, worth in arms]
    return Flame(title, tree, series, leaves, unit, names, differential=True)
