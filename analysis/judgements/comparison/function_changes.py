"""Finds the functions that cost more or less per packet in a variant than in the baseline.

Each function is tested twice: on the samples in its own code, and on those in all that it calls
too. The second is listed only for a function that is mostly new or mostly gone. Otherwise every
caller of a changed function would be listed, up to `main`.

A `FunctionKey` identifies a function in any build, by its name in the source and whether it is in
the kernel. A path is the functions of one sample, root first. A `Summary` is a result with its
sampled stacks, which `steps` holds for each step of all trials' timelines. `paired` says that the
variants took turns in the same starts.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from analysis.formats.comparison import FunctionChange, LineCost
from analysis.formats.result_folder import Summary
from analysis.statistics import costs, ratios
from analysis.statistics.costs import Costs
from scenarios.scenario import ROLES, Role
from tracing import matching, stacks
from tracing.matching import CallGraph, FunctionKey, KeyPath

# A function is tested only if it has this share of the samples of both variants together.
_MIN_SAMPLE_SHARE = 0.002
_MIN_SAMPLES = 10
_MAX_UNCLEAR_LISTED = 10
# A function is mostly new or mostly gone if its cost, with its callees, changed by this factor.
_MOSTLY_NEW_FACTOR = 4
_WHOLLY_NEW_FACTOR = 20
# A function is not listed if this share of its samples or of its change is listed already.
_COVERED_SHARE = 0.8
# A function that spends this share of its time in one callee only wraps that callee.
_WRAPPER_SHARE = 0.9


class _Tested(NamedTuple):
    key: FunctionKey
    with_callees: bool

    def holds(self, path: KeyPath) -> bool:
        return self.key in path if self.with_callees else self.key == path[-1]


@dataclass
class _TrialSamples:
    paths: Counter[KeyPath]
    cost_per_sample: float  # One sample adds this much to the cost per packet.

    @property
    def cost(self) -> float:
        return self.paths.total() * self.cost_per_sample

    @cached_property
    def samples(self) -> Counter[_Tested]:
        found: Counter[_Tested] = Counter()
        for path, count in self.paths.items():
            found[_Tested(path[-1], False)] += count
            for key in set(path):
                found[_Tested(key, True)] += count
        return found


def _trials(
    summary: Summary, role: Role, frames: dict[FunctionKey, str]
) -> list[_TrialSamples | None]:
    """Returns each trial's samples by path, or None for a trial that was not sampled.

    It also records in `frames` the full frame text of each function.
    """
    profile, steps = summary.result.profiles.get(role), iter(summary.steps.get(role, ()))
    if not (profile and profile.total_per_packet and profile.packets):
        return []

    @cache
    def path_of(stack: stacks.Frames) -> KeyPath:
        named = [
            (key, text) for text in matching.call_path(stack) if (key := matching.key_of(text))
        ]
        frames.update({key: text for key, text in named if key not in frames})
        return tuple(key for key, _ in named)

    sample_cost = profile.total_per_packet * profile.packets / profile.samples
    timed_ns = [t.slice.turns.ns_at(role) for t in summary.result.trials if t.slice.turns]
    found = list[_TrialSamples | None]()
    for trial in summary.result.trials:
        paths: Counter[KeyPath] = Counter()
        for step in islice(steps, len(trial.timeline)):
            for (_, stack), count in step.items():
                if path := path_of(stack):
                    paths[path] += count
        packets = trial.slice.ends[role].tun_packets
        if not (paths and packets):
            found.append(None)
        elif turns := trial.slice.turns:
            # The timed turns give the trial's whole cost, and its samples only divide that.
            cost = profile.total_per_packet * turns.ns_at(role) / statistics.fmean(timed_ns)
            found.append(_TrialSamples(paths, cost / paths.total()))
        else:
            found.append(_TrialSamples(paths, sample_cost / packets))
    return found


def _costs(trials: Sequence[_TrialSamples], tested: _Tested) -> Costs:
    mean_cost_per_sample = statistics.fmean(trial.cost_per_sample for trial in trials)
    return Costs(
        [trial.samples[tested] * trial.cost_per_sample for trial in trials], mean_cost_per_sample
    )


def _pooled_paths(trials: Sequence[_TrialSamples]) -> Counter[KeyPath]:
    pooled: Counter[KeyPath] = Counter()
    for trial in trials:
        pooled.update(trial.paths)
    return pooled


def _matched(
    trials: Sequence[_TrialSamples], others: Sequence[_TrialSamples]
) -> list[_TrialSamples]:
    """Returns the trials without the frames that the other variant's compiler left out."""
    shortened = cache(CallGraph(_pooled_paths(others)).without_skipped_frames)
    matched = [_TrialSamples(Counter(), trial.cost_per_sample) for trial in trials]
    for new, trial in zip(matched, trials, strict=True):
        for path, count in trial.paths.items():
            new.paths[shortened(path)] += count
    return matched


