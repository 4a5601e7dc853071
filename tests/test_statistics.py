"""Verdicts and change points, in seeded simulations on noise recorded from real tunnels."""

import math
import random
import statistics
from datetime import timedelta

import pytest

from analysis.formats.ratio import Ratio
from analysis.judgements.history import trends
from analysis.judgements.history.archive import Archive
from analysis.judgements.history.series import Night, Series
from analysis.statistics import ratios
from analysis.statistics.intervals import estimate
from analysis.views.reports.history.history_report import answer
from bench.rig import DATA
from bench.synthetic import FIRST_NIGHT
from scenarios.parse import parse_scenario
from tests.rig import load

NOISE = load(DATA / "recorded" / "noise.json")
STARTS, TRIALS = NOISE["same_against_same_mbps"], NOISE["trials_mbps_and_control_ns"]


def verdicts(draw, arms, starts, gain=1.0):
    """Each start is a recorded one, with its two tunnels dealt to the arms at random."""
    later, early = [[] for _ in range(arms - 1)], None
    while len(later[0]) < starts and not early:
        pairs = [draw.sample(draw.choice(STARTS), 2) for _ in range(arms)]
        own = (
            pairs[0]
            if arms == 2
            else [first / math.sqrt(first * second) for first, second in pairs]
        )
        for own_pairs, speed in zip(later, own[1:], strict=True):
            own_pairs.append([own[0], speed * gain])
        early = ratios.early_stop_error_rate(later)
    error_rate = (early or ratios.FINAL_ERROR_RATE) / len(later)
    return [ratios.verdict_of(ratios.paired(own_pairs, error_rate)) for own_pairs in later]


@pytest.mark.parametrize(("arms", "starts"), [(2, 3), (2, 18), (2, 40), (5, 12)])
def test_a_set_up_differs_from_itself_in_five_percent_at_most(arms, starts):
    draw = random.Random(1)
    wrong = [bool({"faster", "slower"} & set(verdicts(draw, arms, starts))) for _ in range(1500)]
    assert statistics.fmean(wrong) <= 0.05


def test_a_real_difference_is_found():
    draw = random.Random(2)
    assert sum(verdicts(draw, 2, 18, gain=0.85) == ["slower"] for _ in range(200)) >= 195


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.98, 1.02, "same"),
        (1.001, 1.01, "same"),
        (0.9, 1.1, "undecided"),
        (1.02, 1.2, "faster"),
        (None, None, "undecided"),
    ],
)
def test_same_means_within_the_margin(low, high, verdict):
    assert ratios.verdict_of(Ratio(estimate=low or 1, low=low, high=high)) == verdict


@pytest.mark.parametrize("count", [3, 4, 5, 6, 12])
def test_an_interval_covers_the_median(count):
    draw, speeds = random.Random(3), [mbps for mbps, _ in TRIALS]
    found = [estimate(draw.choices(speeds, k=count)) for _ in range(1000)]
    assert sum(each.low <= statistics.median(speeds) <= each.high for each in found) >= 940


def test_two_trials_give_no_interval():
    assert estimate([1.0, 2.0]).low is None


FACTS = {"kernel": "6.12", "cores": "tunnel 0 and iperf3 0"}


def series_of(draw, number, factors, machine_speeds=None, kernels=None):
    """A night is twelve consecutive recorded trials, as many as the ciphers study has."""
    series = Series("m", ("m",), parse_scenario({"tun_mtu": 600 + number}))
    for night, factor in enumerate(factors):
        pace, trials = (
            machine_speeds[night] if machine_speeds else 1,
            TRIALS[(at := draw.randrange(len(TRIALS) - 12)) : at + 12],
        )
        speeds = [math.log(mbps * factor * pace) for mbps, _ in trials]
        controls = [-math.log(ns / pace) for _, ns in trials]
        rest = statistics.variance(s - c for s, c in zip(speeds, controls, strict=True))
        series.nights.append(
            Night(
                FIRST_NIGHT + timedelta(days=night),
                statistics.fmean(speeds),
                min(rest, statistics.variance(speeds)) / 12,
                12,
                statistics.fmean(controls),
                FACTS | ({"kernel": kernels[night]} if kernels else {}),
                {},
            )
        )
    return series


