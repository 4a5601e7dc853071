"""Parses the flags of `ovpnlab compare`, which measures variants or compares stored results.

An arm is a variant, and the first is the baseline. `store.claim` reserves the output folder: the
one given, or else a new one under results/. `deferred` holds any failure of the measurement. It is
raised last, after what was measured has been saved and shown.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.gates import check_verdicts
from lab.cli.options import Json, Out, check_time_limit, command_line, one_of
from lab.errors import MeasurementFailed, RegressionFound
from scenarios.errors import BrokenBuild, ImpossibleScenario, InvalidInput
from scenarios.meters import CPU_TIME, THROUGHPUT

if TYPE_CHECKING:
    from analysis.formats.comparison import Comparison
    from analysis.formats.ratio import Metric
    from scenarios.scenario import Scenario

_METRICS: "tuple[Metric, ...]" = ("throughput", "cpu", "call", "cost")


def compare(
    context: typer.Context,
    results: Annotated[
        list[Path] | None,
        typer.Argument(metavar="DIR", help="Stored results, or two profiles, to compare."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B[,C]", help="Compare these values of one key."),
    ] = None,
    arm: Annotated[
        list[str] | None,
        typer.Option(metavar="'KEY=V KEY=V'", help="The keys of one variant; repeatable."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The time limit: 60, or 150 with --bisect."),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Smaller differences count as none: 3, or 1 for cost.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What to judge by: throughput; cpu, payload per CPU second; call, latency under "
            "load; or cost, CPU time per packet.",
            autocompletion=lambda: [*_METRICS],
        ),
    ] = None,
    fail_if_slower: Annotated[
        bool,
        typer.Option("--fail-if-slower", help="Exit 4 if a variant is slower."),
    ] = False,
    bisect: Annotated[
        bool,
        typer.Option(
            "--bisect",
            help="For `git bisect run`: exit 0 if not slower, 1 if slower, 125 if undecided or "
            "unmeasurable, and 128 for bad input.",
        ),
    ] = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Compare variants with the first one, in turns, until the answer is clear.

    Example: ovpnlab compare --vary cipher=AES-256-GCM,CHACHA20-POLY1305
    """
    from analysis.formats import store
    from scenarios.arms import parse_arms
    from scenarios.parse import key_name, parse_values

    keys = given_keys(context)
    if budget is None:  # One undecided step can leave a whole bisection without an answer.
        budget = 150 if bisect else 60
    check_time_limit(budget)
    asked_metric = None if metric is None else one_of("metric", metric, _METRICS)
    if margin is not None and not 0 < margin <= 100:
        raise InvalidInput(f"margin should be a percentage above 0, up to 100, not {margin:g}.")
    if results and (vary or arm or keys or len(results) < 2):
        raise InvalidInput("Give two stored results or more, or else --vary or --arm; not both.")
    if out:
        store.check_free(out)
    if results and any(map(_profile_in, results)):
        _compare_profiles(results, out, json, fail_if_slower or bisect)
        return
    if results:
        stored = _compare_stored(results, margin, asked_metric, out, json)
        if fail_if_slower or bisect:
            check_verdicts(stored, must_decide=bisect)
        return
    shared = {"traffic": "lockstep"} if asked_metric == "cost" else {}
    base = shared | parse_values(keys.items())
    arms = parse_arms(vary or [], arm or [], base, may_choose_lockstep=asked_metric is None)
    judged_metric, margin = _metric_and_margin(arms[0].scenario, asked_metric, margin)

    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands import compare as measuring
    from lab.controller.progress import Progress
    from lab.runners.session import Session, hide_from_git

    # This is the scenario key whose values are compared.
    key = key_name(vary[0].partition("=")[0]) if vary else None
    uses_given_duration = "duration" in keys or len({each.scenario.duration for each in arms}) > 1
    settings = measuring.CompareSettings(
        budget, margin / 100, uses_given_duration, metric=judged_metric
    )
    command = command_line(
        "compare", keys, vary=vary, arm=arm, budget=budget, margin=margin, metric=judged_metric
    )
    with Session(Progress()) as session:
        session.refuse_bad_input([arms[0].scenario])
        with _skipping_the_commit(bisect):
            session.refuse_bad_input(each.scenario for each in arms[1:])
        folder = store.claim(out, "compare")
        hide_from_git(folder, (each.scenario for each in arms))
        outcome = measuring.compare(session, arms, folder, settings, key, command)
    step = next_steps.after_compare(outcome.comparison, folder)
    print_answer(outcome.comparison, outcome.report, json, folder, step)
    with _skipping_the_commit(bisect):
        outcome.deferred.raise_failure()
    if fail_if_slower or bisect:
        check_verdicts(outcome.comparison, must_decide=bisect)


