"""`report.md` and the CSV files, from stored documents."""

import csv
import shutil

import pytest

from analysis.formats import store
from analysis.formats.own_files import Origin, origin_of
from analysis.formats.result import Result
from analysis.formats.result_folder import load_summary
from bench.rig import DATA
from bench.synthetic import STORED, result_like, save
from scenarios.scenario import KEYS
from tests.rig import contains, document_in_process, in_process, load

# Scripts find a column by its heading, so each of these must stay.
FIRST_COLUMNS = (
    "cell status reason unit median low high trials emulated bottleneck client_crypto_share "
    "server_crypto_share started_at machine cipher auth mode proto keying ip dco tun_mtu openvpn "
    "openvpn_option runner arch cpu clock client_host server_host ssh_config inventory client_cpu "
    "server_cpu client_arch server_arch client_openvpn server_openvpn client_openvpn_option "
    "server_openvpn_option direction streams traffic packet_bytes link_mbps link_delay_ms "
    "link_loss_percent link_mtu duration repeats trace tunnel up_mbps down_mbps"
)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_runs_csv_has_each_figure_of_its_page_and_keeps_its_headings(tmp_path):
    in_process("report", STORED, "--out", tmp_path)
    (row,), result = table(tmp_path / "report.csv"), load(STORED / "result.json")
    assert set(FIRST_COLUMNS.split()) <= set(row)
    assert f"machine up_mbps down_mbps {' '.join(KEYS)}" in " ".join(row)
    assert float(row["loaded_round_trip_ms"]) == result["round_trip_ms"]["loaded"]
    assert float(row["free_cipher_gain"]) == result["free_cipher_gain"]
    for role, end in result["ends"].items():
        profile = end["profile"]
        for category, cost in profile["per_packet"].items():
            assert float(row[f"{role}_{category.replace('-', '_')}_per_packet"]) == cost
        assert float(row[f"{role}_crypto_setup_share"]) == profile["crypto_parts"]["setup"]
        assert int(row[f"{role}_retransmits"]) == end["load"]["retransmits"]
        assert 0 < float(row[f"{role}_core_crypto_share"]) < float(row[f"{role}_core_busy_share"])


def test_a_csv_in_either_order_is_known_as_the_labs_without_the_list_of_files(tmp_path):
    in_process("report", STORED, "--out", tmp_path / "out")
    shutil.copy(tmp_path / "out/report.csv", tmp_path / "new.csv")
    (tmp_path / "old.csv").write_bytes(FIRST_COLUMNS.replace(" ", ",").encode() + b"\r\n")
    (tmp_path / "mine.csv").write_bytes(b"cell,status,median\r\n")
    origins = [origin_of(tmp_path / f"{name}.csv") for name in ("new", "old", "mine")]
    assert origins == [Origin.LIKELY_LAB, Origin.LIKELY_LAB, Origin.OTHER]


def test_a_comparison_can_be_pasted_with_its_answer_builds_and_command(tmp_path):
    folders = []
    for name, speed in (("before", 500), ("``` <after>|x", 900)):
        result = result_like([speed, speed + 1, speed + 2], night=len(folders))
        for end in result["ends"].values():
            end["build"] = {"path": "/x", "sha256": f"{speed:064}", "build_id": "b1d"}
        folders.append(save(tmp_path / name, result))
    found = document_in_process("compare", *folders, out=tmp_path / "out")
    text, ratio = (tmp_path / "out/report.md").read_text(), found["arms"][1]["ratio"]
    prose, _, command = text.partition("## To repeat it")
    assert "ovpnlab compare" in command and "<after>" not in text and "```" not in text
    assert "% faster than" in prose and "per CPU second" in prose
    assert f"×{ratio['estimate']:.2f} ({ratio['low']:.2f} to {ratio['high']:.2f})" in prose
    machine = result["ends"]["client"]["machine"]
    for fact in (f"{500:064}", f"{900:064}", "b1d", "OpenSSL", machine["kernel"]):
        assert fact in prose
    row = table(tmp_path / "out/report.csv")[1]
    assert (row["verdict"], float(row["ratio_low"])) == ("faster", ratio["low"])
    assert float(row["cpu_ratio"]) == found["arms"][1]["cpu_ratio"]["estimate"]


@pytest.mark.parametrize("name", ["speed", "negotiate", "profile"])
def test_each_document_gets_a_report_with_its_command(tmp_path, name):
    shutil.copy(DATA / "format-1-documents" / f"{name}.json", tmp_path)
    shutil.copy(STORED / "client.folded", tmp_path / "profile.folded")
    in_process("report", tmp_path)
    text = (tmp_path / "report.md").read_text()
    assert f"```\novpnlab {name}" in text and "| --- |" in text and "## What ran" in text


def test_history_exports_each_night_and_marks_its_change(tmp_path):
    for night in range(9):
        speed = 300 if night > 5 else 500
        save(tmp_path / "nights" / str(night), result_like([speed] * 3, night))
    found = document_in_process("history", tmp_path / "nights", out=tmp_path / "out", check=4)
    rows = table(tmp_path / "out/report.csv")
    assert [round(float(row["value"])) for row in rows] == [500] * 6 + [300] * 3
    assert [row["change"] for row in rows] == [""] * 6 + [found["changes"][0]["id"], "", ""]
    assert float(rows[6]["level_before"]) == pytest.approx(500) and rows[0]["kernel"]


def test_a_stored_comparison_over_a_line_opens_whole(tmp_path):
    stored = DATA / "format-1-timelines"
    arm = load(stored / "compare.json")["arms"][1]
    in_process("report", stored, "--out", tmp_path)
    listed = [(row["name"], float(row["after"])) for row in table(tmp_path / "functions.csv")]
    assert listed == [(each["name"], each["after"]) for each in arm["functions"]] != []
    row, result = table(tmp_path / "report.csv")[1], load(stored / arm["result"] / "result.json")
    assert float(row["call_loaded_p99_ms"]) == result["call"]["loaded"]["p99_ms"]
    assert int(row["line_up_delayed"]) == result["line"]["up"]["delayed"] > 0
    assert float(row["call_p99_ratio"]) == arm["call_p99_ratio"]["estimate"]
    summary = load_summary(stored / arm["result"])
    opened = store.load(stored / arm["result"] / "result.json", Result)
    assert contains(opened.model_dump(mode="json"), result)
    sampled = [
        step["samples"]["client"] for trial in result["trials"] for step in trial["timeline"]
    ]
    assert [step.total() for step in summary.steps["client"]] == sampled
