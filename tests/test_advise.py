import os
import signal
import sys
from dataclasses import replace

import pytest

from bench.rig import DATA, quiet_session
from lab.commands.advise import prove
from scenarios.advice.pairings import pairings
from tests.planted_track import setup_of
from tests.rig import (
    all_text,
    document,
    ended,
    in_process,
    load,
    ovpnlab,
    running,
    script,
    wait_for,
)
from tests.test_advice_search import OFFICE, by_title
from tests.test_neighbours import IN_BURSTS, codes, neighbours

# It leaves few changes to try.
TUNED = "fast-io\nsndbuf 2000000\nrcvbuf 2000000\ntxqueuelen 1000\n"
SHAPED = f"client\ndev tun\nremote x\nshaper 500000\n{TUNED}"
LISTEN = """
import pathlib, socket, sys
listener = socket.socket(type=socket.SOCK_DGRAM)
listener.bind(("127.0.0.1", 41194))
pathlib.Path(sys.argv[1], "listened").touch()
listener.recv(1)
pathlib.Path(sys.argv[1], "heard").touch()
"""


def listening_openvpn(folder, *options):
    """An OpenVPN beside which, in the client's own namespace, something listens as the remote."""
    (folder / "listen.py").write_text(LISTEN)
    listen = f"{sys.executable} -IS {folder}/listen.py {folder} &"
    client = f'{listen} sleep 0.2; exec openvpn "$@" {" ".join(options)}'
    return script(
        folder / "wrapper", f'case $2 in *client.conf) {client};; esac\nexec openvpn "$@"'
    )


def test_the_listener_hears_an_openvpn_that_contacts_the_remote(lab, tmp_path):
    program = listening_openvpn(tmp_path, "--remote 127.0.0.1 41194 --connect-timeout 1")
    program.write_text(
        program.read_text().replace(
            'exec openvpn "$@" --', 'sed -i "/^remote /d" "$2"; exec openvpn "$@" --'
        )
    )
    with running("run", "--openvpn", program, "--out", tmp_path / "out"):
        assert wait_for((tmp_path / "heard").exists, 20)


def test_no_secret_leaves_no_script_runs_and_no_packet_goes_to_the_remote(lab, tmp_path):
    os.mkfifo(tmp_path / "key")  # opening it would hang
    up = script(tmp_path / "up", f"touch {tmp_path}/ran")
    (tmp_path / "c.ovpn").write_text(
        "client\ndev tun\nremote 127.0.0.1 41194\n"
        f"script-security 2\nup {up}\nplugin {up} MARKER\nkey {tmp_path}/key\n"
        f"auth-user-pass {tmp_path}/key\nconfig {tmp_path}/key\n"
        "<tls-crypt>\nMARKER\n</tls-crypt>\n<auth-user-pass>\nMARKER\n</auth-user-pass>\n"
        'setenv PASSWORD MARKER\nsetenv opt MARKER\n# MARKER\npush "auth-token MARKER"\ncomp-lzo\n'
        f"{TUNED}"
    )
    flags = "--openvpn", listening_openvpn(tmp_path), "--budget", 1, "--trace", "off", "--debug"
    done = ovpnlab("advise", tmp_path / "c.ovpn", *flags, "--out", tmp_path / "out")
    assert (tmp_path / "listened").exists() and not (tmp_path / "heard").exists()
    assert "marker" not in (done.stdout + done.stderr + all_text(tmp_path / "out")).lower()
    assert not (tmp_path / "ran").exists()
    assert "up, plugin (never run)" in all_text(tmp_path / "out") and "VORACLE" in done.stdout


@pytest.fixture
def shaped(tmp_path):
    """The shaper costs 99% of the speed, which no noise hides."""
    (config := tmp_path / "c.conf").write_text(SHAPED)
    return "advise", config, "--trace", "off"


