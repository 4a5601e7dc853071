"""Gateways with NAT and rules, and the users whose traffic crosses them."""

import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats.result import Result
from analysis.judgements.capacity.costs import ByteCosts
from analysis.judgements.users import UserCounts, record_of
from bench.diagnosis import machines
from bench.hand_made_gateway import Gateway
from lab.workloads.users import parse_window
from scenarios.configs.lines import split_directives
from scenarios.configs.routing import destination_of
from scenarios.configs.side import Side
from scenarios.configs.versions import running_version
from scenarios.errors import InvalidInput
from scenarios.user_kinds import KINDS, deal_out, parse_mix
from tests.rig import BRIEFLY, FOR_SHARES, document, load, ovpnlab, undisturbed

UNTRACED = *BRIEFLY, "--trace", "off"


@pytest.mark.parametrize("text", ["call=20,browse=80", " Browse = 80% ; CALL:20\r\n"])
def test_a_mix_is_read_as_people_type_it(text):
    assert parse_mix(text) == {"call": 20, "browse": 80}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("call=20", "add up to 20"),
        ("cal=100", "call"),
        ("call=50,call=50", "twice"),
        ("idle=100", "nothing to measure"),
        ("call", "should be like"),
    ],
)
def test_a_wrong_mix_is_refused_with_its_cause(text, said):
    with pytest.raises(InvalidInput, match=said):
        parse_mix(text)


@given(st.integers(10, 80), st.integers(10, 400))
def test_users_are_dealt_out_in_the_shares_of_the_mix(calls, count):
    shares = {"call": calls, "browse": 90 - calls, "idle": 10}
    dealt = Counter(deal_out(",".join(f"{k}={v}" for k, v in shares.items()), count))
    assert dealt.total() == count
    assert all(abs(dealt[kind] - share * count / 100) <= 1 for kind, share in shares.items())


@pytest.mark.parametrize(
    ("kind", "sent", "times_ms", "mbps", "unmet"),
    [
        ("call", 1000, {20: 995}, 0.13, None),
        ("call", 1000, {20: 980}, 0.13, "loss"),
        ("call", 1000, {20: 950, 200: 50}, 0.13, "latency"),
        ("video", 2720, {400: 2700}, 2.38, None),
        ("video", 2720, {5: 2400}, 2.1, "rate"),
        ("browse", 20, {900: 20}, 0.5, None),
        ("browse", 20, {30: 15, 1500: 5}, 0.5, "response time"),
        ("browse", 20, {30: 19}, 0.5, "response time"),
        ("download", 0, {}, 4.6, None),
        ("download", 0, {}, 4.4, "rate"),
        ("idle", 0, {}, 0, None),
    ],
)
def test_each_kind_is_served_by_its_own_need(kind, sent, times_ms, mbps, unmet):
    counts = UserCounts(sent, Counter(times_ms))
    assert record_of("c", KINDS[kind], counts, mbps, 10).unmet == unmet


def test_a_windows_counts_are_read_only_once_they_are_whole():
    text = "ready\nwindow 1 7 0 349:5 465:1\nwindow 2 9 0 349"
    assert parse_window(text, 1) == UserCounts(7, Counter({1.0: 5, 9.98: 1}))
    assert parse_window(text, 2) is None


def test_the_cost_of_a_byte_and_a_saving_follow_from_two_sizes():
    costs = ByteCosts(1100, (5000, 5500), {"change": (4000, 4300)})
    assert (costs.ns_per_byte, costs.saved_ns("change", 600)) == (0.5, 1100)


@pytest.mark.parametrize(
    ("role", "line", "destination"),
    [
        ("server", 'push "redirect-gateway def1"', "nat"),
        ("server", 'push "route 10.1.0.0 255.255.0.0"', "nat"),
        ("server", "route 10.1.0.0 255.255.0.0", "server"),
        ("client", "redirect-gateway def1", "nat"),
        ("client", "nobind", "server"),
    ],
)
def test_a_config_that_routes_traffic_onward_is_a_gateway(role, line, destination):
    side = Side(role, running_version("2.6.14"), tuple(split_directives([line], None)))
    assert destination_of([side]) == destination


