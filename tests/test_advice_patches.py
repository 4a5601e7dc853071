"""The patch files of a plan, applied by the real `patch` to the user's own files."""

import subprocess

import pytest

from analysis.judgements.advice.deployment import file_diffs
from analysis.views.reports.advice.advice_report import write_advice
from bench.rig import DATA
from lab.cli.next_steps import after_advice
from scenarios.candidates import candidates_for
from scenarios.config import read_configs
from tests.planted_track import PlantedTrack, advised, searched, setup_of, titles
from tests.test_advice_search import OFFICE, by_title
from tests.test_advice_verdict import shaped
from tests.test_configs import CLIENT, SERVER

PLAIN_CONFIGS = [
    path for path in sorted(DATA.glob("configs/*")) if path.suffix in (".conf", ".ovpn")
]
AS_SAVED = {
    "clean": lambda data: data,
    "Windows": lambda data: b"\xef\xbb\xbf# office\r\n" + data.replace(b"\n", b"\r\n"),
    "no last line end": lambda data: data.rstrip(),
}


def apply(patch, path):
    done = subprocess.run(
        ["patch", "--batch", "--forward", path],
        input=patch.encode(),
        capture_output=True,
        timeout=10,
    )
    assert done.returncode == 0, done.stdout


def lines_of(side):
    return sorted((each.text, each.connection) for each in side.directives)


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize("sample", PLAIN_CONFIGS, ids=lambda path: path.name)
def test_each_patch_gives_the_config_that_was_measured(tmp_path, sample, saved):
    path, data, applied = tmp_path / sample.name, AS_SAVED[saved](sample.read_bytes()), 0
    path.write_bytes(data)
    today = setup_of(path, cpu="like-kvm64", link_mtu=1400)
    for change in candidates_for(today):
        for diff in (each for each in file_diffs(today, today, [change]) if each.patch):
            path.write_bytes(data)
            apply(diff.patch, path)
            if change.topic != "offload" and not change.edits[diff.role].to_udp:
                patched = read_configs([path]).sides[diff.role]
                assert lines_of(patched) == lines_of(today.changed(change).sides[diff.role])
            assert (b"\r" in data) == (b"\n" not in path.read_bytes().replace(b"\r\n", b""))
            applied += 1
    assert applied


def test_the_steps_patches_in_order_equal_the_whole_plans(tmp_path):
    def truth(entry):
        return {"speed": 200 if entry.scenario.cipher == "CHACHA20-POLY1305" else 100}

    search = searched(setup_of(*OFFICE, cpu="like-kvm64"), PlantedTrack(truth, seconds=400))
    assert {"No compression", "CHACHA20-POLY1305"} <= set(titles(search))
    write_advice(tmp_path, advised(search))
    for name, pattern in (("by-steps", "step-*-server.patch"), ("at-once", "plan-server.patch")):
        (tmp_path / name).write_bytes(OFFICE[0].read_bytes())
        for patch in sorted(tmp_path.glob(pattern)):
            apply(patch.read_text(), tmp_path / name)
    text = (tmp_path / "at-once").read_text()
    assert text == (tmp_path / "by-steps").read_text()
    assert "comp-lzo" not in text and "\ndata-ciphers CHACHA20-POLY1305:" in text


def test_the_printed_command_edits_the_users_file_and_keeps_the_old_one(tmp_path):
    configs = [tmp_path / "my server.conf", tmp_path / "client.ovpn"]
    configs[0].write_text(SERVER)
    configs[1].write_text(old := f"{CLIENT}shaper 100000\n")
    document = advised(searched(setup_of(*configs), PlantedTrack(shaped)))
    (folder := tmp_path / "$(out)").mkdir()
    write_advice(folder, document)
    command = after_advice(document, "", configs, folder).command
    subprocess.run(["sh", "-c", command], check=True, timeout=10)
    assert configs[1].read_text() == CLIENT and (tmp_path / "client.ovpn.orig").read_text() == old


@pytest.mark.parametrize("line", ["shaper 100000 # MARKER", "shaper 100000MARKER"])
def test_no_patch_quotes_more_than_a_directive(tmp_path, line):
    (path := tmp_path / "c.ovpn").write_text(f"# MARKER\n{CLIENT}{line}\n<key>\nMARKER\n</key>")
    today = setup_of(path)
    changes = by_title(today)
    assert [diff.patch for diff in file_diffs(today, today, [changes["No shaper"]])] == [None]
    patches = [diff.patch for c in changes.values() for diff in file_diffs(today, today, [c])]
    assert any(patches) and "MARKER" not in str(patches)


def test_a_new_filter_goes_above_the_old_ones(tmp_path):
    (path := tmp_path / "c.ovpn").write_text(f'{CLIENT}pull-filter ignore "cipher"\n')
    today = setup_of(path, cpu="noaes")
    (diff,) = (
        d for d in file_diffs(today, today, [by_title(today)["CHACHA20-POLY1305"]]) if d.file
    )
    apply(diff.patch, path)
    filters = [line for line in path.read_text().splitlines() if line.startswith("pull-filter")]
    assert [line.split()[1] for line in filters] == ["accept", "ignore"]
