"""Folders that the first release stored. They must open, resume and keep their acceptances."""

import json
import platform
import shutil

import pytest

from analysis.formats import store
from analysis.formats.collection import Plan
from analysis.formats.comparison import Comparison
from analysis.formats.migration.names import first_command_line
from analysis.formats.result import Result
from analysis.judgements.result.invariants import contradictions
from bench.rig import DATA, quiet_session
from lab.commands.matrix import MatrixRun, plan_of
from scenarios.defaults import FORMAT_1
from scenarios.matrix import Planned, load_matrix
from scenarios.parse import parse_scenario, parse_values, resolve
from tests.rig import contains, document, document_in_process, in_process, load

FOLDERS = DATA / "format-1-folders"
x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it was stored on x86_64")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FOLDERS, tmp_path / "stored")


def test_every_result_and_comparison_opens_whole_and_agrees_with_itself():
    paths = sorted(FOLDERS.rglob("result.json"))
    assert len(paths) == 14
    for path in paths:
        result = store.load(path, Result)
        assert contains(json.loads(store.to_json(result)), load(path))
        assert list(contradictions(result)) == []
    path = FOLDERS / "comparison/compare.json"
    assert contains(json.loads(store.to_json(store.load(path, Comparison))), load(path))


@pytest.mark.parametrize(("name", "shown"), [("run", "CHACHA20"), ("comparison", "proto=tcp")])
def test_their_pages_are_drawn_again(stored, name, shown):
    in_process("report", stored / name)
    assert shown in (stored / name / "report.html").read_text()


@x86_64
def test_the_regression_stays_accepted_under_its_old_id(stored, tmp_path):
    (accepted,) = (stored / "history/accepted").iterdir()
    found = document_in_process("history", stored / "history", out=tmp_path / "out")
    assert found["series"] == 1
    assert [(c["id"], c["standing"], c["accepted"]) for c in found["changes"]] == [
        (accepted.stem, True, True)
    ]
    accepted.unlink()
    history = "history", stored / "history", "--out", tmp_path / "out"
    in_process(*history, check=4)
    (change,) = load(tmp_path / "out/history.json")["changes"]
    # Without its acceptance the regression has today's id, which the refusal of the old one gives.
    assert change["id"] in in_process(*history, "--accept", accepted.stem, check=2).stderr
    in_process(*history, "--accept", change["id"])


def test_a_comparisons_arms_stay_out_of_the_series_of_runs(stored, tmp_path):
    shutil.copytree(stored / "comparison/arms/1", stored / "comparison/a-run")
    assert (
        document_in_process("history", stored / "comparison", out=tmp_path / "out")["series"] == 3
    )


@x86_64
def test_the_first_names_are_those_that_the_first_release_gave():
    named = load(DATA / "recorded/first_names.json")
    assert len(named) > 100
    assert [
        [keys, first_command_line(resolve(parse_values(keys.items()), FORMAT_1))]
        for keys, _ in named
    ] == named
    assert first_command_line(resolve({"tunnel": "none"}, FORMAT_1)) is None
    assert first_command_line(parse_scenario({})) is None


@x86_64
def test_the_stopped_matrix_is_found_as_it_was_left(stored):
    run = MatrixRun(
        quiet_session(), store.load(stored / "matrix/plan.json", Plan), stored / "matrix"
    )
    assert [cell.status for cell in run.save().cells] == ["skipped", "skipped", "ok", "ok"]


@x86_64
def test_the_stopped_matrix_resumes_and_measures_only_what_it_lacks(lab, able, stored):
    able("AES instructions")
    cells = stored / "matrix/cells"
    kept = {path: path.read_bytes() for path in cells.rglob("*") if path.is_file()}
    found = document("matrix", stored / "half.toml", out=stored / "matrix")
    assert [cell["status"] for cell in found["cells"]] == ["ok"] * 4
    assert len(list(cells.iterdir())) == 4 and {cell["trials"] for cell in found["cells"]} == {2}
    for cell in found["cells"]:
        scenario = store.load(stored / "matrix" / cell["result"] / "result.json", Result).scenario
        assert (scenario.state, scenario.congestion) == ("fresh", "default")
    assert all(path.read_bytes() == data for path, data in kept.items())


def test_cells_that_differ_only_in_a_hosts_architecture_get_folders_of_their_own(tmp_path):
    keys = {"runner": "ssh", "client_host": "pi"}
    cells = [Planned(parse_scenario(keys | {"arch": arch})) for arch in ("armv7", "aarch64")]
    run = MatrixRun(quiet_session(), plan_of(load_matrix("quick"), cells, None, ""), tmp_path)
    assert len({entry.folder for entry in run._open}) == 2
