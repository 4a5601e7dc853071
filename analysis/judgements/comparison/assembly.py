"""Builds a comparison from its variants' results, and explains their differences.

Saturated traffic gives three metrics: throughput, payload per CPU second (`cpu`), and a call's
latency. Lock-step traffic gives a fourth, CPU time per packet (`cost`).

`margin` is the share within which two figures count as the same. A `Summary` is a result
with its sampled stacks. `Underway` is the record of what the command set out to measure.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from analysis.formats.cautions import Caution, caution
from analysis.formats.comparison import ComparedArm, Comparison, EndCost
from analysis.formats.ratio import Metric, Ratio
from analysis.formats.result import Result, Trial
from analysis.formats.result_folder import Summary
from analysis.formats.turns import Turns
from analysis.formats.underway import Underway
from analysis.judgements.comparison.builds import about_builds
from analysis.judgements.comparison.efficiency import efficiencies
from analysis.judgements.comparison.function_changes import function_changes
from analysis.judgements.comparison.system_calls import syscall_changes
from analysis.statistics import ratios
from analysis.wording import category_names, listed, number, value_text
from scenarios.meters import CPU_TIME
from scenarios.scenario import ROLES, Role

# A category is named only if its cost changed by more than this share of a packet's whole cost.
_MIN_COST_CHANGE_SHARE = 0.03
# Waiting is named if it adds this share to the time that a packet takes in lock-step.
_MIN_WAITING_SHARE = 0.05
_ERROR_RATE = 0.05
# This is under 5%, since counts of samples are not quite normally distributed.
_FUNCTIONS_ERROR_RATE = 0.03

_Figures = Callable[[Sequence[Trial]], list[float] | None]


def _cost_at(result: Result, role: Role) -> float:
    return (result.profiles[role].total_per_packet if role in result.profiles else None) or 0


def explain(result: Result, baseline: Result, metric: Metric = "throughput") -> str | None:
    """Describes how the cost per packet changed, at the end that limits the slower result.

    If the link limits both, only the CPU time can have changed, and the server's matters most.
    In lock-step no end is the limit, so it is the end whose cost changed most.

    It names up to three categories of CPU time, such as `crypto`, whose change exceeds the sampling
    error. It returns None unless both results have comparable costs.
    """
    if not (result.trials and baseline.trials) or ratios.why_no_ratio(result, baseline, "cpu"):
        return None
    by_link = result.bottleneck == baseline.bottleneck == "link"
    if by_link and metric == "throughput":
        return "The link limits both."
    slower = min(result, baseline, key=lambda each: sum(each.speeds) / len(each.speeds))
    role: Role = "server" if by_link or slower.bottleneck == "server-cpu" else "client"
    if result.scenario.in_lockstep:
        role = max(ROLES, key=lambda end: abs(_cost_at(result, end) - _cost_at(baseline, end)))
    after, before = result.profiles.get(role), baseline.profiles.get(role)
    if not (after and after.per_packet and after.per_packet_error):
        return None
    if not (before and before.per_packet and before.per_packet_error):
        return None
    if (after.per_packet_unit, *after.per_packet) != (before.per_packet_unit, *before.per_packet):
        return None
    totals = sum(before.per_packet.values()), sum(after.per_packet.values())
    unit = after.per_packet_unit
    text = f"At the {role}, a packet's cost went from {number(totals[0])} to {number(totals[1])} "
    text += unit
    changes = {
        name: change
        for name, cost in after.per_packet.items()
        if abs(change := cost - before.per_packet[name])
        > max(
            after.per_packet_error[name] + before.per_packet_error[name],
            _MIN_COST_CHANGE_SHARE * totals[0],
        )
    }
    largest = sorted(changes, key=lambda name: -abs(changes[name]))[:3]
    if largest:
        names = category_names([result.scenario, baseline.scenario])
        moves = {n: "rose" if changes[n] > 0 else "fell" for n in largest}
        parts = [f"{names.get(n, n)} {moves[n]} by {abs(changes[n]):,.0f} {unit}" for n in largest]
        text += f": {listed(parts)}"
    sizes = baseline.bytes_per_packet(role), result.bytes_per_packet(role)
    if sizes[0] and sizes[1] and abs(sizes[1] / sizes[0] - 1) > 0.1:
        text += f". Its payload went from {number(sizes[0])} to {number(sizes[1])} bytes"
    return f"{text}."


def _turn_speeds(trials: Sequence[Trial], time_of: Callable[[Turns], float]) -> list[float] | None:
    """Returns the inverse of a time in each trial's lock-step turns, or None if any took none."""
    speeds = [1 / time_of(trial.slice.turns) for trial in trials if trial.slice.turns]
    return speeds if len(speeds) == len(trials) else None


