"""Other versions of the programs, and other ways to install. They fetch much, so they run with
the guests."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bench.rig import ROOT
from tests.rig import BRIEFLY, FOR_SHARES, document, load, programs_of

pytestmark = [pytest.mark.guests, pytest.mark.usefixtures("lab")]


def test_openvpn_2_5_and_iperf3_3_9(tmp_path):
    env = programs_of("bullseye", ["/usr/sbin/openvpn", "/usr/bin/iperf3"], tmp_path)
    (tmp_path / "m.toml").write_text(
        '[axes]\ncipher = ["CHACHA20-POLY1305", "BF-CBC", "none"]\nmode = ["p2p", "server"]\n'
        '[[include]]\ncipher = "AES-256-CBC"\nkeying = "static"\n[[include]]\ncpu = "noaes"'
    )
    found = document("matrix", tmp_path / "m.toml", *FOR_SHARES, out=tmp_path / "out", env=env)
    cells = found["cells"]
    assert [cell["status"] for cell in cells] == ["ok"] * 8
    end = load(tmp_path / "out" / cells[0]["result"] / "result.json")["ends"]["client"]
    assert (end["openvpn_version"][:3], end["iperf3_version"]) == ("2.5", "3.9")
    assert end["profile"]["crypto_share"] > 0.03


def test_a_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    def run(*command):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", ROOT)
    (wheel,) = tmp_path.glob("ovpnlab-*.whl")
    shutil.unpack_archive(wheel, tmp_path / "unpacked", "zip")
    for package in ("analysis", "lab", "scenarios", "tracing"):
        sources = [
            p for p in (ROOT / package).rglob("*") if p.is_file() and "__pycache__" not in p.parts
        ]
        assert [
            p for p in sources if not (tmp_path / "unpacked" / p.relative_to(ROOT)).exists()
        ] == []
    assert (tmp_path / "unpacked/lab/vagrant/Vagrantfile").exists()

    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "-q", "--no-compile", wheel)
    assert "Throughput" in run("env/bin/ovpnlab", "run", *BRIEFLY)
    line = "--link-engine", "relay", "--link-delay-ms", "1"
    result = json.loads(run("env/bin/ovpnlab", "run", *line, *BRIEFLY, "--json"))
    assert result["line"]["engine"] == "relay"
    assert result["ends"]["client"]["profile"]["named_share"] > 0.8
    assert "All 4 scenarios" in run("env/bin/ovpnlab", "matrix", "quick", *BRIEFLY)
    guest = "--runner", "qemu", "--arch", "aarch64", "--clock", "instructions"
    assert "instructions per byte" in run("env/bin/ovpnlab", "run", *guest, *BRIEFLY)
