"""What is made of many clients' figures: fairness, the limit, and the next step."""

import json
import random
import shutil

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats import store
from analysis.formats.capacity import Capacity, LoadStep
from analysis.formats.result import Flow, Result
from analysis.judgements import bottleneck
from analysis.judgements.capacity import conclude, first_clients, next_clients, server_limit
from analysis.judgements.result import crowd
from analysis.statistics.saturation import Load, extrapolate
from analysis.views.reports.capacity_report import answer
from bench.rig import DATA
from lab.programs.certificates import Authority
from lab.topology.steering import core_mask
from scenarios.errors import InvalidInput
from scenarios.parse import parse_scenario
from tests.rig import contains, in_process, load

STORED = DATA / "format-1-capacity"


def stored():
    """A real climb that ended with the lab's clients full."""
    capacity = store.load(STORED / "capacity.json", Capacity)
    results = [store.load(STORED / step.result / "result.json", Result) for step in capacity.steps]
    return capacity, results


def unanswered(steps=slice(None)):
    capacity, results = stored()
    answers = dict.fromkeys(["users", "server_limit_mbps", "processes", "relogin_seconds"])
    update = {**answers, "cautions": [], "steps": capacity.steps[steps]}
    return capacity.model_copy(update=update), results[steps]


FULL = stored()[1][-1]


def flows(*rates):
    return [Flow(client=f"client-{n}", direction="up", mbps=rate) for n, rate in enumerate(rates)]


@pytest.mark.parametrize(
    ("rates", "index"), [((5,), None), ((5, 5, 5), 1), ((9, 0, 0), 1 / 3), ((1, 3), 0.8)]
)
def test_jains_index(rates, index):
    assert crowd.fairness(flows(*rates)) == pytest.approx(index)


def test_fairness_is_between_clients_and_not_between_directions():
    down = [each.model_copy(update={"direction": "down"}) for each in flows(1, 9)]
    assert crowd.fairness([*flows(9, 1), *down]) == 1


def planted_loads(limit, fixed, noise, chance):
    """At no load, the server would still take `fixed` of its core."""
    return [
        Load(share * limit, (fixed + share * (1 - fixed)) * chance.lognormvariate(0, noise))
        for share in (0.05, 0.15, 0.3, 0.5)
        for _ in range(3)
    ]


@pytest.mark.parametrize("fixed", [0, 0.05, 0.2])
def test_the_limit_allows_for_a_cost_that_falls_with_load(fixed):
    exact = extrapolate(planted_loads(800, fixed, 0, random.Random(1)))
    assert exact.estimate == pytest.approx(800) and not exact.saturated
    chance = random.Random(2)
    found = [extrapolate(planted_loads(800, fixed, 0.1, chance)) for _ in range(200)]
    assert sum(each.low <= 800 <= each.high for each in found) >= 190


def test_one_load_gives_no_estimate():
    assert extrapolate([Load(100, 0.25)] * 5) is extrapolate([Load(100, 0)]) is None


def test_one_step_gives_no_answer_however_its_trials_differ():
    capacity, results = unanswered(steps=slice(2, 3))
    (result,) = results
    result.trials = [trial for each in stored()[1] for trial in each.trials]
    conclude(capacity, results)
    assert capacity.users is capacity.server_limit_mbps is None
    assert capacity.cautions[-1].code == "too-few-steps"


@given(st.lists(st.builds(Load, st.floats(0.01, 1e5), st.floats(0.001, 1)), min_size=1, max_size=9))
def test_no_estimate_is_below_what_was_carried(loads):
    found = extrapolate(loads)
    assert not found or found.low >= max(load.mbps for load in loads)


def with_busy(result, **shares):
    result = result.model_copy(deep=True)
    for role, share in shares.items():
        load = result.ends[role].load
        load.core_busy_seconds = dict.fromkeys(load.core_busy_seconds, share * load.seconds)
        load.openvpn_cpu_seconds = 0.5 * share * load.seconds
    return result