def _inverse_costs(
    trials: Sequence[Trial], time_of: Callable[[Turns], float]
) -> list[float] | None:
    """Works like `_turn_speeds`, for a time that is a cost per packet. Instructions are counted
    per byte instead, which matters if the variants' packets differ in size."""
    if not (speeds := _turn_speeds(trials, time_of)):
        return None
    for place, own in enumerate(trial.slice for trial in trials):
        if own.turns and own.instructions_per_byte:
            speeds[place] *= own.turns.ns_per_packet / own.instructions_per_byte
    return speeds


def _figures(trials: Sequence[Trial], metric: Metric) -> list[float] | None:
    """Returns each trial's figure for the metric, in a form in which more is better.

    Returns None if any trial lacks one.
    """
    if metric == "cost":
        return _inverse_costs(trials, lambda turns: turns.ns_per_packet)
    if any(trial.slice.meter is CPU_TIME for trial in trials):
        return None
    if metric == "throughput":
        return [trial.slice.speed for trial in trials]
    if metric == "cpu":
        return efficiencies(trials)
    times = [ms for trial in trials if trial.call and (ms := trial.call.loaded.p99_ms)]
    return [1 / ms for ms in times] if len(times) == len(trials) else None


def pairs_of(
    baseline: Sequence[Trial], trials: Sequence[Trial], metric: Metric
) -> list[list[float]]:
    """Returns the baseline's and the variant's figure for each start.

    The list is empty if any of the figures is unknown.
    """
    starts = list(zip(baseline, trials, strict=False))
    pairs = [found for start in starts if (found := _figures(start, metric))]
    return pairs if len(pairs) == len(starts) else []


@dataclass(frozen=True)
class _Judge:
    """Compares each variant with the baseline."""

    baseline: Summary
    # The error rates are divided among this many variants, which is all but the baseline.
    later_arms: int
    margin: float
    paired: bool  # This is True if the variants took turns in the same starts.
    error_rate: float

    def _ratio(
        self, result: Result, metric: Metric, figures_of: _Figures | None = None
    ) -> Ratio | None:
        """Returns a variant's ratio to the baseline in one metric, or None if a caution or a
        missing figure forbids it. `figures_of` gives other figures than the metric's own.

        Variants that took turns are compared start by start. Otherwise the means of their trials
        are compared.
        """
        baseline, error_rate = self.baseline.result, self.error_rate / self.later_arms
        if ratios.why_no_ratio(result, baseline, metric):
            return None
        trials, count = [*result.trials, *baseline.trials], len(result.trials)
        if not (both := figures_of(trials) if figures_of else _figures(trials, metric)):
            return None
        own, others = both[:count], both[count:]
        if self.paired:
            pairs = list(zip(others, own, strict=False))
            return ratios.paired(pairs, error_rate) if pairs else None
        mean = ratios.between(result, baseline, (own, others), metric)
        return mean.ratio(error_rate) if mean else None

    def _turn_ratio(self, result: Result, time_of: Callable[[Turns], float]) -> Ratio | None:
        return self._ratio(result, "cost", partial(_inverse_costs, time_of=time_of))

    def _add_costs(self, arm: ComparedArm, result: Result) -> None:
        """Adds the ratios of CPU time per packet, if the variants took lock-step turns."""
        arm.cost_ratio = self._ratio(result, "cost")
        arm.cost_verdict = ratios.verdict_of(arm.cost_ratio, self.margin)
        arm.typical_cost_ratio = self._turn_ratio(result, lambda turns: turns.typical_ns)
        for role in ROLES:
            if ratio := self._turn_ratio(result, partial(Turns.ns_at, role=role)):
                verdict = ratios.verdict_of(ratio, self.margin)
                arm.end_costs[role] = EndCost(ratio=ratio, verdict=verdict)

    def about_waiting(self, value: str, result: Result) -> Iterator[Caution]:
        """Yields a caution if a variant's packets took longer than its CPU time explains."""
        running = partial(_turn_speeds, time_of=lambda own: own.elapsed_ns / own.ns_per_packet)
        ratio = self._ratio(result, "cost", running)
        if ratio and ratio.high and ratio.high < 1 - _MIN_WAITING_SHARE:
            yield caution("waiting", variant=value, share=1 / ratio.estimate - 1)

    def arm(self, value: str, summary: Summary, folder: str) -> ComparedArm:
        """Returns a variant's stored entry, with its ratios, its verdicts and the functions whose
        cost changed. The baseline's ratios are all 1.
        """
        result = summary.result
        arm = ComparedArm(
            value=value,
            ratio=ratios.ONE,
            verdict="baseline",
            cpu_ratio=ratios.ONE,
            cpu_verdict="baseline",
            call_p99_ratio=ratios.ONE,
            call_verdict="baseline",
            cost_ratio=ratios.ONE,
            cost_verdict="baseline",
            explanation=None,
            scenario=result.scenario,
            throughput_mbps=result.throughput_mbps,
            packets_per_second=result.packets_per_second,
            cost_ns_per_packet=result.cost_ns_per_packet,
            instructions_per_byte=result.instructions_per_byte,
            result=folder,
        )
        if summary is self.baseline:
            return arm
        arm.ratio, arm.cpu_ratio = self._ratio(result, "throughput"), self._ratio(result, "cpu")
        arm.verdict = ratios.verdict_of(arm.ratio, self.margin)
        arm.cpu_verdict = ratios.verdict_of(arm.cpu_ratio, self.margin)
        arm.call_p99_ratio = self._ratio(result, "call")
        arm.call_verdict = ratios.verdict_of(arm.call_p99_ratio, self.margin)
        self._add_costs(arm, result)
        arm.explanation = explain(result, self.baseline.result)
        arm.syscalls = syscall_changes(self.baseline.result, result)
        arm.functions, arm.functions_tested = function_changes(
            self.baseline, summary, self.paired, _FUNCTIONS_ERROR_RATE / self.later_arms
        )
        return arm