class _EndComparison:
    """Compares one end's functions between the trials of the baseline and those of a variant."""

    def __init__(self, role: Role, summaries: Sequence[Summary], paired: bool) -> None:
        self._role, self._paired = role, paired
        self._frames: dict[FunctionKey, str] = {}
        first, second = (summary.result for summary in summaries)
        # The machine's speed may have drifted between the results, unless they overlapped in time.
        self._drifts = first.drifts and not ratios.alternated(first, second)
        before, after = (_trials(summary, role, self._frames) for summary in summaries)
        if paired:
            pairs = [
                (one, other) for one, other in zip(before, after, strict=False) if one and other
            ]
            before, after = [one for one, _ in pairs], [other for _, other in pairs]
        sampled = list(filter(None, before)), list(filter(None, after))
        self._before, self._after = _matched(*sampled), _matched(*reversed(sampled))
        self._paths = _pooled_paths([*self._before, *self._after])

    @cached_property
    def tested(self) -> list[_Tested]:
        """Returns what has enough samples to be tested.

        That is chosen from the samples of both variants together, so the choice does not favour
        what changed.
        """
        if min(len(self._before), len(self._after)) < ratios.FEWEST_STARTS:
            return []
        least = max(_MIN_SAMPLE_SHARE * self._paths.total(), _MIN_SAMPLES)
        pooled = _TrialSamples(self._paths, 0).samples
        return [
            each
            for each, samples in pooled.items()
            # For a function that calls nothing, the two tests would be the same.
            if samples >= least
            and not (each.with_callees and samples == pooled[_Tested(each.key, False)])
        ]

    @cached_property
    def _total_cost_variance(self) -> float:
        """Returns the variance, for one start, of the log ratio of the whole costs per packet."""
        before, after = ([math.log(t.cost) for t in arm] for arm in (self._before, self._after))
        if self._paired:
            return statistics.variance([b - a for a, b in zip(before, after, strict=True)])
        return statistics.variance(before) + statistics.variance(after)

    def _change(self, tested: _Tested, error_rate: float) -> FunctionChange:
        """Returns a function's cost before and after, with the difference's interval."""
        before, after = _costs(self._before, tested), _costs(self._after, tested)
        evidence = before, after, self._total_cost_variance, error_rate
        if self._paired:
            half_width = costs.paired_half_width(*evidence)
        else:
            half_width = costs.unpaired_half_width(*evidence, self._drifts)
        function, file = stacks.split_frame(self._frames[tested.key])
        return FunctionChange(
            name=tested.key[0],
            file=file,
            inferred=function.startswith(stacks.INFERRED),
            role=self._role,
            before=before.mean,
            after=after.mean,
            low=after.mean - before.mean - half_width,
            high=after.mean - before.mean + half_width,
            with_callees=tested.with_callees,
        )

    def _is_covered(self, tested: _Tested, listed: Sequence[_Tested]) -> bool:
        """Tells whether the listed functions hold most of a function's samples or change."""
        own = [path for path in self._paths if tested.holds(path)]
        covered = [path for path in own if any(each.holds(path) for each in listed)]
        samples, of_covered = (sum(self._paths[p] for p in paths) for paths in (own, covered))
        change, in_covered = (sum(self._changes[p] for p in paths) for paths in (own, covered))
        explains_change = tested.with_callees and in_covered / change >= _COVERED_SHARE
        return of_covered >= _COVERED_SHARE * samples or explains_change

    @cached_property
    def _changes(self) -> dict[KeyPath, float]:
        """Returns how much each path's cost per packet changed."""
        changes = dict.fromkeys(self._paths, 0.0)
        for trials, sign in ((self._before, -1), (self._after, 1)):
            for trial in trials:
                for path, count in trial.paths.items():
                    changes[path] += sign * count * trial.cost_per_sample / len(trials)
        return changes

    def _depth(self, tested: _Tested) -> int:
        return min(path.index(tested.key) for path in self._paths if tested.holds(path))

    def _only_calls(self, outer: _Tested, inner: _Tested) -> bool:
        """Tells whether nearly all of a function's time is in one callee from the same file."""
        files = {stacks.split_frame(self._frames[each.key])[1] for each in (outer, inner)}
        own = {path: count for path, count in self._paths.items() if outer.holds(path)}
        in_callee = sum(n for p, n in own.items() if inner.key in p[p.index(outer.key) + 1 :])
        return len(files) == 1 and in_callee >= _WRAPPER_SHARE * sum(own.values())

    def changes(self, error_rate: float) -> Iterator[FunctionChange]:
        """Yields the functions that are clearly new or gone, with all that they call. Then it
        yields the own cost of every other tested function.

        Of several on one path, it takes the outermost of those that changed most completely. One
        that never ran in a variant comes before a caller that was only much cheaper there. A
        wrapper gives way to the function that it wraps.
        """
        found = {each: self._change(each, error_rate) for each in self.tested}
        factors = {
            each: _factor(change)
            for each, change in found.items()
            if each.with_callees and change.is_clear and _factor(change) >= _MOSTLY_NEW_FACTOR
        }
        ranks = {
            each: (found[each].before > 0 and found[each].after > 0, -factor)
            for each, factor in factors.items()
        }
        listed: list[_Tested] = []
        for each in sorted(ranks, key=lambda each: (ranks[each], self._depth(each))):
            # A wrapper's factor is much like its callee's, so chance decides which is larger.
            inners = (other for other in ranks if ranks[other][0] <= ranks[each][0])
            is_wrapper = any(other != each and self._only_calls(each, other) for other in inners)
            if not (is_wrapper or self._is_covered(each, listed)):
                listed.append(each)
                yield found[each]
        for each, change in found.items():
            if not each.with_callees and not (listed and self._is_covered(each, listed)):
                yield change


