"""Real tunnels between namespaces."""

import os
import re

import jsonschema
import pytest

from bench.rig import ROOT, quiet_session
from lab.measuring import sampling
from lab.measuring import window as slices
from lab.measuring.instructions import polls_tls
from lab.measuring.trial import launched
from lab.workloads.bulk import Traffic
from scenarios.parse import parse_scenario
from tests.rig import BRIEFLY, all_text, document, load, ovpnlab, script

pytestmark = pytest.mark.usefixtures("lab")

MATRIX = """
[base]
duration = 1
repeats = 1
[axes]
cipher = ["AES-256-GCM", "CHACHA20-POLY1305", "AES-128-CBC", "CAMELLIA-128-CBC", "BF-CBC", "none"]
proto = ["udp", "tcp"]
keying = ["tls", "static"]

# Crypto can be as little as 4% of this cell. To tell that from 2% takes 2,000 samples.
[[exclude]]
cipher = "AES-256-GCM"
proto = "tcp"
keying = "tls"
[[include]]
proto = "tcp"
duration = 5
"""
OTHERS = {
    "server": 'mode = "server"\nip = 6\ndirection = "both"\nstreams = 2',
    "down": 'direction = "down"\nopenvpn_option = ["fast-io", "sndbuf 524288"]',
    "datagrams": 'traffic = "udp"\npacket_bytes = 200',
    "jumbo": 'tun_mtu = 9000\nopenvpn_option = "mssfix 0"',
    "capped": "link_mbps = 50\nduration = 1",
    "host": "duration = 8",
    "noaes": 'cpu = "noaes"\nduration = 3',
    "server-noaes": 'server_cpu = "noaes"\ntrace = "off"',
}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    (folder / "m.toml").write_text(MATRIX + "".join(f"[[include]]\n{t}\n" for t in OTHERS.values()))
    found = document("matrix", folder / "m.toml", out=folder / "out")["cells"]
    return [load(folder / "out" / c["result"] / "result.json") if c["result"] else c for c in found]


@pytest.fixture(scope="module")
def other(cells):
    return dict(zip(OTHERS, cells[24:], strict=True))


@pytest.mark.parametrize("number", range(24))
def test_each_cipher_transport_and_keying(cells, number):
    result, scenario = cells[number], cells[number]["scenario"]
    if scenario["keying"] == "static" and scenario["auth"] is None:
        assert result["status"] == "skipped" and "needs TLS" in result["reason"]
        return
    assert result["status"] == "ok"
    assert result["observed"] == {
        "cipher": scenario["cipher"],
        "data_path": "userspace",
        "auth": scenario["auth"],
    }
    assert result["trials"][0]["iperf3_mbps"] == pytest.approx(
        result["throughput_mbps"]["median"], rel=0.2
    )
    profile = result["ends"]["client"]["profile"]
    assert profile["whole_stack_share"] > 0.97
    assert (profile["crypto_share"] < 0.02) == (scenario["cipher"] == "NONE")


def test_hiding_aes_about_triples_the_crypto_share(other):
    host, hidden = (other[name]["ends"]["client"] for name in ("host", "noaes"))
    assert 2 < hidden["profile"]["crypto_share"] / host["profile"]["crypto_share"] < 7
    for end, has_aes in ((host, True), (hidden, False)):
        assert (
            end["aes_hardware"] is end["profile"]["implementation"]["aes_instructions"] is has_aes
        )
    assert [end["cpu_mask"] for end in other["server-noaes"]["ends"].values()] == [None, "openssl"]


def test_the_books_balance(other):
    for end in other["host"]["ends"].values():
        profile = end["profile"]
        assert sum(profile["shares"].values()) == pytest.approx(1)
        assert profile["cpu_seconds"] == pytest.approx(end["load"]["openvpn_cpu_seconds"], rel=0.2)
        assert sum(profile["cores"][str(end["openvpn_core"])].values()) == pytest.approx(8, rel=0.1)


def test_the_other_keys_take_effect(other):
    def payloads(name):
        return [end["load"]["payload_bytes"] > 0 for end in other[name]["ends"].values()]

    assert (payloads("server"), payloads("down"), payloads("host")) == (
        [True, True],
        [True, False],
        [False, True],
    )
    received = other["datagrams"]["ends"]["server"]["load"]
    assert received["tun_bytes_in"] / received["tun_packets"] == pytest.approx(228, rel=0.02)
    assert other["jumbo"]["trials"][0]["slice"]["mss_bytes"] > 8000
    assert "IP fragments" in " ".join(other["jumbo"]["warnings"])
    assert other["capped"]["bottleneck"] == "link"
    assert 35 < other["capped"]["throughput_mbps"]["median"] < 50
    assert other["server-noaes"]["ends"]["client"]["profile"] is None