@given(st.floats(0.9, 1), st.floats(0.05, 0.96))
def test_full_clients_are_never_the_servers_limit(client, server):
    result = with_busy(FULL, client=client, server=server)
    found = bottleneck.judge(result)
    assert (found.bottleneck, found.cause) == ("lab", "clients")
    result.bottleneck = found.bottleneck
    assert not server_limit([*stored()[1][:-1], result]).saturated


@pytest.mark.parametrize(("client", "server"), [(0.6, 0.92), (1, 0.99)])
def test_a_full_server_is_the_limit(client, server):
    assert (
        bottleneck.judge(with_busy(FULL, client=client, server=server)).bottleneck == "server-cpu"
    )


def test_no_limit_is_below_what_another_step_carried():
    *rest, lower, most = sorted(stored()[1], key=lambda each: each.speeds)
    lower.bottleneck = "server-cpu"
    for share, saturated in ((0.95, True), (0.8, False)):
        lower.throughput_mbps.trials = [share * most.speeds[0]]
        limit = server_limit([*rest, lower, most])
        assert limit.saturated is saturated and limit.estimate >= most.speeds[0]


def test_the_stored_climb_gives_its_answer_again(tmp_path):
    (capacity, results), before = unanswered(), stored()[0]
    conclude(capacity, results)
    changed = {"relogin_seconds", "cautions", "warnings"}
    assert contains(capacity.model_dump(), before.model_dump(exclude=changed))
    assert capacity.server_limit_mbps.estimate > capacity.steps[-1].throughput_mbps
    assert f"about {capacity.users} users" in answer(capacity) and "estimated" in answer(capacity)
    in_process("report", STORED, "--out", tmp_path)
    assert f"about {capacity.users} users" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("users", [1, 8, 11, 1000])
def test_everyone_takes_no_less_time_to_log_in_than_fewer_took(users):
    capacity, results = unanswered()
    capacity.wanted_users, capacity.user_mbps = users, 0.1
    for number, result in enumerate(results, 1):
        result.storm.seconds = 10 * number
    conclude(capacity, results)
    assert capacity.relogin_seconds == {1: 10, 8: 30, 11: 40, 1000: 50}[users]


def test_a_climb_that_did_not_finish_gives_no_answer():
    capacity, results = unanswered()
    capacity.status = "failed"
    conclude(capacity, results)
    assert capacity.users is capacity.server_limit_mbps is capacity.processes is None
    assert "did not finish" in answer(capacity)


@pytest.mark.parametrize("step", ["0002", "0016"])
def test_a_stored_answer_from_a_disturbed_step_is_not_shown_again(tmp_path, step):
    shutil.copytree(STORED, tmp_path / "in")
    path = tmp_path / f"in/steps/{step}-clients/result.json"
    result = load(path)
    for trial in result["trials"]:
        hog = {"kind": "other-tasks", "at_seconds": 0, "seconds": 1, "evidence": "a hog ran."}
        trial["slice"]["disturbances"] = [hog]
    path.write_text(json.dumps(result))
    in_process("report", tmp_path / "in", "--out", tmp_path / "out")
    said = (tmp_path / "out/report.md").read_text()
    assert "carries is unknown" in said and "at least" in said and "a hog ran." in said


def test_a_storm_that_the_server_held_back_counts_for_the_time_to_log_in_again():
    capacity, results = stored()
    results[0].storm.rate_limited, results[0].storm.seconds = True, 30
    capacity.user_mbps, capacity.wanted_users = 1, 300
    conclude(capacity, results)
    assert capacity.relogin_seconds == 30 and "connect-freq-initial" in capacity.warnings[-1]


def test_the_tries_that_a_server_dropped_are_no_part_of_a_logins_cost():
    capacity, results = stored()
    first, *rest = (trial.storm for each in results for trial in each.trials)
    first.server_cpu_seconds = 0.005 * first.completed
    for storm in rest:
        storm.rate_limited, storm.server_cpu_seconds = True, 0.05 * storm.completed
    conclude(capacity, results)
    assert capacity.logins_per_second == pytest.approx(200)


