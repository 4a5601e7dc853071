"""`history` gives no all-clear for a series whose latest night gave no figure."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from analysis.formats import store
from analysis.formats.history import History
from analysis.formats.nightly import Nightly
from analysis.views.reports.history.junit import to_junit
from bench.rig import DATA
from bench.synthetic import result_like, save
from tests.rig import document_in_process, load

STORED = DATA / "format-1-c42e4d9/history"
TODAY = {"state": "busy", "congestion": "cubic", "steering": "on"}


def history(folder, *words, check):
    return document_in_process("history", folder, *words, out=folder.parent / "out", check=check)


def add_nights(folder, nights, speed=400, **keys):
    for night in nights:
        save(folder / f"night-{night}", result_like([speed - 1, speed, speed + 1], night, **keys))


def fail(folder):
    nothing = {"trials": [], "throughput_mbps": None, "ends": {}, "observed": None}
    failed = load(folder / "result.json") | nothing | {"status": "failed", "error": "It died."}
    (folder / "result.json").write_text(json.dumps(failed))


def dangle(folder):
    shutil.rmtree(folder)
    folder.symlink_to("gone")


FAULTS = [
    (fail, "failed"),
    (lambda folder: (folder / "result.json").write_text(""), "unreadable"),
    (lambda folder: (folder / "result.json").unlink(), "missing"),
    (dangle, "unreadable"),
]


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_a_series_is_failing_until_it_has_a_good_night(tmp_path, fault, cause):
    add_nights(nights := tmp_path / "in", range(7, 10))
    fault(nights / "night-9")
    (failing,) = history(nights, check=1)["failing"]
    assert (failing["cause"], failing["folder"]) == (cause, "night-9") and failing["series"]
    assert "of 1 series gave no figure" in (tmp_path / "out/report.md").read_text()
    add_nights(nights, [10])
    assert history(nights, check=0)["failing"] == []


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS] + [shutil.rmtree])
def test_the_latest_nights_plan_says_what_is_missing(tmp_path, fault):
    nights = shutil.copytree(STORED, tmp_path / "in")
    cells = sorted(nights.glob("*/local/cells/*"))
    fault(cells[-1])
    found = history(nights, check=False)
    (failing,) = found["failing"]
    assert failing["series"] == load(nights / "accepted/02d68cfe.json")["series"]
    assert history(nights, "--accept", failing["id"], check=0)["failing"] == []


def test_another_series_good_night_clears_nothing(tmp_path):
    for night in range(3):
        for streams in (1, 2):
            result = result_like([400] * 3, night + streams / 10, streams=streams)
            save(tmp_path / f"in/{night}/streams-{streams}", result)
    (tmp_path / "in/2/streams-1/result.json").write_text("{")
    (failing,) = history(tmp_path / "in", check=1)["failing"]
    assert failing["scenario"]["streams"] == 1


def test_a_regression_comes_before_a_failure(tmp_path):
    add_nights(nights := tmp_path / "in", range(5))
    add_nights(nights, range(5, 9), 200)
    fail(nights / "night-8")
    assert history(nights, check=4)["failing"]


def test_links_are_followed_once_and_loops_end(tmp_path):
    add_nights(nights := tmp_path / "in", range(5))
    add_nights(tmp_path / "disk", range(5, 8), 200)
    add_nights(tmp_path / "unrelated", [20])
    for night in (tmp_path / "disk").iterdir():
        (nights / night.name).symlink_to(night)
    for name, target in {
        "latest": "night-7",
        "self": ".",
        "up": "..",
        "night-1/back": "..",
    }.items():
        (nights / name).symlink_to(target)
    found = history(nights, check=4)
    assert (found["results"], found["failing"]) == (8, [])


def test_a_changed_default_starts_a_series_and_the_old_one_stays_whole(tmp_path):
    nights = shutil.copytree(STORED, tmp_path / "in")
    last = load(max(nights.glob("*/local/cells/*/result.json")))
    for day in (1, 2, 3):
        later = {"started_at": f"2027-01-0{day}T03:00:00Z", "scenario": last["scenario"] | TODAY}
        save(nights / f"later-{day}", last | later)
    found = history(nights, check=0)
    assert (found["series"], found["failing"]) == (2, [])
    assert [(c["id"], c["accepted"]) for c in found["changes"]] == [("02d68cfe", True)]


def test_a_runner_that_has_stopped_while_others_go_on_is_missing(tmp_path):
    nights = shutil.copytree(STORED, tmp_path / "in")
    other = shutil.copytree(max(nights.glob("*/local")), nights / "20270105-020000/other")
    for path in other.rglob("*.json"):
        text = path.read_text().replace("2026-12-30T", "2027-01-05T")
        path.write_text(text.replace('"id": "', '"id": "other'))
    (failing,) = history(nights, check=1)["failing"]
    assert (failing["cause"], failing["folder"]) == ("missing", "20261230-002444/local")


def test_junit_passes_nothing_that_was_not_shown(tmp_path):
    def marks():
        cases = ElementTree.fromstring(to_junit(night)).iter("testcase")
        return [next((mark.tag for mark in case), None) for case in cases]

    night = store.load(STORED / "nightly.json", Nightly)
    add_nights(nights := tmp_path / "in", range(6))
    night.history = History.model_validate(history(nights, check=0))
    assert marks() == [None, None, None]
    night.history.too_short = 1
    assert marks() == [None, "skipped", None]
    fail(nights / "night-5")
    night.history = History.model_validate(history(nights, check=1))
    (cell,) = night.runners[0].cells
    cell.status, cell.reason = "skipped", None
    assert marks() == ["error", "skipped", "error"]
