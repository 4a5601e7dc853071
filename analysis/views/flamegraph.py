"""Flame graphs: a tree of frames, its first drawing, and the data that the script redraws from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.views.rendering import render
from tracing.classification import classify
from tracing.classification.rules import CATEGORIES
from tracing.stacks import Frames, Stacks

# templates/flame.js has the same measures.
WIDTH, MARGIN, ROW, HEADER, FOOTER = 1200, 10, 16, 92, 30
_LETTER = 6.6

_MAX_DEPTH = 300
_SIDES = {"less": -1, "the same": 0, "more": 1}


def _blend(change: float) -> str:
    """From blue at -1, through grey, to orange at 1."""
    target, strength = (240, 144, 74) if change > 0 else (106, 166, 221), min(abs(change), 1)
    return "#" + "".join(f"{round(228 + (value - 228) * strength):02x}" for value in target)


@dataclass
class _Node:
    label: str
    weights: list[float]
    children: dict[str, "_Node"] = field(default_factory=dict)


@dataclass(frozen=True)
class Box:
    x: float
    y: int
    width: float
    name: str
    text: str
    share: float
    category: str
    colour: str


@dataclass
class Flame:
    title: str
    series: list[str]  # cores; in a differential graph, the two arms
    unit: str
    differential: bool
    # In drawing order: depth, name, category, and a weight for each series.
    nodes: list[tuple[int, str, str, list[float]]]
    category_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def height(self) -> int:
        return HEADER + FOOTER + ROW * (max(depth for depth, *_ in self.nodes) + 1)

    @property
    def legend(self) -> list[tuple[str, str]]:
        if self.differential:
            return [(f"costs {name}", _blend(side)) for name, side in _SIDES.items()]
        return [
            (self.category_names.get(name, name), row.colour) for name, row in CATEGORIES.items()
        ]

    def _colour(self, category: str, weights: list[float]) -> str:
        if not self.differential:
            return CATEGORIES[category].colour
        # A change counts against the frame's own size, but a sliver's is mostly sampling noise.
        return _blend(
            1.5 * (weights[1] - weights[0]) / (max(weights) + sum(self.nodes[0][3]) / 100 or 1)
        )

    def data(self) -> dict[str, Any]:
        names = {name: n for n, name in enumerate(dict.fromkeys(n[1] for n in self.nodes))}
        order = list(CATEGORIES)
        return {
            "title": self.title,
            "series": self.series,
            "unit": self.unit,
            "differential": self.differential,
            "legend": self.legend,
            "colours": [self._colour(*node[2:]) for node in self.nodes if self.differential],
            "names": list(names),
            "nodes": [
                [depth, names[name], order.index(category), *(round(w, 2) for w in weights)]
                for depth, name, category, weights in self.nodes
            ],
        }

    def boxes(self) -> Iterator[Box]:
        """For viewers that run no script, such as a README's."""
        total, base = sum(self.nodes[0][3]) or 1, self.height - FOOTER - ROW
        starts = {0: float(MARGIN)}
        for depth, name, category, weights in self.nodes:
            share = sum(weights) / total
            x, width = starts[depth], share * (WIDTH - 2 * MARGIN)
            starts[depth], starts[depth + 1] = x + width, x
            if width >= 0.6:
                room = int((width - 6) / _LETTER)
                text = name
                if len(name) > room:
                    text = f"{name[: room - 1]}…" if room > 2 else ""
                yield Box(
                    x,
                    base - depth * ROW,
                    width,
                    name,
                    text,
                    share,
                    self.category_names.get(category, category),
                    self._colour(category, weights),
                )


def _flatten(
    series: list[Mapping[Frames, float]], smallest_share: float
) -> list[tuple[int, str, str, list[float]]]:
    root = _Node(classify.ROOT_LABEL, [0] * len(series))
    for place, weights in enumerate(series):
        for frames, weight in weights.items():
            node = root
            node.weights[place] += weight
            for frame in frames[:_MAX_DEPTH]:
                if (child := node.children.get(frame)) is None:
                    label = classify.label_after(node.label, frame)
                    child = node.children[frame] = _Node(label, [0] * len(series))
                node = child
                node.weights[place] += weight
    floor = smallest_share * sum(root.weights)
    nodes, pending = [], [(0, "all", root)]
    while pending:
        depth, name, node = pending.pop()
        nodes.append((depth, name, classify.category_of(node.label), node.weights))
        pending += [
            (depth + 1, name, child)
            for name, child in sorted(node.children.items(), reverse=True)
            if sum(child.weights) >= floor
        ]
    return nodes


def of_stacks(
    stacks: Stacks, title: str, names: Mapping[str, str], smallest_share: float = 0
) -> Flame:
    by_core: dict[int, dict[Frames, float]] = {}
    for (core, frames), samples in stacks.items():
        by_core.setdefault(core, {})[frames] = samples
    cores = sorted(by_core)
    nodes = _flatten([by_core[core] for core in cores], smallest_share)
    return Flame(title, [f"core {core}" for core in cores], "samples", False, nodes, names)


def differential(
    arms: list[tuple[str, Stacks, float]], title: str, unit: str, smallest_share: float = 0.0005
) -> Flame:
    """Of two arms, each with its name, its stacks and what one of its samples is worth."""
    series: list[Mapping[Frames, float]] = []
    for _, stacks, worth in arms:
        weights: dict[Frames, float] = {}
        for (_, frames), samples in stacks.items():
            weights[frames] = weights.get(frames, 0) + samples * worth
        series.append(weights)
    return Flame(title, [name for name, *_ in arms], unit, True, _flatten(series, smallest_share))


def to_svg(flame: Flame) -> str:
    return render("flame.svg", flame=flame)
