"""Merges stacks into a tree of frames. Nothing is pruned, so every sum over the tree is exact.

A node's label names the kind of work that its stack does, such as `tun-io` or `crypto/encrypt`. It
follows from its caller's label and its own frame. The part before the slash is its category.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tracing.classification import classify
from tracing.stacks import Frames


@dataclass
class CallTree:
    """A node is an index into these lists. Node 0 is the root, and a node follows its caller."""

    frames: list[str]
    depths: list[int] = field(default_factory=lambda: [0])
    callers: list[int] = field(default_factory=lambda: [0])
    labels: list[str] = field(default_factory=lambda: [classify.ROOT_LABEL])
    ends: dict[Frames, int] = field(default_factory=dict)  # the node at which each stack ends

    def category(self, node: int) -> str:
        return classify.category_of(self.labels[node])

    def totals(self, own: Iterable[tuple[int, float]]) -> list[float]:
        """Returns each node's weight including its callees, given the nodes' own weights."""
        totals = [0.0] * len(self.frames)
        for node, weight in own:
            totals[node] += weight
        for node in range(len(totals) - 1, 0, -1):
            totals[self.callers[node]] += totals[node]
        return totals


def merge(root: str, stacks: Iterable[Frames]) -> CallTree:
    """Builds the tree of these stacks, under a root frame called `root`.

    The stacks are sorted, so each needs to be compared only with the one before it.
    """
    tree, path = CallTree([root]), [0]
    previous: Frames = ()
    for frames in sorted(set(stacks)):
        shared = 0
        for earlier, frame in zip(previous, frames, strict=False):
            if earlier != frame:
                break
            shared += 1
        del path[shared + 1 :]
        for frame in frames[shared:]:
            tree.frames.append(frame)
            tree.depths.append(len(path))
            tree.callers.append(path[-1])
            tree.labels.append(classify.label_after(tree.labels[path[-1]], frame))
            path.append(len(tree.frames) - 1)
        tree.ends[frames], previous = path[-1], frames
    return tree
