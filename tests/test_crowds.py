"""Many real clients on a real server, and their logins."""

import os
import re
import signal

import pytest

from bench import planted
from bench.rig import flowing, quiet_session
from lab.machines import memory
from lab.measuring import window
from lab.workloads import bulk
from tests.rig import (
    alive,
    descendants,
    document,
    ended,
    in_process,
    load,
    ovpnlab,
    proc,
    running,
    undisturbed,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("lab")

ONCE = ("--repeats", 1)
PACED = (*ONCE, "--duration", 1, "--client-mbps", 2)


@pytest.mark.whole_machine
def test_200_clients_each_carry_their_own_flow(sampler, tmp_path):
    done = ovpnlab("run", "--clients=200", "--client-mbps=0.5", *ONCE, "--out", tmp_path)
    result = load(tmp_path / "result.json")
    assert "100 of 200 clients are connected" in done.stderr
    assert [flow["client"] for flow in result["flows"]] == [f"client-{n}" for n in range(1, 201)]
    assert all(0.25 < flow["mbps"] < 0.6 for flow in result["flows"])
    assert result["fairness"] > 0.98 and result["crowd"]["dropouts"] == []
    assert 30_000 < result["crowd"]["bytes_per_client"] < 1_000_000
    assert result["scenario"]["mode"] == "server" and result["ends"]["client"]["processes"] == 200
    assert all(end["profile"]["crypto_share"] for end in result["ends"].values())
    assert len(list(tmp_path.glob("raw/trial-01/*"))) < 20


def test_flows_that_wait_for_many_others_to_start_send_in_between(monkeypatch):
    """Otherwise their receivers would give up. Here the longest wait is made zero."""
    monkeypatch.setattr(bulk, "_LONGEST_PAUSE_SECONDS", 0)
    resume, resumed = bulk.BulkWorkload.resume, []
    monkeypatch.setattr(
        bulk.BulkWorkload, "resume", lambda self: (resumed.append(len(self.flows)), resume(self))
    )
    with quiet_session() as session, flowing(session, clients=12, client_mbps=1) as traffic:
        measured = window.measure(traffic, 0.3, 0.5, trace=False).slice
    assert resumed == [0, 10, 12]
    assert len(measured.flows) == 12 and all(flow.mbps for flow in measured.flows)


@pytest.mark.parametrize(
    "flags",
    [
        "--proto tcp --certificate rsa2048 --direction both",
        "--ip 6 --certificate ed25519 --servers 2 --direction down",
        "--link-mbps 50 --link-delay-ms 5 --direction down",
    ],
)
def test_paced_clients_get_their_rate_and_all_return_after_a_restart(tmp_path, flags):
    result = undisturbed("run", "--clients=4", "--storm=on", *PACED, *flags.split(), out=tmp_path)
    assert [flow["mbps"] for flow in result["flows"]] == pytest.approx(
        [2] * 4 * (1 + ("both" in flags)), rel=0.25
    )
    assert result["storm"]["completed"] == 4 and result["storm"]["server_cpu_seconds"] > 0
    assert result["storm"]["seconds"] >= result["storm"]["p50_ms"] / 1000
    log = (tmp_path / "raw/trial-01/client-1.log").read_text()
    kind = {"rsa2048": "2048 bits? RSA", "ed25519": "ED25519", "p256": "prime256v1"}
    assert re.search(f"peer certificate: .*{kind[result['scenario']['certificate']]}", log)
    if "servers" in flags:
        assert [flow["server"] for flow in result["flows"]] == ["server-1", "server-2"] * 2
        too_few = len(result["ends"]["server"]["tunnel_cores"]) < 2
        assert any("too few cores" in text for text in result["warnings"]) is too_few


def test_the_clients_limit_is_never_the_servers(sampler, tmp_path):
    """With a cost planted in them, the clients fill their cores first."""
    slow = planted.openvpn_with(tmp_path, 300_000)
    flags = "--client-openvpn", slow, "--user-mbps=400", "--repeats=1", "--duration=1"
    found = undisturbed("capacity", *flags, "--users=10", out=tmp_path / "out")
    (step,) = found["steps"]
    assert (step["bottleneck"], step["cause"]) == ("lab", "clients")
    assert found["users"] is found["server_limit_mbps"] is None  # one step draws no line
    assert "too-few-steps" in [each["code"] for each in found["cautions"]]


@pytest.mark.whole_machine
def test_a_server_that_fills_is_measured_and_nothing_in_its_config_runs(sampler, tmp_path):
    """No more than 5,000 packets a second get past the planted cost: 45 Mbit/s or less."""
    config = tmp_path / "server.conf"
    config.write_text(
        "dev tun\nserver 10.8.0.0 255.255.255.0\ndata-ciphers CHACHA20-POLY1305\n"
        f"script-security 2\nclient-connect '/bin/touch {tmp_path}/ran'\n"
    )
    slow = planted.openvpn_with(tmp_path, 200_000)
    flags = "--server-openvpn", slow, "--user-mbps=10", "--repeats=1", "--duration=1"
    found = undisturbed("capacity", config, *flags, "--users=100", out=tmp_path / "out")
    steps, limit = found["steps"], found["server_limit_mbps"]
    assert steps[0]["cause"] == "offered" and steps[-1]["bottleneck"] == "server-cpu"
    assert limit["saturated"] and 20 < limit["estimate"] < 56
    assert found["users"] == limit["estimate"] // 10 and found["processes"] >= 20
    assert found["logins_per_second"] > 10 and found["bytes_per_client"] > 0
    assert found["scenario"]["cipher"] == "CHACHA20-POLY1305" and not (tmp_path / "ran").exists()


@pytest.mark.whole_machine
def test_the_server_pays_nothing_for_its_clients_receiving(sampler, tmp_path):
    """A client's kernel hands a packet to TCP or to its socket. On a veth pair the second would
    happen within the server's send."""
    document("run", "--clients=4", "--client-mbps=25", "--direction=down", *ONCE, out=tmp_path)
    lines = [line.rpartition(" ") for line in (tmp_path / "server.folded").read_text().splitlines()]
    sending = [(stack, int(ticks)) for stack, _, ticks in lines if "udp_sendmsg" in stack]
    receiving = sum(ticks for stack, ticks in sending if "udp_rcv" in stack)
    assert receiving < 0.05 * sum(ticks for _, ticks in sending)
    assert len({stack.partition(";")[0] for stack, _, _ in lines}) == 1


@pytest.mark.parametrize(
    ("victim", "reason"), [("client-3.conf", "OpenVPN was killed"), ("-p 5203", "iperf3")]
)
def test_a_client_that_drops_out_is_named_and_counts_in_the_mean(root, tmp_path, victim, reason):
    words = "run", "--clients=4", "--client-mbps=2", "--duration=3", *ONCE, "--out", tmp_path
    with running(*words) as run:
        wait_for(lambda: descendants(run.pid, "supervisor watch", "cores:"))
        os.kill(descendants(run.pid, victim)[0], signal.SIGKILL)
        assert ended(run)[0] == 0
    result = load(tmp_path / "result.json")
    crowd, rates = result["crowd"], [flow["mbps"] for flow in result["flows"]]
    (dropout,) = crowd["dropouts"]
    assert (
        dropout["client"] == crowd["slowest_client"] == "client-3" and reason in dropout["reason"]
    )
    assert len(rates) == 4 and rates[2] < 1 and crowd["mean_mbps"] == pytest.approx(sum(rates) / 4)
    assert result["fairness"] < 0.95 and result["cause"] != "offered"
    assert any("client-3" in warning for warning in result["warnings"])


@pytest.mark.parametrize("hook", ["blocking", "deferred"])
def test_only_a_blocking_login_stalls_the_call(tmp_path, hook):
    flags = "--logins-per-second=1", "--login-delay-ms=600", "--login-hook", hook
    result = undisturbed("run", "--clients=2", *PACED, *flags, out=tmp_path)
    logins, stall_ms = result["logins"], result["call"]["loaded"]["p99_ms"]
    assert logins["attempted"] == logins["completed"] == 2 and logins["p50_ms"] >= 600
    assert 0 < logins["server_cpu_ms"] < 100
    assert stall_ms > 550 if hook == "blocking" else stall_ms < 300


def test_no_login_takes_the_port_of_a_session_that_the_server_still_has(tmp_path):
    flags = "--logins-per-second=20", "--trace=off"
    result = document("run", "--clients=2", *PACED, *flags, out=tmp_path)
    assert result["logins"]["attempted"] == result["logins"]["completed"] == 40
    log = (tmp_path / "raw/trial-01/server.log").read_text()
    ports = sorted(map(int, re.findall(r"\[visitor-\d+\] Peer Connection .*:(\d+)", log)))
    assert ports == list(range(ports[0], ports[0] + 52))  # twelve came before the window


def test_keys_are_renegotiated_under_load(tmp_path):
    """OpenVPN 2.7.10 refuses a client's new key within half of the server's own `reneg-sec`."""
    flags = "--openvpn-option", "reneg-sec 2", "--duration=3", "--client-mbps=2"
    result = document("run", "--clients=3", *ONCE, *flags, out=tmp_path)
    assert result["crowd"]["renegotiations"] >= 3 and result["crowd"]["dropouts"] == []


def test_a_comparison_takes_many_clients(tmp_path):
    words = "compare", "--vary=clients=2,4", "--client-mbps=2", "--trace=off"
    found = undisturbed(*words, "--budget=1", "--repeats=3", out=tmp_path)
    assert found["arms"][1]["ratio"]["estimate"] == pytest.approx(2, rel=0.15)


def test_clients_that_cannot_fit_are_refused_before_any_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda _: 1 << 30)
    said = in_process("run", "--clients=1000", "--out", tmp_path, check=3).stderr
    assert "1,000 clients need about" in said and "1,024 MiB to spare" in said
    assert not list(tmp_path.rglob("*.log"))


@pytest.mark.parametrize("moment", ["client-9.conf", "iperf3 -c", "visitor-"])
def test_a_killed_run_leaves_no_client(root, tmp_path, moment):
    before = proc("self", "net/dev").count("\n"), proc("self", "mounts")
    with running("run", "--clients=30", "--logins-per-second=20", *PACED, "--out", tmp_path) as run:
        wait_for(lambda: descendants(run.pid, moment))
        started = descendants(run.pid)
        run.kill()
    wait_for(lambda: not alive(started), 20)
    assert len(started) > 9
    assert (proc("self", "net/dev").count("\n"), proc("self", "mounts")) == before
