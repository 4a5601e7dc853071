"""Every answer gives its ratios in words, and ends with a command that can be pasted."""

import shlex

import pytest
import typer

from analysis.formats import store
from analysis.formats.ratio import Ratio
from analysis.formats.result import Result
from analysis.ratio_wording import quantity_of
from bench.synthetic import STORED
from lab.cli.main import app
from lab.cli.next_steps import after_run
from scenarios import meters
from scenarios.arms import parse_arms
from scenarios.parse import parse_scenario, parse_values

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    ("meter", "metric", "estimate", "words"),
    [
        (
            meters.THROUGHPUT,
            "throughput",
            0.66,
            "is 34% slower than B (×0.66; interval 0.63 to 0.69)",
        ),
        (meters.THROUGHPUT, "cpu", 1.5, "carries 50% more traffic per CPU second than B"),
        (
            meters.THROUGHPUT,
            "call",
            4,
            "gives 75% lower voice-call latency under load than B (interval: 73.7% to 76.2%",
        ),
        (
            meters.CPU_TIME,
            "cost",
            0.8,
            "uses 25% more CPU time per packet than B (interval: 19.0% to 31.6% more)",
        ),
        (
            meters.CPU_TIME,
            "cost",
            1.25,
            "uses 20% less CPU time per packet than B (interval: 15.8% to 23.8% less)",
        ),
        (meters.INSTRUCTIONS, "throughput", 2, "needs 50% fewer instructions per byte than B"),
        (meters.INSTRUCTIONS, "cost", 0.5, "needs 100% more instructions per byte than B"),
    ],
)
def test_a_ratio_is_worded_as_the_change_in_its_own_figure(meter, metric, estimate, words):
    ratio = Ratio(estimate=estimate, low=0.95 * estimate, high=1.05 * estimate)
    verdict = "faster" if estimate > 1 else "slower"
    assert quantity_of(meter, metric).claim(ratio, verdict, 0.03, "B").startswith(words)


def test_an_undecided_ratio_is_given_no_direction():
    claim = quantity_of(meters.THROUGHPUT).claim(
        Ratio(estimate=1.1, low=0.9, high=1.3), "undecided", 0.03
    )
    assert claim == "shows no clear difference in throughput (×1.10; interval 0.90 to 1.30)"
    figures = quantity_of(meters.CPU_TIME).figures(Ratio(estimate=1, low=0.8, high=1.25))
    assert figures == "(interval: 20.0% less to 25.0% more)"


@pytest.mark.parametrize(
    ("keys", "vary"),
    [
        ({"cipher": "AES-256-GCM"}, "cipher=AES-256-GCM,CHACHA20-POLY1305"),
        ({"cipher": "BF-CBC", "openvpn_option": "sndbuf 0"}, "cipher=BF-CBC,AES-256-GCM"),
        ({"cipher": "BF-CBC", "keying": "static"}, None),
    ],
)
def test_a_run_suggests_only_a_comparison_that_can_be_measured(keys, vary):
    step = after_run(
        store.load(STORED / "result.json", Result).model_copy(
            update={"scenario": parse_scenario(keys)}
        )
    )
    assert (step and shlex.split(step.command)[-1]) == vary
    if step:
        _, _, *flags = shlex.split(step.command)
        assert COMMANDS["compare"].make_context("compare", list(flags))
        shared = parse_values(zip(flags[:-2:2], flags[1:-2:2], strict=True))
        assert parse_arms([vary], [], shared)[0].scenario.cipher == keys["cipher"]