def _end_field_reader(fact: str) -> Callable[[Result], list[str]]:
    return lambda result: list(filter(None, (getattr(e, fact) for e in result.known_ends.values())))


# If one of these facts differs between the variants, the comparison gets a caution.
_SHOULD_MATCH: dict[str, Callable[[Result], list[str]]] = {
    "machines": lambda r: [
        f"{e.machine.hostname} ({e.machine.cpu_model}, {identity})"
        for e, identity in zip(r.known_ends.values(), r.machine_ids, strict=True)
    ],
    "kernels": lambda r: [end.machine.kernel for end in r.known_ends.values()],
    "OpenVPN versions": _end_field_reader("openvpn_version"),
    "crypto library versions": _end_field_reader("crypto_library"),
    "iperf3 versions": _end_field_reader("iperf3_version"),
    "packet formats": lambda r: (
        [r.observed.packet_format] if r.observed and r.observed.packet_format else []
    ),
    "clocks": lambda r: [r.scenario.clock],
    "data paths": lambda r: (
        [r.observed.data_path] if r.observed and r.scenario.tunnel_uses("dco") else []
    ),
}


def mismatches(results: Sequence[Result]) -> Iterator[Caution]:
    """Yields a caution for each difference in machines, software or cores between the results."""
    measured = [result for result in results if len(result.known_ends) == 2]
    for name, fact in _SHOULD_MATCH.items():
        seen = dict.fromkeys(value_text(list(dict.fromkeys(fact(r)))) for r in measured if fact(r))
        if len(seen) > 1:
            yield caution("mismatch", what=name, seen=list(seen)[:4])
    allowed = {tuple(len(r.known_ends[role].tunnel_cores) for role in ROLES) for r in measured}
    if len(allowed) > 1:
        yield caution("core-counts", counts=[list(pair) for pair in sorted(allowed)])
    reasons = (ratios.why_incomparable(each.scenario, measured[0].scenario) for each in measured)
    yield from dict.fromkeys(filter(None, reasons))


