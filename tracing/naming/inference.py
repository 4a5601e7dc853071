"""Infers which source function each function of a stripped program is.

Each candidate name gets a cost for what it would leave unexplained: marks, calls, callers and its
position in the file. Over a few rounds, the candidates of callers and callees narrow each other
down. A function is named only if one candidate fits well and every other fits clearly worse.

A function's marks are digests of the strings and library functions that it uses. The graph
describes each function of OpenVPN's source, in source order: its marks, its calls, the functions
whose address it takes (`pointers`), and the `files` that hold it, numbered in link order. Only a
function from a header has several files. An `exported` function is one that is not static.

A `Compiled` is a function of the stripped program. Its `new_marks` counts the marks that no source
function has, and its `evidence` counts its marks, its callees and whether anything uses it. For
each name that it could have, `bodies` gives the source `functions` that could then be inlined into
it, all their `calls` and `pointers`, and how many of its marks none of them has.

gcc may split a function in two parts that share its name: a short head, which calls the rest.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracing.machine_code.references import References
from tracing.naming.candidates import FEW_MARKS, Candidates, Compiled
from tracing.naming.layout import emitted_in_source_order, neighbours_in_order
from tracing.naming.source_graph import SourceGraph, callers_in

_ROUNDS = 6
# _CALLED_AND_INLINED is not charged in the first rounds. In those, callees have so many candidates
# that nearly every function seems to be called.
_WARM_UP_ROUNDS = 2

# The cost of each mismatch. The optimiser removes marks and calls but adds none, so an unexpected
# one costs more than a missing one.
_UNEXPECTED_MARK = 3.0
_UNEXPECTED_CALL = 3.0
_UNEXPECTED_CALLERS = 4.0  # in full if none of its callers could call that name
_MISSING_MARK = 1.0
_MISSING_CALL = 1.5
_MISSING_CALLERS = 3.0  # in full if none of the functions that must call that name does
_CALLED_AND_INLINED = 0.5  # for each mark of a function that it would both inline and call
_OUT_OF_ORDER = 2.0  # its position does not fit the order of the source
_NAME_TAKEN = 3.0  # another function already has that name
_SPLIT = 1.0  # it calls a function of the same name, so gcc would have split it
_FROM_HEADER = 0.5  # a header's functions are nearly always inlined
# Constant arguments make much of a header's code dead, so its missing marks and calls cost only
# this share.
_HEADER_SHARE = 0.4
# The discount for an exported function that fits nowhere else, since it must be in the program.
_ONLY_FIT_DISCOUNT = 2.5

# A candidate is dropped once it costs this much more than the best.
_MARGIN = 2.0
# The best candidate needs a larger lead over a caller that could have inlined it. The second figure
# applies under link-time optimisation.
_MARGIN_OVER_CALLER = 3.0
_MARGIN_ACROSS_FILES = 4.5
# A candidate that costs this much more than the best, plus the function's evidence, is never scored
# again.
_DISCARD_MARGIN = 5.0
# The most that a candidate may cost for each piece of evidence. The first limit is for staying a
# candidate, and the second for becoming the function's name.
_TOLERANCE = 1.2
_FINAL_TOLERANCE = 0.9
_BARE_TOLERANCE = 0.7  # for a static function without marks


class _Inference:
    def __init__(self, graph: SourceGraph, program: Mapping[int, References]) -> None:
        self._graph, self._callers = graph, callers_in(graph)
        self._places = {name: place for place, name in enumerate(graph)}
        self._possible = Candidates(graph, program)
        self._functions = self._possible.functions
        # Link-time optimisation moves, inlines and drops even exported functions.
        self._files_kept = not self._possible.layout.has_link_time_optimisation
        self._in_order = emitted_in_source_order(graph) if self._files_kept else set()
        self._candidates = {function: set(function.bodies) for function in self._functions}
        self._costs = {
            function: dict.fromkeys(function.bodies, 0.0) for function in self._functions
        }
        self._discounted: dict[Compiled, dict[str, float]] = {}
        self._inlined_charge = 0.0
        # `_survey` computes these from the current candidates at the start of each round.
        self._called: dict[Compiled, set[str]] = {}  # the names that its callees may have
        self._reach: dict[Compiled, set[str]] = {}  # the names that it may have or call
        # The functions whose only candidate is the name.
        self._functions_named: dict[str, set[Compiled]] = {}
        self._must_call: dict[str, set[Compiled]] = {}  # the named functions that cannot inline it
        self._between: dict[Compiled, tuple[int, int]] = {}  # its possible positions in the source

    def names(self) -> dict[int, str]:
        """Runs the rounds, and returns the names that are certain enough, by start address."""
        for round_number in range(_ROUNDS):
            self._inlined_charge = _CALLED_AND_INLINED if round_number >= _WARM_UP_ROUNDS else 0
            self._survey()
            for function in self._functions:
                self._score(function)
            self._choose()
            self._break_ties_by_order()
        self._survey()
        return {
            function.start: name
            for function in self._functions
            if (name := self._name(function)) and self._is_sure(function, name)
        }

    def _name(self, function: Compiled) -> str | None:
        """Returns the function's name if exactly one candidate is left."""
        candidates = self._candidates[function]
        return next(iter(candidates)) if len(candidates) == 1 else None

    def _survey(self) -> None:
        """Updates the tables that the costs depend on, from the current candidates."""
        self._functions_named, self._must_call = defaultdict(set), defaultdict(set)
        places = []
        for function, names in self._candidates.items():
            self._called[function] = set().union(*(self._candidates[c] for c in function.callees))
            self._reach[function] = names.union(*(function.bodies[name].calls for name in names))
            name = self._name(function)
            places.append(self._places[name] if name and name in self._in_order else None)
            if name:
                self._functions_named[name].add(function)
                for callee in self._graph[name].calls:
                    if not self._possible.can_inline(callee, name, function.files):
                        self._must_call[callee].add(function)
        limits = neighbours_in_order(places, len(self._graph))
        self._between = dict(zip(self._functions, limits, strict=True))

    def _score(self, function: Compiled) -> None:
        """Computes the cost of each name that the function may have, and drops hopeless names."""
        users = [f for f in (*function.callers, *function.pointed_from) if self._candidates[f]]
        costs = {}
        for name in self._costs[function]:
            # If gcc split the function, its other parts have the same name. `main` is never split.
            rests = [f for f in function.callees if name in self._candidates[f]]
            heads = [f for f in function.callers if name in self._candidates[f] and name != "main"]
            costs[name] = (
                self._unexpected(function, name, users)
                + self._missing(name, [function, *rests])
                + self._misplaced(function, name, heads, rests)
            )
        limit = min(costs.values(), default=0) + _DISCARD_MARGIN + function.evidence
        self._costs[function] = {name: cost for name, cost in costs.items() if cost < limit}

    def _unexpected(self, function: Compiled, name: str, users: Sequence[Compiled]) -> float:
        """Returns the cost of the marks, calls and callers that this name does not explain."""
        body = function.bodies[name]
        cost = _UNEXPECTED_MARK * body.unexpected_marks
        for callee in function.callees:
            if (names := self._candidates[callee]) and body.calls.isdisjoint(names):
                cost += _SPLIT if name in names else _UNEXPECTED_CALL
        for target in function.pointers:
            if (names := self._candidates[target]) and body.pointers.isdisjoint(names):
                cost += _UNEXPECTED_CALL
        if strangers := [user for user in users if name not in self._reach[user]]:
            cost += _UNEXPECTED_CALLERS * len(strangers) / len(users)
        return cost

    def _missing(self, name: str, parts: Sequence[Compiled]) -> float:
        """Returns the cost of the marks and calls that this name implies and no part has.

        `parts` are the compiled function and its split-off rests. A source callee that no part
        calls must have been inlined, so its marks and calls are expected too. If it cannot have
        been inlined, it is a missing call. What is expected only from a header's functions costs
        less.
        """
        present, held = parts[0].marks, parts[0].bodies[name].functions
        called = self._called[parts[0]]
        for part in parts[1:]:
            present, held = present | part.marks, held | part.bodies[name].functions
            called = called | self._called[part]
        seen, pending = {name}, [name]
        marks: set[str] = set()
        own_marks: set[str] = set()
        own_calls: set[str] = set()
        while pending:
            source = self._graph[inlined := pending.pop()]
            callees = source.calls - called
            marks |= source.marks
            if inlined == name or len(source.files) == 1:
                own_marks |= source.marks
                own_calls |= callees
            pending += (callees - seen) & held
            seen |= callees
        cost = _MISSING_MARK * len(marks - present) + _MISSING_CALL * len(seen - held)
        own_cost = _MISSING_MARK * len(own_marks - present) + _MISSING_CALL * len(own_calls - held)
        cost = own_cost + _HEADER_SHARE * (cost - own_cost)
        return cost + self._inlined_charge * len(parts[0].marks - marks)

    def _misplaced(
        self, function: Compiled, name: str, heads: Sequence[Compiled], rests: Sequence[Compiled]
    ) -> float:
        """Returns the cost of the signs that the function of this name is somewhere else."""
        cost = 0.0
        if expected := self._must_call.get(name):
            absent = expected.difference(function.callers, *(head.callers for head in heads))
            cost += _MISSING_CALLERS * len(absent) / len(expected)
        before, after = self._between[function]
        if name in self._in_order and not heads and not before <= self._places[name] <= after:
            cost += _OUT_OF_ORDER
        if len(self._graph[name].files) > 1:
            cost += _FROM_HEADER
        elif name in self._functions_named and self._functions_named[name].difference(
            [function], heads, rests
        ):
            cost += _NAME_TAKEN
        return cost

    def _choose(self) -> None:
        """Keeps as each function's candidates the names that cost little more than its best.

        An exported function must be somewhere in the program, so its name gets a discount where it
        fits better than anywhere else. `homes` lists for each such name where it could be, and how
        much more it costs there than that function's best name.
        """
        homes: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for function, costs in self._costs.items():
            least = min(costs.values(), default=0)
            for name, cost in costs.items():
                if self._files_kept and self._graph[name].exported:
                    homes[name].append((cost - least, function.start))
        for found in homes.values():
            found.sort()
        for function in self._functions:
            costs = self._discounted[function] = dict(self._costs[function])
            for name in costs.keys() & homes.keys():
                elsewhere = [excess for excess, start in homes[name][:2] if start != function.start]
                costs[name] -= min([_ONLY_FIT_DISCOUNT, *elsewhere])
            limit = min(costs.values(), default=0) + _MARGIN
            names = {name for name, cost in costs.items() if cost < limit}
            # A function that the table lacks must not mislead its neighbours.
            known = any(self._fits(function, name, _TOLERANCE) for name in names)
            self._candidates[function] = names if known else set()

    def _fits(self, function: Compiled, name: str, tolerance: float) -> bool:
        """Tells whether the name's cost is small enough for the amount of evidence that the
        function has."""
        cost = self._costs[function][name] + function.new_marks
        return cost <= tolerance * (function.evidence + 1)

    def _break_ties_by_order(self) -> None:
        """Names functions that have the same candidates by their order in the source."""
        twins: dict[frozenset[str], list[Compiled]] = defaultdict(list)
        for function, names in self._candidates.items():
            if len(names) > 1 and names <= self._in_order:
                twins[frozenset(names)].append(function)
        for shared, functions in twins.items():
            if len(shared) == len(functions):
                ordered = sorted(shared, key=self._places.__getitem__)
                for function, name in zip(functions, ordered, strict=True):
                    self._candidates[function] = {name}

    def _is_sure(self, function: Compiled, name: str) -> bool:
        """Tells whether the evidence is strong enough to report a function's only candidate."""
        source = self._graph[name]
        others = self._functions_named[name].difference(
            [function], function.callers, function.callees
        )
        if others and len(source.files) == 1:
            return False
        if any(function in f.callees and name in self._candidates[f] for f in function.callees):
            return False  # two that call each other could each be a split part of the other
        if not function.marks and len(source.files) > 1:
            return False  # the headers' small functions are all alike
        if not function.evidence or function.new_marks > len(function.marks):
            return False
        # A callee that refers to nothing may only be this function's split-off cold code.
        telling = [f for f in function.callees if f.marks or f.new_marks or f.callees]
        if not function.marks and not all(self._candidates[f] for f in telling):
            return False  # it is known only by its calls, and one of those is in doubt
        if (
            not self._files_kept
            and len(function.marks) <= FEW_MARKS
            and self._costs[function][name]
        ):
            return False  # without a known source file, so few marks need a perfect fit
        if not (self._files_kept and source.exported) and self._may_be_inlined(function, name):
            return False
        bare = not function.marks and not source.exported
        return self._fits(function, name, _BARE_TOLERANCE if bare else _FINAL_TOLERANCE)

    def _may_be_inlined(self, function: Compiled, name: str) -> bool:
        """Tells whether the function could equally be a caller into which `name` was inlined."""
        if not function.pointed_from and not self._graph[name].exported:
            if self._callers[name] and not function.callers:
                return True  # the compiler would have removed a static function without callers
            if not function.marks and (len(self._callers[name]) == 1 or not function.callees):
                return True  # so small a function is nearly always inlined
        costs = self._discounted[function]
        margin = _MARGIN_OVER_CALLER if self._files_kept else _MARGIN_ACROSS_FILES
        return any(
            rival != name and name in function.bodies[rival].functions
            for rival, cost in costs.items()
            if cost < costs[name] + margin
        )


def infer_names(graph: SourceGraph, program: Mapping[int, References]) -> dict[int, str]:
    """Returns the functions' names by start address, and leaves out the doubtful ones."""
    if len(program) > len(graph):
        return {}  # optimising leaves fewer functions than the source has, so this is other code
    return _Inference(graph, program).names()
