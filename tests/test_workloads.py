"""Which workloads a scenario gets."""

import pytest

from lab.workloads.payload import PayloadWorkload
from lab.workloads.traffic import wanted_workloads
from scenarios.parse import parse_scenario
from scenarios.scenario import KEYS


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["CallWorkload", "BulkWorkload"]),
        ({"tunnel": "wireguard-go", "traffic": "udp"}, ["CallWorkload", "BulkWorkload"]),
        ({"logins_per_second": 5}, ["CallWorkload", "LoginWorkload", "BulkWorkload"]),
    ],
)
def test_a_scenario_gets_only_its_own_workloads_and_the_payload_starts_last(keys, names):
    assert [kind.__name__ for kind in wanted_workloads(parse_scenario(keys))] == names


@pytest.mark.parametrize("traffic", KEYS["traffic"].choices)
def test_every_kind_of_traffic_has_one_workload_that_carries_it(traffic):
    scenario = parse_scenario({"mix": "call=100"} if traffic == "mix" else {"traffic": traffic})
    carrying = [kind for kind in wanted_workloads(scenario) if issubclass(kind, PayloadWorkload)]
    assert len(carrying) == (0 if scenario.in_lockstep else 1)
