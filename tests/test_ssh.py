"""The ssh runner, through real sshds in namespaces, as a user with sudo."""

import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.rig import (
    BRIEFLY,
    IMPATIENT,
    alive,
    descendants,
    document,
    ended,
    load,
    ovpnlab,
    proc,
    running,
    undisturbed,
    wait_for,
)

ADDRESSES = {"controller": "198.18.9.1", "a": "198.18.9.2", "b": "198.18.9.3", "c": "198.18.9.4"}

# The user exists only in this sshd's mount namespace.
SSHD = """
mount -t tmpfs run /run
mkdir /run/sshd /run/sudoers
{ cat /etc/passwd; echo 'runner:*:61000:65534::/:/bin/sh'; } >/run/passwd
echo 'runner ALL=(ALL) NOPASSWD: ALL' >/run/sudoers/runner
cp "$1/key.pub" /run/authorized
chmod 644 /run/passwd /run/authorized
mount --bind /run/passwd /etc/passwd
mount --bind /run/sudoers /etc/sudoers.d
exec "$2" -De -f /dev/null -h "$1/host-key" -o AuthorizedKeysFile=/run/authorized -o StrictModes=no
"""


@dataclass
class Shelf:
    folder: Path
    pids: dict

    def enter(self, name):
        return ["nsenter", f"--net=/proc/{self.pids[name]}/ns/net"]

    def sh(self, name, command):
        return subprocess.check_output(
            [*self.enter(name), "sh", "-ec", command], text=True, timeout=30
        )

    def flags(self, client="a", server="b"):
        hosts = ["--client-host", client, *(["--server-host", server] if server else [])]
        return ["--runner", "ssh", *hosts, "--ssh-config", self.folder / "config"]

    def document(self, *words, **options):
        return document(*words, before=self.enter("controller"), **options)

    def state(self, name):
        return self.sh(name, "ip -br address; ip route; tc qdisc")


