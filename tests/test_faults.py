"""Things die, hang and get interrupted. Each test signals only processes under its own run."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from bench.rig import PROGRAM
from tests.rig import (
    BRIEFLY,
    IMPATIENT,
    alive,
    descendants,
    document,
    document_in_process,
    ended,
    in_a_window,
    in_process,
    load,
    ovpnlab,
    running,
    script,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("root")

REFUSE_BPF = """
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_bpf, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW) };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, rules }) ||
           execv(argv[1], argv + 1);
}
"""
STATIC = "--cipher", "none", "--keying", "static", "--trace", "off"
TWO_TRIALS = ("run", "--cipher", "none", "--keying", "static", "--duration", 1.5, "--repeats", 2)


def in_second_window(run, out):
    wait_for((out / "raw/trial-01/trial.json").exists)
    in_a_window(run)


@pytest.mark.parametrize(
    ("victim", "fate", "said"),
    [
        (
            "server.conf",
            signal.SIGKILL,
            "server's OpenVPN was killed by signal 9. Its log says:\n    ",
        ),
        ("client.conf", signal.SIGSTOP, "client's OpenVPN hangs"),
        ("iperf3 -c", signal.SIGKILL, "iperf3 ended"),
        ("iperf3 -s", signal.SIGSTOP, "receiver hangs"),
        ("iperf3 -c", signal.SIGSTOP, "sender up hangs"),
    ],
)
def test_a_fault_fails_the_run_and_keeps_finished_trials(tmp_path, victim, fate, said):
    with running(*TWO_TRIALS, "--out", tmp_path) as run:
        in_second_window(run, tmp_path)
        (pid,) = descendants(run.pid, victim)
        os.kill(pid, fate)
        assert ended(run)[0] == 1
    result = load(tmp_path / "result.json")
    assert result["status"] == "failed" and said in result["error"]
    assert len(result["throughput_mbps"]["trials"]) == 1


def machine_state():
    interfaces = sorted(path.name for path in Path("/sys/class/net").iterdir())
    return interfaces, Path("/proc/net/route").read_text(), Path("/proc/mounts").read_text()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_run(sampler, tmp_path, ending):
    """Namespaces, BPF programs and keys have no names: they end with the processes."""
    before = machine_state()
    with running(*TWO_TRIALS, "--out", tmp_path) as run:
        in_second_window(run, tmp_path)
        started = descendants(run.pid)
        assert descendants(run.pid, "sampler") and machine_state() == before
        run.send_signal(ending)
        assert ended(run)[0] == (-9 if ending == signal.SIGKILL else 130)
    wait_for(lambda: not alive(started), 10)
    assert machine_state() == before and list(Path("/run/ovpnlab").iterdir()) == []
    assert (tmp_path / "result.json").exists() is (ending != signal.SIGKILL)
    in_process("report", tmp_path)
    result = load(tmp_path / "result.json")
    assert (result["status"], result["incomplete"]) == ("failed", ending == signal.SIGKILL)
    assert len(result["trials"]) == 1 and result["ends"]["client"]["profile"]["samples"]


def test_a_killed_comparison_is_rebuilt_from_the_starts_that_all_arms_finished(tmp_path):
    with running("compare", "--vary", "proto=udp,tcp", *STATIC, "--out", tmp_path / "a") as run:
        wait_for((tmp_path / "a/arms/2/raw/trial-02/trial.json").exists)
        assert "still being measured" in in_process("report", tmp_path / "a", check=2).stderr
        run.kill()
    shutil.copytree(tmp_path / "a/arms/1/raw/trial-01", tmp_path / "a/arms/1/raw/trial-09")
    among_others = document_in_process("report", tmp_path, out=tmp_path / "all")
    assert [cell["reason"][:10] for cell in among_others["cells"]] == ["Incomplete"] * 2
    in_process("report", tmp_path / "a")
    found = load(tmp_path / "a/compare.json")
    assert found["incomplete"] and found["key"] == "proto" and found["arms"][1]["ratio"]
    assert [len(arm["throughput_mbps"]["trials"]) for arm in found["arms"]] == [found["starts"]] * 2
    assert "Incomplete" in (tmp_path / "a/report.html").read_text()


def test_a_run_that_filled_its_disk_is_rebuilt_elsewhere(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    steps = f'mount -t tmpfs -o size=160k t {disk}; "$@" && exit 9; '
    steps += f"{PROGRAM} report {disk} --out {tmp_path}/out"
    flags = *STATIC, "--duration", 0.2, "--repeats", 9, "--out", disk
    done = ovpnlab("run", *flags, before=["unshare", "-m", "sh", "-ec", steps, "sh"])
    assert "No space left" in done.stderr and "ovpnlab report DIR" in done.stderr
    result = load(tmp_path / "out/result.json")
    assert result["incomplete"] and 0 < len(result["trials"]) < 9


def test_a_run_whose_output_nobody_reads_goes_on_and_saves(tmp_path):
    with running("run", *STATIC, "--duration", 0.2, "--repeats", 3, "--out", tmp_path) as run:
        run.stdout.close(), run.stderr.close()
        assert run.wait(60) == 0
    assert len(load(tmp_path / "result.json")["trials"]) == 3


@pytest.mark.parametrize(("seconds", "code"), [(2, 0), (9, 1)])
def test_a_suspended_run_goes_on_or_names_the_suspension(tmp_path, seconds, code):
    words = "run", *STATIC, "--duration", 1, "--repeats", 2, "--out", tmp_path
    with running(*words, program=IMPATIENT) as run:
        in_a_window(run)
        run.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        run.send_signal(signal.SIGCONT)
        status, said = ended(run)
    assert status == code and ("ovpnlab was suspended for" in said) is bool(code)


@pytest.mark.whole_machine
def test_a_night_waits_for_another_run_names_it_and_keeps_its_budget(tmp_path):
    (study := tmp_path / "study.toml").write_text("[base]\nduration = 0.2\nrepeats = 2")
    with running("run", "--duration", 60, "--out", tmp_path / "first") as first:
        wait_for(lambda: descendants(first.pid, "client.conf"))
        with running("nightly", study, *STATIC, "--budget", 4, "--out", tmp_path / "n") as second:
            said = second.stderr.readline()
            assert f"(ovpnlab run, PID {first.pid} of user 0 on " in said and "waiting" in said
            time.sleep(4)
            assert not descendants(second.pid, "client.conf")
            first.kill()
            code = ended(second)[0]
    # The kernel's clearing up after the first run can disturb the night, which then exits 1.
    (result,) = map(load, (tmp_path / "n").rglob("result.json"))
    assert code == int("disturbed" in [each["code"] for each in result["cautions"]])
    (runner,) = load(tmp_path / "n/nightly.json")["runners"]
    assert runner["lock_wait_seconds"] >= 4 and runner["cells"][0]["status"] == "ok"


def test_without_bpf_a_run_still_measures_and_says_why(tmp_path, needs):
    command = [needs("clang"), "-x", "c", "-", "-o", tmp_path / "refuse"]
    subprocess.run(command, input=REFUSE_BPF, text=True, check=True)
    result = document("run", *BRIEFLY, out=tmp_path / "out", before=[tmp_path / "refuse"])
    assert result["throughput_mbps"]["median"] > 0 and result["ends"]["client"]["profile"] is None
    assert "refused the BPF program" in result["ends"]["client"]["no_profile"]


def matrix_file(folder, programs):
    base = 'duration = 0.2\nrepeats = 2\ntrace = "off"\ncipher = "none"\nkeying = "static"'
    (folder / "m.toml").write_text(
        f"[base]\n{base}\n[axes]\nstreams = [1, 2, 3]\nopenvpn = {programs}"
    )
    return folder / "m.toml"


def test_a_matrix_resumes_after_kill_and_retries_only_what_failed(tmp_path):
    flaky = script(
        tmp_path / "flaky",
        f'[ "$1" != --config ] || [ -e {tmp_path}/mended ] || exit 7\nexec openvpn "$@"',
    )
    file, out = matrix_file(tmp_path, ["openvpn", str(flaky)]), tmp_path / "out"
    with running("matrix", file, "--out", out):
        wait_for(lambda: list(out.glob("cells/*/raw/*/trial.json")))
    cells = document("matrix", file, out=out, check=1)["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "failed"] * 3
    assert load(out / cells[1]["result"] / "result.json")["throughput_mbps"] is None

    kept = {path: path.read_bytes() for path in out.glob("cells/*/result.json")}
    (tmp_path / "mended").touch()
    again = document("matrix", file, out=out)["cells"]
    assert [new["result"] == old["result"] for new, old in zip(again, cells, strict=True)] == [
        True,
        False,
    ] * 3
    assert len(list(out.glob("cells/*/raw/*/trial.json"))) == 12
    assert all(path.read_bytes() == data for path, data in kept.items())
    assert "another matrix" in ovpnlab("matrix", "quick", "--out", out, check=2).stderr


def test_a_matrix_resumes_after_a_full_disk(tmp_path):
    file, disk = matrix_file(tmp_path, ["openvpn"]), tmp_path / "disk"
    disk.mkdir()
    steps = f'mount -t tmpfs -o size=200k t {disk}; "$@" && exit 9; '
    steps += f'mount -o remount,size=50m {disk}; "$@"'
    done = ovpnlab(
        "matrix", file, "--out", disk, before=["unshare", "-m", "sh", "-ec", steps, "sh"]
    )
    assert "No space left" in done.stderr and "All 3 scenarios were measured" in done.stdout


def test_shards_merge_into_the_whole(tmp_path):
    file = matrix_file(tmp_path, ["openvpn"])
    sizes = [
        len(document("matrix", file, "--shard", f"{n}/2", out=tmp_path / f"s{n}")["cells"])
        for n in (1, 2)
    ]
    merged = document("report", tmp_path / "s1", tmp_path / "s2", out=tmp_path / "all")["cells"]
    assert sizes == [2, 1] and sorted(cell["scenario"]["streams"] for cell in merged) == [1, 2, 3]