@contextmanager
def _skipping_the_commit(is_bisecting: bool) -> Iterator[None]:
    """A build that does not compile, does not run or lacks the cipher is normally bad input. In a
    bisection its commit is at fault, so git should skip that and go on."""
    try:
        yield
    except (BrokenBuild, ImpossibleScenario) as error:
        if is_bisecting:
            raise MeasurementFailed(str(error)) from None
        raise


def _metric_and_margin(
    baseline: "Scenario", metric: "Metric | None", margin: float | None
) -> "tuple[Metric, float]":
    """Returns the metric and the margin in percent, with the defaults that suit the traffic."""
    metric = metric or ("cost" if baseline.in_lockstep else "throughput")
    if (metric == "cost") != baseline.in_lockstep:
        raise InvalidInput(
            f"traffic={baseline.traffic} does not measure --metric {metric}. Only traffic=lockstep "
            "measures cost, and it measures nothing else. Leave one of the two out."
        )
    return metric, margin or 100 * (CPU_TIME if metric == "cost" else THROUGHPUT).margin


def _profile_in(path: Path) -> Path | None:
    file = path if path.name == "profile.json" else path / "profile.json"
    return file if os.path.lexists(file) else None


def _compare_profiles(paths: list[Path], out: Path | None, json: bool, is_gate: bool) -> None:
    """Compares two profiles of a running server, and saves and prints the comparison."""
    from analysis.formats import store
    from analysis.formats.comparison import COMPARE
    from analysis.formats.process_profile import ProcessProfile
    from analysis.judgements.causes.before_and_after import compare_profiles
    from analysis.views.reports.profile.comparison_of_profiles import write_profile_comparison
    from lab.cli import next_steps
    from lab.cli.answer import print_answer

    if len(files := list(filter(None, map(_profile_in, paths)))) != 2 or paths[2:]:
        raise InvalidInput(
            "A profile can be compared only with one other profile. Give the folders of the "
            "earlier and the later `ovpnlab profile`."
        )
    before, after = (store.load(file, ProcessProfile) for file in files)
    names = [str(file.parent) for file in files]
    comparison = compare_profiles(names, before, after, command_line("compare", {}, *paths))
    folder = store.claim(out, "compare")
    report = write_profile_comparison(folder, comparison)
    store.finish(folder / COMPARE, comparison)
    print_answer(comparison, report, json, folder, next_steps.after_profiles_compared(comparison))
    if is_gate and (comparison.with_outcome("new") or comparison.arms[1].cost_verdict == "slower"):
        raise RegressionFound("The later profile has a new cause, or its packets cost more.")


def _compare_stored(
    paths: list[Path], margin: float | None, metric: "Metric | None", out: Path | None, json: bool
) -> "Comparison":
    """Compares stored results with the first of them, and saves and prints the comparison.

    A summary is a stored result with its CPU samples. Differences below `margin`, in percent, count
    as none.
    """
    from analysis.formats import store
    from analysis.formats.base import now
    from analysis.formats.comparison import COMPARE
    from analysis.formats.result_folder import load_summary
    from analysis.judgements.comparison.assembly import of_stored
    from analysis.views.reports.comparison.comparison_report import write_comparison
    from lab.cli import next_steps
    from lab.cli.answer import print_answer

    folders = [path.parent if path.name == store.RESULT else path for path in paths]
    summaries = [load_summary(folder) for folder in folders]
    metric, margin = _metric_and_margin(summaries[0].result.scenario, metric, margin)
    folder = store.claim(out, "compare")
    comparison = of_stored(
        now(),
        [str(path) for path in folders],
        summaries,
        [os.path.relpath(path, folder) for path in folders],
        margin / 100,
        metric,
        command_line("compare", {}, *paths, margin=margin, metric=metric),
    )
    report = write_comparison(folder, comparison, summaries)
    store.finish(folder / COMPARE, comparison)
    print_answer(comparison, report, json, folder, next_steps.after_compare(comparison, folder))
    return comparison
