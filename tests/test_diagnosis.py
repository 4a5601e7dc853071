"""`profile` on a gateway that was started by hand, with planted faults."""

import json
import os
import time

import pytest

from bench.diagnosis import machines
from bench.hand_made_gateway import LAN_HOST, Gateway
from bench.planted_faults import named, planted
from lab.programs.status_file import parse_status, users_between
from scenarios.errors import InvalidInput
from scenarios.user_files import text_of
from tests.rig import COMMAND, all_text, document, document_in_process, in_process, load, variants


@pytest.fixture(scope="module")
def both(root, sampler, needs):
    needs("nft")
    with machines() as found:
        yield found


@pytest.mark.whole_machine
@pytest.mark.parametrize(
    "fault",
    [
        ("cpu", "AES in software"),
        ("cpu-contention", "eight busy tasks"),
        ("cpu-quota", "on the parent"),
        ("socket-buffer", "under UDP"),
        ("tun-queue", "by ip link"),
        ("fragments", "TCP download"),
        ("blocked", "a password script"),
        ("logging", "verb 6"),
    ],
    ids=lambda fault: fault[0],
)
def test_a_planted_fault_is_named_and_its_fix_is_accepted(both, fault):
    """Noise can add a cause, or leave one after its fix. `make bench` checks those."""
    with planted(*both, named(*fault)) as running:
        (cause,) = (c for c in running.gateway.profile(2).causes if c.code == fault[0])
        assert cause.commands or cause.config_lines
        running.apply(cause)
        assert running.gateway.profile(0.5).load.packets > 100


@pytest.mark.whole_machine
def test_from_a_complaint_to_a_confirmed_fix(both, tmp_path):
    with planted(*both, named("firewall", "forward")) as running:
        flags = "--pid", running.gateway.pid, "--duration", 2
        before = document("profile", *flags, out=tmp_path / "before")
        assert before["causes"][0]["code"] == "firewall" and before["shares"]["firewall"] > 0.3
        (command,) = before["causes"][0]["commands"]
        assert command in before["causes"][0]["fix"] and "office forward" in command
        both[1].require("apply the fix", ["sh", "-c", command])
        document("profile", *flags, out=tmp_path / "after")
        running.gateway.start()
        idle = document(
            "profile", "--pid", running.gateway.pid, "--duration", 0.5, out=tmp_path / "idle"
        )
    assert idle["causes"] == [] and "is idle" in (tmp_path / "idle/report.md").read_text()
    for later, outcome in (("after", "fixed"), ("idle", "unconfirmed"), ("before", "remains")):
        out = tmp_path / f"compared-{later}"
        found = document_in_process("compare", tmp_path / "before", tmp_path / later, out=out)
        assert (found["changes"][0]["code"], found["changes"][0]["outcome"]) == (
            "firewall",
            outcome,
        )
    in_process("report", tmp_path / "compared-after")
    assert "The fix worked" in (tmp_path / "compared-after/report.html").read_text()
    words = "compare", tmp_path / "after", tmp_path / "before", "--fail-if-slower"
    in_process(*words, "--out", tmp_path / "gate", check=4)


def test_another_programs_drops_and_fragments_are_not_the_servers(both):
    deaf = "import socket as s, time; a = s.socket(2, 2); a.bind(('', 9)); time.sleep(60)"
    loud = (
        "import socket as s, time; a = s.socket(2, 2)\n"
        "for _ in range(20000): a.sendto(bytes(4000), ('198.18.0.1', 9)); time.sleep(0.0002)"
    )
    with Gateway(*both) as gateway:
        gateway.start()
        gateway.send("-u -l 1200 -b 2M")
        gateway.spawn("server", ["python3", "-c", deaf])
        gateway.spawn("client", ["python3", "-c", loud])
        time.sleep(0.5)
        profile = gateway.profile(1.5)
        counted = gateway.machine.attempt(["nstat", "-as"], netns=gateway.spaces["server"]).stdout
    assert "UdpRcvbufErrors" in counted and "IpReasmOKs" in counted
    assert (profile.load.socket_drops, profile.load.fragmented_in) == (0, 0)
    assert profile.load.packets_in > 100


