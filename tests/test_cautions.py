"""Doubt is data: which trials count, what a caution withholds, and how format 1 gets them."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats import store
from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Disturbance, Health, Result
from analysis.formats.trials import load_trials
from analysis.judgements.result import clean_trials
from analysis.judgements.result.summarise import summarise, summarise_together
from analysis.judgements.speed import Rounds, row_of, set_speeds_relative_to_aes
from analysis.statistics import ratios
from bench.synthetic import STORED, result_like, save
from lab.machines import health
from scenarios.defaults import FORMAT_1
from scenarios.identity import identity
from scenarios.parse import parse_scenario, resolve
from tests.rig import document_in_process, in_process, load

RESULT = store.load(STORED / "result.json", Result)
RECORD = load_trials(STORED)[0]


def record(mbps, kind=None):
    trial = RECORD.trial.model_copy(deep=True)
    trial.slice.mbps, trial.slice.flows = mbps, []
    if kind == "throttled":
        trial.slice.health = {"server": Health(throttled=True)}
    elif kind:
        trial.slice.disturbances = [Disturbance(kind=kind, at_seconds=0, seconds=1, evidence="x.")]
    return type(RECORD)(trial, RECORD.ends, RECORD.tallies)


def result_of(*records):
    return summarise(RESULT.scenario, RESULT.started_at, records).result


@pytest.mark.parametrize("kind", ["other-tasks", "freeze", "hypervisor", "throttled"])
def test_a_disturbed_trial_is_in_no_figure(kind):
    slow = [record(mbps, kind) for mbps in (40, 50, 60, 70)]
    result = result_of(record(400), *slow, record(410), record(420))
    assert result.throughput_mbps.trials == [400, 410, 420] and not result.is_lower_bound
    assert (result.cautions[0].code, result.cautions[0].values["count"]) == ("trials-left-out", 4)


@pytest.mark.parametrize("kind", ["stall", "silent-streams"])
def test_what_the_tunnel_itself_does_stays_in_its_figure(kind):
    result = result_of(record(400), record(50, kind), record(60, kind))
    assert result.throughput_mbps.median == 60 and not result.is_lower_bound
    assert kind in [each.code for each in result.cautions]


def test_too_few_clean_trials_give_a_lower_bound_and_nothing_else(tmp_path):
    result = result_of(record(400), record(410), *(record(n, "other-tasks") for n in (40, 50, 60)))
    assert result.status == "ok" and result.is_disturbed and result.bottleneck == "unknown"
    assert result.free_cipher_gain is result.round_trip_ms is result.throughput_mbps.high is None
    assert not ratios.between(result, RESULT) and not ratios.between(RESULT, result)
    store.save(tmp_path / "in/result.json", result)
    in_process("report", tmp_path / "in", "--out", tmp_path / "out")
    for name in ("report.html", "report.md"):
        assert "at least 60.0 Mbit/s" in (tmp_path / "out" / name).read_text()
    compared = document_in_process("compare", STORED, tmp_path / "in", out=tmp_path / "compared")
    arm = compared["arms"][1]
    assert (arm["ratio"], arm["cpu_ratio"], arm["verdict"]) == (None, None, "undecided")
    assert "disturbed" in [each["code"] for each in compared["cautions"]]


def test_a_start_in_which_one_variant_was_disturbed_counts_for_none():
    first = [record(mbps) for mbps in (400, 401, 402, 403)]
    second = [record(200), record(20, "freeze"), record(202), record(203)]
    both = summarise_together([RESULT.scenario] * 2, RESULT.started_at, [first, second])
    assert [each.result.speeds for each in both] == [[400, 402, 403], [200, 202, 203]]


@given(st.integers(1, 12), st.randoms(use_true_random=False), st.floats(0, 1))
def test_measuring_again_ends_with_all_its_trials_or_at_its_limit(repeats, chance, share):
    clean, disturbed, trials = record(400).trial, record(40, "freeze").trial, []
    while wanted := clean_trials.still_wanted(trials, repeats):
        trials += [disturbed if chance.random() < share else clean for _ in range(wanted)]
    count, most = sum(trial is clean for trial in trials), max(2 * repeats, repeats + 2)
    assert count <= repeats and len(trials) <= most and (count == repeats or len(trials) == most)


def test_a_disturbed_benchmark_is_a_lower_bound_with_no_share():
    def row(cipher, clean, disturbed):
        return row_of(("openssl", "host", cipher, "encrypt", 1), Rounds(clean, disturbed), 3, None)

    rows = [row("AES-256-GCM", [4e6] * 3, [1e6] * 4), row("A", [2e6] * 3, []), row("B", [], [1e6])]
    set_speeds_relative_to_aes(rows)
    found = [(each.mb_per_s, each.share_of_aes, each.is_lower_bound) for each in rows]
    assert found == [(4, 1, False), (2, 0.5, False), (1, None, True)]


@pytest.mark.parametrize(("disturbed", "is_lower_bound"), [(0, False), (2, False), (3, True)])
def test_format_1_is_a_lower_bound_if_its_median_was_disturbed(tmp_path, disturbed, is_lower_bound):
    stored = result_like([400, 402, 398, 401, 399]) | {"warnings": ["It was {hot}."]}
    assert stored["format"] == 1
    hog = {"kind": "other-tasks", "at_seconds": 0, "seconds": 1, "evidence": "a hog ran."}
    for trial in stored["trials"][:disturbed]:
        trial["slice"] = trial["slice"] | {"disturbances": [hog]}
    result = store.load(save(tmp_path / "in", stored) / "result.json", Result)
    assert result.is_lower_bound is is_lower_bound is (result.bottleneck == "unknown")
    assert result.warnings[0] == "It was {hot}." and result.throughput_mbps.median == 400
    assert load(tmp_path / "in/result.json") == stored
    assert Result.model_validate_json(store.to_json(result)) == result


def test_a_caution_of_a_later_release_still_invalidates():
    stored = json.loads(store.to_json(RESULT))
    stored["cautions"] = [{"code": "new", "role": None, "values": {}, "invalidates": ["ratio"]}]
    result = Result.model_validate(stored)
    assert "`new`" in result.warnings[0] and not ratios.between(result, RESULT)


def test_a_caution_that_lacks_a_value_is_refused():
    assert "64 MB" in str(caution("renegotiation", megabytes=64))
    with pytest.raises(ValueError, match="not those of the caution"):
        Caution(code="renegotiation")


def test_the_defaults_are_those_that_users_get():
    scenario = parse_scenario({})
    assert (scenario.state, scenario.congestion, scenario.steering) == ("busy", "cubic", "on")
    assert parse_scenario({"proto": "tcp"}).outer_congestion == "cubic"
    old = RESULT.scenario
    assert (old.state, old.congestion, old.steering) == ("fresh", "default", "off")
    assert identity(resolve({}, FORMAT_1)) != identity(scenario)


@given(st.integers(1280, 9000), st.sampled_from([4, 6]))
def test_dco_does_not_fragment_by_default(link_mtu, ip):
    keys = {"dco": "on", "link_mtu": link_mtu, "ip": ip}
    # IP's header, UDP's, and OpenVPN's with the longer packet counter of 2.7.
    overhead = {4: 20, 6: 40}[ip] + 8 + 28
    assert min(1500, link_mtu - overhead - 4) <= resolve(keys).tun_mtu <= link_mtu - overhead
    assert resolve(keys | {"tun_mtu": 1500}).tun_mtu == resolve(keys, FORMAT_1).tun_mtu == 1500


def sensors(root, files):
    """Runs the lab's own script on a planted /sys."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    command = ["sh", "-c", health.READ_SENSORS.replace("/sys/", f"{root}/"), "sh", "0"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
    return health.SensorReading(0, health.parse_sensors(said))


