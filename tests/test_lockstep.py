"""The cost meter, on real tunnels with planted costs."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from bench import planted
from lab.controller import local
from tests.rig import alive, descendants, document, ended, load, ovpnlab, proc, running, wait_for

COST = "compare", "--metric", "cost", "--mode", "p2p"
LOCKSTEP = "--traffic", "lockstep", "--duration", 0.1


def against(program, out, *flags, **options):
    return document(*COST, "--vary", f"openvpn=openvpn,{program}", *flags, out=out, **options)


def test_a_planted_cost_is_found_at_its_end_in_its_function_and_fails_the_gate(sampler, tmp_path):
    slow = planted.doing(tmp_path, "slow", "spin(20000)")
    arms = "--vary", f"server_openvpn=openvpn,{slow}"
    found = document(*COST, *arms, "--fail-if-slower", out=tmp_path / "out", check=4)
    baseline, arm = found["arms"]
    assert (found["margin"], found["metric"], arm["cost_verdict"]) == (0.01, "cost", "slower")
    assert arm["ratio"] is arm["throughput_mbps"] is arm["packets_per_second"] is None
    assert arm["cost_ns_per_packet"]["median"] > baseline["cost_ns_per_packet"]["median"]
    ends = {role: cost["ratio"]["estimate"] for role, cost in arm["end_costs"].items()}
    assert ends["server"] < 0.8 < ends["client"]
    first = arm["functions"][0]
    assert (first["name"], first["role"], first["with_callees"]) == ("planted_work", "server", True)
    assert 15_000 < first["after"] - first["before"] < 25_000
    assert arm["syscalls"] == []
    text = (tmp_path / "out/report.md").read_text()
    assert "more CPU time per packet" in text and "Mbit/s" not in text


@pytest.mark.parametrize("traffic", ["lockstep", "udp"])
def test_an_added_system_call_is_counted_by_name(sampler, tmp_path, traffic):
    words = "compare", "--mode", "p2p", "--traffic", traffic, "--budget", 1, "--vary"
    program = planted.doing(tmp_path, "call", "getppid()")
    found = document(*words, f"openvpn=openvpn,{program}", out=tmp_path / "out")
    added = {c["role"]: c for c in found["arms"][1]["syscalls"] if c["name"] == "getppid"}
    for role in ("client", "server"):
        assert added[role]["before"] == 0
        assert added[role]["after"] == pytest.approx(1, abs=0.02 if traffic == "lockstep" else 0.1)
    if traffic == "lockstep":
        assert "getppid: 0 → 1.00 per packet" in (tmp_path / "out/report.md").read_text()


def test_a_rare_and_large_cost_is_found_and_called_that(lab, tmp_path):
    rare = planted.doing(tmp_path, "rare", "spin(10000000)", every=1000)
    arm = against(rare, tmp_path / "out", "--trace", "off", "--duration", 0.3)["arms"][1]
    assert arm["cost_verdict"] == "slower"
    assert arm["cost_ratio"]["estimate"] < arm["typical_cost_ratio"]["estimate"] - 0.1


def test_waiting_is_named_as_what_the_cost_leaves_out(lab, tmp_path):
    sleepy = planted.doing(tmp_path, "sleepy", "usleep(5000)", every=32)
    found = against(sleepy, tmp_path / "out", "--trace", "off", "--budget", 4, "--repeats", 1000)
    assert "waiting" in [each["code"] for each in found["cautions"]]


def test_a_build_that_spins_for_ever_is_killed_and_skipped(lab, tmp_path):
    spinner = planted.doing(tmp_path, "spinner", "for (;;) steps(1000)", every=500)
    vary = f"openvpn=openvpn,{spinner}"
    done = ovpnlab(*COST, "--bisect", "--trace", "off", "--vary", vary, cwd=tmp_path, check=125)
    assert "without waiting" in done.stderr


def test_the_kernel_alone_ends_a_spinning_build_when_the_driver_is_gone(root, tmp_path):
    flag = tmp_path / "spin"
    work = f'while (!access("{flag}", F_OK)) steps(100000)'
    program = planted.doing(tmp_path, "spinner", work)
    words = "run", "--traffic", "lockstep", "--duration", 20, "--trace", "off", "--repeats", 1
    with running(*words, "--client-openvpn", program, "--out", tmp_path / "out") as run:
        (driver,) = wait_for(lambda: descendants(run.pid, "-lockstep "))
        (client,) = descendants(run.pid, "client.conf")
        wait_for(lambda: os.sched_getscheduler(client) & os.SCHED_FIFO)
        assert "Max realtime timeout      500000" in proc(client, "limits")
        os.kill(run.pid, signal.SIGSTOP)  # so that the lab itself ends nothing
        flag.touch()
        time.sleep(0.05)
        for pid in alive([driver]):
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not alive([client]), 5)
        os.kill(run.pid, signal.SIGCONT)
        assert ended(run)[0] == 1


def test_without_real_time_priority_it_still_measures(root, needs, tmp_path):
    refused = needs("prlimit"), "--rtprio=0", needs("setpriv"), "--bounding-set", "-sys_nice"
    slow = planted.doing(tmp_path, "slow", "spin(20000)")
    found = against(slow, tmp_path / "out", "--trace", "off", before=refused)
    assert found["arms"][1]["cost_verdict"] == "slower"
    assert "no-real-time" in [each["code"] for each in found["cautions"]]


def test_a_lost_packet_fails_with_its_cause(lab, tmp_path):
    words = "run", *LOCKSTEP, "--openvpn-option", "rcvbuf 4096", "--out", tmp_path / "out"
    assert "must hold a burst" in ovpnlab(*words, check=1).stderr


def test_a_matrixs_cells_take_turns_and_one_that_fails_stops_no_other(lab, tmp_path):
    slow = planted.doing(tmp_path, "slow", "spin(20000)")
    cells = [
        f'openvpn = "{slow}"',
        'proto = "tcp"\nmode = "server"\ndirection = "both"',
        'state = "fresh"\npacket_bytes = 64\ndirection = "down"',
        "tun_mtu = 9000",
        'openvpn_option = "rcvbuf 4096"',
    ]
    text = '[axes]\nproto = ["udp"]\n' + "".join(f"[[include]]\n{cell}\n" for cell in cells)
    (tmp_path / "m.toml").write_text(text)
    words = "matrix", tmp_path / "m.toml", *LOCKSTEP, "--trace", "off", "--repeats", 4
    found = document(*words, out=tmp_path / "out", check=1)
    assert [cell["status"] for cell in found["cells"]] == [*["ok"] * 5, "failed"]
    results = [
        load(tmp_path / "out" / cell["result"] / "result.json") for cell in found["cells"][:5]
    ]
    starts = [{trial["slice"]["turns"]["start"] for trial in each["trials"]} for each in results]
    assert len(set.intersection(*starts[:4])) == 3
    assert not starts[4] & starts[0], "Large packets go in smaller bursts, so they are apart."
    (effect,) = [e for e in load(tmp_path / "out/report.json")["effects"] if e["key"] == "openvpn"]
    assert effect["ratio"]["estimate"] < 0.8


def test_a_night_is_held_against_the_first_nights_build(lab, tmp_path):
    program = shutil.copy(local.which("openvpn"), tmp_path / "openvpn")
    (tmp_path / "m.toml").write_text('[axes]\nproto = ["udp"]\n')
    words = "nightly", tmp_path / "m.toml", *LOCKSTEP, "--trace", "off", "--repeats", 2
    for _ in range(2):
        ovpnlab(*words, "--openvpn", program, "--out", tmp_path / "out")
        Path(program).unlink()
        shutil.copy(planted.doing(tmp_path, "slow", "spin(20000)"), program)
    nights = [load(path)["trials"][0] for path in sorted(tmp_path.glob("out/2*/**/result.json"))]
    first, second = (night["slice"]["turns"] for night in nights)
    assert first["reference"]["build"] == second["reference"]["build"]
    costs = [
        (t["client_ns"] + t["server_ns"]) / t["reference"]["ns_per_packet"] for t in (first, second)
    ]
    assert 0.8 < costs[0] < 1.25 < costs[1]
    for path in tmp_path.glob("out/reference/*/[!.]*"):
        path.write_text("{")
    said = ovpnlab(*words, "--openvpn", program, "--out", tmp_path / "out").stderr
    assert "history starts again" in said
    assert {path.read_text() for path in tmp_path.glob("out/reference/*/*.old")} == {"{"}
