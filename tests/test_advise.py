import os
import socket

import pytest

from bench.rig import DATA
from tests.rig import all_text, document, ovpnlab, script


def test_no_secret_leaves_no_script_runs_and_no_packet_goes_to_the_remote(lab, tmp_path):
    os.mkfifo(tmp_path / "key")  # opening it would hang
    up = script(tmp_path / "up", f"touch {tmp_path}/ran")
    with socket.socket(type=socket.SOCK_DGRAM) as remote:
        remote.bind(("127.0.0.1", 0))
        (tmp_path / "c.ovpn").write_text(
            f"client\ndev tun\nremote 127.0.0.1 {remote.getsockname()[1]}\n"
            f"script-security 2\nup {up}\nplugin {up} MARKER\nkey {tmp_path}/key\n"
            f"auth-user-pass {tmp_path}/key\nconfig {tmp_path}/key\n"
            "<tls-crypt>\nMARKER\n</tls-crypt>\n<auth-user-pass>\nMARKER\n</auth-user-pass>\n"
            'setenv PASSWORD MARKER\nMARKER\n# MARKER\npush "auth-token MARKER"\ncomp-lzo\n'
        )
        done = ovpnlab("advise", tmp_path / "c.ovpn", "--budget", 5, "--out", tmp_path / "out")
        with pytest.raises(BlockingIOError):
            remote.recv(1, socket.MSG_DONTWAIT)
    assert "marker" not in (done.stdout + done.stderr + all_text(tmp_path / "out")).lower()
    assert not (tmp_path / "ran").exists()
    assert "up, plugin (never run)" in done.stdout and "VORACLE" in done.stdout


def test_a_legacy_config_is_told_to_change_its_cipher(lab, tmp_path):
    # Triple DES stands out in four or five starts; with three, noise can hide even that.
    text = (DATA / "configs/legacy-static.conf").read_text().replace("BF-CBC", "DES-EDE3-CBC")
    (config := tmp_path / "c.conf").write_text(
        f"{text}socket-flags TCP_NODELAY\ntxqueuelen 1000\nauth SHA512"
    )
    found = document("advise", config, "--budget", 90, out=tmp_path / "out")
    best = found["advice"][0]
    assert best["recommended"] and best["ratio"]["low"] > 1 and "crypto -" in best["why"]
    assert any(line.startswith(("data-ciphers", "cipher AES")) for line in best["directives"])
    assert len(found["security"]) == 2
    again = {advice["title"]: advice for advice in found["advice"] if advice["on_top_of"]}
    assert again.keys() & {"UDP", "fast-io"}  # fast-io applies only once UDP has won
    assert not any("TLS" in title or "AES" in title for title in again)


def test_a_good_config_on_a_capped_link_gets_no_advice(lab, tmp_path):
    found = document(
        "advise", DATA / "configs/pivpn.ovpn", "--link-mbps", 30, "--budget", 15, out=tmp_path
    )
    assert found["advice"] and not any(advice["recommended"] for advice in found["advice"])
    assert "no cipher will help" in found["summary"]


def test_a_dry_run_needs_no_program_and_leaves_nothing(tmp_path):
    said = ovpnlab("advise", DATA / "configs/openwrt", "--dry-run", cwd=tmp_path, env={}).stdout
    assert "CHACHA20-POLY1305, UDP, TLS" in said and list(tmp_path.iterdir()) == []


def test_a_saved_dry_run_opens_again(tmp_path):
    ovpnlab("advise", DATA / "configs/openwrt", "--dry-run", "--out", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["advise.json", "report.html"]
    (tmp_path / "report.html").unlink()
    ovpnlab("report", tmp_path)
    assert "No compression" in (tmp_path / "report.html").read_text()
