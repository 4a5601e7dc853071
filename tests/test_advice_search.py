"""What `advise` tries, and what it makes of figures whose truth is planted."""

import random
from dataclasses import replace

import pytest

from analysis.judgements.advice.deployment import file_diffs
from analysis.judgements.advice.track import CannotRun
from analysis.judgements.advice.weighing import weigh
from bench.rig import DATA
from scenarios.advice.old_clients import locked_out
from scenarios.advice.security import security_flags
from scenarios.advice.setup import FirstTrialFacts
from scenarios.candidates import candidates_for
from scenarios.configs.offload import blockers
from scenarios.configs.scenario_keys import scenario_keys
from scenarios.scenario import ROLES
from tests.planted_track import PlantedTrack, advised, noisy, searched, setup_of, titles
from tests.test_configs import CLIENT, SERVER

CONFIGS = DATA / "configs"
OFFICE = CONFIGS / "office-server.conf", CONFIGS / "office-client.ovpn"


@pytest.fixture
def pair(tmp_path):
    def make(server="", client="", **keys):
        (tmp_path / "server.conf").write_text(SERVER + server)
        (tmp_path / "client.ovpn").write_text(CLIENT + client)
        return setup_of(tmp_path / "server.conf", tmp_path / "client.ovpn", **keys)

    return make


def by_title(setup):
    return {candidate.title: candidate for candidate in candidates_for(setup)}


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({"efficiency": 200}, "better"),
        ({"speed": 104, "p99_ms": 120}, "worse"),
        ({"p99_ms": 10}, "better"),
        ({"speed": 150, "efficiency": 90}, "better"),
        ({"efficiency": 60, "p99_ms": 1}, "better"),
        ({"speed": 101}, "no gain"),
        ({"speed": 80, "efficiency": 115}, "worse"),
    ],
)
def test_a_change_is_weighed_on_all_three_metrics(change, outcome):
    chance = random.Random(1)
    pairs = [(noisy(chance, 0.01), noisy(chance, 0.01, **change)) for _ in range(8)]
    assert weigh(pairs).outcome == outcome


def test_a_good_config_seldom_gets_a_change(pair):
    setup = pair()
    plans = [titles(searched(setup, PlantedTrack(lambda _: {}, seed))) for seed in range(12)]
    assert sum(map(bool, plans)) <= 1


def test_a_small_gain_is_found_behind_a_large_one_and_losers_go_early(pair):
    def truth(entry):
        lines, cipher = entry.scenario.end("client").directives, entry.scenario.cipher
        if "shaper 500000" in lines:
            return {"speed": 4}
        return {"speed": (130 if "fast-io" in lines else 100) / (1 if "AES" in cipher else 2)}

    track = PlantedTrack(truth)
    search = searched(pair(client="shaper 500000"), track)
    assert titles(search) == ["No shaper", "fast-io"]
    promised = advised(search).promise.ratio
    assert promised.low < 130 / 4 < promised.high
    assert sum("CHACHA" in scenario.cipher for scenario in track.trials) <= 10


def test_the_budget_is_spent_while_an_answer_is_open_and_never_overspent(pair):
    track = PlantedTrack(lambda _: {}, seconds=90, noise=0.3)
    search = searched(pair(), track)
    assert any(each.outcome == "undecided" for each in search.tried)
    assert 0 <= track.seconds_left() <= 4


def test_alternatives_are_settled_against_each_other(pair):
    speeds = {"AES-256-CBC": 100, "AES-256-GCM": 140, "CHACHA20-POLY1305": 170}
    setup = pair("data-ciphers AES-256-CBC", "data-ciphers AES-256-CBC")
    search = searched(setup, PlantedTrack(lambda entry: {"speed": speeds[entry.scenario.cipher]}))
    assert titles(search) == ["CHACHA20-POLY1305"]
    (duel,) = advised(search).advice[0].against
    assert duel.title == "AES-256-GCM" and duel.ratio.low < 170 / 140 < duel.ratio.high


def test_a_blocking_login_ranks_above_a_smaller_step(pair):
    def truth(entry):
        scenario = entry.scenario
        blocked = scenario.logins_per_second and scenario.login_hook == "blocking"
        quick = "fast-io" in scenario.end("server").directives
        return {"speed": 40 if blocked else 100, "efficiency": 130 if quick else 100}

    search = searched(pair("auth-user-pass-verify /bin/ask via-file"), PlantedTrack(truth))
    first, second, *_ = advised(search).advice
    assert (first.title, first.step) == ("A deferred login script", None)
    assert (second.title, second.step) == ("fast-io", 1)


def test_a_stall_is_mended_first(pair):
    def truth(entry):
        if not any("mssfix 13" in line for line in entry.scenario.end("server").directives):
            raise CannotRun(entry, "It stalls.", stalled=True)
        return {}

    search = searched(pair(link_mtu=1400, link_fragments="drop"), PlantedTrack(truth))
    assert titles(search) == ["Packets that fit the link"]
    assert "connects and then stalls" in advised(search).summary


