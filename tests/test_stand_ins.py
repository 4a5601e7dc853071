"""What `advise` and `capacity` say where they cannot measure what a config describes."""

import json

import pytest

from lab.setup.openvpn_releases import released
from scenarios.config import read_configs
from tests.rig import in_process
from tests.test_recipes import CLIENT, SERVER

ON_27 = ("--server-version", "2.7")


@pytest.mark.parametrize(
    ("text", "flags", "kinds"),
    [
        (SERVER + "verb 4", (), []),
        (SERVER + "verb 5", (), ["log"]),
        ("dev tap\nserver-bridge", (), ["tap"]),
        (CLIENT + "scramble xormask a", (), ["scramble"]),
        ("client\ndev tun\nproto tcp\nremote 127.0.0.1 1194", (), ["wrapper"]),
        (SERVER, ON_27, ["offload"]),
        (SERVER, (*ON_27, "--dco", "off"), []),
        (SERVER, (*ON_27, "--client-version", "2.7"), []),
    ],
)
def test_a_figure_that_is_not_the_configs_own_is_invalid(tmp_path, text, flags, kinds):
    (path := tmp_path / "a.conf").write_text(text)
    found = json.loads(in_process("advise", path, "--dry-run", "--json", *flags).stdout)
    cautions = [each for each in found["cautions"] if each["code"] == "stand-in"]
    assert [each["values"]["kind"] for each in cautions] == kinds
    assert all(each["invalidates"] == ["config"] for each in cautions)


def test_a_pair_with_tap_devices_is_told_once(tmp_path):
    paths = [tmp_path / "server.conf", tmp_path / "client.conf"]
    for path, text in zip(paths, (SERVER, CLIENT), strict=True):
        path.write_text(f"{text}dev tap")
    assert [each.kind for each in read_configs(paths).omissions] == ["tap"]


@pytest.mark.parametrize("command", ["advise", "capacity"])
def test_assumed_dco_that_is_missing_is_refused_with_the_way_out(lab, tmp_path, command):
    """Debian's OpenVPN 2.5 has no DCO, whatever this kernel has."""
    (path := tmp_path / "a.conf").write_text(SERVER)
    flags = (*ON_27, "--client-version", "2.7", "--openvpn", released("2.5"))
    done = in_process(command, path, *flags, "--out", tmp_path / "out", check=3)
    assert "DCO was assumed" in done.stderr and "give --dco off" in " ".join(done.stderr.split())
    assert not (tmp_path / "out").exists()
