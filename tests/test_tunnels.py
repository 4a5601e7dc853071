"""Real tunnels between namespaces."""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import jsonschema
import pytest

from bench.rig import ROOT, quiet_session
from lab.measuring import sampling
from lab.measuring.meters import InstructionClock, RealClock
from lab.measuring.trial import launched
from lab.programs.iperf3 import parse_report
from lab.workloads.traffic import Traffic
from scenarios.parse import parse_scenario
from tests.rig import (
    BRIEFLY,
    FOR_SHARES,
    all_text,
    document,
    in_process,
    load,
    ovpnlab,
    script,
    undisturbed,
)

pytestmark = pytest.mark.usefixtures("lab")

MATRIX = """
[base]
duration = 0.7
repeats = 1
[axes]
cipher = ["AES-256-GCM", "CHACHA20-POLY1305", "AES-128-CBC", "CAMELLIA-128-CBC", "BF-CBC", "none"]
proto = ["udp", "tcp"]
keying = ["tls", "static"]

"""
OTHERS = {
    "server": 'mode = "server"\nip = 6\ndirection = "both"\nstreams = 2',
    "down": 'direction = "down"\nopenvpn_option = ["fast-io", "sndbuf 524288"]',
    "datagrams": 'traffic = "udp"\npacket_bytes = 200',
    "jumbo": 'tun_mtu = 9000\nopenvpn_option = "mssfix 0"',
    "capped": "link_mbps = 50\nduration = 1",
    "host": "duration = 3",
    "noaes": 'cpu = "noaes"\nduration = 1',
    "server-noaes": 'server_cpu = "noaes"\ntrace = "off"',
}


@pytest.fixture(scope="module")
def cells(sampler, able, tmp_path_factory):
    able("AES instructions", "IPv6 transport", "link rate")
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
    is_2_7 = result["ends"]["client"]["openvpn_version"] >= "2.7"
    has_epochs = is_2_7 and scenario["auth"] is None and scenario["cipher"] != "NONE"
    assert bool(result["observed"].pop("key_exchange")) == (scenario["keying"] == "tls")
    assert result["observed"] == {
        "cipher": scenario["cipher"],
        "data_path": "userspace",
        "auth": scenario["auth"],
        "packet_format": "epoch" if has_epochs else "classic",
    }
    weak = scenario["keying"] == "tls" and scenario["cipher"] == "BF-CBC"
    assert any(each["code"] == "renegotiation" for each in result["cautions"]) == weak
    assert result["trials"][0]["iperf3_mbps"] == pytest.approx(
        result["throughput_mbps"]["median"], rel=0.2
    )
    profile = result["ends"]["client"]["profile"]
    assert profile["whole_stack_share"] > 0.97
    # So short a window may have too few samples for shares, but its cores' time is always given.
    share = (
        sum(core.get("crypto", 0) for core in profile["cores"].values()) / profile["cpu_seconds"]
    )
    assert share < 0.04 if scenario["cipher"] == "NONE" else share > 0


def test_hidden_aes_shows_in_the_samples(other):
    host, hidden = (other[name]["ends"]["client"] for name in ("host", "noaes"))
    for end, has_aes in ((host, True), (hidden, False)):
        assert (
            end["aes_hardware"] is end["profile"]["implementation"]["aes_instructions"] is has_aes
        )
    assert [end["cpu_mask"] for end in other["server-noaes"]["ends"].values()] == [None, "openssl"]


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
    assert other["capped"]["throughput_mbps"]["median"] < 50
    assert other["server-noaes"]["ends"]["client"]["profile"] is None


def test_run_leaves_its_files_and_no_key(sampler, tmp_path):
    result = document("run", "--duration", 0.4, "--repeats", 3, out=tmp_path)
    assert result == load(tmp_path / "result.json")
    jsonschema.validate(result, load(ROOT / "docs/result.schema.json"))
    figure = result["throughput_mbps"]
    assert figure["low"] <= figure["median"] <= figure["high"]
    names = {"report.html", "client.svg", "server.svg", "client.folded", "server.folded", "raw"}
    names |= {"client.steps", "server.steps", "report.md", "report.csv", ".ovpnlab-files"}
    names |= {"report.txt", "client.pprof", "server.pprof"}
    names |= {"client.speedscope.json", "server.speedscope.json"}
    assert result["scenario"]["state"] == "busy" and result["congestion"]["inner"] == "cubic"
    assert all(e["profile"]["shares"]["control-channel"] > 0.03 for e in result["ends"].values())
    assert {path.name for path in tmp_path.iterdir()} == {*names, "result.json"}
    assert "-----BEGIN" not in all_text(tmp_path)


# The user exists only in this mount namespace, and may read the checkout wherever it lies.
AS_A_USER = """
{ cat /etc/passwd; echo 'runner:*:61000:65534::/:/bin/sh'; } >"$0/passwd"
mount --bind "$0/passwd" /etc/passwd
mount -t tmpfs -o mode=755 sudoers /etc/sudoers.d
echo 'runner ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/runner
chown 61000 "$0"
reading="--inh-caps +dac_read_search --ambient-caps +dac_read_search"
XDG_CACHE_HOME=$0 exec setpriv --reuid 61000 --regid 65534 --clear-groups $reading "$@"
"""


