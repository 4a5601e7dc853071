"""QEMU and Vagrant guests. `make test-guests` runs these."""

import os
import signal

import pytest

from bench.rig import flowing, quiet_session, tunnel_pids
from lab.commands.profile import profile_servers
from lab.guests import qemu
from lab.guests.spec import GuestSpec
from lab.measuring.running_server import RunningServer
from lab.programs.running_openvpn import find
from lab.runners.qemu import QemuRunner
from scenarios.parse import parse_scenario
from tests.rig import alive, descendants, document, ended, load, ovpnlab, running, wait_for

pytestmark = [pytest.mark.guests, pytest.mark.usefixtures("lab")]

CPUS = [("x86_64", "host"), ("aarch64", "rockpro64"), ("aarch64", "pi4"), ("armv7", "pi4")]
CIPHERS = ["AES-256-GCM", "CHACHA20-POLY1305"]
OTHER_TUNNELS = [(CPUS[0], "wireguard"), (CPUS[3], "wireguard-go")]
ONCE = "--duration", 2, "--repeats", 1


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    cells = [
        f'arch = "{arch}"\ncpu = "{cpu}"\ncipher = "{c}"' for arch, cpu in CPUS for c in CIPHERS
    ]
    offload = 'arch = "aarch64"\ncpu = "rockpro64"\ndco = "on"\nduration = 2'
    cells += [f'{offload}\ncipher = "{cipher}"' for cipher in CIPHERS]
    board = 'arch = "aarch64"\ncpu = "rockpro64"\nduration = 2'
    cells += [f'{board}\ntunnel = "{tunnel}"' for tunnel in ("wireguard", "wireguard-go", "none")]
    cells += [f'arch = "{arch}"\ncpu = "{cpu}"\ntunnel = "{t}"' for (arch, cpu), t in OTHER_TUNNELS]
    cells.append(f'{board}\ntunnel = "wireguard-go"\ntraffic = "udp"\nlink_mbps = 10')
    cells.append(f'{board}\nstate = "fresh"')
    base = '[base]\nrunner = "qemu"\nclock = "instructions"\nduration = 1.8\nrepeats = 1\n'
    (folder / "m.toml").write_text(base + "".join(f"[[include]]\n{cell}\n" for cell in cells))
    done = ovpnlab("matrix", folder / "m.toml", "--out", folder / "out")
    assert done.stderr.count("Booting") == 3  # both aarch64 boards have one core, and share a guest
    return [
        load(folder / "out" / c["result"] / "result.json")
        for c in load(folder / "out/matrix.json")["cells"]
    ]


@pytest.mark.parametrize("place", range(len(CPUS)), ids=map("-".join, CPUS))
def test_the_instruction_clock_ranks_ciphers_as_real_boards_do(counted, place):
    (arch, cpu), (aes, chacha) = CPUS[place], counted[2 * place : 2 * place + 2]
    costs = [result["instructions_per_byte"]["median"] for result in (aes, chacha)]
    assert (costs[0] < costs[1]) is (cpu != "pi4")
    assert aes["throughput_mbps"] is None
    for end in (*aes["ends"].values(), *chacha["ends"].values()):
        assert (end["arch"], end["emulated"], end["aes_hardware"]) == (arch, True, cpu != "pi4")
        assert end["profile"]["whole_stack_share"] >= (0.8 if arch == "armv7" else 0.95)
        assert end["profile"]["named_share"] >= (0.95 if arch == "x86_64" else 0.9)
        assert end["build"]["sha256"] and end["crypto_build"]["build_id"]
        assert (
            end["profile"]["per_packet_unit"] == "instructions"
            and "openssl" in end["guest"]["packages"]
        )
    assert (aes["ends"]["client"]["profile"]["crypto_share"] > 0.5) is (cpu == "pi4")


@pytest.mark.parametrize("place", [10, 13], ids=["aarch64", "x86_64"])
def test_the_kernels_wireguard_is_proven_and_its_workers_attributed(counted, place):
    result = counted[place]
    assert result["observed"]["data_path"] == "kernel"
    sender, receiver = (end["profile"] for end in result["ends"].values())
    assert result["ends"]["client"]["software"].startswith("WireGuard in Linux ")
    assert sender["other_task_share"] == receiver["other_task_share"] == 1
    assert sender["crypto_parts"]["encrypt"] > 0.2 + sender["crypto_parts"]["decrypt"]
    assert receiver["crypto_parts"]["decrypt"] > 0.2 + receiver["crypto_parts"]["encrypt"]


@pytest.mark.parametrize("place", [11, 14], ids=["aarch64", "armv7"])
def test_wireguard_go_unwinds_on_arm(counted, place):
    for end in counted[place]["ends"].values():
        assert end["profile"]["whole_stack_share"] > 0.95 and end["profile"]["crypto_share"] > 0.1


