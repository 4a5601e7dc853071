"""What a report says of many results."""

import csv
import random
import shutil

import pytest

from bench.rig import DATA
from bench.synthetic import result_like, save
from tests.rig import document_in_process, in_process, load


def around(speed, **keys):
    return result_like([speed - 1, speed, speed + 1], **keys)


def findings_of(folder, results=()):
    for number, result in enumerate(results):
        save(folder / f"in/{number:02}", result)
    return document_in_process("report", folder / "in", out=folder / "out")["findings"]


def ratios_in(findings):
    return [sentence for sentence in findings if "(×" in sentence and "clearest" not in sentence]


def test_a_clear_finding_is_not_crowded_out_by_undecided_ones(tmp_path):
    results = [around(200 if streams == 30 else 400, streams=streams) for streams in range(1, 31)]
    found = findings_of(tmp_path, results)
    assert found[1].startswith("The clearest difference is that streams=30 is 50% slower than")
    assert any(sentence.startswith("streams=30 is 50% slower") for sentence in found)
    assert (tmp_path / "out/report.md").read_text().count("streams=30 is 50% slower") == 1


@pytest.mark.parametrize("limited", [0, 1])
def test_a_cell_that_the_lab_held_back_is_in_no_ratio(tmp_path, limited):
    results = [around(200, proto="tcp"), around(400, proto="udp")]
    results[limited]["bottleneck"] = "lab"
    found = findings_of(tmp_path, results)
    assert not ratios_in(found) and "The lab itself was the limit in 1 of 2 scenarios." in found
    assert not any("carried from" in sentence for sentence in found)


def test_cells_keep_their_ratio_when_the_lab_held_back_the_first_of_their_group(tmp_path):
    held_back = around(100, tun_mtu=1400) | {"bottleneck": "lab"}
    results = [held_back, around(200, tun_mtu=4000), around(400, tun_mtu=8000)]
    (ratio,) = ratios_in(findings_of(tmp_path, results))
    assert ratio.startswith("tun_mtu=8000 is 100% faster than tun_mtu=4000 (×2.00")


def test_clients_that_got_their_rate_are_told_by_the_servers_costs(tmp_path):
    shutil.copytree(DATA / "format-1-capacity/steps", tmp_path / "in")
    found = findings_of(tmp_path)
    assert not ratios_in(found) and "unknown" not in " ".join(found)
    assert any(each.startswith("Every client got its rate in 3 of 5 scenarios") for each in found)
    packet = "A packet costs the server from 18,523 ns (clients=16) to 24,485 ns (clients=2)."
    login = "A login costs the server's CPU from 4.18 ms (clients=16) to 5.66 ms (clients=2)."
    assert packet in found and login in found
    assert (tmp_path / "out/report.md").read_text().count("| none; a packet costs the server") == 3


def counted(cost, **keys):
    result = around(cost, runner="qemu", clock="instructions", **keys)
    result["instructions_per_byte"], result["throughput_mbps"] = result["throughput_mbps"], None
    for trial in result["trials"]:
        trial["slice"] |= {"instructions_per_byte": trial["slice"]["mbps"]}
    return result


def test_counts_of_instructions_are_not_averaged_with_speeds(tmp_path):
    timed = [around(200, proto="tcp"), around(400, proto="udp")]
    found = findings_of(tmp_path, [*timed, counted(400, proto="tcp"), counted(200, proto="udp")])
    by_time, by_count = ratios_in(found)
    assert by_time.startswith("proto=udp is 100% faster") and "×2.00" in by_time
    assert by_count.startswith("proto=udp needs 50% fewer instructions") and "×2.00" in by_count


def effects_of(folder, results, key):
    findings_of(folder, results)
    return [each for each in load(folder / "out/report.json")["effects"] if each["key"] == key]


def cell(speeds, cipher, cpu, **keys):
    result = result_like(speeds, cipher=cipher, cpu=cpu, client_cpu=cpu, server_cpu=cpu, **keys)
    result["observed"]["cipher"] = cipher
    return result


AES, CHACHA = "AES-256-GCM", "CHACHA20-POLY1305"
SPEEDS = {(AES, "host"): 600, (CHACHA, "host"): 510, (AES, "noaes"): 300, (CHACHA, "noaes"): 453}