def of_interleaved(
    underway: Underway,
    summaries: Sequence[Summary],
    early_error_rate: float | None,
    seconds: float | None,
) -> Comparison:
    """Builds the comparison of variants that took turns.

    If the comparison stopped early because its answer was clear, `early_error_rate` is the error
    rate of that check.

    Otherwise the error rate is that of the final check, `FINAL_ERROR_RATE`.
    """
    results, error_rate = [s.result for s in summaries], early_error_rate or ratios.FINAL_ERROR_RATE
    planned, folders = underway.arms, underway.folders(Path())
    judged_count = sum(arm.baseline != place for place, arm in enumerate(planned))
    worst = next((result for result in results if result.status != "ok"), results[0])
    values = [f"{arm.value} ({arm.group})" if arm.group else arm.value for arm in planned]
    arms, cautions = [], [*underway.cautions, *mismatches(results)]
    for own, value, summary, folder in zip(planned, values, summaries, folders, strict=True):
        judge = _Judge(summaries[own.baseline], judged_count, underway.margin, True, error_rate)
        arms.append(judge.arm(own.value, summary, str(folder)))
        arms[-1].baseline, arms[-1].group = own.baseline, own.group
        cautions += judge.about_waiting(value, summary.result)
    # Any later group of variants has the same builds as the first.
    first = [place for place, arm in enumerate(planned) if not arm.baseline]
    cautions += about_builds([planned[n].value for n in first], [results[n] for n in first])
    cautions += [*_about_missing_cpu_ratio(arms), *_variant_cautions(values, results)]
    return Comparison(
        started_at=underway.started_at,
        status=worst.status,
        error=worst.error,
        command=underway.command,
        key=underway.key,
        margin=underway.margin,
        metric=underway.metric,
        interleaved=True,
        starts=min(len(result.trials) for result in results),
        seconds=seconds,
        incomplete=worst.incomplete,
        lock_wait_seconds=results[0].lock_wait_seconds,
        arms=arms,
        cautions=list(dict.fromkeys(cautions)),
        state_note=_state_note(results),
    )


def _state_note(results: Sequence[Result]) -> str | None:
    """Returns the note on whether the tunnels were busy or fresh, if all variants were in the same
    state.
    """
    if len({result.scenario.state for result in results}) > 1:
        return None
    return next((result.state_note for result in results if result.state_note), None)


def _about_missing_cpu_ratio(arms: Sequence[ComparedArm]) -> Iterator[Caution]:
    """Yields a caution if a tunnel has a ratio of throughput but none of CPU time, which happens
    when its work in the kernel was not sampled.
    """
    # `counted_whole` is false only for the bare link, which has no tunnel to spend CPU time.
    tunnelled = [arm for arm in arms if arm.scenario.tunnel_row.counted_whole]
    if arms[0] in tunnelled and any(arm.ratio and not arm.cpu_ratio for arm in tunnelled):
        yield caution("unsampled-kernel-work")


def _variant_cautions(values: Sequence[str], results: Sequence[Result]) -> Iterator[Caution]:
    """Yields the variants' own cautions, each with its variant's name unless all have it."""
    for value, result in zip(values, results, strict=True):
        for each in result.cautions:
            is_shared = all(each in other.cautions for other in results)
            yield each if is_shared else each.about(value)


def of_stored(
    started_at: datetime,
    names: Sequence[str],
    summaries: Sequence[Summary],
    folders: Sequence[str],
    margin: float,
    metric: Metric,
    command: str,
) -> Comparison:
    """Builds a comparison of results that were measured separately. The first is the baseline."""
    results = [summary.result for summary in summaries]
    judge = _Judge(summaries[0], len(summaries) - 1, margin, False, _ERROR_RATE)
    means = [ratios.between(result, results[0]) for result in results[1:]]
    cautions = [*mismatches(results), *about_builds(names, results)]
    cautions += [each for each in _variant_cautions(names, results) if each.invalidates]
    if any(result.timed_an_emulated_cpu for result in results):
        cautions.append(caution("emulated"))
    cautions += [
        caution("failed-variant", variant=name)
        for name, result in zip(names, results, strict=True)
        if result.status != "ok"
    ]
    # Each result's trials give one part of the variance. A third part allows for drift in the
    # machine's speed, and is added if the results did not overlap in time.
    if any(mean and len(mean.parts) > 2 for mean in means):
        cautions.append(caution("not-interleaved", drift=ratios.DRIFT))
    return Comparison(
        started_at=started_at,
        status="ok",
        error=None,
        command=command,
        key=None,
        margin=margin,
        metric=metric,
        interleaved=False,
        starts=min(len(result.trials) for result in results),
        seconds=None,
        arms=[judge.arm(*each) for each in zip(names, summaries, folders, strict=True)],
        cautions=list(dict.fromkeys(cautions)),
    )