def test_the_results_belong_to_the_user_and_not_to_root(needs):
    needs("sudo")
    with tempfile.TemporaryDirectory() as folder:
        before = [] if os.geteuid() else ["unshare", "-m", "sh", "-ec", AS_A_USER, folder]
        document("run", *BRIEFLY, "--trace", "off", out=Path(folder, "out"), before=before)
        owners = {path.stat().st_uid for path in Path(folder, "out").rglob("*")}
    assert owners == {os.geteuid() or 61000}


@pytest.mark.whole_machine
def test_the_answer_fits_one_plain_screen(sampler, tmp_path):
    said = ovpnlab("run", *FOR_SHARES, "--out", tmp_path).stdout
    assert re.match(r"The tunnel carried [\w ,.]+ Mbit/s\. ", said.strip().splitlines()[1])
    assert "Even if encryption took no time" in " ".join(said.split())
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
def test_what_doctor_denies_exits_3_and_what_it_grants_runs(abilities, tmp_path, check, flags):
    able = abilities[check]["status"] == "yes"
    result = document("run", *BRIEFLY, flags, out=tmp_path, check=0 if able else 3)
    assert result["status"] == ("ok" if able else "unsupported")


def test_arms_take_turns_and_get_budgets_side_by_side(sampler, able, tmp_path):
    """The links set the speeds, so the ratio is known and does not hang on the machine's pace."""
    able("link rate")
    flags = "--vary", "link_mbps=120,60", "--budget=40", "--repeats=1"
    found = undisturbed("compare", *flags, out=tmp_path / "out")
    arm = found["arms"][1]
    assert arm["verdict"] == "slower" and arm["ratio"]["estimate"] == pytest.approx(0.5, rel=0.1)
    assert found["starts"] == 5  # the answer is clear at the first look
    trials = load(tmp_path / "out/arms/2/result.json")["trials"]
    assert {(t["windows"]["count"], t["windows"]["seconds"]) for t in trials} == {(2, 0.2)}
    assert all(sum(step["samples"].values()) for trial in trials for step in trial["timeline"])
    assert "after minutes" in found["state_note"] and arm["cpu_ratio"]["low"]
    assert "openvpn" in (tmp_path / "out/client-arm-2.svg").read_text()


@pytest.mark.parametrize("words", [["run"], ["compare", "--vary", "proto=udp,udp"]])
def test_every_command_holds_its_windows_to_iperf3s_own_count(tmp_path, monkeypatch, words):
    def understated(text):
        report = parse_report(text)
        return replace(report, totals=[total // 2 for total in report.totals])

    monkeypatch.setattr("lab.programs.iperf3.parse_report", understated)
    flags = "--cipher", "none", "--keying", "static", "--trace", "off", "--duration", 0.2
    assert (
        "but iperf3 reports only" in in_process(*words, *flags, "--out", tmp_path, check=1).stderr
    )


@pytest.mark.parametrize(
    ("flags", "misreport", "said"),
    [
        (
            ["--traffic", "udp", "--streams", 4],
            lambda r: replace(r, streams=r.streams - 1),
            "Only 3 of the 4 streams",
        ),
        (
            ["--traffic", "udp"],
            lambda r: replace(r, times=[time / 10 for time in r.times]),
            "Mbit/s of datagrams, but iperf3 reports",
        ),
    ],
)
def test_a_report_of_fewer_streams_or_another_rate_fails_the_run(
    tmp_path, monkeypatch, flags, misreport, said
):
    monkeypatch.setattr("lab.programs.iperf3.parse_report", lambda t: misreport(parse_report(t)))
    quick = "--keying", "static", "--cipher", "none", "--trace", "off", *BRIEFLY
    assert said in in_process("run", *quick, *flags, "--out", tmp_path, check=1).stderr


def test_a_count_of_instructions_leaves_out_the_polling_that_load_sustains(sampler):
    def polled(meter):
        traffic.resume()
        return any(
            map(tunnel.state.needs_rest, meter.measure(traffic, 0.2, 1, True).tallies.values())
        )

    with quiet_session() as session:
        sampling.prepare(machine := session.this_machine())
        for _ in range(8):
            fresh = parse_scenario({"mode": "server", "state": "fresh"})
            with launched(session, fresh, {}) as testbed:
                tunnel = testbed.tunnel
                with patch("lab.tunnels.tls_polling.await_end"):
                    tunnel.await_ready()
                with Traffic(testbed, 60) as traffic:
                    traffic.start()
                    if all(polled(RealClock()) for _ in range(3)):
                        machine.ns_per_instruction = 1  # measured as a counted guest would be
                        assert not polled(InstructionClock())
                        return
    pytest.fail("The polling never outlasted the handshake's two seconds.")
