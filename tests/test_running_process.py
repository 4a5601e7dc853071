"""`profile` and `probe`, on an OpenVPN that another run of the lab keeps in its own container."""

import os
import re
import shutil
import signal
import subprocess
import time
from random import Random

import pytest

from bench.rig import DATA
from tests.rig import (
    descendants,
    document,
    ended,
    load,
    ovpnlab,
    proc,
    programs_of,
    running,
    script,
    wait_for,
)
from tests.users_folder import full_of_a_users_files
from tracing.probes.output import parse_output

pytestmark = pytest.mark.usefixtures("root", "sampler")


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    """Its libcrypto has been replaced since it started, and its server sends and receives by
    sendmmsg and recvmmsg. Another tunnel waits idle."""
    folder = tmp_path_factory.mktemp("running")
    shim = folder / "mmsg.so"
    subprocess.run(
        ["clang", "-shared", "-fPIC", "-o", shim, DATA / "mmsg.c"], check=True, timeout=60
    )
    program = script(
        folder / "openvpn",
        f'case "$*" in *server.conf*) export LD_PRELOAD={shim} ;; esac\n'
        f'LD_LIBRARY_PATH={folder} exec openvpn "$@"',
    )
    import ssl  # noqa: F401  (maps the system's libcrypto into this process)

    library = shutil.copy(re.search(r"/\S+/libcrypto\.so\S*", proc("self", "maps"))[0], folder)
    flags = "--duration", 300, "--repeats", 2, "--trace", "off", "--openvpn", program
    flags += "--state", "busy"  # a fresh tunnel would start only in its turn
    with running("run", *flags, "--out", folder / "out") as run:
        wait_for(lambda: descendants(run.pid, "supervisor watch"))
        os.remove(library)  # noqa: PTH107
        yield descendants(run.pid, "client.conf"), descendants(run.pid, "server.conf")


def test_profile_attributes_a_busy_process(sender, tmp_path):
    pid = min(sender[0])
    assert "(deleted)" in proc(pid, "maps")
    profile = document("profile", "--pid", pid, "--duration", 2, out=tmp_path)
    assert 0.03 < profile["crypto_share"] < 0.6 and profile["whole_stack_share"] > 0.97
    assert profile["crypto_parts"]["encrypt"] > profile["crypto_parts"]["decrypt"]
    assert profile["per_packet"]["crypto"] > 0
    assert "EVP_EncryptUpdate" in (tmp_path / "profile.svg").read_text()


def test_an_idle_process_gets_no_percentages_and_nothing_is_left_in_run(sender, tmp_path):
    in_an_empty_run = 'mount -t tmpfs empty /run && "$@" && ! ls -A /run | grep . >&2'
    before = "unshare", "--mount", "sh", "-c", in_an_empty_run, "sh"
    flags = "--pid", max(sender[0]), "--duration", 0.5
    profile = document("profile", *flags, out=tmp_path, before=before)
    assert profile["shares"] is None and "too few samples" in profile["unknown"]


@pytest.mark.parametrize(
    ("pid", "said"),
    [(2**22, "has no process"), (os.getpid(), "not OpenVPN")],
    ids=["absent", "other"],
)
def test_a_wrong_pid_exits_2(pid, said, tmp_path):
    assert said in ovpnlab("profile", "--pid", pid, check=2, cwd=tmp_path).stderr


def check_probes(pid, folder, **options):
    found = {
        name: document("probe", name, "--pid", pid, "--duration", 1, out=folder / name, **options)
        for name in ("cipher", "syscalls", "waits", "drops")
    }
    sizes = max(found["cipher"]["histograms"]["payload_bytes"], key=lambda bucket: bucket["count"])
    assert sizes["min"] == 1024
    times = parse_output((folder / "cipher/raw/bpftrace.jsonl").read_text()).histograms["call_ns"]
    assert sum(bucket.count for bucket in times if bucket.min) > 0
    calls = found["syscalls"]
    assert calls["tables"]["calls"]["send"] == pytest.approx(
        calls["tables"]["calls"]["read"], rel=0.02
    )
    assert 2 < calls["counts"]["all_calls"] / calls["counts"]["packets"] < 5
    assert sum(calls["tables"]["calls"].values()) == calls["counts"]["all_calls"]
    waits = found["waits"]
    assert sum(waits["tables"]["left_the_core"].values()) == waits["counts"]["waits"] > 0
    assert "not told apart" not in {**calls["tables"]["calls"], **waits["tables"]["left_the_core"]}
    assert not any(map(str.isdecimal, found["drops"]["tables"].get("by_reason", {})))
    assert all(re.search(r"\d", each["cost"]) for each in found.values())
    return found["cipher"]["bpftrace_version"]


def test_probes(sender, tmp_path, able):
    able("probe cipher", "probe syscalls", "probe waits", "probe drops")
    assert check_probes(min(sender[0]), tmp_path)


@pytest.mark.guests  # it fetches much
def test_probes_on_bpftrace_0_23(sender, tmp_path):
    env = programs_of("trixie", ["/usr/bin/bpftrace"], tmp_path)
    assert check_probes(min(sender[0]), tmp_path, env=env).startswith("0.23")


def test_both_keep_what_they_had_when_the_server_stops(sender, tmp_path, able):
    """This ends the tunnel, so it comes last."""
    able("probe syscalls")
    flags = "--pid", (server := min(sender[1])), "--duration", 200, "--out"
    with (
        full_of_a_users_files(tmp_path / "probe", "probe", Random(1)),
        full_of_a_users_files(tmp_path / "profile", "profile", Random(1)),
        running("probe", "syscalls", *flags, tmp_path / "probe") as probe,
        running("profile", *flags, tmp_path / "profile") as profile,
    ):
        assert any("Watching" in line for line in probe.stderr)
        wait_for(lambda: descendants(profile.pid, "sampler", "stack:"))
        time.sleep(2.5)
        os.kill(server, signal.SIGTERM)
        for code, said in map(ended, (probe, profile)):
            assert code == 1 and "ended" in said and "saved" in said, said
    probed, sampled = (load(tmp_path / name / f"{name}.json") for name in ("probe", "profile"))
    for found in (probed, sampled):
        assert found["process_ended"] and found["cautions"][0]["code"] == "process-ended"
    assert sampled["window_seconds"] < 100 and probed["seconds"] < 100
    assert sampled["whole_stack_share"] > 0.9 and sampled["per_packet"]["crypto"] > 0
    assert "EVP_DecryptUpdate" in (tmp_path / "profile/profile.svg").read_text()
    assert sampled["shares"]["socket-io"] > 0.01

    calls, counts = probed["tables"]["calls"], probed["counts"]
    assert sum(calls.values()) == counts["all_calls"]
    assert counts["packets"] == pytest.approx(calls["sendmmsg"] + calls["recvmmsg"], rel=0.02)