def changes(all_series, folder):
    return trends.judge(Archive(all_series, 0, [], [], []), folder)[0].changes


@pytest.mark.parametrize("seed", range(3))
def test_sixty_quiet_nights_of_fifty_scenarios_raise_one_alarm_at_most(seed, tmp_path):
    draw = random.Random(seed)
    pace = [draw.lognormvariate(0, 0.05) for _ in range(60)]
    quiet = [series_of(draw, number, [1] * 60, pace) for number in range(50)]
    alarms = set()
    for nights in range(5, 61):  # it is asked every morning
        so_far = [Series(s.machine, s.machine_ids, s.scenario, s.nights[:nights]) for s in quiet]
        alarms |= {change.series for change in changes(so_far, tmp_path) if change.standing}
    assert len(alarms) <= 1


def test_a_drop_of_a_fifth_is_found_within_three_nights(tmp_path):
    draw = random.Random(4)
    quiet = [series_of(draw, number, [1] * 33) for number in range(1, 50)]
    for _ in range(20):
        (change,) = changes([series_of(draw, 0, [1] * 30 + [0.8] * 3), *quiet], tmp_path)
        assert change.standing and change.scenario.tun_mtu == 600
        assert abs(change.started_at - FIRST_NIGHT - timedelta(days=30)) <= timedelta(days=1)


@pytest.mark.parametrize("nights", [6, 12, 40])
def test_a_loss_is_found_or_within_what_the_history_says_that_it_may_miss(tmp_path, nights):
    draw, understated, missed = random.Random(nights), 0, 0
    for loss in (0.03, 0.06, 0.1, 0.15, 0.2, 0.3) * 20:
        series = series_of(draw, 0, [1] * (nights - 2) + [1 - loss] * 2)
        history, _ = trends.judge(Archive([series], 0, [], [], []), tmp_path)
        if not history.regressions:
            assert history.unconfirmed or f"up to {history.may_miss:.0%}" in answer(history)
            missed += 1
            understated += loss > history.may_miss
    assert missed >= 20 and understated <= 3


def test_a_series_that_has_ended_does_not_count_for_what_may_be_missed(tmp_path):
    draw = random.Random(8)
    current, ended = series_of(draw, 0, [1] * 40), series_of(draw, 1, [1] * 5)
    _, (own, other) = found = trends.judge(Archive([current, ended], 0, [], [], []), tmp_path)
    assert own.may_miss <= found[0].may_miss < other.may_miss


def test_five_percent_more_instructions_are_found_in_one_night(tmp_path):
    draw, counted = random.Random(5), NOISE["instructions_per_byte"]
    series = Series("m", ("m",), parse_scenario({"runner": "qemu", "clock": "instructions"}))
    for night, factor in enumerate([1] * 10 + [1.05]):
        logs = [-math.log(cost * factor) for cost in draw.choices(counted, k=3)]
        figures = statistics.fmean(logs), statistics.variance(logs) / 3, 3, None, FACTS, {}
        series.nights.append(Night(FIRST_NIGHT + timedelta(days=night), *figures))
    (change,) = changes([series], tmp_path)
    assert change.standing and change.ratio.estimate == pytest.approx(1 / 1.05, abs=0.01)


def test_the_control_cancels_a_slower_machine_but_not_a_slower_kernel(tmp_path):
    draw, pace = random.Random(6), [1] * 20 + [0.7] * 10
    assert changes([series_of(draw, 0, [1] * 30, pace)], tmp_path) == []
    (change,) = changes(
        [series_of(draw, 0, [1] * 30, pace, ["6.12"] * 20 + ["6.13"] * 10)], tmp_path
    )
    assert change.changed == ["kernel 6.12 to 6.13"]


def test_one_bad_night_is_no_regression_and_a_mended_one_does_not_stand(tmp_path):
    draw = random.Random(7)
    assert changes([series_of(draw, 0, [1] * 20 + [0.4] + [1] * 5)], tmp_path) == []
    found = changes([series_of(draw, 0, [1] * 20 + [0.6] * 5 + [1] * 5)], tmp_path)
    assert [change.standing for change in found] == [False, False]