@pytest.mark.parametrize("path", sorted(CONFIGS.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("keys", [{}, {"cpu": "like-kvm64"}, {"link_mtu": 9000}], ids=str)
def test_each_change_is_no_weaker_and_its_diff_says_what_is_measured(path, keys):
    before = setup_of(path, **keys)
    for candidate in candidates_for(before):
        if candidate.topic == "offload" and "cpu" in keys:
            continue  # AES cannot be hidden from this machine's kernel
        after = before.changed(candidate)
        assert candidate.unmeasured or after.scenario != before.scenario
        assert len(list(security_flags(after))) <= len(list(security_flags(before)))
        assert after.scenario.cipher in (before.scenario.cipher, "AES-256-GCM", "CHACHA20-POLY1305")
        assert after.scenario.auth in (before.scenario.auth, None)
        assert after.connection.connects, (candidate.title, after.connection.problem)
        read = replace(after.scenario, **scenario_keys(after.sides, after.connection, {}))
        for key in ("cipher", "proto", "keying", "tun_mtu"):
            assert getattr(read, key) == getattr(after.scenario, key), candidate.title
        for role in ROLES:
            assert set(candidate.adds.get(role, ())) <= set(read.end(role).directives)


def test_aes_in_software_is_never_offered():
    offered = by_title(setup_of(*OFFICE, cpu="like-kvm64", cipher="AES-256-CBC"))
    assert "CHACHA20-POLY1305" in offered and "AES-256-GCM" not in offered


def test_a_new_cipher_keeps_the_old_clients_own():
    today = setup_of(*OFFICE, versions=("2.5", "2.5"), cpu="like-kvm64")
    server, client = file_diffs(today, today, [change := by_title(today)["CHACHA20-POLY1305"]])
    assert server.add == [
        "data-ciphers CHACHA20-POLY1305:AES-256-GCM:AES-128-GCM:AES-256-CBC",
        "data-ciphers-fallback AES-256-CBC",
    ]
    assert client.add and locked_out(today, [change]) is None
    assert "is in the list" not in change.security  # a 2.5 server accepts its `cipher` already
    change = by_title(setup_of(*OFFICE, cpu="like-kvm64"))["CHACHA20-POLY1305"]
    assert "AES-256-CBC is in the list" in change.security


def test_a_change_says_whom_it_locks_out(pair):
    today = pair("proto tcp", "proto tcp")
    assert locked_out(today, [by_title(today)["UDP"]]).startswith("Every client")
    today = setup_of(*OFFICE, versions=("2.6", None))
    assert locked_out(today, [by_title(today)["No compression"]]) is None
    today = pair("data-ciphers AES-256-GCM:AES-256-CBC", "cipher AES-256-CBC")
    offload = by_title(today)["Data channel offload"]
    lost = "Clients on OpenVPN 2.3; clients that offer only AES-256-CBC"
    assert locked_out(today, [offload]) == lost


def test_offload_is_tried_only_where_it_is_a_fair_gain(pair):
    assert "Data channel offload" not in by_title(pair(client="shaper 500000"))
    today = setup_of(*OFFICE)
    after = today.changed(change := by_title(today)["Data channel offload"])
    assert after.scenario.tun_mtu + 80 <= after.scenario.link_mtu
    assert "ovpn-dco-v2" in change.by_hand[0] and blockers(after.sides["server"]) == []
    assert "ovpn-backports" in by_title(pair(versions=("2.7", None)))[change.title].by_hand[0]


def test_only_what_a_version_obeys_is_tried(pair):
    over_tcp = "proto tcp", "proto tcp"
    assert "TCP_NODELAY" in by_title(pair(*over_tcp, versions=("2.7.5", "2.7.5")))
    assert "TCP_NODELAY" not in by_title(pair(*over_tcp, versions=("2.7.6", "2.7.6")))
    fitting = by_title(pair(link_mtu=1400, versions=("2.5", "2.5")))["Packets that fit the link"]
    assert fitting.edits["server"].add == ("mssfix 1368",)


def test_buffers_are_tried_at_the_size_that_the_kernel_allows(pair):
    capped = replace(
        pair(client="rcvbuf 32768"), seen=FirstTrialFacts(largest_buffer_bytes=212_992)
    )
    change = by_title(capped)["Larger socket buffers"]
    assert "rcvbuf 212992" in change.adds["client"] and "rmem_max" in change.by_hand[0]


def test_a_larger_mtu_is_tried_only_where_the_link_carries_it(pair):
    def mtus(setup):
        changes = (each for each in candidates_for(setup) if each.topic == "size")
        return [setup.changed(each).scenario.tun_mtu for each in changes]

    assert (mtus(pair()), mtus(pair(link_mtu=9000))) == ([], [8850])


def test_what_a_server_suffers_from_is_found(pair):
    assert not {"A quieter log", "More server processes"} & by_title(pair(users=20)).keys()
    found = by_title(pair("verb 9\nauth-user-pass-verify /bin/ask via-file", users=2000))
    assert {"A quieter log", "More server processes", "A deferred login script"} <= found.keys()
