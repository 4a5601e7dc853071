"""The lab replaces what it wrote and nobody has changed since, and nothing else."""

import os
import shutil
import tarfile

import pytest

from analysis.formats import own_files, store
from analysis.formats.outputs import OUTPUTS
from bench.rig import DATA, ROOT
from lab.cli import run as run_command
from lab.runners.session import Session
from tests.rig import in_process

NOTES = b"# Notes\n\n- What I found.\n"
# All that a command needs beside its --out. None of them gets as far as measuring.
WORDS = {
    "compare": ["--vary", "proto=udp,tcp"],
    "advise": [ROOT / "README.md"],
    "report": [DATA / "format-1"],
    "history": [DATA / "format-1"],
    "profile": ["--pid", 1],
    "probe": ["waits", "--pid", 1],
}


def contents(folder):
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(DATA / "format-1-folders/run", tmp_path / "run")
    in_process("report", folder)
    return folder


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_users_file_is_refused_before_anything_starts(command, tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "__init__", lambda *_: pytest.fail("it began to measure"))
    for number, pattern in enumerate((*OUTPUTS[command].replaced, *OUTPUTS[command].new)):
        folder = tmp_path / str(number)
        path = folder / pattern.replace("*", "2")
        path.parent.mkdir(parents=True)
        path.symlink_to("nowhere") if number % 2 and "*" not in pattern else path.write_bytes(NOTES)
        before = contents(folder)
        said = in_process(command, *WORDS.get(command, []), "--out", ".", cwd=folder, check=2)
        assert path.name in said.stderr and "another --out" in said.stderr
        assert contents(folder) == before


def test_an_empty_out_is_refused(tmp_path):
    done = in_process("report", DATA / "format-1", "--out", "", cwd=tmp_path, check=2)
    assert "--out is empty" in done.stderr and not list(tmp_path.iterdir())


def test_its_own_files_are_replaced_also_in_a_copy_of_the_folder(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    store.write(copy / "report.md", "an earlier report", replace=True)
    in_process("report", copy)
    assert (copy / "report.md").read_bytes() == (run / "report.md").read_bytes()
    assert contents(copy).keys() == contents(run).keys()


@pytest.mark.parametrize(
    "name", ["report.md", "report.csv", "report.html", "report.json", "client.svg"]
)
def test_one_changed_byte_keeps_a_report_from_being_replaced(run, name):
    edited = (run / name).read_bytes().replace(b"e", b"E", 1)
    (run / name).write_bytes(edited)
    assert f"{name} has been changed since" in in_process("report", run, check=2).stderr
    assert (run / name).read_bytes() == edited


def test_a_link_stays_even_if_it_leads_to_the_labs_own_report(run, tmp_path):
    (run / "report.md").symlink_to((run / "report.md").rename(tmp_path / "published.md"))
    assert "is a symbolic link" in in_process("report", run, check=2).stderr
    assert (run / "report.md").is_symlink()


def test_the_list_is_not_written_through_a_link(tmp_path):
    (tmp_path / "mine").write_bytes(NOTES)
    (tmp_path / own_files.LIST).symlink_to("mine")
    in_process("report", DATA / "format-1", "--out", tmp_path, check=1)
    assert (tmp_path / "mine").read_bytes() == NOTES


def test_files_that_a_power_cut_or_a_full_disk_cut_short_are_replaced(run):
    os.truncate(run / "report.html", 0)
    os.truncate(run / "report.json", 100)
    with (run / own_files.LIST).open("a") as listing:
        listing.write("0123abc")
    store.write(run / "report.md", "an earlier report", replace=True)
    in_process("report", run)
    assert (run / "report.html").stat().st_size and (run / "report.json").stat().st_size > 100


def test_a_file_that_appears_while_measuring_costs_no_result(tmp_path, monkeypatch):
    def measure(_):
        (tmp_path / "report.md").write_bytes(NOTES)
        store.write(tmp_path / "report.md", "the report", replace=True)
        store.write(tmp_path / store.RESULT, "the result")
        raise KeyboardInterrupt

    monkeypatch.setattr(run_command, "wants_download", measure)
    assert "report.md is not a file" in in_process("run", "--out", tmp_path, check=130).stderr
    assert (tmp_path / "report.md").read_bytes() == NOTES
    assert (tmp_path / store.RESULT).read_text() == "the result"


@pytest.fixture(params=["first", "second"])
def earlier(request, tmp_path):
    """Stored folders, with the reports that one of the two builds of release 0.1 made of them."""
    folder = shutil.copytree(DATA / "format-1-folders", tmp_path / request.param)
    with tarfile.open(DATA / "reports-of-0.1.tar.xz") as archive:
        for member in archive:
            if (path := tmp_path / member.name).is_relative_to(folder):
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return folder


def test_reports_of_release_0_1_are_rebuilt_and_a_copy_is_kept(earlier):
    before = contents(earlier)
    for _ in range(2):
        in_process("report", "run", cwd=earlier)
        in_process("report", "comparison", cwd=earlier)
        in_process("report", "matrix", "--out", "merged", cwd=earlier)
        in_process("history", "history", "--out", "history/history", cwd=earlier)
    after = contents(earlier)
    replaced = [path for path in before if after[path] != before[path]]
    assert {path.suffix for path in replaced} >= {".html", ".json"}
    assert all(after[path.with_name(f"{path.name}.old")] == before[path] for path in replaced)
    assert all(after[path] == before[path.with_suffix("")] for path in after if ".old" in path.name)
    assert not list(earlier.rglob("*.old-2"))


def test_a_note_added_to_a_report_of_release_0_1_is_seen(earlier):
    reports = [*earlier.glob("**/report.*"), *earlier.glob("*/*.svg")]
    assert len(reports) > 15
    for path in reports:
        assert own_files.origin_of(path) is own_files.Origin.LIKELY_LAB
        path.write_bytes(path.read_bytes() + b"\nMy note.\n")
        assert own_files.origin_of(path) is own_files.Origin.OTHER
