"""`watch`, its metrics and its saved profiles, and the files that deploy it."""

import json
import re
import signal
import socket
import subprocess
import urllib.request
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from analysis.formats.profile_folder import load_process
from bench.diagnosis import machines
from bench.hand_made_gateway import Gateway
from bench.planted_faults import named
from bench.rig import ROOT
from lab.cli.watch import parse_listen
from lab.commands.watch import watcher
from lab.commands.watch.saved_profiles import SavedProfiles
from scenarios.errors import InvalidInput
from tests.rig import ended, in_process, load, running, wait_for

UNIT, ALERTS = ROOT / "deploy/ovpnlab-watch.service", ROOT / "deploy/alerts.yml"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(port, path):
    with suppress(OSError):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{port}{path}", timeout=5).read().decode()
    return ""


def with_the_units_capabilities():
    names = re.search(r"(?m)^CapabilityBoundingSet=(.*)", UNIT.read_text())[1].split()
    kept = ",".join(f"+{name.removeprefix('CAP_').lower()}" for name in names)
    return "setpriv", "--no-new-privs", f"--bounding-set=-all,{kept}"


@pytest.fixture(scope="module")
def watched(root, sampler, needs, tmp_path_factory):
    """A server that drops root's rights is healthy, restarts, and gets a slow firewall."""
    folder, port, prometheus_port = tmp_path_factory.mktemp("watch"), free_port(), free_port()
    scraping = {"job_name": "ovpnlab", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    settings = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)]}
    (folder / "prometheus.yml").write_text(json.dumps(settings | {"scrape_configs": [scraping]}))
    prometheus = (
        *(needs("prometheus"), f"--config.file={folder}/prometheus.yml"),
        *(
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{prometheus_port}",
        ),
    )
    with machines() as both, Gateway(*both) as gateway, running(program=prometheus):
        gateway.lines["server"] += ["user nobody", "persist-tun", "persist-key"]
        gateway.start()
        pids = [gateway.pid]
        flags = "--pid", pids[0], "--interval", 2, "--listen", port, "--out", folder / "out"
        flags += "--textfile", folder / "metrics.prom"
        with running("watch", *flags, before=with_the_units_capabilities()) as run:
            wait_for(lambda: 'server_up{server="server"} 1' in get(port, "/metrics"))
            gateway.start()
            pids.append(gateway.pid)
            gateway.send("-u -l 1200 -b 30M")
            wait_for(
                lambda: re.search(r'packets_total{direction="in".* \d{4}', get(port, "/metrics"))
            )
            named("firewall", "forward").before_start(gateway)
            query = "/api/v1/query?query=ovpnlab_cause%7Bcode%3D%22firewall%22%7D%3D%3D1"
            scraped = wait_for(lambda: json.loads(get(prometheus_port, query))["data"]["result"])
            run.send_signal(signal.SIGTERM)
            code, said = ended(run)
    saved = next((folder / "out").glob("*-firewall"), None) or max((folder / "out").iterdir())
    return {"folder": folder, "saved": saved, "pids": pids, "scraped": scraped, "end": (code, said)}


@pytest.mark.whole_machine
def test_it_follows_a_restart_and_prometheus_sees_the_cause(watched):
    code, said = watched["end"]
    assert code == 0 and re.findall(r"Watching server, PID (\d+)", said) == [
        *map(str, watched["pids"])
    ]
    assert watched["scraped"][0]["metric"]["server"] == "server"
    profile = load(watched["saved"] / "profile.json")
    assert profile["pid"] == watched["pids"][1] and "office forward" in profile["causes"][0]["fix"]
    assert "nft_do_chain" in (watched["saved"] / "profile.svg").read_text()
    assert load(watched["saved"] / "before/profile.json")["started_at"] < profile["started_at"]


@pytest.mark.whole_machine
def test_promtool_accepts_the_metrics_and_the_rules_name_only_those(watched, needs):
    text = (watched["folder"] / "metrics.prom").read_text()
    subprocess.run(
        [needs("promtool"), "check", "metrics"], input=text, text=True, check=True, timeout=60
    )
    assert float(re.search(r'cpu_seconds_total{category="firewall".* (\S+)', text)[1]) > 0.1
    for name in set(re.findall(r"ovpnlab_\w+", ALERTS.read_text())):
        assert re.search(rf"(?m)^{name}\b", text)


