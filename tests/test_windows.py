"""A window proves that it measured what was asked, and tells what disturbed it."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from bench.rig import quiet_session
from lab.workloads.iperf3_pair import _stop_in_a_system_call
from tests.rig import descendants, document, ended, in_a_window, load, ovpnlab, running, undisturbed

pytestmark = pytest.mark.usefixtures("lab")

# A static key needs no time to settle.
QUICK = "--cipher", "none", "--keying", "static", "--repeats", 1


@pytest.mark.parametrize("streams", [1, 16, 64])
def test_both_directions_run_every_stream_and_agree_with_iperf3(tmp_path, streams):
    flags = "--direction", "both", "--streams", streams, "--duration", 2, "--trace", "off"
    result = undisturbed("run", *QUICK, *flags, out=tmp_path)
    assert [flow["direction"] for flow in result["flows"]] == ["up", "down"]
    assert sum(flow["mbps"] for flow in result["flows"]) == pytest.approx(
        result["throughput_mbps"]["median"]
    )
    for flow in result["flows"]:
        report = load(tmp_path / f"raw/trial-01/iperf3-{flow['direction']}-receiver.json")
        intervals = report["intervals"]
        assert len(report["start"]["connected"]) == streams
        # Newer iperf3s count whole blocks, which a starved stream may not fill.
        carrying = {s["socket"] for i in intervals for s in i["streams"] if s["bytes"]}
        assert len(carrying) >= 0.75 * streams
        # iperf3's total also holds the warm-up.
        assert flow["mbps"] * 2 / 8 < 1.1 * sum(i["sum"]["bytes"] for i in intervals) / 1e6
        assert flow["mbps"] == pytest.approx(flow["iperf3_mbps"], rel=0.15)


def test_a_window_too_short_for_its_link_is_lengthened_and_says_so(able, tmp_path):
    able("link rate")
    result = document("run", *QUICK, "--link-mbps", 2, "--duration", 0.2, out=tmp_path)
    assert result["scenario"]["duration"] == result["trials"][0]["windows"]["seconds"] == 2
    assert "0.2 s is too short for this link" in result["warnings"][0]
    # TCP counts bytes only when the gap before them fills, so one window may be a queue out.
    assert 1 < result["throughput_mbps"]["median"] < 3


def test_a_comparison_finds_a_planted_ratio_and_says_what_it_did(able, tmp_path):
    able("link rate")
    flags = "--vary", "link_mbps=10,20", "--budget", 2, "--trace", "off"
    done = ovpnlab("compare", *QUICK, *flags, "--out", tmp_path / "in/compared")
    assert done.stderr.startswith("A time limit of 2 s cannot be kept")
    found = load(tmp_path / "in/compared/compare.json")
    assert found["arms"][1]["ratio"]["estimate"] == pytest.approx(2, rel=0.15)
    assert [(arm["scenario"]["duration"], arm["scenario"]["repeats"]) for arm in found["arms"]] == [
        (0.4, 3),
        (0.2, 3),
    ]
    ovpnlab("run", *QUICK, "--link-mbps", 20, "--duration", 0.2, "--out", tmp_path / "in/run")
    assert document("history", tmp_path / "in", out=tmp_path / "history")["series"] == 3


def test_a_receiver_is_not_held_for_its_interrupt_while_it_computes(lab):
    def held(command):
        with quiet_session() as session, session.this_machine().spawn(command) as process:
            time.sleep(0.2)
            _stop_in_a_system_call(process)
            return process.machine.is_stopped(process.pid)

    assert not held(["sh", "-c", "while :; do :; done"])
    # Arm's kernels may forget the call before a process stops.
    assert held(["sleep", "30"]) or os.uname().machine != "x86_64"


def disturbed(folder, disturb, *flags):
    with running("run", *QUICK, *flags, "--out", folder) as run:
        in_a_window(run)
        time.sleep(0.6)
        disturb(run)
        status, *said = ended(run)
        assert status == 0, said
    first = load(folder / "raw/trial-01/trial.json")["trial"]
    return load(folder / "result.json"), first["slice"]["disturbances"]


def was_measured_again(result, folder):
    """Whether the result leaves its first trial out, or else says that it is a lower bound."""
    first = load(folder / "raw/trial-01/trial.json")["trial"]["slice"]["mbps"]
    is_left_out = first not in result["throughput_mbps"]["trials"]
    code = "trials-left-out" if is_left_out else "disturbed"
    return result["cautions"][0]["code"] == code and (folder / "raw/trial-02").is_dir()


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("hog", ["while :; do :; done", "exec cat /dev/zero >/dev/null"])
def test_a_busy_process_on_a_measuring_core_is_flagged_without_the_sampler(root, tmp_path, hog):
    def disturb(run):
        (pid,) = descendants(run.pid, "server.conf")
        with subprocess.Popen(["sh", "-c", hog]) as busy:
            os.sched_setaffinity(busy.pid, os.sched_getaffinity(pid))
            os.setpriority(os.PRIO_PROCESS, busy.pid, -5)
            time.sleep(1.5)
            busy.kill()

    result, found = disturbed(tmp_path, disturb, "--duration", 2.5, "--trace", "off")
    assert any(
        each["kind"] == "other-tasks" and "server's core" in each["evidence"] for each in found
    )
    assert was_measured_again(result, tmp_path)


def test_a_short_freeze_is_flagged_with_its_time_and_cause(root, tmp_path):
    def disturb(run):
        with stopped(descendants(run.pid, "client.conf")[0]):
            time.sleep(0.7)

    # How long TCP would then stay silent is a matter of chance.
    flags = "--duration", 3, "--trace", "off", "--traffic", "udp"
    result, found = disturbed(tmp_path, disturb, *flags)
    (freeze,) = (each for each in found if "stopped by a signal" in each["evidence"])
    assert "client's OpenVPN" in freeze["evidence"]
    assert 0.35 < freeze["seconds"] < 1.5 and 0.3 < freeze["at_seconds"] < 2
    assert was_measured_again(result, tmp_path)


@pytest.mark.parametrize("fate", ["kill", "interrupt", "stop"])
def test_a_sampler_that_misses_part_of_the_window_gives_no_profile(root, sampler, tmp_path, fate):
    def disturb(run):
        (pid,) = descendants(run.pid, "-sampler 499")
        if fate == "stop":
            with stopped(pid):
                time.sleep(1.2)
        else:
            os.kill(pid, signal.SIGKILL if fate == "kill" else signal.SIGINT)

    disturbed(tmp_path, disturb, "--duration", 2.5)
    first = load(tmp_path / "raw/trial-01/trial.json")
    for end in first["ends"].values():
        assert not first["counts"] and "The sampler" in end["no_profile"]
