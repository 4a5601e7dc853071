"""How windows and turns are sized."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.measuring import timing
from lab.measuring.scheduler import Start, how_many_stay_fresh
from lab.measuring.trial import Order
from lab.programs.iperf3 import RECEIVE_TIMEOUT_SECONDS
from scenarios.parse import parse_scenario


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({}, 0.5),
        ({"link_mbps": 50}, 0.5),
        ({"link_mbps": 1}, 3.9),  # ten queues of 32 frames
        ({"link_mbps": 1, "direction": "both"}, 7.8),
        ({"link_delay_ms": 50}, 2),  # twenty round trips
        ({"link_loss_percent": 1}, 1),
    ],
)
def test_a_window_is_as_long_as_the_link_needs(keys, seconds):
    assert timing.for_trial(parse_scenario({"duration": 0.5, **keys})).slice_seconds == seconds


ARM = st.fixed_dictionaries(
    {"duration": st.sampled_from([0.1, 0.2, 1, 130, 3600])},
    optional={"link_mbps": st.floats(1, 1000), "link_delay_ms": st.floats(0, 300)},
)


@given(st.lists(ARM, min_size=2, max_size=16), st.floats(1, 86400))
def test_no_arm_is_paused_for_so_long_that_its_iperf3_gives_up(arms, budget):
    timings = timing.for_turns([parse_scenario(keys) for keys in arms], budget)
    paused = sum(each.traffic_seconds for each in timings if each.slices > 1)
    assert paused < RECEIVE_TIMEOUT_SECONDS
    assert len({each.slices for each in timings}) == 1


@pytest.mark.parametrize(
    ("keys", "together"),
    [
        ({}, 3),  # a fourth might run into the look at 14 to 16 s, and a fifth would
        ({"duration": 6}, 1),
        ({"duration": 60}, 1),
        ({"duration": 0.5}, 5),
        ({"state": "busy"}, 5),
        ({"keying": "static", "cipher": "none"}, 5),
        ({"tunnel": "wireguard-go", "state": "busy"}, 5),
    ],
)
def test_tunnels_start_together_only_if_each_is_still_fresh_in_its_turn(tmp_path, keys, together):
    scenario = parse_scenario({"state": "fresh", **keys})
    start = Start("A trial", [Order(scenario, timing.for_trial(scenario), tmp_path)])
    assert how_many_stay_fresh([start] * 5) == together
