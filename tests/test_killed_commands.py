"""Each command writes among a user's files, and most are killed at a write that a seed chooses.

tests/test_running_process.py does the same for `profile` and `probe`.
"""

import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path
from random import Random

import pytest

from analysis.formats.outputs import OUTPUTS
from analysis.formats.trials import load_trial
from bench.rig import DATA
from tests.rig import document_in_process, ended, in_process, load, ovpnlab, running
from tests.users_folder import full_of_a_users_files

SEED = os.environ.get("OVPNLAB_TEST_SEED", "1")
# It kills itself after so many trials and so many further steps. Writing a file takes two steps:
# the finished file gets its name, and its temporary name is removed.
KILLED = """
import os, sys
trials, steps = map(int, sys.argv[1:3])
def before(event, details):
    global trials, steps
    if event in ("os.link", "os.rename", "os.remove") and str(details[0]).startswith(sys.argv[-1]):
        if trials:
            trials -= str(details[1]).endswith("/trial.json")
        elif (steps := steps - 1) < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(before)
from lab.cli.main import main
main(sys.argv[3:])
"""
QUICKLY = "--state", "fresh", "--duration", 0.3, "--trace", "off"
STUDY = DATA / "format-1-folders/half.toml"
# The trials that finish, the most steps after those, and the arguments. Where the next trial takes
# seconds, the command is killed at once.
OF_TRIALS = {
    "run": (2, 30, ("--repeats", 6)),
    "compare": (2, 0, ("--vary", "proto=udp,tcp")),
    "matrix": (2, 30, (STUDY,)),
    "nightly": (1, 15, (STUDY,)),
    "advise": (1, 0, (DATA / "configs/openwrt",)),
    "capacity": (1, 0, ("--users", 2, "--repeats", 3)),
}
TO_THE_END = {
    "speed": (
        "--tool",
        "per-packet",
        "--cipher",
        "AES-256-GCM",
        "--block-bytes",
        64,
        "--repeats",
        1,
    ),
    "negotiate": ("--server", "openvpn", "--budget", 0),
}
OF_STORED_RESULTS = {"report": "matrix", "history": "history"}


def kill(*words, out, trials, steps):
    program = sys.executable, "-P", "-c", KILLED, str(trials), str(steps)
    with running(*words, "--out", out, program=program) as run:
        code, said = ended(run)
    assert code == -signal.SIGKILL, said


def test_no_command_that_writes_is_left_out():
    of_running_servers = "profile", "probe", "watch"  # Their own test files cover these.
    assert {*OF_TRIALS, *TO_THE_END, *OF_STORED_RESULTS, *of_running_servers} == OUTPUTS.keys()


@pytest.mark.parametrize("command", OF_TRIALS)
def test_a_killed_command_loses_no_file_and_no_trial(lab, command, tmp_path):
    chance, out = Random(f"{SEED} {command}"), tmp_path / "my $(out)"
    trials, most_steps, words = OF_TRIALS[command]
    with full_of_a_users_files(out, command, chance):
        kill(command, *words, *QUICKLY, out=out, trials=trials, steps=chance.randint(0, most_steps))
        cells = document_in_process("report", out, out=tmp_path / "elsewhere")["cells"]
        # In place, `report` may meet a name that the killed command itself does not write.
        done = in_process("report", out, check=False)
        assert done.returncode == 0 or "does not replace it" in done.stderr, done.stderr
    finished = [load_trial(path).trial for path in out.rglob("trial.json")]
    clean = sum(not trial.slice.is_disturbed for trial in finished)
    assert len(finished) >= trials
    assert max(clean, 1) <= sum(cell["trials"] or 0 for cell in cells) <= len(finished)
    for line in re.findall(r"`(ovpnlab report .*?)`", "\n".join(str(c["reason"]) for c in cells)):
        assert Path(*shlex.split(line)[2:]).is_relative_to(out)


@pytest.mark.parametrize("command", TO_THE_END)
def test_a_command_that_ends_changes_no_file(lab, command, tmp_path):
    with full_of_a_users_files(tmp_path, command, Random(f"{SEED} {command}")):
        ovpnlab(command, *TO_THE_END[command], "--out", tmp_path)
    assert load(tmp_path / f"{command}.json")["rows"]


@pytest.mark.parametrize("command", OF_STORED_RESULTS)
def test_a_killed_report_is_made_by_running_it_again(command, tmp_path):
    chance, out = Random(f"{SEED} {command}"), tmp_path / "out"
    stored = shutil.copytree(
        DATA / "format-1-folders" / OF_STORED_RESULTS[command], tmp_path / "in"
    )
    with full_of_a_users_files(out, command, chance):
        kill(command, stored, out=out, trials=0, steps=chance.randrange(1, 6))
        assert in_process(command, stored, "--out", out, check=False).returncode in (0, 1, 4)
    assert load(out / f"{command}.json")["format"] == 2
