"""Tunnels under enforced AppArmor profiles, in a guest. OVPNLAB_PROFILES names a folder with a
distribution's own `openvpn` and `wg`, to use instead of those in tests/data/apparmor."""

import io
import os
import tarfile

import pytest

from bench.rig import DATA
from bench.shaped_guests import Shape, booted
from lab.commands import doctor
from lab.commands.advise import prove
from lab.errors import MeasurementFailed
from lab.machines import confinement
from lab.machines.machine import WORKSPACE
from lab.measuring.trial import launched
from lab.setup import debian
from lab.setup.cache import cached
from scenarios.advice.pairings import pairings
from scenarios.parse import parse_scenario
from tests.test_advice_search import by_title, setup_of

pytestmark = pytest.mark.guests

LOAD = """
busybox tar -xf "$1" -C /tmp
mount -t securityfs securityfs /sys/kernel/security
/tmp/parser -K -b /tmp/policy -I /tmp/policy /tmp/profiles/openvpn /tmp/profiles/wg
"""
PROFILES = "/sys/kernel/security/apparmor/profiles"


def parser_and_profiles():
    def make(folder):
        debian.unpack(folder / "root", "x86_64", ["apparmor"])

    root, packed = cached("sysroots", f"{debian.SUITE}-apparmor", make) / "root", io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(next(root.rglob("apparmor_parser")), "parser")
        archive.add(root / "etc/apparmor.d", "policy")
        archive.add(os.environ.get("OVPNLAB_PROFILES") or DATA / "apparmor", "profiles")
    return packed.getvalue()


@pytest.fixture(scope="module")
def confined(lab):
    packed = parser_and_profiles()
    with booted(Shape("x86_64", "Haswell-noTSX", "1", kernel_arguments="apparmor=1")) as session:
        machine = session.guest
        with machine.scratch_file("apparmor.tar", packed) as archive:
            machine.require("load the profiles", ["sh", "-ec", LOAD, "sh", archive])
        machine.put("/proc/sys/kernel/printk_ratelimit", b"0")
        loaded = machine.text(PROFILES)
        assert {"openvpn (enforce)", "wg (enforce)"} <= set(loaded.splitlines())
        yield session
        assert machine.text(PROFILES) == loaded


@pytest.mark.parametrize(
    "keys",
    [
        {"clients": 2, "proto": "tcp"},
        {"dco": "on", "tun_mtu": 1400},
        {"tunnel": "wireguard"},
        {"tunnel": "wireguard-go"},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
def test_a_confined_tunnel_carries_a_packet(confined, keys):
    with launched(confined, parse_scenario(keys), {}) as testbed:
        testbed.tunnel.await_ready()
        for node in () if "tunnel" in keys else testbed.topology.nodes:
            (pid,) = testbed.tunnel.work_at(node).pids
            assert confined.guest.text(f"/proc/{pid}/attr/current") == "openvpn (enforce)"


def test_a_plan_is_proved_between_confined_openvpns(confined, tmp_path):
    (tmp_path / "c.conf").write_text("client\ndev tun\nremote x\n")
    today = setup_of(tmp_path / "c.conf", cpu="noaes")
    planned = today.changed(by_title(today)["CHACHA20-POLY1305"])
    proof = prove(confined, next(iter(pairings(today, planned))), planned.scenario, tmp_path)
    assert proof.connected, proof.error


def test_a_login_script_is_refused_and_the_error_says_by_what(confined):
    with (
        pytest.raises(MeasurementFailed, match="AppArmor's profile openvpn refused"),
        launched(confined, parse_scenario({"login_delay_ms": 1}), {}) as testbed,
    ):
        testbed.tunnel.await_ready()


def test_doctor_samples_a_confined_openvpn(confined):
    checks = list(doctor.check_tunnel(confined.guest))
    assert [check.status for check in checks] == ["yes", "yes"], checks


def test_a_refusal_names_the_profile_and_doctor_says_no(confined, monkeypatch):
    monkeypatch.setattr(confinement, "folder", lambda *_: WORKSPACE)
    tunnel, sampling = doctor.check_tunnel(confined.guest)
    assert (tunnel.status, tunnel.essential, sampling.status) == ("no", True, "unknown")
    assert "AppArmor's profile openvpn refused openvpn" in tunnel.detail
    assert f'name="{WORKSPACE}/' in tunnel.detail
    assert "/etc/apparmor.d/local/openvpn" in tunnel.detail
