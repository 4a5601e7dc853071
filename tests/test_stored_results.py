"""The commands that read results, and need no root."""

import csv
import json
import pkgutil
import re
import shutil
from dataclasses import replace

import jsonschema
import pytest

from analysis.formats import store
from analysis.formats.advice import load_advice
from analysis.formats.result import Result
from analysis.formats.schema import schema_text
from analysis.formats.trials import finished_trials, load_trial
from analysis.judgements import bottleneck
from analysis.judgements.result.summarise import summarise
from bench.rig import DATA, ROOT
from bench.synthetic import STORED, result_like, save
from lab.commands.nightly import prune_raw_files
from tests.rig import contains, document_in_process, in_process, load

STEADY = [400, 402, 398, 401, 399]
DOCUMENTS = {
    "advise": "advice:Advised",
    "compare": "comparison:Comparison",
    "matrix": "collection:MatrixResult",
    "negotiate": "negotiation:Negotiation",
    "nightly": "nightly:Nightly",
    "plan": "collection:Plan",
    "probe": "probe_result:ProbeResult",
    "profile": "process_profile:ProcessProfile",
    "speed": "speed:Speed",
}


def test_format_1_opens_whole_and_fits_the_published_schema():
    opened = json.loads(store.to_json(store.load(STORED / "result.json", Result)))
    assert contains(opened, load(STORED / "result.json"))
    assert (ROOT / "docs/result.schema.json").read_text() == schema_text()
    jsonschema.validate(opened, json.loads(schema_text()))


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_other_documents_of_format_1_open_whole(name):
    path = DATA / "format-1-documents" / f"{name}.json"
    opened = store.load(path, pkgutil.resolve_name(f"analysis.formats.{DOCUMENTS[name]}"))
    assert contains(json.loads(store.to_json(opened)), load(path))


def test_a_stored_plan_opens_whole():
    path = DATA / "format-1-plan/advise.json"
    assert contains(json.loads(store.to_json(load_advice(path))), load(path))


def test_a_result_can_be_built_again_from_its_raw_files():
    stored = store.load(STORED / "result.json", Result)
    records = [load_trial(path) for path in finished_trials(STORED)]
    rebuilt = summarise(stored.scenario, stored.started_at, records).result
    assert rebuilt.throughput_mbps.trials == stored.throughput_mbps.trials
    assert rebuilt.profiles["client"].per_packet == pytest.approx(
        {"firewall": 0, "logging": 0} | stored.profiles["client"].per_packet
    )


