import shutil
from xml.etree import ElementTree

from bench.rig import DATA
from lab.commands.nightly import Job, lanes_of
from tests.rig import document, load


def test_jobs_that_share_a_machine_take_turns():
    jobs = [Job(name, frozenset(name), []) for name in ("a", "bs", "c", "dt", "st")]
    assert [[job.name for job in lane] for lane in lanes_of(jobs)] == [
        ["a"],
        ["c"],
        ["bs", "dt", "st"],
    ]


def test_a_night_adds_to_its_folder_and_reports_a_standing_regression(lab, tmp_path):
    nights = shutil.copytree(DATA / "format-1-folders/history", tmp_path / "nights")
    shutil.rmtree(nights / "accepted")
    last = document("nightly", DATA / "short-night.toml", "--tun-mtu", 9000, out=nights, check=4)
    assert last["history"]["results"] == 10
    (cell,) = last["runners"][0]["cells"]
    result = load(nights / last["runners"][0]["folder"] / cell["result"] / "result.json")
    assert all(trial["control_ns"] for trial in result["trials"])
    (change,) = last["history"]["changes"]
    assert change["id"] in ElementTree.parse(nights / "junit.xml").find(".//failure").text


def test_a_time_limit_ends_the_night_with_what_it_has(lab, tmp_path):
    (study := tmp_path / "study.toml").write_text("[base]\nduration = 0.5\nrepeats = 1000")
    (runner,) = document("nightly", study, "--budget", 7, out=tmp_path / "nights")["runners"]
    assert [cell["status"] for cell in runner["cells"]] == ["ok"]
