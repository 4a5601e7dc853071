"""Which functions of the source each function of a stripped program could be.

A compiler merges a function's callees into it as it likes. So a compiled function can be any
source function that has its marks, or whose callees have them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from tracing.machine_code.references import References
from tracing.naming.layout import FunctionOrder
from tracing.naming.source_graph import SourceGraph, callers_in, marks_of

# Optimising can drop all of so few: one failed assertion's text, and its file's name.
FEW_MARKS = 2
# A function that refers to nothing is known by its place. Among more files than this, that tells
# too little, and weighing all their functions would take minutes for a damaged program.
_MOST_FILES = 12


@dataclass(frozen=True)
class Body:
    """The most that a compiled function can hold, if it is a certain function of the source."""

    functions: frozenset[str]
    calls: frozenset[str]
    pointers: frozenset[str]
    strange_marks: int  # those of the compiled function that it does not explain


@dataclass(eq=False)
class Compiled:
    """One function of the program."""

    start: int
    marks: frozenset[str]
    new_marks: int  # those that the table lacks, from another release or other options
    files: frozenset[int] = frozenset()  # the source files that it can be from
    callees: list["Compiled"] = field(default_factory=list)
    callers: list["Compiled"] = field(default_factory=list)
    pointers: list["Compiled"] = field(default_factory=list)
    pointed_from: list["Compiled"] = field(default_factory=list)
    bodies: dict[str, Body] = field(default_factory=dict)  # for each name that it could have

    @property
    def evidence(self) -> int:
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
        # Where any function can hold any other, fewer are let in without a sign of their own.
        self._few_marks = 1 if self.layout.merges_across_files else FEW_MARKS
        bodies = cache(self._bodies)
        for function, files in zip(self.functions, self.layout.files, strict=True):
            function.files = files
            if function.marks or function.callees or len(files) <= _MOST_FILES:
                function.bodies = dict(bodies(function.marks, files))
        self._add_heads()

    def can_merge(self, callee: str, caller: str, files: frozenset[int]) -> bool:
        """In a function that is from one of `files`."""
        if self.layout.merges_across_files:
            return True
        return not self._graph[callee].files.isdisjoint(files & self._graph[caller].files)

    def _may_hold(self, marks: frozenset[str], name: str) -> bool:
        """Whether that source function's code could be in a function with these marks."""
        own = self._graph[name].marks
        return len(own) <= self._few_marks or 4 * len(own & marks) >= len(own)

    def _holders(
        self, names: Iterable[str], marks: frozenset[str], files: frozenset[int]
    ) -> set[str]:
        """Those of `names` that such a function can hold, and their callers that it can."""
        found = {n for n in names if self._graph[n].files & files and self._may_hold(marks, n)}
        pending = list(found)
        while pending:
            callee = pending.pop()
            for caller in self._callers[callee] - found:
                if self._may_hold(marks, caller) and self.can_merge(callee, caller, files):
                    found.add(caller)
                    pending.append(caller)
        return found

    def _bodies(self, marks: frozenset[str], files: frozenset[int]) -> dict[str, Body]:
        names: list[str] = []
        if marks:
            explained: Counter[str] = Counter()
            for mark in marks:
                explained.update(self._holders(self._owners[mark], marks, files))
            names = [name for name, count in explained.items() if 2 * count >= len(marks)]
        elif not self.layout.merges_across_files:
            names = [
                name
                for name, source in self._graph.items()
                if len(source.marks) <= FEW_MARKS and not source.files.isdisjoint(files)
            ]
        return {name: self._body(name, marks, files) for name in names}

    def _body(self, name: str, marks: frozenset[str], files: frozenset[int]) -> Body:
        held, pending = {name}, [name]
        calls: set[str] = set()
        pointers: set[str] = set()
        strange = set(marks)
        while pending:
            source = self._graph[pending.pop()]
            # A call through a constant pointer can become a direct one.
            callees = source.calls | source.pointers
            for callee in callees - calls - held:
                if self._may_hold(marks, callee) and self.can_merge(callee, name, files):
                    held.add(callee)
                    pending.append(callee)
            calls |= callees
            pointers |= source.pointers
            strange -= source.marks
        return Body(frozenset(held), frozenset(calls), frozenset(pointers), len(strange))

    def _add_heads(self) -> None:
        """gcc may split a function into a short head and the rest, which has the marks."""
        rests = {function: set(function.bodies) for function in self.functions if function.marks}
        for head in self.functions:
            if len(head.marks) <= FEW_MARKS:
                callees = (callee for callee in head.callees if head not in callee.callees)
                names = {name for callee in callees for name in rests.get(callee, ())}
                for name in names - head.bodies.keys():
                    if self._graph[name].files & head.files:
                        head.bodies[name] = self._body(name, head.marks, head.files)


def _linked(program: Mapping[int, References], known_marks: frozenset[str]) -> list[Compiled]:
    """In the order of their addresses."""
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