def test_a_part_of_the_incoming_packets_in_fragments_is_counted_on_a_gateway(both):
    with Gateway(*both) as gateway:
        gateway.start()
        gateway.send("-u -l 1200 -b 4M")
        large = (
            "import socket as s, time; a = s.socket(2, 2)\n"
            f"for _ in range(2000): a.sendto(bytes(1472), ('{LAN_HOST}', 9)); time.sleep(0.005)"
        )
        gateway.spawn("client", ["python3", "-c", large])
        load = gateway.profile(1.5).load
    assert 0.15 < load.fragmented_in / load.packets_in < 0.5


def test_with_no_pid_it_takes_every_server_and_names_users_only_when_asked(both, tmp_path):
    """It runs inside the gateway's PID namespace, where no other OpenVPN is."""
    name = "<b>Zoe"
    with Gateway(*both) as gateway:
        (password := gateway.folder / "password").write_text(f"{name}\n{os.urandom(8).hex()}\n")
        status = gateway.folder / "status"
        gateway.lines["server"] += [f"status {status} 1", "username-as-common-name"]
        gateway.lines["server"] += ["auth-user-pass-verify /bin/true via-file"]
        gateway.lines["client"] += [f"auth-user-pass {password}"]
        gateway.start()
        gateway.send("-u -l 1200 -b 10M")
        time.sleep(1.5)
        for out, flags in (("plain", []), ("users", ["--status", str(status)])):
            command = [*COMMAND, "profile", "--duration", "2", "--out", str(tmp_path / out), *flags]
            done = gateway.machine.attempt(command, 120, env=dict(os.environ))
            assert done.code == 0, done.stderr
    plain, users = (load(tmp_path / out / "profile.json") for out in ("plain", "users"))
    assert {each["name"] for each in plain["processes"]} == {"server", "client"}
    for each in plain["processes"]:
        assert load(tmp_path / "plain" / each["folder"] / "profile.json")["pid"] == each["pid"]
    assert plain["users"] is None and "Zoe" not in all_text(tmp_path / "plain")
    (user,) = users["users"]
    assert user["name"].endswith("Zoe") and user["share"] == 1 and 5 < user["mbps"] < 20
    assert name not in (tmp_path / "users/report.html").read_text()


@pytest.fixture(scope="module")
def status_files(both):
    """The same client, as a real server lists it in each version of the file."""
    texts = {}
    for version in (1, 2, 3):
        with Gateway(*both) as gateway:
            status = gateway.folder / "status"
            gateway.lines["server"] += [f"status {status} 1", f"status-version {version}"]
            gateway.start()
            while "ovpnlab-client" not in (text := status.read_text()) or "END" not in text:
                assert not gateway.processes["server"].wait(0.1)
            texts[version] = text
    return texts


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["ovpnlab-client", "Doe, Jane", "a,1.2.3.4:5", "=1+1 \x1b[31m"])
def test_each_version_of_the_status_file_is_read(status_files, version, name):
    text = status_files[version].replace("ovpnlab-client", name)
    clean = parse_status(text, "status")
    ((connection, moved),) = clean.bytes_moved.items()
    assert connection.name == name.replace("\x1b", " ") and moved > 2000
    for saved in list(variants(text))[:-1]:
        assert parse_status(text_of(saved, "status"), "status") == clean
    users, seconds = users_between(clean, clean)
    assert seconds is None and json.loads(users[0].model_dump_json())["share"] == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "cut short"),
        ("OpenVPN STATISTICS\nEND", "not a server"),
        ("root:x:0:0", "not OpenVPN's"),
    ],
)
def test_another_file_is_refused(text, said):
    with pytest.raises(InvalidInput, match=said):
        parse_status(text, "status")
