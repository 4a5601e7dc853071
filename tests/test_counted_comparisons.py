"""Comparisons of instruction counts, which are planted in a recorded lock-step result."""

import pytest

from analysis.formats.base import now
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.judgements.comparison.assembly import of_stored
from analysis.statistics.intervals import estimate
from bench.rig import DATA
from scenarios.parse import parse_measured_scenario

NS_PER_INSTRUCTION = 4


def counted(per_byte, **keys):
    result = Result.model_validate_json((DATA / "lockstep/result.json").read_text())
    scenario = parse_measured_scenario({"runner": "qemu", "clock": "instructions", **keys})
    counts, trials = [per_byte * factor for factor in (1, 1.0004, 0.9997, 1.0002)], []
    for count in counts:
        trials.append(result.trials[0].model_copy(deep=True))
        own = trials[-1].slice
        own.instructions_per_byte = count
        if scenario.in_lockstep:
            ns = count * NS_PER_INSTRUCTION * scenario.packet_bytes
            own.turns.client_ns = own.turns.server_ns = ns / 2
            own.turns.typical_ns = own.turns.elapsed_ns = ns
        else:
            own.turns = None
    figures = {"cost_ns_per_packet": None, "instructions_per_byte": estimate(counts)}
    return Summary(
        result.model_copy(update={"scenario": scenario, "trials": trials, **figures}), {}
    )


def compared(baseline, variant):
    metric = "cost" if baseline.result.scenario.in_lockstep else "throughput"
    return of_stored(now(), ["A", "B"], [baseline, variant], ["A", "B"], 0.01, metric, "")


@pytest.mark.parametrize(("tun_mtu", "per_byte"), [(9000, 15), (1400, 51)])
def test_counts_are_compared_per_byte_whatever_the_packets_size(tun_mtu, per_byte):
    comparison = compared(counted(48), counted(per_byte, tun_mtu=tun_mtu, link_mtu=9100))
    arm = comparison.arms[1]
    for ratio in (arm.cost_ratio, arm.typical_cost_ratio, arm.end_costs["server"].ratio):
        assert ratio.estimate == pytest.approx(48 / per_byte, rel=0.001)
    assert "waiting" not in [each.code for each in comparison.cautions]


@pytest.mark.parametrize("order", [1, -1])
def test_counts_under_lockstep_and_under_iperf3_have_no_ratio(order):
    comparison = compared(*[counted(48), counted(14, dco="on")][::order])
    assert comparison.arms[1].ratio is comparison.arms[1].cost_ratio is None
    assert "different-traffic" in [each.code for each in comparison.cautions]