def _factor(change: FunctionChange) -> float:
    """Returns by what factor a cost rose or fell, up to that of a function that is wholly new."""
    smaller, larger = sorted([change.before, change.after])
    return _WHOLLY_NEW_FACTOR if larger >= _WHOLLY_NEW_FACTOR * smaller else larger / smaller


def _with_lines(change: FunctionChange, baseline: Summary, summary: Summary) -> FunctionChange:
    """Adds the function's source file and its costliest lines, from the dearer of the builds."""
    profile = (summary if change.after > change.before else baseline).result.profiles[change.role]
    if source := profile.lines.get(change.name):
        shares, cost = (
            source.with_callees if change.with_callees else source.own,
            profile.total_per_packet or 0,
        )
        change.source_file = source.file
        change.lines = [
            LineCost(line=line, per_packet=share * cost) for line, share in shares.items()
        ]
    return change


def function_changes(
    baseline: Summary, summary: Summary, paired: bool, error_rate: float
) -> tuple[list[FunctionChange], int]:
    """Returns the changes that are worth listing, and how many functions were tested.

    `error_rate` is for all the tests together. A clear change is ranked by the end of its interval
    that is nearest to zero, so that a noisy one does not come first.
    """
    if ratios.why_no_ratio(summary.result, baseline.result, "cpu") or not (
        summary.steps and baseline.steps
    ):
        return [], 0
    ends = [_EndComparison(role, (baseline, summary), paired) for role in ROLES]
    if not (tests := sum(len(end.tested) for end in ends)):
        return [], 0
    found = [change for end in ends for change in end.changes(error_rate / tests)]
    clear = sorted((c for c in found if c.is_clear), key=lambda c: -max(c.low, -c.high))
    rest = sorted((c for c in found if not c.is_clear), key=lambda c: -abs(c.after - c.before))
    listed = [_with_lines(each, baseline, summary) for each in clear + rest[:_MAX_UNCLEAR_LISTED]]
    functions = sum(len({each.key for each in end.tested}) for end in ends)
    return listed, functions
