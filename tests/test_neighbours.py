"""Beside busy neighbours a command gives the quiet machine's answer, or none."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from bench import planted
from tests.rig import document, load, ovpnlab

pytestmark = pytest.mark.usefixtures("root")

# It computes for the first share of each 0.7 s, and ends by itself after five minutes. Where the
# kernel shares the CPU among sessions, it needs a session of its own, with the same priority.
_NEIGHBOUR = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
os.nice(-5)
os.setsid()
if os.path.exists("/proc/self/autogroup"):
    with open("/proc/self/autogroup", "w") as group:
        group.write("-5")
print(flush=True)
while time.process_time() < 300 and os.getppid() == int(sys.argv[3]):
    if (phase := time.monotonic() % 0.7) > 0.7 * float(sys.argv[2]):
        time.sleep(0.7 - phase)
"""
STEADY, IN_BURSTS = 1, 0.6


@contextmanager
def neighbours(share):
    with ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            command = [sys.executable, "-c", _NEIGHBOUR, *map(str, (core, share, os.getpid()))]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def codes(found):
    return [each["code"] for each in found["cautions"]]


def test_a_run_and_a_comparison_give_only_a_lower_bound(tmp_path):
    quick = "--cipher=none", "--keying=static", "--repeats=1", "--duration=0.7", "--trace=off"
    with neighbours(STEADY):
        said = ovpnlab("run", *quick, "--out", tmp_path / "run").stdout
        flags = "--vary=tun_mtu=1400,1000", "--budget=1", "--out", tmp_path / "compared"
        gate = ovpnlab("compare", *quick, *flags, "--fail-if-slower", check=False)
    result = load(tmp_path / "run/result.json")
    assert "at least" in said and codes(result)[0] == "disturbed"
    assert result["bottleneck"] == "unknown" and len(result["trials"]) == 3
    comparison = load(tmp_path / "compared/compare.json")
    assert comparison["arms"][1]["ratio"] is None and "disturbed" in codes(comparison)
    assert gate.returncode == 1 and "cannot be judged" in gate.stderr


@pytest.mark.parametrize("share", [STEADY, IN_BURSTS])
def test_capacity_gives_no_count_of_users(tmp_path, share):
    flags = "--server-openvpn", planted.openvpn_with(tmp_path, 200_000), "--user-mbps=10"
    flags += "--repeats=1", "--duration=1", "--trace=off", "--budget=8"
    with neighbours(share):
        found = document("capacity", *flags, "--users=100", out=tmp_path / "out")
    assert found["users"] is found["server_limit_mbps"] is found["processes"] is None
    assert "disturbed" in codes(found) and found["steps"][0]["is_lower_bound"]


def test_speed_gives_no_share_and_no_prediction(tmp_path):
    flags = "--tool=per-packet", "--cipher=AES-256-GCM", "--cpu=host", "--repeats=1", "--tunnel"
    with neighbours(STEADY):
        found = document("speed", *flags, "--duration=0.5", out=tmp_path)
    assert all(row["is_lower_bound"] and row["share_of_aes"] is None for row in found["rows"])
    assert found["rows"] and not found["predictions"] and "disturbed" in codes(found)
