"""Finds the functions that cost more or less per packet in a variant than in the baseline.

A sample counts for its owner: the innermost frame that has a name and is not in a system library
such as libc. A `FunctionKey` identifies a function in any build, by its name in the source and
whether it is in the kernel. A `Summary` is a result with its sampled stacks, which `steps` holds
for each step of all trials' timelines. `paired` says that the variants took turns in the same
starts.
"""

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

# A function is tested only if it has this share of the samples of both variants together.
_MIN_SAMPLE_SHARE = 0.002
_MIN_SAMPLES = 10
_MAX_UNCLEAR_LISTED = 10


@dataclass(frozen=True)
class _TrialSamples:
    samples: Counter[FunctionKey]
    cost_per_sample: float  # One sample adds this much to the cost per packet.

    @property
    def cost(self) -> float:
        return self.samples.total() * self.cost_per_sample


def _trials(
    summary: Summary, role: Role, frames: dict[FunctionKey, str]
) -> list[_TrialSamples | None]:
    """Returns each trial's samples by function, or None for a trial that was not sampled.

    It also records in `frames` the full frame text of each function.
    """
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
    mean_cost_per_sample = statistics.fmean(trial.cost_per_sample for trial in trials)
    return Costs(
        [trial.samples[key] * trial.cost_per_sample for trial in trials], mean_cost_per_sample
    )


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
        self._before, self._after = list(filter(None, before)), list(filter(None, after))

    def tested(self) -> list[FunctionKey]:
        """Returns the functions that have enough samples to be tested.

        They are chosen from the samples of both variants together, so the choice does not favour
        those that changed.
        """
        if min(len(self._before), len(self._after)) < ratios.FEWEST_STARTS:
            return []
        pooled: Counter[FunctionKey] = Counter()
        for trial in (*self._before, *self._after):
            pooled.update(trial.samples)
        least = max(_MIN_SAMPLE_SHARE * pooled.total(), _MIN_SAMPLES)
        return [key for key, samples in pooled.items() if samples >= least]

    def _total_cost_variance(self) -> float:
        """Returns the variance, for one start, of the log ratio of the whole costs per packet."""
        before, after = ([math.log(t.cost) for t in arm] for arm in (self._before, self._after))
        if self._paired:
            return statistics.variance([b - a for a, b in zip(before, after, strict=True)])
        return statistics.variance(before) + statistics.variance(after)

    def changes(self, error_rate: float) -> Iterator[FunctionChange]:
        """Yields each tested function's cost before and after, with the difference's interval."""
        keys = self.tested()
        total_variance = self._total_cost_variance() if keys else 0
        for key in keys:
            before, after = _costs(self._before, key), _costs(self._after, key)
            if self._paired:
                half_width = costs.paired_half_width(before, after, total_variance, error_rate)
            else:
                half_width = costs.unpaired_half_width(
                    before, after, total_variance, error_rate, self._drifts
                )
            function, file = stacks.split_frame(self._frames[key])
            yield FunctionChange(
                name=key[0],
                file=file,
                inferred=function.startswith(stacks.INFERRED),
                role=self._role,
                before=before.mean,
                after=after.mean,
                low=after.mean - before.mean - half_width,
                high=after.mean - before.mean + half_width,
            )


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
    if not (tested := sum(len(end.tested()) for end in ends)):
        return [], 0
    found = [change for end in ends for change in end.changes(error_rate / tested)]
    clear = sorted((c for c in found if c.is_clear), key=lambda c: -max(c.low, -c.high))
    rest = sorted((c for c in found if not c.is_clear), key=lambda c: -abs(c.after - c.before))
    return clear + rest[:_MAX_UNCLEAR_LISTED], tested
