"""What a stopped command leaves can be reported, and a stopped matrix goes on as it began."""

import json
import platform
import shutil

import pytest

from analysis.formats import drafts, store, trials
from analysis.formats.capacity import Capacity
from analysis.formats.collection import Plan
from analysis.formats.result import Health, Result
from analysis.formats.underway import UNDERWAY, PlannedArm, Underway
from bench.rig import DATA, quiet_session
from lab.commands.matrix import MatrixRun, claimed
from lab.measuring.scheduler import Outcome
from tests.rig import contains, document_in_process, in_process, load

RELEASE = DATA / "format-1-c42e4d9"
FIRST = DATA / "format-1-folders"
x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it was stored on x86_64")


def report_of(folder):
    return json.loads(in_process("report", folder, "--json").stdout)


def test_every_result_of_release_0_1_opens_whole():
    paths = [
        path for path in RELEASE.rglob("result.json") if "disturbed" not in str(path.parents[2])
    ]
    assert len(paths) == 10
    for path in paths:
        assert contains(json.loads(store.to_json(store.load(path, Result))), load(path))


@x86_64
@pytest.mark.parametrize("stored", [FIRST, RELEASE])
def test_a_matrix_of_format_1_goes_on_with_its_own_defaults(stored, tmp_path):
    def states(out):
        plan = document_in_process("matrix", stored / "half.toml", "--dry-run", out=out)
        return {(c["scenario"]["state"], c["scenario"]["congestion"]) for c in plan["cells"]}

    assert states(shutil.copytree(stored / "matrix", tmp_path / "old")) == {("fresh", "default")}
    assert states(tmp_path / "new") == {("busy", "cubic")}


def test_a_killed_matrix_shows_every_trial_and_a_damaged_one_blocks_no_other(tmp_path):
    matrix = shutil.copytree(RELEASE / "matrix", tmp_path / "matrix")
    cells = report_of(matrix)["cells"]
    assert (
        sorted((c["trials"], c["incomplete"]) for c in cells) == [(1, True)] * 2 + [(2, False)] * 2
    )
    assert len(list(matrix.rglob("result.json"))) == 2  # so it can still resume
    whole = next(matrix / cell["result"] for cell in cells if cell["trials"] == 2)
    (whole / "result.json").write_text("")
    (whole / "raw/trial-01/trial.json").write_text("")
    found = report_of(matrix)
    assert sorted(cell["trials"] for cell in found["cells"]) == [1, 1, 1, 2]
    assert len(found["damaged"]) == 2


def cut_short(folder, *arms):
    results = [store.load(folder / arm / "result.json", Result) for arm in arms]
    planned = [
        PlannedArm(value=arm, scenario=r.scenario) for arm, r in zip(arms, results, strict=True)
    ]
    store.save(folder / UNDERWAY, Underway(started_at=results[0].started_at, arms=planned))
    for name in ("compare.json", *(f"{arm}/result.json" for arm in arms)):
        (folder / name).unlink(missing_ok=True)
    return [result.speeds for result in results]


def test_a_damaged_trial_takes_only_its_own_start_out_of_a_comparison(tmp_path):
    folder = shutil.copytree(FIRST / "comparison", tmp_path / "in")
    speeds = cut_short(folder, "arms/1", "arms/2")
    (folder / "arms/2/raw/trial-01/trial.json").write_text("")
    (why,) = report_of(folder)["damaged"]
    assert "trial-01" in why
    kept = [arm["throughput_mbps"]["trials"] for arm in load(folder / "compare.json")["arms"]]
    assert kept == [own[1:] for own in speeds]


def test_a_draft_is_shown_and_the_trials_below_it_become_results(tmp_path):
    folder = shutil.copytree(DATA / "format-1-capacity", tmp_path / "in")
    drafts.save_draft(folder / "capacity.json", store.load(folder / "capacity.json", Capacity))
    (folder / "capacity.json").unlink()
    (speeds,) = cut_short(last := shutil.copytree(RELEASE / "run", folder / "steps/last"), ".")
    assert report_of(folder)["cautions"][0]["code"] == "cut-short"
    assert "did not end" in (folder / "report.html").read_text()
    assert load(last / "result.json")["throughput_mbps"]["trials"] == speeds
    assert (last / "report.html").exists()


def test_a_full_disk_at_the_plan_leaves_the_folder_free(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    plan = store.load(RELEASE / "matrix/plan.json", Plan)
    with monkeypatch.context() as patch, pytest.raises(store.StoreError):
        patch.setattr("os.fsync", full)
        claimed(tmp_path, plan).__enter__()
    with claimed(tmp_path, plan):
        assert (tmp_path / "plan.json").exists()


@pytest.mark.parametrize("command", ["report", "history"])
def test_a_view_that_was_killed_before_its_document_can_be_made_again(tmp_path, command):
    for _ in range(2):
        in_process(command, RELEASE / "history", "--out", tmp_path)
        (tmp_path / f"{command}.json").unlink()


def go_on(matrix, change):
    """Gives each start a stored trial of its cell, as the scheduler would a new one."""
    run = MatrixRun(quiet_session(), store.load(matrix / "plan.json", Plan), matrix)
    for entry in run._order():
        run._enqueue(entry, "")
    starts = 0
    while start := next(run.upcoming(), None):
        (order,) = start.orders
        stem = order.folder.name.partition("-try")[0]
        record = trials.load_trials(RELEASE / "matrix/cells" / stem)[0]
        change(record, starts := starts + 1)
        trials.save_trial(order.folder, {}, record)
        run._add(Outcome(start, 0, [record]))
    return run.save(), starts


def test_trials_of_another_openvpn_join_no_result_and_no_table(tmp_path):
    def upgrade(record, _):
        for end in record.ends.values():
            end.software = "OpenVPN 2.7.0"

    matrix = shutil.copytree(RELEASE / "matrix", tmp_path / "matrix")
    index, starts = go_on(matrix, upgrade)
    assert starts == 4 and [cell.trials for cell in index.cells] == [2] * 4
    assert [each.code for each in index.cautions] == ["several-setups"]
    found = report_of(matrix)
    assert sorted(cell["trials"] for cell in found["cells"]) == [1, 1, 2, 2, 2, 2]
    assert all("software" in effect["under"] for effect in found["effects"]) and found["effects"]
    assert (matrix / "report.md").read_text().count("| Scenario |") == 2


@pytest.mark.parametrize(("disturbed", "starts", "bounds"), [(2, 4, 0), (99, 8, 2)])
def test_disturbed_trials_are_measured_again_but_not_for_ever(tmp_path, disturbed, starts, bounds):
    def disturb(record, number):
        record.trial.slice.health["client"] = Health(throttled=number <= disturbed)

    matrix = shutil.copytree(RELEASE / "matrix", tmp_path / "matrix")
    index, made = go_on(matrix, disturb)
    assert (made, sum(cell.is_lower_bound for cell in index.cells)) == (starts, bounds)
    index, made = go_on(matrix, lambda *_: None)
    assert made == 2 * bounds and not any(cell.is_lower_bound for cell in index.cells)
    assert [cell["trials"] for cell in report_of(matrix)["cells"]] == [2] * 4