@pytest.mark.whole_machine
def test_old_profiles_make_room_and_only_the_labs_own_files_go(watched, tmp_path):
    process = load_process(watched["saved"] / "profile.json")

    def save(hour, megabytes):
        moment = process.profile.started_at + timedelta(hours=hour)
        later = replace(process, profile=process.profile.model_copy(update={"started_at": moment}))
        return SavedProfiles(tmp_path, megabytes * 1e6).save("firewall", later, process)

    first, second, third = (save(hour, 100) for hour in range(3))
    (first / "notes.txt").write_text("mine")
    (first / "report.md").write_text("edited")
    (tmp_path / "20000101-000000Z-cpu").mkdir()
    (tmp_path / "20000101-000000Z-cpu/profile.json").write_text("mine too")
    size = sum(path.stat().st_size for path in third.rglob("*") if path.is_file())
    newest = save(3, 2.5 * size / 1e6)
    assert sorted(path.name for path in first.iterdir()) == ["notes.txt", "report.md"]
    assert not second.exists() and (tmp_path / "20000101-000000Z-cpu/profile.json").exists()
    assert all((folder / "before/profile.json").exists() for folder in (third, newest))


def test_each_alert_fires_on_its_fault_and_not_on_a_healthy_server(needs, tmp_path):
    def series(server, cause, blocked, dropped, busy, up):
        values = {
            'cause{code="cpu",': f"{cause}+0x60",
            "blocked_seconds_total{": f"0+{blocked}x60",
            'dropped_packets_total{place="tun",': f"0+{dropped}x60",
            'packets_total{direction="in",': "0+60000x60",
            "busy_ratio{": f"{busy}+0x60",
            "server_up{": f"{up}+0x60",
        }
        return [
            {"series": f'ovpnlab_{k}server="{server}"}}', "values": v} for k, v in values.items()
        ]

    inputs = [*series("bad", 1, 2, 6000, 0.9, 0), *series("good", 0, 0, 6, 0.5, 1)]
    inputs.append({"series": "ovpnlab_last_interval_timestamp_seconds", "values": "0+0x60"})
    names = re.findall(r"alert: (\w+)", ALERTS.read_text())
    firing = [
        {
            "labels": f'{{alertname="{name}"' + (', server="bad"}' if "OpenVPN" in name else "}"),
            "value": 1,
        }
        for name in names
    ]
    check = {
        "expr": 'count by (alertname, server) (ALERTS{alertstate="firing"})',
        "eval_time": "55m",
    }
    test = {
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": [check | {"exp_samples": firing}],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    subprocess.run(
        [needs("promtool"), "test", "rules", tmp_path / "test.yml"], check=True, timeout=60
    )


def test_systemd_accepts_the_unit(needs, tmp_path):
    (unit := tmp_path / UNIT.name).write_text(
        re.sub(r"ExecStart=\S+", "ExecStart=/bin/true", UNIT.read_text())
    )
    done = subprocess.run(
        [needs("systemd-analyze"), "verify", unit], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0 and UNIT.name not in done.stderr


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("127.0.0.1", 9000)),
        ("[::1]:1", ("::1", 1)),
        (" a.b:2 ", ("a.b", 2)),
    ],
)
def test_an_address_is_loopback_unless_it_is_given(text, place):
    assert parse_listen(text) == place


@pytest.mark.parametrize("text", ["", "host", ":0", ":65536", "::1:9000"])
def test_a_wrong_address_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_listen(text)


def test_a_users_file_is_not_taken_for_the_textfile(tmp_path):
    (theirs := tmp_path / "node.prom").write_text("backup_age_seconds 5\n")
    assert (
        "not a file that the lab wrote"
        in in_process("watch", "--textfile", theirs, check=2, cwd=tmp_path).stderr
    )
    assert theirs.read_text() == "backup_age_seconds 5\n"


def test_a_cause_that_returns_soon_and_stays_is_saved_once_it_may_be(monkeypatch):
    watched, saved = watcher.Watched("server", None), []
    for minute in range(40):
        causes = [] if minute == 1 else [SimpleNamespace(code="cpu")]
        latest = SimpleNamespace(profile=SimpleNamespace(causes=causes))
        watched.previous, watched.latest = watched.latest, latest
        monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda m=minute: 60 * m))
        saved += [minute] * (watched.cause_to_save() == "cpu")
    assert saved == [0, 15]