def test_a_full_link_is_named_and_caps_the_users():
    capacity, results = stored()
    capacity.steps[-1].bottleneck = "link"
    conclude(capacity, results)
    most = max(step.throughput_mbps for step in capacity.steps)
    assert capacity.users == most // capacity.user_mbps
    assert "and then the link is full" in answer(capacity)


def step(clients, carries):
    full = clients > carries
    figures = dict.fromkeys(["call_p50_ms", "call_p99_ms", "storm_seconds", "slowest_mbps"], 1)
    busy = dict.fromkeys(["server_busy", "clients_busy"], min(clients / carries, 1))
    limit = {
        "bottleneck": "server-cpu" if full else "unknown",
        "cause": None if full else "offered",
    }
    return LoadStep(clients=clients, throughput_mbps=1, result="", **figures, **busy, **limit)


@given(st.integers(1, 3000), st.floats(0.01, 1000))
def test_the_steps_close_in_on_the_limit(carries, user_mbps):
    steps = [step(first_clients(user_mbps), carries)]
    while clients := next_clients(steps, affordable=1000):
        assert clients not in [each.clients for each in steps] and len(steps) < 14
        steps.append(step(clients, carries))
    served = max((each.clients for each in steps if each.cause), default=1)
    assert served >= 0.75 * min(carries, 1000) or served >= carries - 1


def test_a_step_is_cut_to_the_budget():
    assert next_clients([step(100, 500)], affordable=150) == 150
    assert next_clients([step(100, 500)], affordable=105) is None


@pytest.mark.parametrize("kind", ["p256", "rsa2048", "ed25519"])
def test_each_client_has_its_own_certificate_from_one_authority(kind):
    authority = Authority(kind)
    one, other = (
        x509.load_pem_x509_certificate(authority.files_for(name, "client")["cert"]) for name in "ab"
    )
    one.verify_directly_issued_by(x509.load_pem_x509_certificate(authority.certificate))
    assert one.subject != other.subject and one.serial_number != other.serial_number


@pytest.mark.parametrize(
    ("cores", "mask"), [([0], "1"), ([1, 4], "12"), ([0, 33], "2,1"), ([64], "1,0,0")]
)
def test_a_mask_of_cores(cores, mask):
    assert core_mask(cores) == mask


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"clients": 1001}, "1000"),
        ({"clients": 2, "keying": "static", "cipher": "none"}, "need TLS"),
        ({"servers": 3, "clients": 2}, "--clients 3"),
        ({"clients": 2, "traffic": "lockstep"}, "(?i)lock-?step"),
        ({"clients": 2, "tunnel": "none"}, "clients"),
        ({"clients": 2, "runner": "qemu", "clock": "instructions"}, "--clock real"),
        ({"clients": 2, "runner": "ssh", "client_hosts": "a,b"}, "--server-host"),
        ({"client_hosts": "a;b", "runner": "ssh"}, "SSH destinations"),
    ],
)
def test_what_cannot_go_with_many_clients_is_refused(keys, said):
    with pytest.raises(InvalidInput, match=said):
        parse_scenario(keys)


@pytest.mark.parametrize(
    ("flag", "said"),
    [("--users=0", "users should be"), ("--user-mbps=nan", "user_mbps"), ("no.conf", "no.conf")],
)
def test_capacity_refuses_bad_input_and_makes_no_folder(tmp_path, flag, said):
    assert said in in_process("capacity", flag, check=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_answer_says_when_the_interval_leaves_the_number_of_processes_open():
    capacity, _ = stored()
    users = capacity.users = capacity.wanted_users = 100
    capacity.processes, limit = 1, capacity.server_limit_mbps
    limit.estimate = limit.high = limit.low = users * capacity.user_mbps
    assert "if each carries" not in answer(capacity)
    limit.low *= 0.8
    assert "(2 if each carries only " in answer(capacity)