COOLING = "class/thermal/cooling_device0/"
LIMIT = "devices/system/cpu/cpu0/cpufreq/scaling_max_freq"
ALARM = "class/hwmon/hwmon1/in0_lcrit_alarm"


@pytest.mark.parametrize(
    ("kind", "changes", "throttled"),
    [
        ("cpufreq-cpu0", {}, False),
        ("cpufreq-cpu0", {COOLING + "cur_state": 2}, True),
        ("thermal-cpufreq-0", {COOLING + "stats/total_trans": 9}, True),  # it came and went
        ("pwm-fan", {COOLING + "cur_state": 2, COOLING + "stats/total_trans": 9}, False),
        ("pwm-fan", {LIMIT: 1_200_000}, True),
        ("pwm-fan", {ALARM: 1}, True),
    ],
)
def test_other_boards_tell_of_throttling_through_the_kernel(tmp_path, kind, changes, throttled):
    idle = {COOLING + "type": kind, COOLING + "cur_state": 0, COOLING + "stats/total_trans": 7}
    idle |= {LIMIT: 1_800_000, "class/hwmon/hwmon1/name": "rpi_volt", ALARM: 0}
    before = sensors(tmp_path, idle)
    assert health.between(before, sensors(tmp_path, changes)).throttled is throttled
