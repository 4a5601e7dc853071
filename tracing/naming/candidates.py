"""Lists the source functions that each function of a stripped program could be.

A function's marks are digests of the strings and library functions that it uses (see
source_graph.py). A compiler may inline any callee into a function. So a compiled
function can be any source function that has its marks, or whose callees have them.

The graph describes each function of OpenVPN's source, in source order: its marks, its calls, the
functions whose address it takes (`pointers`), and the `files` that hold it, numbered in link order.
Only a function from a header has several files. `program` gives what each compiled function refers
to, by its address. `layout` infers from the functions' order which files each may come from.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from tracing.machine_code.references import References
from tracing.naming.layout import FunctionOrder
from tracing.naming.source_graph import SourceGraph, callers_in, marks_of

# The optimiser can remove all marks of a function that has no more than this. One assertion has
# two: its text and its file's name.
FEW_MARKS = 2
# A function that refers to nothing can be identified only by its position. If that allows more
# source files than this, it says too little, and scoring all their functions would take minutes for
# a damaged program.
_MOST_FILES = 12


@dataclass(frozen=True)
class Body:
    """Lists all that a compiled function could contain, if it is a given source function."""

    functions: frozenset[str]  # the source function itself, and all that may be inlined into it
    calls: frozenset[str]
    pointers: frozenset[str]
    unexpected_marks: int  # how many of the compiled function's marks none of those has


@dataclass(eq=False)
class Compiled:
    """Describes one function of the stripped program."""

    start: int
    marks: frozenset[str]
    # How many marks the table lacks; they come from another release or build options.
    new_marks: int
    files: frozenset[int] = frozenset()  # the source files that it may come from
    callees: list["Compiled"] = field(default_factory=list)
    callers: list["Compiled"] = field(default_factory=list)
    pointers: list["Compiled"] = field(default_factory=list)
    pointed_from: list["Compiled"] = field(default_factory=list)
    bodies: dict[str, Body] = field(default_factory=dict)  # for each name that it could have

    @property
    def evidence(self) -> int:
        """Counts the clues to its name: its marks, its callees, and whether anything uses it."""
        return len(self.marks) + len(self.callees) + bool(self.callers or self.pointed_from)


class Candidates:
    def __init__(self, graph: SourceGraph, program: Mapping[int, References]) -> None:
        self._graph, self._callers = graph, callers_in(graph)
        self._owners: dict[str, set[str]] = defaultdict(set)
        for name, source in graph.items():
            for mark in source.marks:
                self._owners[mark].add(name)
        self.functions = _linked(program, frozenset(self._owners))
        self.layout = FunctionOrder(graph, [function.marks for function in self.functions])
        # With link-time optimisation any function can be inlined anywhere, so fewer are accepted as
        # inlined without marks that show it.
        self._few_marks = 1 if self.layout.has_link_time_optimisation else FEW_MARKS
        bodies = cache(self._bodies)
        for function, files in zip(self.functions, self.layout.files, strict=True):
            function.files = files
            if function.marks or function.callees or len(files) <= _MOST_FILES:
                function.bodies = dict(bodies(function.marks, files))
        self._add_heads()

    def can_inline(self, callee: str, caller: str, files: frozenset[int]) -> bool:
        """Tells whether `callee` can be inlined into `caller`, in a function from `files`."""
        if self.layout.has_link_time_optimisation:
            return True
        return not self._graph[callee].files.isdisjoint(files & self._graph[caller].files)

    def _may_hold(self, marks: frozenset[str], name: str) -> bool:
        """Tells whether the source function's code could be inside a function with these marks.

        It could if it has so few marks that the optimiser may have removed them all, or if at least
        a quarter of them are present.
        """
        own = self._graph[name].marks
        return len(own) <= self._few_marks or 4 * len(own & marks) >= len(own)

    def _holders(
        self, names: Iterable[str], marks: frozenset[str], files: frozenset[int]
    ) -> set[str]:
        """Returns the `names` that fit into a function with these marks and files.

        It adds, recursively, those of their callers that fit too and could have inlined them.
        """
        found = {n for n in names if self._graph[n].files & files and self._may_hold(marks, n)}
        pending = list(found)
        while pending:
            callee = pending.pop()
            for caller in self._callers[callee] - found:
                if self._may_hold(marks, caller) and self.can_inline(callee, caller, files):
                    found.add(caller)
                    pending.append(caller)
        return found

    def _bodies(self, marks: frozenset[str], files: frozenset[int]) -> dict[str, Body]:
        """Returns a Body for each source function that a function with these marks could be.

        A source function qualifies if it, with what it may have inlined, explains at least half of
        the marks. For a function without marks, any source function with few marks in one of
        `files` does.
        """
        names: list[str] = []
        if marks:
            explained: Counter[str] = Counter()
            for mark in marks:
                explained.update(self._holders(self._owners[mark], marks, files))
            names = [name for name, count in explained.items() if 2 * count >= len(marks)]
        elif not self.layout.has_link_time_optimisation:
            names = [
                name
                for name, source in self._graph.items()
                if len(source.marks) <= FEW_MARKS and not source.files.isdisjoint(files)
            ]
        return {name: self._body(name, marks, files) for name in names}

    def _body(self, name: str, marks: frozenset[str], files: frozenset[int]) -> Body:
        """Follows the calls of `name` to collect all that could have been inlined into it."""
        held, pending = {name}, [name]
        calls: set[str] = set()
        pointers: set[str] = set()
        unexpected = set(marks)
        while pending:
            source = self._graph[pending.pop()]
            # A call through a constant pointer can become a direct one.
            callees = source.calls | source.pointers
            for callee in callees - calls - held:
                if self._may_hold(marks, callee) and self.can_inline(callee, name, files):
                    held.add(callee)
                    pending.append(callee)
            calls |= callees
            pointers |= source.pointers
            unexpected -= source.marks
        return Body(frozenset(held), frozenset(calls), frozenset(pointers), len(unexpected))

    def _add_heads(self) -> None:
        """Lets a function with few marks have the same names as its callees.

        gcc may split a function into a short head and a rest. The head calls the rest, which has
        the marks.
        """
        rests = {function: set(function.bodies) for function in self.functions if function.marks}
        for head in self.functions:
            if len(head.marks) <= FEW_MARKS:
                callees = (callee for callee in head.callees if head not in callee.callees)
                names = {name for callee in callees for name in rests.get(callee, ())}
                for name in names - head.bodies.keys():
                    if self._graph[name].files & head.files:
                        head.bodies[name] = self._body(name, head.marks, head.files)


def _linked(program: Mapping[int, References], known_marks: frozenset[str]) -> list[Compiled]:
    """Returns the program's functions in address order, linked to their callers and callees."""
    functions = {}
    for start in sorted(program):
        marks = marks_of(program[start])
        functions[start] = Compiled(start, marks & known_marks, len(marks - known_marks))
    for start, function in functions.items():
        function.callees = [functions[at] for at in program[start].callees if at in functions]
        function.pointers = [functions[at] for at in program[start].pointers if at in functions]
        for callee in function.callees:
            callee.callers.append(function)
        for target in function.pointers:
            target.pointed_from.append(function)
    return list(functions.values())