def test_run_leaves_its_files_and_no_key(tmp_path):
    result = document("run", "--duration", 0.4, "--repeats", 3, out=tmp_path)
    assert result == load(tmp_path / "result.json")
    jsonschema.validate(result, load(ROOT / "docs/result.schema.json"))
    figure = result["throughput_mbps"]
    assert figure["low"] <= figure["median"] <= figure["high"]
    names = {"report.html", "client.svg", "server.svg", "client.folded", "server.folded", "raw"}
    assert {path.name for path in tmp_path.iterdir()} == {*names, "result.json"}
    assert "-----BEGIN" not in all_text(tmp_path)
    assert all(path.stat().st_uid == os.getuid() for path in tmp_path.rglob("*"))


def test_the_answer_fits_one_plain_screen(tmp_path):
    said = ovpnlab("run", *BRIEFLY, "--out", tmp_path).stdout
    assert re.search(r"Throughput +[\d,.]+ Mbit/s", said) and "A free cipher" in re.sub(
        r"\s+", " ", said
    )
    assert "\x1b" not in said and len(said.splitlines()) < 40


@pytest.mark.parametrize(
    ("wrapper", "flags", "said"),
    [
        (
            'exec openvpn "$@" --data-ciphers AES-128-GCM',
            [],
            "runs the cipher AES-128-GCM, not AES-256-GCM",
        ),
        (
            'exec env -u OPENSSL_ia32cap -u OPENSSL_armcap openvpn "$@"',
            ["--cpu", "noaes"],
            "mask did not reach",
        ),
    ],
)
def test_a_tunnel_that_is_not_what_was_asked_for_fails(tmp_path, wrapper, flags, said):
    program = script(tmp_path / "wrapper", f'[ "$1" = --config ] || exec openvpn "$@"\n{wrapper}')
    result = document("run", *BRIEFLY, "--openvpn", program, *flags, out=tmp_path / "out", check=1)
    assert said in result["error"] and result["throughput_mbps"] is None


@pytest.mark.parametrize(
    ("check", "flags"), [("DCO", "--dco=on"), ("link delay and loss", "--link-delay-ms=5")]
)
def test_what_doctor_denies_exits_3_and_what_it_grants_runs(tmp_path, check, flags):
    line = next(line for line in ovpnlab("doctor").stdout.splitlines() if f"  {check}" in line)
    able = line.startswith("yes")
    result = document("run", *BRIEFLY, flags, out=tmp_path, check=0 if able else 3)
    assert result["status"] == ("ok" if able else "unsupported")


def test_hiding_aes_is_slower_and_crypto_is_why(tmp_path):
    found = document("compare", "--vary", "cpu=host,noaes", out=tmp_path)
    assert [arm["verdict"] for arm in found["arms"]] == ["baseline", "slower"]
    assert ": crypto +" in found["arms"][1]["explanation"]
    assert "costs more" in (tmp_path / "client-arm-2.svg").read_text()


def test_two_builds_on_a_capped_link_are_the_same(tmp_path):
    other_build = script(tmp_path / "other build", 'exec openvpn "$@"')
    flags = "--link-mbps", 20, "--margin", 10, "--budget", 30, "--trace", "off"
    found = document(
        "compare", "--vary", f"openvpn=openvpn,{other_build}", *flags, out=tmp_path / "out"
    )
    assert found["arms"][1]["verdict"] == "same"


def test_a_count_of_instructions_leaves_out_the_polling_that_load_sustains():
    def polled(traffic):
        traffic.resume()
        return any(map(polls_tls, slices.measure(traffic, 0.2, 1, trace=True).tallies.values()))

    with quiet_session() as session:
        sampling.prepare(machine := session.this_machine())
        for _ in range(8):
            with launched(session, parse_scenario({"mode": "server"}), {}) as tunnel:
                tunnel.await_ready()
                with Traffic(tunnel, 60) as traffic:
                    traffic.start()  # before the tunnel has settled
                    if all(polled(traffic) for _ in range(3)):
                        machine.ns_per_instruction = 1  # measured as a counted guest would be
                        assert not polled(traffic)
                        return
    pytest.fail("The polling never outlasted the handshake's two seconds.")
