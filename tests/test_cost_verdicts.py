"""What is decided from lock-step turns, on a recorded result with planted costs."""

import copy
import json
import math
import random
from datetime import timedelta
from statistics import median

import pytest

from analysis.formats.result import Result
from analysis.formats.turns import SystemCalls
from analysis.judgements.comparison.system_calls import syscall_changes
from analysis.statistics import ratios
from analysis.statistics.turns import mean_per_packet, typical_per_packet
from bench.rig import DATA
from bench.synthetic import FIRST_NIGHT, result_like, save
from lab.measuring.system_calls import parse_calls
from lab.measuring.turn_groups import taking_turns
from lab.programs.lockstep import PacketsLost, parse_run
from scenarios.parse import parse_scenario
from tests.rig import document_in_process, in_process, load

RECORDED = load(DATA / "lockstep/result.json")
START_NOISE = 0.01  # That is the standard deviation of one start's ratio on a shared machine.


def result_costing(costs, night=0, references=None, **keys):
    result = copy.deepcopy(RECORDED)
    result["scenario"].update(keys)
    result["started_at"] = (FIRST_NIGHT + timedelta(days=night)).isoformat()
    figure = {"median": median(costs), "low": min(costs), "high": max(costs), "trials": costs}
    result["cost_ns_per_packet"], first = figure, result["trials"][0]
    result["trials"] = [copy.deepcopy(first) | {"started_at": result["started_at"]} for _ in costs]
    for place, (trial, cost) in enumerate(zip(result["trials"], costs, strict=True)):
        reference = references and {"build": "fixed", "ns_per_packet": references[place]}
        halves = {"client_ns": cost / 2, "server_ns": cost / 2, "start": f"{night} {place}"}
        trial["slice"]["turns"] |= halves | {"reference": reference}
    return result


def drifting(draw, count):
    return [20_000 * draw.lognormvariate(0, 0.15) for _ in range(count)]


def noisy(draw, costs, factor=1):
    return [cost * factor * draw.lognormvariate(0, START_NOISE) for cost in costs]


def test_the_mean_holds_a_rare_cost_and_the_typical_turn_does_not():
    times, packets = [96_000] * 99 + [1_096_000], [96] * 100
    assert typical_per_packet(times, packets) == 1000
    assert mean_per_packet(times, packets) == pytest.approx(1104.2, abs=0.1)


def verdict_after_early_stops(draw, factor, starts=85):
    pairs = []
    for _ in range(starts):
        pairs.append([factor * draw.lognormvariate(0, START_NOISE), 1])
        if error_rate := ratios.early_stop_error_rate([pairs], 0.01):
            break
    return ratios.verdict_of(ratios.paired(pairs, error_rate or ratios.FINAL_ERROR_RATE), 0.01)


def test_stopping_early_finds_one_percent_and_keeps_false_verdicts_rare():
    draw = random.Random(1)
    equal = [verdict_after_early_stops(draw, 1) for _ in range(300)]
    assert equal.count("slower") + equal.count("faster") <= 15
    assert [verdict_after_early_stops(draw, 1.01) for _ in range(100)].count("slower") >= 90


def test_a_matrix_pairs_the_cells_that_took_turns(tmp_path):
    draw = random.Random(2)
    machine = drifting(draw, 30)
    save(tmp_path / "in/a", result_costing(machine))
    save(tmp_path / "in/b", result_costing(noisy(draw, machine, 1.02), direction="down"))
    found = document_in_process("report", tmp_path / "in", out=tmp_path / "out")
    (effect,) = found["effects"]
    assert effect["verdict"] == "slower"
    assert effect["ratio"]["low"] < 1 / 1.02 < effect["ratio"]["high"] < 0.99
    assert any("more CPU time per packet" in sentence for sentence in found["findings"])


@pytest.mark.parametrize(("step", "code"), [(1.02, 4), (1, 0)])
def test_history_finds_two_percent_against_the_reference_despite_drift(tmp_path, step, code):
    draw = random.Random(3)
    for night in range(9):
        pace = draw.lognormvariate(0, 0.2)
        machine = [pace * cost for cost in drifting(draw, 20)]
        costs = noisy(draw, machine, step if night >= 8 else 1)
        save(tmp_path / "nights" / str(night), result_costing(costs, night, machine))
    found = document_in_process("history", tmp_path / "nights", out=tmp_path / "out", check=code)
    sizes = [-math.log(change["ratio"]["estimate"]) for change in found["changes"]]
    assert sizes == ([pytest.approx(0.02, abs=0.006)] if code else [])