@pytest.fixture(scope="module")
def shelf(root, needs, tmp_path_factory):
    folder, sshd = tmp_path_factory.mktemp("shelf"), needs("sshd")
    needs("sudo")
    for key in ("key", "host-key", "other-key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    shelf = Shelf(folder, {})
    with ExitStack() as stack:
        for name in ADDRESSES:
            job = "exec sleep 1800" if name == "controller" else SSHD
            child = stack.enter_context(
                subprocess.Popen(["unshare", "-nm", "sh", "-ec", job, "sh", folder, sshd])
            )
            stack.callback(child.kill)
            shelf.pids[name] = child.pid
            wait_for(lambda pid=child.pid: proc(pid, "comm").strip() in ("sleep", "sshd"))
        shelf.sh("controller", "ip link add eth0 type bridge")
        for name, address in ADDRESSES.items():
            if name != "controller":
                pair = f"ip link add to-{name} master eth0 up type veth peer name eth0"
                shelf.sh("controller", f"{pair} netns {shelf.pids[name]}")
            shelf.sh(
                name,
                f"ip link set eth0 addrgenmode none; ip address add {address}/24 dev eth0",
            )
            shelf.sh(name, "ip link set eth0 up; ip link set lo up")
        (folder / "known").write_text(f"198.18.9.* {(folder / 'host-key.pub').read_text()}")
        (folder / "changed").write_text(f"198.18.9.* {(folder / 'other-key.pub').read_text()}")
        (folder / "config").write_text(
            f"Host a changed\nHostName {ADDRESSES['a']}\nHost b\nHostName {ADDRESSES['b']}\n"
            f"Host c\nHostName {ADDRESSES['c']}\n"
            f"Host gone\nHostName {ADDRESSES['b']}\nPort 23\n"
            f"Host changed\nUserKnownHostsFile {folder}/changed\n"
            f"Host *\nUser runner\nIdentityFile {folder}/key\nUserKnownHostsFile {folder}/known\n"
        )
        yield shelf


def test_two_machines_and_their_own_network_stays_as_it_was(shelf, tmp_path):
    before = shelf.state("b")
    words = "run", *shelf.flags(), "--mode=server", "--duration=1.5", "--repeats=1"
    with running(*words, "--out", tmp_path, before=shelf.enter("controller")) as run:
        wait_for(lambda: descendants(shelf.pids["b"], "supervisor watch") or run.poll() is not None)
        assert shelf.state("b") == before
        assert "0.0.0.0:" not in shelf.sh("b", "ss -Hlun | awk '{ print $4 }'")
        assert ended(run)[0] == 0
    result = load(tmp_path / "result.json")
    assert result["ends"]["client"]["bare_link_mbps"] and result["congestion"]["inner"] == "cubic"
    # These two hosts are namespaces of one kernel, whose link the lab must not change.
    assert "not-steered" in [each["code"] for each in result["cautions"]]
    assert all(end["profile"]["crypto_share"] for end in result["ends"].values())
    assert all(end["profile"]["shares"]["control-channel"] for end in result["ends"].values())


@pytest.mark.parametrize("tunnel", ["wireguard-go", "none"])
def test_other_tunnels_between_two_machines(shelf, wireguard_go, tmp_path, tunnel):
    idle = "cat /proc/sys/net/ipv4/tcp_slow_start_after_idle"
    before = shelf.state("b"), shelf.sh("b", idle)
    flags = "--tunnel", tunnel, "--direction", "both", *BRIEFLY
    result = shelf.document("run", *shelf.flags(), *flags, out=tmp_path)
    assert [flow["mbps"] > 0 for flow in result["flows"]] == [True, True]
    assert (shelf.state("b"), shelf.sh("b", idle)) == before


def test_a_gateway_on_another_machine_leaves_its_firewall_and_routes(shelf, needs, tmp_path):
    def state():
        forwarding = "cat /proc/sys/net/ipv4/ip_forward"
        return shelf.state("b"), shelf.sh("b", f"{needs('nft')} list ruleset; {forwarding}")

    before, flags = state(), ("--destination", "nat", "--firewall-rules", 10, *BRIEFLY)
    result = shelf.document("run", *shelf.flags(), *flags, out=tmp_path)
    assert result["throughput_mbps"]["median"] > 1 and state() == before


def test_clients_on_two_machines_load_a_third(shelf, tmp_path):
    before = [shelf.state(name) for name in "abc"]
    flags = "--clients=6", "--servers=2", "--client-mbps=2", "--storm=on", "--logins-per-second=2"
    words = *shelf.flags(), "--client-hosts=a,c", *flags, "--direction=down"
    result = undisturbed("run", *words, *BRIEFLY, out=tmp_path, measure=shelf.document)
    assert [flow["mbps"] for flow in result["flows"]] == pytest.approx([2] * 6, rel=0.25)
    assert result["storm"]["completed"] == 6 and result["logins"]["completed"] == 4
    assert result["ends"]["client"]["machines"] == 2 and result["ends"]["client"]["no_profile"]
    logs = [(tmp_path / f"raw/trial-01/server-{n}.log").read_text() for n in (1, 2)]
    assert ADDRESSES["a"] in logs[0] and ADDRESSES["c"] in logs[1]
    assert [shelf.state(name) for name in "abc"] == before


def test_one_board_alone(shelf, tmp_path):
    result = shelf.document(
        "run",
        *shelf.flags(server=None),
        *BRIEFLY,
        "--link-mbps",
        40,
        "--link-engine=relay",
        out=tmp_path,
    )
    assert result["line"]["engine"] == "relay" and result["ends"]["client"]["build"]
    assert not any(end["not_steered"] for end in result["ends"].values())
    assert result["throughput_mbps"]["median"] < 40 and result["scenario"]["arch"]


def test_a_cost_is_measured_in_lockstep_on_a_board(shelf, tmp_path):
    words = (
        "compare",
        *shelf.flags(server=None),
        "--metric",
        "cost",
        "--budget",
        1,
        "--trace",
        "off",
    )
    found = shelf.document(*words, "--vary", "cipher=AES-256-GCM,AES-256-CBC", out=tmp_path)
    assert found["arms"][1]["cost_ratio"]["estimate"] < 0.97


def test_a_slow_real_link_is_judged_link(shelf, tmp_path):
    shelf.sh("a", "tc qdisc add dev eth0 root tbf rate 10mbit burst 32k latency 20ms")
    try:
        flags = *shelf.flags("a", "local"), "--proto", "tcp", "--duration", 0.1, "--repeats", 1
        result = shelf.document("run", *flags, out=tmp_path)
        assert result["bottleneck"] == "link"
        assert result["congestion"] == {"inner": "cubic", "outer": "cubic"}
        assert result["asked_duration"] == 0.1 and result["scenario"]["duration"] >= 0.4
    finally:
        shelf.sh("a", "tc qdisc del dev eth0 root")


@pytest.mark.parametrize("fault", ["link", "controller"])
def test_a_runner_cleans_up_by_itself(shelf, tmp_path, fault):
    words = "run", *shelf.flags(server=None), "--duration", 100, "--repeats", 1, "--out", tmp_path
    with running(*words, before=shelf.enter("controller"), program=IMPATIENT) as run:
        wait_for(lambda: descendants(shelf.pids["a"], "supervisor watch"))
        started = descendants(descendants(shelf.pids["a"], "fd/3 serve")[-1])
        try:
            if fault == "link":
                shelf.sh("controller", "ip link set to-a down")
                code, said = ended(run)
                assert code == 1 and "Lost a" in said
            run.kill()
            assert len(started) > 4
            wait_for(lambda: not alive(started), 30)
        finally:
            shelf.sh("controller", "ip link set to-a up")


def test_a_changed_host_key_is_refused(shelf, tmp_path):
    result = shelf.document("run", *shelf.flags("changed", None), *BRIEFLY, out=tmp_path, check=1)
    assert "host key has changed" in result["error"]


def test_doctor_provision_and_profile_over_ssh(shelf, tmp_path):
    config, inside = ("--ssh-config", shelf.folder / "config"), shelf.enter("controller")
    said = ovpnlab("doctor", *shelf.flags()[2:], before=inside).stdout
    assert [line[:3] for line in said.splitlines() if "P tunnel" in line] == ["yes", "yes"]
    assert "ready" in ovpnlab("provision", "a", *config, before=inside).stdout
    with running("run", "--duration", 60, "--trace", "off", "--out", tmp_path / "busy") as run:
        wait_for(lambda: descendants(run.pid, "supervisor watch"))
        pid = min(descendants(run.pid, "client.conf"))
        profile = shelf.document(
            "profile", "--host", "a", *config, "--pid", pid, "--duration", 1, out=tmp_path / "p"
        )
    assert profile["crypto_share"] > 0.02


def test_a_night_goes_on_without_an_unreachable_runner(shelf, tmp_path):
    (tmp_path / "study.toml").write_text('[base]\nduration = 0.3\nrepeats = 2\ncipher = "none"')
    (tmp_path / "inventory.toml").write_text(
        f'ssh_config = "{shelf.folder}/config"\n[hosts.gone]\n[hosts.pi]\nssh = "a"\npeer = "b"\n'
        f'[hosts.b]\naddress = "{ADDRESSES["b"]}"\nports = 11940\ncores = [0]'
    )
    flags = tmp_path / "study.toml", "--inventory", tmp_path / "inventory.toml"
    night = shelf.document("nightly", *flags, out=tmp_path / "nights", check=1)
    gone, pi = night["runners"]
    assert (
        "Cannot reach gone" in gone["error"]
        and "gone has no usable night" in night["history"]["unusable"][0]
    )
    assert pi["cells"][0]["status"] == "ok"
    assert all("lport 11940" in path.read_text() for path in tmp_path.rglob("server.conf"))