def test_a_planted_brake_is_found_and_its_plan_is_proved(lab, tmp_path, shaped):
    for attempt in "abc":  # as a user would, if the lab says that it was disturbed
        found = document(*shaped, "--budget", 20, out=tmp_path / attempt)
        if not {"disturbed", "search-disturbed"} & set(codes(found)):
            break
    best = found["advice"][0]
    assert best["recommended"] and "# remove: shaper 500000" in best["directives"]
    assert "`shaper 500000` caps its rate" in found["diagnosis"]
    assert [(each["file"], each["remove"]) for each in found["diff"]] == [
        ("c.conf", ["shaper 500000"])
    ]
    assert "throughput" in best["gains"] and found["change"] == "client"
    assert [(each["client"], each["connected"]) for each in found["proofs"]] == [
        ("The new client", True)
    ]
    assert (
        "no delay, loss or rate limit" in found["assumptions"][0]
        and shaped[1].read_text() == SHAPED
    )
    assert not [*tmp_path.rglob("*.draft.json"), *tmp_path.rglob("underway.json")]


def test_beside_busy_neighbours_it_gives_the_quiet_answer_or_none(root, tmp_path, shaped):
    with neighbours(IN_BURSTS):
        found = document(*shaped, "--budget", 6, "--duration", 0.7, out=tmp_path / "out")
    advised = [each["title"] for each in found["advice"] if each["recommended"]]
    if advised != ["No shaper"]:
        assert not found["advice"] and found["bottleneck"] == "unknown"
        assert {"disturbed", "search-disturbed"} & set(codes(found))


def test_an_interrupted_search_keeps_its_trials_and_gives_no_verdict(lab, tmp_path, shaped):
    out = tmp_path / "out"
    with running(*shaped, "--out", out) as run:
        wait_for(lambda: list(out.glob("changes/*/raw/underway.json")))
        assert load(out / "advise.draft.json")["status"] == "failed"
        assert (out / "as-it-is/raw/underway.json").exists()
        run.send_signal(signal.SIGINT)
        assert ended(run)[0] == 130
    found = load(out / "advise.json")
    assert found["status"] == "failed" and "no advice" in found["summary"] and not found["advice"]
    assert load(out / "as-it-is/result.json")["trials"]


def test_a_line_too_slow_for_the_time_limit_is_not_measured(lab, tmp_path, shaped):
    found = document(*shaped, "--line", "satellite", "--budget", 20, out=tmp_path / "out")
    assert found["throughput_mbps"] is None and "try --budget" in found["details"]["More time"]
    assert "No shaper" in found["left_open"] and not list(tmp_path.rglob("trial.json"))


def test_the_old_clients_connect_to_the_new_server_and_a_locked_out_one_does_not(lab, tmp_path):
    today = planned = setup_of(*OFFICE, cpu="like-kvm64")
    for title in ("CHACHA20-POLY1305", "No compression"):
        planned = planned.changed(by_title(planned)[title])
    tried = list(pairings(today, planned))
    tried.append(replace(tried[0], server=tried[0].server.edited(remove=["compress"])))
    with quiet_session() as session:
        proofs = [
            prove(session, each, planned.scenario, tmp_path / str(number))
            for number, each in enumerate(tried)
        ]
    assert [proof.cipher for proof in proofs] == [
        "CHACHA20-POLY1305",
        "AES-256-GCM",
        "AES-256-CBC",
        None,
    ]
    assert "comp-lzo" in (tmp_path / "0/client.conf").read_text()


def test_a_dry_run_needs_no_program_and_leaves_nothing(tmp_path):
    said = ovpnlab("advise", DATA / "configs/openwrt", "--dry-run", cwd=tmp_path, env={}).stdout
    assert "CHACHA20-POLY1305, UDP, TLS" in said and list(tmp_path.iterdir()) == []


def test_a_saved_dry_run_opens_again(tmp_path):
    in_process("advise", DATA / "configs/openwrt", "--dry-run", "--out", tmp_path)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "advise.json",
        "report.html",
        "report.md",
        "report.txt",
    ]
    (tmp_path / "report.html").unlink()
    in_process("report", tmp_path)
    assert "No compression" in (tmp_path / "report.html").read_text()