def test_a_file_is_never_overwritten(tmp_path):
    store.write(tmp_path / "result.json", "first")
    with pytest.raises(store.StoreError):
        store.write(tmp_path / "result.json", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize(
    ("idle", "link_mbps", "verdict"),
    [
        ((0, 0.3), None, "client-cpu"),
        ((0.3, 0), None, "server-cpu"),
        ((0.5, 0.5), None, "unknown"),
        ((0, 0.3), 1, "link"),
    ],
)
def test_the_bottleneck_needs_evidence(idle, link_mbps, verdict):
    result = store.load(STORED / "result.json", Result)
    for end, share in zip(result.known_ends.values(), idle, strict=True):
        end.profile, end.load.socket_drops = None, 0
        end.load.core_idle_seconds = share * end.load.seconds
    result.scenario = replace(result.scenario, link_mbps=link_mbps)
    assert bottleneck.judge(result).bottleneck == verdict


def test_report_rebuilds_one_result_in_place(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "one")
    in_process("report", folder)
    assert "What one packet costs" in (folder / "report.html").read_text()
    assert "EVP_EncryptUpdate" in (folder / "client.svg").read_text()
    assert (folder / "result.json").read_bytes() == (STORED / "result.json").read_bytes()


def test_a_result_from_before_a_category_was_added_shows_it_as_unknown(tmp_path):
    older = result_like(STEADY)
    for end in older["ends"].values():
        for table in ("shares", "share_error", "per_packet", "per_packet_error"):
            del end["profile"][table]["event-wait"]
    folders = save(tmp_path / "older", older), save(tmp_path / "newer", result_like(STEADY))
    in_process("compare", *folders, "--out", tmp_path / "out")
    assert re.search(r"event-wait \| unknown \| [\d.]+%", (tmp_path / "out/report.md").read_text())
    in_process("report", folders[0])
    assert re.search(
        r"event-wait</th>\s*<td[^>]*>unknown", (folders[0] / "report.html").read_text()
    )


def test_a_damaged_result_is_named_and_the_rest_shows(tmp_path):
    save(tmp_path / "in/udp", result_like(STEADY))
    save(tmp_path / "in/tcp", result_like([speed / 2 for speed in STEADY], proto="tcp"))
    save(tmp_path / "in/newer", result_like(STEADY) | {"format": 99})
    (save(tmp_path / "in/cut", {}) / "result.json").write_text('{"format": 1, "sta')
    report = document_in_process("report", tmp_path / "in", out=tmp_path / "out")
    assert len(report["cells"]) == 2
    assert (
        "cut/result.json is damaged" in report["damaged"][0] and "upgrade" in report["damaged"][1]
    )
    assert "proto=udp is 100% faster than proto=tcp (×2.00" in " ".join(report["findings"])
    rows = csv.DictReader((tmp_path / "out/report.csv").read_text().splitlines())
    assert {row["proto"]: float(row["median"]) for row in rows} == {"udp": 400, "tcp": 200}


def test_what_all_cells_share_and_their_cautions_are_stated(tmp_path):
    hidden = {"cpu": "noaes", "client_cpu": "noaes", "server_cpu": "noaes"}
    for proto in ("udp", "tcp"):
        result = result_like(STEADY, proto=proto, **hidden)
        save(tmp_path / "in" / proto, result | {"warnings": ["It was hot."] * (proto == "tcp")})
    said = in_process("report", tmp_path / "in", "--out", tmp_path / "out").stdout
    assert re.search("Every scenario has .*cpu=noaes", said) and "In proto=tcp: It was hot." in said
    said = in_process(
        "compare", *(tmp_path / "in").iterdir(), "--out", tmp_path / "compared"
    ).stdout
    assert re.search("Every variant has .*cpu=noaes", said)
    assert (
        "Every scenario has cpu=noaes" in in_process("matrix", "--shard", "2/2", "--dry-run").stdout
    )


def test_emulated_wall_clock_figures_are_never_ranked(tmp_path):
    for night in range(10):
        result = result_like([speed / (1 + (night > 5)) for speed in STEADY], night)
        result["ends"]["client"]["emulated"] = True
        save(tmp_path / f"in/{night}", result)
    arms = document_in_process(
        "compare", tmp_path / "in/0", tmp_path / "in/9", out=tmp_path / "compared"
    )["arms"]
    assert (arms[1]["ratio"], arms[1]["verdict"]) == (None, "undecided")
    found = document_in_process("history", tmp_path / "in", out=tmp_path / "history", check=1)
    assert found["changes"] == [] and "emulated" in found["unusable"][0]


def test_stored_results_are_compared_with_warnings_and_room_for_drift(tmp_path):
    other = result_like([speed * 1.08 for speed in STEADY], night=1)
    other["ends"]["server"]["openvpn_version"] = "2.7.0"
    folders = save(tmp_path / "a", result_like(STEADY)), save(tmp_path / "b", other)
    compared = document_in_process("compare", *folders, out=tmp_path / "out")
    assert compared["arms"][1]["ratio"]["estimate"] == pytest.approx(1.08)
    assert compared["arms"][1]["verdict"] == "undecided"
    assert "The OpenVPN versions differ" in compared["warnings"][0]


def test_history_exits_4_until_the_regression_is_accepted(tmp_path):
    def add(night):
        result = result_like([speed * (0.7 if night > 7 else 1) for speed in STEADY], night)
        result["ends"]["client"]["crypto_library"] = f"OpenSSL 3.{int(night > 7)}"
        save(tmp_path / f"in/{night}", result)

    add(0)
    assert document_in_process("history", tmp_path / "in", out=tmp_path / "out")["too_short"] == 1
    for night in range(1, 11):
        add(night)
    (change,) = document_in_process("history", tmp_path / "in", out=tmp_path / "out", check=4)[
        "changes"
    ]
    assert change["started_at"].startswith("2026-01-09") and "OpenSSL 3.1" in change["changed"][0]
    in_process("history", tmp_path / "in", "--accept", "nothing", check=2)
    in_process("history", tmp_path / "in", "--accept", change["id"], "--out", tmp_path / "out")
    add(11)
    assert document_in_process("history", tmp_path / "in", out=tmp_path / "out")["changes"][0][
        "accepted"
    ]


FREEZE = {"kind": "freeze", "at_seconds": 1, "seconds": 0.5, "evidence": ""}


def test_windows_that_the_link_lengthened_stay_in_the_series_that_was_asked_for(tmp_path):
    save(tmp_path / "in/0", result_like(STEADY, 0, duration=0.5))
    save(tmp_path / "in/1", result_like(STEADY, 1, duration=0.8) | {"asked_duration": 0.5})
    assert document_in_process("history", tmp_path / "in", out=tmp_path / "out")["series"] == 1


@pytest.mark.parametrize(
    "fault", [{"health": {"client": {"throttled": True}}}, {"disturbances": [FREEZE]}]
)
def test_throttled_and_frozen_trials_stay_out_of_history(tmp_path, fault):
    for night in range(10):
        result = result_like([speed / (1 + (night > 5)) for speed in STEADY], night)
        for trial in result["trials"]:
            trial["slice"] |= fault if night > 5 else {}
        save(tmp_path / f"in/{night}", result)
    found = document_in_process("history", tmp_path / "in", out=tmp_path / "all", check=1)
    assert found["changes"] == [] and [each["cause"] for each in found["failing"]] == ["disturbed"]
    assert (tmp_path / "all/report.csv").read_text().count("\n") == 1 + 6
    found = document_in_process("history", tmp_path / "in/9", out=tmp_path / "one", check=False)
    assert len(found["unusable"]) == 1


def test_retention_removes_only_old_raw_files_that_the_lab_wrote(tmp_path):
    nights = [tmp_path / f"2026010{day}-020000" for day in (1, 2, 3)]
    for night in nights:
        shutil.copytree(STORED, night / "cell")
        (night / "nightly.json").touch()
    (nights[0] / "cell/raw/trial-01/notes.txt").touch()
    (nights[1] / "cell/raw/trial-99").symlink_to(nights[2] / "cell/raw/trial-01")
    prune_raw_files(tmp_path, keep_nights=1)
    left = [[path.name for path in night.glob("cell/raw/trial-01/*")] for night in nights]
    assert left[:2] == [["notes.txt"], []] and "trial.json" in left[2]
    assert all((night / "cell/client.folded").exists() for night in nights)


def test_an_accepted_regression_does_not_hide_a_larger_one_that_merges_with_it(tmp_path):
    def add(nights, factor):
        for night in nights:
            save(tmp_path / f"in/{night}", result_like([s * factor for s in STEADY], night))

    def changes(*words, check):
        words = "history", tmp_path / "in", *words
        return document_in_process(*words, out=tmp_path / "out", check=check)["changes"]

    add(range(8), 1)
    add([8, 9], 0.9)
    (first,) = changes(check=4)
    changes("--accept", first["id"], check=0)
    shutil.rmtree(tmp_path / "in/9")  # one night is too few to stand as a level of its own
    add(range(9, 14), 0.5)
    (merged,) = changes(check=4)
    assert merged["ratio"]["estimate"] < 0.6 and not merged["accepted"]
    changes("--accept", merged["id"], check=0)
    assert len(list((tmp_path / "in/accepted").iterdir())) == 2


def test_a_key_of_a_later_release_is_kept_and_starts_a_series_of_its_own(tmp_path):
    for night in range(10):
        later = {"warp": {"factor": 9}} if night > 5 else {}
        save(
            tmp_path / f"in/{night}",
            result_like([s / (1 + len(later)) for s in STEADY], night, **later),
        )
    found = document_in_process("history", tmp_path / "in", out=tmp_path / "history")
    assert (found["series"], found["changes"]) == (2, [])
    report = document_in_process("report", tmp_path / "in", out=tmp_path / "report")
    assert [cell["scenario"].get("warp") for cell in report["cells"]][5:7] == [None, {"factor": 9}]
    assert 'warp={"factor": 9}' in (tmp_path / "report/report.md").read_text()


def counted(cost, **keys):
    result = result_like(
        [cost, cost * 1.001, cost * 0.999], runner="qemu", clock="instructions", **keys
    )
    for trial in result["trials"]:
        trial["slice"]["instructions_per_byte"] = trial["slice"]["mbps"]
    return result | {"throughput_mbps": None, "instructions_per_byte": result["throughput_mbps"]}


@pytest.mark.parametrize(
    ("one", "other", "verdict"),
    [("pi4", "pi5", "undecided"), ("host", "kvm64", "undecided"), ("host", "noaes", "faster")],
)
def test_instructions_of_different_cpus_get_no_verdict(tmp_path, one, other, verdict):
    folders = [
        save(tmp_path / cpu, counted(cost, cpu=cpu, client_cpu=cpu, server_cpu=cpu))
        for cpu, cost in ((one, 160), (other, 50))
    ]
    found = document_in_process("compare", *folders, out=tmp_path / "out")
    arm, unranked = found["arms"][1], verdict == "undecided"
    assert (arm["verdict"], arm["instructions_per_byte"]["median"]) == (verdict, 50)
    assert (arm["ratio"] is None) is ("different CPUs" in " ".join(found["warnings"])) is unranked


def test_instructions_of_the_bare_link_get_no_ratio(tmp_path):
    bare = counted(0.2, tunnel="none", cipher="NONE")
    bare["observed"] = {"cipher": "NONE", "data_path": "none"}
    folders = save(tmp_path / "openvpn", counted(60)), save(tmp_path / "none", bare)
    found = document_in_process("compare", *folders, out=tmp_path / "out")
    assert (found["arms"][1]["ratio"], found["arms"][1]["verdict"]) == (None, "undecided")
    assert "leaves most of the work out" in " ".join(found["warnings"])


@pytest.mark.parametrize("cores", [[0], [0, 1, 2]])
def test_arms_that_were_allowed_different_cores_are_warned_of(tmp_path, cores):
    other = result_like(STEADY, proto="tcp")
    other["ends"]["client"]["tunnel_cores"] = cores
    folders = save(tmp_path / "a", result_like(STEADY)), save(tmp_path / "b", other)
    warnings = document_in_process("compare", *folders, out=tmp_path / "out")["warnings"]
    assert ("cores: 1 and 1 against 3 and 1" in " ".join(warnings)) is (len(cores) == 3)


def test_control_characters_in_a_name_reach_no_file_and_no_terminal(tmp_path):
    for number, program in enumerate(("/a", "/b\x1b[31m\x07\x9b")):
        result = result_like(STEADY, client_openvpn=program)
        result["ends"]["client"]["machine"]["hostname"] = program
        save(tmp_path / f"in/{number}{program[1:]}", result | {"warnings": [program]})
    said = ""
    for command in ("report", "history"):
        done = in_process(command, tmp_path / "in", "--out", tmp_path / "out" / command)
        said += done.stdout + done.stderr
    assert "/b [31m" in said and "/b \\[31m" in (tmp_path / "out/report/report.md").read_text()
    pages = [path.read_text() for path in tmp_path.glob("out/*/report.*") if path.suffix != ".json"]
    assert len(pages) == 8 and not re.search("[\x1b\x07\x9b]", said + "".join(pages))