def test_a_cost_gets_no_ratio_to_a_throughput(tmp_path):
    cost = save(tmp_path / "cost", result_costing([20_000, 20_100, 20_200]))
    rate = save(tmp_path / "rate", result_like([500, 501, 502]))
    for number, folders in enumerate([(cost, rate), (rate, cost)]):
        found = document_in_process("compare", *folders, out=tmp_path / f"out-{number}")
        assert found["arms"][1]["ratio"] is found["arms"][1]["cost_ratio"] is None
        assert "different-meters" in [each["code"] for each in found["cautions"]]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--vary dco=off,on", "pass through none"),
        ("--vary tunnel=openvpn,wireguard-go", "pass through none"),
        ("--vary line=none,dsl", "neither delay nor lose"),
        ("--vary clients=1,5", "Leave clients out"),
        ("--vary proto=udp,tcp --runner ssh --client-host a --server-host b", "only one host"),
        ("--vary client_host=a,b --runner ssh", "different machines"),
        ("--vary traffic=lockstep,tcp", "all variants traffic=lockstep"),
        ("--vary proto=udp,tcp --traffic udp", "does not measure --metric cost"),
    ],
)
def test_where_it_cannot_work_it_says_why(tmp_path, words, reason):
    done = in_process("compare", "--metric", "cost", *words.split(), cwd=tmp_path, check=2)
    assert reason in " ".join(done.stderr.split())


def test_only_cells_on_one_machine_take_turns_and_fresh_ones_not_for_too_long():
    def groups(*cells):
        return taking_turns([parse_scenario({"traffic": "lockstep"} | c) for c in cells], False)

    remote = {"runner": "ssh", "client_host": "pi"}
    assert groups({}, {"traffic": "tcp"}, remote, {"proto": "tcp"}) == [[0, 3], [1], [2]]
    assert groups(*[{"state": "fresh"}] * 3) == [[0, 1], [2]]
    assert [len(group) for group in groups(*[{}] * 20)] == [16, 4]
    jumbo = {"tun_mtu": 9000, "link_mtu": 9000}  # Its bursts are shorter.
    assert groups({}, jumbo, {"packet_bytes": 64}) == [[0, 2], [1]]


def test_a_system_call_has_changed_only_beyond_its_own_noise():
    def counted(*rates):
        result = Result.model_validate_json(json.dumps(result_costing([1, 2, 3])))
        for trial, (poll, read) in zip(result.trials, rates, strict=True):
            trial.syscalls = {
                "server": SystemCalls(packets=1000, counts={"poll": poll, "read": read})
            }
        return result

    before, after = counted((900, 1000), (1100, 1000), (1000, 1001)), counted(*[(1150, 1050)] * 3)
    assert [(each.name, each.after) for each in syscall_changes(before, after)] == [("read", 1.05)]


def test_the_counters_output_gives_calls_by_name_and_the_packets_of_the_same_time():
    def line(edge, packets):
        return f"{edge} 1   tun0: 5 {packets} 0 0 0 0 0 0 5 {packets} 0 0 0 0 0 0\n"

    text = line("before", 10) + line("after", 110) + "call 0 110 7\ncall 1 110 200\n"
    assert parse_calls(text, 1, "tun0", "x86_64") == SystemCalls(
        packets=200, counts={"getppid": 200}
    )
    assert parse_calls(text, 1, "tun0", "armv7").counts != {"getppid": 200}
    assert parse_calls(text, 0, "tun0", "x86_64") is None


def test_the_drivers_output_is_whole_or_refused():
    whole = "policy batch\nturn 0 5 64 900 400 300\ntotal 0 96 600 450\n"
    run = parse_run(whole, 1, 32)
    assert not run.real_time and run.tunnels[0].turns[0].cpu_ns == {"client": 400, "server": 300}
    for damaged in (
        "",
        whole[:-10],
        whole.replace(" 300", " 0"),
        whole.replace("turn 0", "turn 3"),
    ):
        with pytest.raises((ValueError, LookupError)):
            parse_run(damaged, 1, 32)
    with pytest.raises(PacketsLost, match="5 of a burst of 32"):
        parse_run("policy fifo\nlost 0 5\n", 1, 32)