def test_nat_and_rules_are_the_servers_work_and_the_machines_firewall_stays(
    sampler, root, needs, tmp_path
):
    def ruleset():
        return subprocess.check_output([needs("nft"), "-s", "list", "ruleset"], timeout=10)

    before, flags = ruleset(), ("--destination", "nat", "--firewall-rules", 1000)
    result = document("run", *FOR_SHARES, *flags, "--direction", "both", out=tmp_path)
    assert ruleset() == before and all(flow["mbps"] > 0 for flow in result["flows"])
    client, server = (end["profile"]["shares"] for end in result["ends"].values())
    assert client["firewall"] < 0.02 and server["firewall"] > 0.1
    stacks = (tmp_path / "server.folded").read_text()
    assert "nf_nat_" in stacks and "nft_do_chain" in stacks
    # TCP ends on the host, so none of its receiving may be in the server's graph.
    assert "tcp_rcv_established" not in stacks


@pytest.mark.parametrize(
    ("tunnel", "destination"), [("openvpn", "lan"), ("wireguard-go", "nat"), ("none", "nat")]
)
def test_every_tunnel_reaches_the_host_behind_the_server(
    wireguard_go, tmp_path, tunnel, destination
):
    flags = "--tunnel", tunnel, "--destination", destination, "--direction", "both"
    flows = document("run", *UNTRACED, *flags, out=tmp_path)["flows"]
    assert [flow["mbps"] > 0 for flow in flows] == [True, True]


def test_a_request_takes_the_round_trips_of_its_line(lab, tmp_path):
    flags = "--traffic", "requests", "--direction", "down", "--destination", "nat"
    flags += "--link-delay-ms", 10, "--streams", 2
    result = undisturbed("run", *UNTRACED, *flags, out=tmp_path)
    requests, round_trip_ms = result["requests"], result["round_trip_ms"]["idle"]
    # One round trip connects. Slow start then needs two for 37 kB.
    assert requests["p50_ms"] == pytest.approx(3 * round_trip_ms, rel=0.25)
    assert requests["per_second"] == pytest.approx(2000 / requests["p50_ms"], rel=0.25)
    assert requests["failed"] == 0


def test_each_clients_datagrams_show_a_planted_loss_and_delay(lab, tmp_path):
    flags = "--clients", 3, "--datagrams", "500x200/500x200", "--link-loss-percent", 5
    flags += "--link-delay-ms", 10, "--duration", 2, "--repeats", 1, "--trace", "off"
    result = Result.model_validate(undisturbed("run", *flags, out=tmp_path))
    users = result.trials[0].users
    assert len(users) == 3
    for user in users:
        assert 3 < user.loss_percent < 7.5 and user.unmet == "loss"
        assert user.p50_ms == pytest.approx(10, rel=0.25)


def test_a_light_mix_serves_every_kind_at_its_rate(lab, tmp_path):
    mix = "call=20,video=20,browse=20,download=20,idle=20"
    flags = "--mix", mix, "--clients", 5, "--destination", "nat", "--duration", 2, "--repeats", 1
    result = undisturbed("run", *flags, "--trace", "off", out=tmp_path)
    kinds = {each["kind"]: each for each in result["users"]}
    assert result["cause"] == "offered" and all(k["served_share"] == 1 for k in kinds.values())
    for name in ("call", "video", "download", "idle"):
        assert kinds[name]["mbps"] == pytest.approx(KINDS[name].mbps, rel=0.1)


@pytest.mark.whole_machine
def test_capacity_imitates_the_packets_of_a_profiled_server(root, sampler, tmp_path):
    with machines() as both, Gateway(*both) as gateway:
        gateway.start()
        gateway.send("-u -l 500 -b 8M -R")
        ovpnlab("profile", "--pid", gateway.pid, "--duration", 1, "--out", tmp_path / "today")
    words = "capacity", "--like", tmp_path / "today", "--budget", 15, "--repeats", 1
    found = undisturbed(*words, "--duration", 1, out=tmp_path / "out")
    like, step = found["like"], found["steps"][0]
    assert like["packets_per_second"] == pytest.approx(2000, rel=0.1)
    assert found["scenario"]["destination"] == "nat"
    result = load(tmp_path / "out" / step["result"] / "result.json")
    for user in result["trials"][0]["users"]:
        assert user["mbps"] == pytest.approx(8 / like["clients"], rel=0.15)
    # So few steps may give no limit, and then there is no multiple of today's load either.
    assert like["times"] == (found["users"] and pytest.approx(found["users"] / like["clients"]))