def test_datagrams_that_wireguard_go_merges_are_all_counted(counted):
    (flow,) = counted[15]["trials"][0]["slice"]["flows"]
    assert flow["mbps"] == pytest.approx(9.4, rel=0.1)  # the link's rate, less the headers


def test_a_busy_tunnel_polls_under_the_instruction_clock_too(counted):
    for fresh, busy in zip(*(counted[n]["ends"].values() for n in (16, 2)), strict=True):
        polling = [end["profile"]["shares"]["control-channel"] for end in (fresh, busy)]
        assert polling[0] < 0.02 < polling[1]


def test_the_bare_link_costs_least_and_openvpn_more_than_wireguard(counted):
    none, wireguard, openvpn = (counted[n]["instructions_per_byte"]["median"] for n in (12, 10, 3))
    assert none < wireguard < openvpn
    assert any("nothing of its speed" in warning for warning in counted[12]["warnings"])


@pytest.mark.parametrize("cipher", [0, 1], ids=CIPHERS)
def test_offload_is_proven_and_its_crypto_found_in_other_tasks(counted, cipher):
    offloaded, plain = counted[8 + cipher], counted[2 + cipher]
    assert offloaded["observed"]["data_path"] == "dco"
    assert all(each["code"] != "fragments" for each in offloaded["cautions"])
    assert offloaded["instructions_per_byte"]["median"] < plain["instructions_per_byte"]["median"]
    assert (
        offloaded["ends"]["client"]["openvpn_version"] == plain["ends"]["client"]["openvpn_version"]
    )
    sender, receiver = (end["profile"] for end in offloaded["ends"].values())
    assert sender["other_task_share"] > 0.9
    assert sender["crypto_parts"]["encrypt"] > 0.05 + sender["crypto_parts"]["decrypt"]
    assert receiver["crypto_parts"]["decrypt"] > 0.05 + receiver["crypto_parts"]["encrypt"]


def test_two_different_guests_on_a_slow_and_lossy_link(tmp_path):
    ends = "--client-arch", "armv7", "--server-arch", "x86_64", "--server-cpu", "kvm64"
    link = "--link-delay-ms", 20, "--link-loss-percent", 0.1
    result = document("run", "--runner", "qemu", *ends, *link, *ONCE, out=tmp_path)
    assert [end["arch"] for end in result["ends"].values()] == ["armv7", "x86_64"]
    assert "aes" not in result["ends"]["server"]["machine"]["cpu_flags"]
    assert result["round_trip_ms"]["idle"] > 40 and "EMULATED" in result["warnings"][0]
    assert result["line"]["engine"] == "netem" and result["line"]["up"]["delayed"]


def test_a_guest_is_a_gateway_with_nat_and_rules(tmp_path):
    flags = "--destination", "nat", "--firewall-rules", 500, "--direction", "down"
    result = document("run", "--runner", "qemu", *flags, *ONCE, out=tmp_path)
    assert result["ends"]["server"]["profile"]["shares"]["firewall"] > 0.02


def test_both_engines_lose_each_of_tcps_segments_by_itself_between_guests(tmp_path):
    flags = "--runner=qemu", "--clock=real", "--tunnel=none", "--trace=off", "--congestion=bbr"
    flags += "--link-mbps=10", "--link-delay-ms=5", "--link-loss-percent=3", "--budget=1"
    found = document("compare", *flags, "--vary", "link_engine=netem,relay", out=tmp_path)
    for arm in found["arms"]:
        result = load(tmp_path / arm["result"] / "result.json")
        assert result["line"]["engine"] == arm["value"] and result["congestion"]["inner"] == "bbr"
        up = result["line"]["up"]
        assert up["dropped_by_chance"] / up["offered"] == pytest.approx(0.03, abs=0.012)
        assert result["call"]["idle"]["p50_ms"] > 10


def test_vagrant_hides_flags_in_the_cpu_and_leaves_nothing(tmp_path):
    flags = "--runner", "vagrant", "--arch", "x86_64", "--clock", "real", "--client-cpu", "noaes"
    with running("run", *flags, *ONCE, "--out", tmp_path) as run:
        wait_for(lambda: descendants(run.pid, "fd/3 serve") or run.poll() is not None, 600)
        started = descendants(run.pid)
        assert descendants(run.pid, "libvirtd") and len(descendants(run.pid, "qemu-system")) == 2
        assert ended(run, 300)[0] == 0
    assert not alive(started)
    client, server = load(tmp_path / "result.json")["ends"].values()
    assert (client["cpu_mask"], client["aes_hardware"], server["aes_hardware"]) == (
        "cpu",
        False,
        True,
    )
    assert client["profile"]["samples"] > 100


def test_a_person_can_bring_a_guest_up_by_hand():
    typed = "vagrant up && vagrant ssh both -c 'uname -m' </dev/null && vagrant destroy -f"
    assert (
        "armv7l"
        in ovpnlab("vagrant", "--arch", "armv7", "--clock", "instructions", input=typed).stdout
    )


