"""Which functions cost more or less per packet in one arm than in another."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from analysis.formats.comparison import FunctionChange
from analysis.formats.result_folder import Summary
from analysis.statistics import costs, ratios
from analysis.statistics.costs import Costs
from scenarios.scenario import ROLES, Role
from tracing import matching, stacks
from tracing.matching import FunctionKey

_LEAST_SHARE = 0.002  # of both arms together, to be tested
_LEAST_SAMPLES = 10
_MOST_UNCLEAR = 10


@dataclass(frozen=True)
class _TrialSamples:
    samples: Counter[FunctionKey]
    sample_worth: float  # per packet

    @property
    def cost(self) -> float:
        return self.samples.total() * self.sample_worth


def _trials(
    summary: Summary, role: Role, frames: dict[FunctionKey, str]
) -> list[_TrialSamples | None]:
    """None for one that was not sampled. `frames` learns how each function is spelt."""
    profile, steps = summary.result.profiles.get(role), iter(summary.steps.get(role, ()))
    if not (profile and profile.total_per_packet and profile.packets):
        return []
    sample_cost = profile.total_per_packet * profile.packets / profile.samples
    owner_of, found = cache(matching.owner_of), list[_TrialSamples | None]()
    for trial in summary.result.trials:
        samples: Counter[FunctionKey] = Counter()
        for step in islice(steps, len(trial.timeline)):
            for (_, stack), count in step.items():
                if (owner := owner_of(stack)) and (key := matching.key_of(owner)):
                    samples[key] += count
                    frames.setdefault(key, owner)
        packets = trial.slice.ends[role].tun_packets
        found.append(_TrialSamples(samples, sample_cost / packets) if samples and packets else None)
    return found


def _costs(trials: Sequence[_TrialSamples], key: FunctionKey) -> Costs:
    worth = statistics.fmean(trial.sample_worth for trial in trials)
    return Costs([trial.samples[key] * trial.sample_worth for trial in trials], worth)


class _End:
    """One role's trials in the two arms."""

    def __init__(self, role: Role, summaries: Sequence[Summary], paired: bool) -> None:
        self._role, self._paired = role, paired
        self._frames: dict[FunctionKey, str] = {}
        first, second = (summary.result for summary in summaries)
        self._drifts = first.drifts and not ratios.alternated(first, second)
        before, after = (_trials(summary, role, self._frames) for summary in summaries)
        if paired:
            pairs = [
                (one, other) for one, other in zip(before, after, strict=False) if one and other
            ]
            before, after = [one for one, _ in pairs], [other for _, other in pairs]
        self._before, self._after = list(filter(None, before)), list(filter(None, after))

    def tested(self) -> list[FunctionKey]:
        """They are chosen by both arms together, so the choice says nothing of a change."""
        if min(len(self._before), len(self._after)) < ratios.FEWEST_STARTS:
            return []
        pooled: Counter[FunctionKey] = Counter()
        for trial in (*self._before, *self._after):
            pooled.update(trial.samples)
        least = max(_LEAST_SHARE * pooled.total(), _LEAST_SAMPLES)
        return [key for key, samples in pooled.items() if samples >= least]

    def _pace(self) -> float:
        before, after = ([math.log(t.cost) for t in arm] for arm in (self._before, self._after))
        if self._paired:
            return statistics.variance([b - a for a, b in zip(before, after, strict=True)])
        return statistics.variance(before) + statistics.variance(after)

    def changes(self, error_rate: float) -> Iterator[FunctionChange]:
        keys = self.tested()
        pace = self._pace() if keys else 0
        for key in keys:
            before, after = _costs(self._before, key), _costs(self._after, key)
            if self._paired:
                reach = costs.paired_reach(before, after, pace, error_rate)
            else:
                reach = costs.unpaired_reach(before, after, pace, error_rate, self._drifts)
            function, file = stacks.split_frame(self._frames[key])
            yield FunctionChange(
                name=key[0],
                file=file,
                inferred=function.startswith(stacks.INFERRED),
                role=self._role,
                before=before.mean,
                after=after.mean,
                low=after.mean - before.mean - reach,
                high=after.mean - before.mean + reach,
            )


def function_changes(
    baseline: Summary, summary: Summary, paired: bool, error_rate: float
) -> tuple[list[FunctionChange], int]:
    """Those worth listing, and how many were tested. `error_rate` is for all of them together.

    A clear change ranks by the least that it can be, so a noisy one does not come first.
    """
    if ratios.why_no_ratio(summary.result, baseline.result, "cpu") or not (
        summary.steps and baseline.steps
    ):
        return [], 0
    ends = [_End(role, (baseline, summary), paired) for role in ROLES]
    if not (tested := sum(len(end.tested()) for end in ends)):
        return [], 0
    found = [change for end in ends for change in end.changes(error_rate / tested)]
    clear = sorted((c for c in found if c.is_clear), key=lambda c: -max(c.low, -c.high))
    rest = sorted((c for c in found if not c.is_clear), key=lambda c: -abs(c.after - c.before))
    return clear + rest[:_MOST_UNCLEAR], tested