@pytest.mark.parametrize("noise", [0.001, 0.05, 0.3])
def test_opposite_effects_are_given_apart_however_noisy(tmp_path, noise):
    scatter = [1 / (1 + noise), 1, 1 + noise]
    results = [
        cell([speed * each / streams for each in scatter], *keys, streams=streams)
        for keys, speed in SPEEDS.items()
        for streams in (1, 2)
    ]
    found = effects_of(tmp_path, results, "cipher")
    assert [(e["value"], e["baseline"], e["under"]) for e in found] == [
        (CHACHA, AES, {"cpu": "host"}),
        (CHACHA, AES, {"cpu": "noaes"}),
    ]
    assert [e["ratio"]["estimate"] for e in found] == pytest.approx([0.85, 1.51])
    said = in_process("report", tmp_path / "in", "--out", tmp_path / "out").stdout
    for text in (said, *((tmp_path / f"out/report.{k}").read_text() for k in ("md", "html"))):
        assert "×0.85" in text and "×1.51" in text and "×1.13" not in text
        assert noise > 0.01 or "depends on cpu" in " ".join(text.split())
        assert noise < 0.3 or "depend on cpu" not in " ".join(text.split())
    (streams,) = (e for e in load(tmp_path / "out/report.json")["effects"] if e["key"] == "streams")
    assert (streams["under"], streams["pairs"]) == ({}, 4)


@pytest.mark.parametrize("seed", range(3))
def test_every_effect_is_true_of_each_pair_that_it_covers(tmp_path, seed):
    choose = random.Random(seed).choice
    gains = {(cpu, n): choose([0.8, 1.25]) for cpu in ("host", "noaes") for n in (1, 2, 3)}
    results = [
        cell([400 * gain * each for each in (0.9, 1, 1.1)], cipher, cpu, streams=streams)
        for (cpu, streams), own in gains.items()
        for cipher, gain in ((AES, 1), (CHACHA, own))
    ]
    found = effects_of(tmp_path, results, "cipher")
    for (cpu, streams), gain in gains.items():
        keys = {"cpu": cpu, "streams": streams}.items()
        (effect,) = (each for each in found if each["under"].items() <= keys)
        assert effect["ratio"]["estimate"] == pytest.approx(gain)


def test_a_key_without_effect_keeps_no_cells_apart(tmp_path):
    results = [around(400, proto="udp")]
    results += [
        around(s, proto="tcp", outer_congestion=c) for s, c in ((200, "cubic"), (300, "bbr"))
    ]
    found = effects_of(tmp_path, results, "proto")
    assert {e["under"]["outer_congestion"]: round(e["ratio"]["estimate"], 2) for e in found} == {
        "cubic": 0.5,
        "bbr": 0.75,
    }


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("machine", {"id": "other", "hostname": "other"}),
        ("machine", {"kernel": "9.9"}),
        (None, {"openvpn_version": "2.7.0"}),
        (None, {"crypto_library": "mbed TLS 3.6"}),
    ],
)
def test_other_machines_and_programs_get_tables_of_their_own_and_no_ratio(tmp_path, part, change):
    results = [around(400, streams=1), around(200, streams=2), around(100, streams=3)]
    for end in (end for result in results[1:] for end in result["ends"].values()):
        (end[part] if part else end).update(change)
    (effect,) = effects_of(tmp_path, results, "streams")
    assert (effect["value"], effect["baseline"]) == (3, 2)
    assert (tmp_path / "out/report.md").read_text().count("| Scenario |") == 2
    assert (tmp_path / "out/report.html").read_text().count('class="cells ') == 2
    assert load(tmp_path / "out/report.json")["cautions"][0]["code"] == "several-setups"


def test_a_disturbed_cell_reads_at_least_and_nothing_is_derived_from_it(tmp_path):
    results = [around(400, streams=1), around(123, streams=2)]
    for trial in results[1]["trials"]:
        trial["slice"]["health"] = {"client": {"throttled": True}}
    assert effects_of(tmp_path, results, "streams") == []
    report = load(tmp_path / "out/report.json")
    assert [each["is_lower_bound"] for each in report["cells"]] == [False, True]
    assert "123" not in " ".join(report["findings"])
    for kind in ("md", "html"):
        assert "at least 123" in (tmp_path / f"out/report.{kind}").read_text()
    clean, row = csv.DictReader((tmp_path / "out/report.csv").read_text().splitlines())
    assert (row["median"], row["bottleneck"]) == ("at least 123", "unknown")
    for name in ("low", "client_total_per_packet", "free_cipher_gain", "loaded_round_trip_ms"):
        assert clean[name] and not row[name]


@pytest.mark.parametrize(("speeds", "code"), [([200, 300, 450], 1), ([399, 400, 401], 0)])
def test_a_gate_passes_only_where_a_large_loss_is_ruled_out(tmp_path, speeds, code):
    folders = save(tmp_path / "a", around(400)), save(tmp_path / "b", result_like(speeds))
    words = "compare", *folders, "--fail-if-slower"
    found = document_in_process(*words, out=tmp_path / "out", check=code)
    assert code == 0 or found["arms"][1]["verdict"] == "undecided"