@pytest.mark.parametrize("victim", ["guest", "controller"])
def test_a_death_leaves_no_guest(root, tmp_path, victim):
    with running("run", "--runner", "qemu", "--arch", "aarch64", "--out", tmp_path) as run:
        wait_for(
            lambda: (
                descendants(run.pid, "OVPNLAB_NAME=both")
                and (victim == "controller" or descendants(run.pid, "ssh -F"))
            ),
            300,
        )
        started, (guest,) = descendants(run.pid), descendants(run.pid, "OVPNLAB_NAME=both")
        os.kill(guest if victim == "guest" else run.pid, signal.SIGKILL)
        code, said = ended(run)
    assert victim == "controller" or (
        code == 1 and "console ends" in said and "ovpnlab: ready" in said
    )
    wait_for(lambda: not alive(started), 10)


def test_a_guest_that_cannot_boot_shows_its_console():
    with quiet_session() as session:
        runner = QemuRunner(session)
        network, spec = runner.network, GuestSpec("both", "aarch64", "cortex-a53")
        command = qemu.command(spec, runner.image("aarch64"), "x rdinit=/bin/mount", 1, 2222)
        with (
            network.host.spawn(command, network.netns) as process,
            pytest.raises(Exception, match="Kernel panic"),
        ):
            qemu.await_boot(process, "the guest")


def test_the_ssh_runner_on_an_armv7_board_without_btf(root, tmp_path):
    """The nearest thing to a Pi. The guest's host is driven in this process, and not locked."""
    with quiet_session() as session:
        session.lock = lambda _: None
        runner = QemuRunner(session)
        runner.check(parse_scenario({"runner": "qemu", "arch": "armv7"}))
        process, port = runner.start(GuestSpec("pi", "armv7", "cortex-a7"))
        qemu.await_boot(process, "the board")
        network, pid = runner.network, int(runner.network.host.request("outer-pid"))
        (tmp_path / "key").touch(0o600)
        (tmp_path / "key").write_bytes(network.host.get(network.key_file))
        look = "while [ ! -e /run/modules-loaded ]; do sleep 1; done; ls /sys/kernel"
        with network.host.scratch_file("known") as known:
            listing = network.host.attempt(
                [*network.ssh_command("127.0.0.1", port, known), look], 120, network.netns
            )
            (tmp_path / "known").write_bytes(network.host.get(known))
        assert "mm" in listing.stdout.split() and "btf" not in listing.stdout.split()
        (tmp_path / "config").write_text(
            f"HostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {tmp_path}/key\n"
            f"UserKnownHostsFile {tmp_path}/known\n"
        )
        flags = "--runner", "ssh", "--client-host", "pi", "--ssh-config", tmp_path / "config"
        inside = ["nsenter", f"--net=/proc/{pid}/fd/{network.netns.fd}"]
        result = document("run", *flags, *ONCE, out=tmp_path / "out", before=inside)
    client = result["ends"]["client"]
    assert client["arch"] == "armv7" and client["profile"]["whole_stack_share"] > 0.8


def test_speed_under_the_instruction_clock(tmp_path):
    flags = "--runner", "qemu", "--cpu", "rockpro64,pi4", "--tool", "openssl,per-packet"
    rows = document("speed", *flags, "--repeats", 1, out=tmp_path)["rows"]
    chacha = [row for row in rows if row["cipher"] == "CHACHA20-POLY1305"]
    assert len(chacha) == 6 and all(row["mb_per_s"] is None for row in chacha)
    for row in chacha:
        if row["tool"] == "openssl":  # this version treats the two ciphers unequally
            assert row["share_of_aes"] is None
        else:
            assert (row["share_of_aes"] > 1) is (row["cpu"] == "pi4")


def test_profile_finds_the_kernels_crypto_for_a_running_offloaded_openvpn():
    keys = {"runner": "qemu", "arch": "aarch64", "clock": "instructions", "dco": "on"}
    with quiet_session() as session, flowing(session, **keys) as traffic:
        machine = traffic.testbed.topology.clients[0].machine
        server = RunningServer(find(machine, tunnel_pids(traffic)["client"]))
        profile = profile_servers([server], 1).processes[0].profile
    # Both ends share this guest's kernel, whose work for them cannot be told apart.
    assert (profile.data_path, profile.devices) == ("dco", ["tun0", "tun0"])
    assert "several-dco-tunnels" in [each.code for each in profile.cautions]
    assert profile.crypto_share > 0.05 and profile.other_task_share > 0.9
    assert (
        profile.load.packets > 100 and profile.load.tun_drops is profile.load.waiting_share is None
    )
    assert {cause.code for cause in profile.causes} <= {"cpu"}
