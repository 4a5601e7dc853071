"""`speed`, `negotiate`, and the client-choice scripts."""

import os
import subprocess

import pytest

from bench.rig import quiet_session
from lab.commands.handshakes import SCRIPTS
from tests.rig import document, ovpnlab, script, undisturbed

AES, CHACHA = "AES-256-GCM", "CHACHA20-POLY1305"


def hook(folder, *arguments, **environment):
    (settings := folder / "settings").write_text("")
    command = ["sh", SCRIPTS / "client-connect.sh", f"{AES}:{CHACHA}", *arguments, settings]
    done = subprocess.run(command, env={"PATH": os.defpath, **environment}, cwd=folder, timeout=10)
    return done.returncode, settings.read_text().split()


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (f"{CHACHA}:{AES}", CHACHA),
        (f"BF-CBC::{AES.lower()}:{CHACHA}", AES),
        ("BF-CBC:none", None),
        ("AES-256", None),
        ("", None),
        ("*", None),
        (f"{CHACHA}\npush 'route 0.0.0.0'", None),
        (f"$(touch made):{CHACHA}", None),
    ],
)
def test_the_hook_follows_the_client_within_the_allow_list(tmp_path, offered, chosen):
    assert hook(tmp_path, IV_CIPHERS=offered) == (0, ["data-ciphers", chosen] if chosen else [])
    assert not (tmp_path / "made").exists()


def test_the_hook_chooses_by_platform_only_what_is_offered(tmp_path):
    rule = "--platform", f"android={CHACHA}"
    assert hook(tmp_path, *rule) == (0, [])
    assert hook(tmp_path, *rule, IV_PLAT="android", IV_CIPHERS=f"{AES}:{CHACHA}")[1][1] == CHACHA
    assert hook(tmp_path, *rule, IV_PLAT="android", IV_CIPHERS=AES)[1][1] == AES
    assert hook(tmp_path, *rule, IV_PLAT="ios", IV_CIPHERS=f"{AES}:{CHACHA}")[1][1] == AES


@pytest.mark.parametrize(
    ("existing", "expected"),
    [
        ('printf "iroute $1" >"$2"', (0, ["iroute", "x", "data-ciphers", CHACHA])),
        (f'echo "data-ciphers {AES}" >"$2"', (0, ["data-ciphers", AES])),
        ("exit 1", (1, [])),
    ],
)
def test_the_hook_chains_with_an_existing_one(tmp_path, existing, expected):
    assert (
        hook(tmp_path, "--chain", script(tmp_path / "old", existing), "x", IV_CIPHERS=CHACHA)
        == expected
    )


def test_real_handshakes(boringssl, able, tmp_path):
    able("AES instructions")
    own = "[ECDHE-ECDSA-CHACHA20-POLY1305|ECDHE-ECDSA-AES256-GCM-SHA384]"
    rows = document("negotiate", "--budget", 1, "--ciphers", own, out=tmp_path)["rows"]
    table = {}
    for row in rows:
        table.setdefault((row["server"], row["policy"]), []).append(
            "C" if "CHACHA" in row["cipher"] else "A"
        )
    # TLS 1.2 with AES hardware and without, then TLS 1.3 likewise.
    assert {policy: "".join(letters) for policy, letters in table.items()} == {
        ("nginx-boringssl", "fixed"): "AAAC",
        ("nginx-boringssl", "chacha-first"): "CCAC",
        ("nginx-boringssl", "groups"): "ACAC",
        ("nginx-boringssl", "custom"): "ACAC",
        ("nginx-openssl", "fixed"): "AAAA",
        ("nginx-openssl", "prioritize-chacha"): "ACAC",
        ("openvpn", "fixed"): "AA",
        ("openvpn", "client-choice"): "AC",
    }
    assert rows[-1]["ratio"]["low"] and rows[-1]["throughput_mbps"] > 0


def test_a_cipher_string_that_nginx_refuses_exits_2(boringssl, tmp_path):
    assert (
        "refuses your cipher string"
        in ovpnlab("negotiate", "--ciphers", "NOPE", check=2, cwd=tmp_path).stderr
    )
    assert list(tmp_path.iterdir()) == []


def test_a_cipher_that_the_library_lacks_is_unsupported_and_no_failure(lab):
    with quiet_session() as session:
        machine = session.this_machine()
        said = machine.attempt([machine.tool("per-packet"), "NO-SUCH-CIPHER", "none", "0.01", "64"])
    assert said.code == 3 and "has no cipher NO-SUCH-CIPHER" in said.stderr


def test_speed_three_ways_and_through_a_tunnel(sampler, boringssl, able, tmp_path):
    able("AES instructions")
    flags = f"--cpu host,noaes --cipher {AES} --block-bytes 1350 --repeats 1 --duration 1".split()
    speed = undisturbed("speed", *flags, "--tunnel", out=tmp_path)
    rates = {(row["tool"], row["cpu"], row["operation"]): row["mb_per_s"] for row in speed["rows"]}
    assert len(rates) == 8
    assert all(rates.values())
    measured, predicted = speed["predictions"]
    assert predicted["predicted"] and not measured["predicted"]
    # Software AES is several times slower, but the cipher is only a part of a packet's cost.
    assert predicted["benchmark_ratio"] < 0.5
    assert predicted["benchmark_ratio"] < predicted["tunnel_ratio"] < 0.95
