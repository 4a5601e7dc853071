"""Infers from a function's position in a program which source files it may come from.

The linker keeps each source file's functions together, and the files in a fixed order.

A function's marks are digests of the strings and library functions that it uses. The graph
describes each function of OpenVPN's source, in source order: its marks, its calls, the functions
whose address it takes (`pointers`), and the `files` that hold it, numbered in link order. Only a
function from a header has several files.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

from tracing.naming.source_graph import SourceGraph, callers_in

# Without link-time optimisation, a function with marks from two files is a rare accident.
_MOST_MIXED_SHARE = 0.04
_LEAST_ORDERED_SHARE = 0.8


def _longest_non_decreasing(values: Sequence[int | None]) -> set[int]:
    """Returns the indexes of a longest non-decreasing subsequence, ignoring None."""
    # For each length, `tails` has the smallest value that ends such a subsequence, and `ends` its
    # index.
    tails: list[int] = []
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for place, value in enumerate(values):
        if value is not None:
            length = bisect_right(tails, value)
            previous[place] = ends[length - 1] if length else None
            tails[length : length + 1], ends[length : length + 1] = [value], [place]
    chain, last = set(), ends[-1] if ends else None
    while last is not None:
        chain.add(last)
        last = previous[last]
    return chain


def neighbours_in_order(values: Sequence[int | None], most: int) -> list[tuple[int, int]]:
    """Returns, for each index, the nearest values before and after it that are in order.

    A value is in order if it is part of the longest non-decreasing subsequence. 0 and `most` stand
    in at the two ends.
    """
    chain = _longest_non_decreasing(values)
    ordered = [0, *(value for at, value in enumerate(values) if value is not None and at in chain)]
    ordered.append(most)
    found, passed = [], 0
    for place in range(len(values)):
        before = ordered[passed]
        passed += place in chain
        found.append((before, ordered[passed + 1]))
    return found


def emitted_in_source_order(graph: SourceGraph) -> set[str]:
    """Returns the functions that compilers emit in the order of the source.

    Those are the exported ones, except `main` and those that gcc moves in front of an earlier
    function of their file that calls them.
    """
    callers, places = callers_in(graph), {name: place for place, name in enumerate(graph)}

    def is_called_earlier(name: str) -> bool:
        seen, pending = {name}, [name]
        while pending:
            for caller in callers[pending.pop()] - seen:
                if graph[caller].files & graph[name].files:
                    seen.add(caller)
                    pending.append(caller)
        return any(places[caller] < places[name] for caller in seen)

    exported = (name for name, source in graph.items() if source.exported and name != "main")
    return {name for name in exported if not is_called_earlier(name)}


class FunctionOrder:
    """Works out the source files that each function of the program may come from.

    `marks` holds the marks of each function, in address order.
    """

    def __init__(self, graph: SourceGraph, marks: Sequence[frozenset[str]]) -> None:
        """Finds the functions whose marks show their file, and whose files are in link order. Any
        function may then come from the files between those of its two nearest such neighbours."""
        homes: dict[str, set[int]] = defaultdict(set)
        for source in graph.values():
            for mark in source.marks:
                homes[mark] |= source.files
        # A mark that only one file has is a vote for that file.
        votes = [Counter(min(homes[m]) for m in own if len(homes[m]) == 1) for own in marks]
        shown = [max(sorted(vote), key=vote.__getitem__) if vote else None for vote in votes]
        voters = sum(bool(vote) for vote in votes)
        chain = _longest_non_decreasing(shown)
        # True under link-time optimisation. A function's position then says nothing about its file.
        self.has_link_time_optimisation = (
            sum(len(vote) > 1 for vote in votes) > _MOST_MIXED_SHARE * voters
            or len(chain) < _LEAST_ORDERED_SHARE * voters
        )
        last = max(max(source.files) for source in graph.values())
        everywhere = frozenset(range(last + 1))
        # The files that each function may come from. gcc puts `main` and cold code before the rest.
        self.files = [everywhere] * len(marks)
        if not self.has_link_time_optimisation:
            for place, (before, after) in enumerate(neighbours_in_order(shown, last)):
                if place >= min(chain, default=len(marks)):
                    self.files[place] = frozenset(range(before, after + 1)).union(votes[place])
