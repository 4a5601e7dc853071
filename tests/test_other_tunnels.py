"""wireguard-go and the bare link. The kernel's WireGuard is among the guests' tests."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.rig import quiet_session
from lab.measuring import timing
from lab.measuring.trial import Order, measure_trials
from lab.programs.ip import run_ip
from lab.topology import namespaces
from lab.topology.cores import Cores
from lab.topology.link import DEVICE, Link
from lab.topology.nodes import Node, Topology
from lab.tunnels.wireguard_go import WireGuardGo
from lab.workloads import workload
from scenarios.parse import parse_scenario
from tests.rig import BRIEFLY, all_text, document, in_process, load, ovpnlab, script, with_path

pytestmark = pytest.mark.usefixtures("wireguard_go")

MATRIX = """
base = { duration = 0.5, repeats = 1 }
include = [
    { tunnel = "wireguard-go", duration = 3 },
    { tunnel = "wireguard-go", ip = 6, direction = "both", traffic = "udp", link_mbps = 20 },
    { tunnel = "none" },
    { tunnel = "none", ip = 6, direction = "down", traffic = "udp", link_mbps = 20 },
    { tunnel = "none", cipher = "BF-CBC" },
]
"""


@pytest.fixture(scope="module")
def matrix(sampler, able, tmp_path_factory):
    able("IPv6 transport", "link rate")
    folder, before = tmp_path_factory.mktemp("tunnels"), set(Path("/run").iterdir())
    (folder / "m.toml").write_text(MATRIX)
    done = ovpnlab("matrix", folder / "m.toml", "--debug", "--out", folder / "out")
    assert set(Path("/run").iterdir()) - before <= {Path("/run/ovpnlab")}
    cells = load(folder / "out/matrix.json")["cells"]
    assert [cell["status"] for cell in cells] == ["ok"] * 4 + ["skipped"]
    return [folder / "out" / cell["result"] for cell in cells[:4]], done.stderr


def test_wireguard_go_is_proven_and_its_crypto_named(matrix):
    folder = matrix[0][0]
    result = load(folder / "result.json")
    assert result["observed"] == {
        "cipher": "CHACHA20-POLY1305",
        "data_path": "userspace",
        "auth": None,
        "packet_format": None,
        "key_exchange": None,
    }
    for (role, end), part in zip(result["ends"].items(), ("encrypt", "decrypt"), strict=True):
        profile = end["profile"]
        assert (
            re.fullmatch(r"wireguard-go 0\.0\.\d+", end["software"])
            and end["openvpn_version"] is None
        )
        assert profile["whole_stack_share"] > 0.97 and profile["peer_receive_share"] < 0.01
        assert profile["crypto_parts"][part] > profile["crypto_share"] / 2 > 0
        assert "golang.org/x/crypto/chacha20poly1305" in (folder / f"{role}.svg").read_text()
        # One thread of its dozen would hold a small part of this.
        assert end["load"]["openvpn_cpu_seconds"] > profile["cpu_seconds"] / 2
    assert "latest handshake" in (folder / "raw/trial-01/server.log").read_text()


def test_the_bare_link_has_no_process_and_no_crypto(matrix):
    result = load(matrix[0][2] / "result.json")
    assert result["observed"]["data_path"] == "none"
    for end in result["ends"].values():
        assert end["load"]["openvpn_cpu_seconds"] is None and not end["profile"]["crypto_share"]


@pytest.mark.parametrize(("place", "directions"), [(1, ["up", "down"]), (3, ["down"])])
def test_datagrams_over_ipv6_fill_a_capped_link(matrix, place, directions):
    result = load(matrix[0][place] / "result.json")
    assert [flow["direction"] for flow in result["flows"]] == directions
    assert all(14 < flow["mbps"] < 20.5 for flow in result["flows"])


def test_debug_shows_each_program_and_its_end_and_no_private_key(matrix):
    folders, said = matrix
    (handle, *_) = re.findall(r"this machine \[(\d+)\]: run iperf3 -s", said)
    assert f"this machine: iperf3 [{handle}] exited with status" in said
    assert "wg setconf" in said and "controller: run" in said
    text = said + all_text(folders[0].parent)
    keys = set(re.findall(r"(?<![\w+/])[\w+/]{43}=", text))
    assert keys and keys == set(re.findall(r"public key: (\S+)", text))


def test_a_tunnel_without_a_handshake_is_not_measured(tmp_path, needs):
    script(tmp_path / "wg", f'{needs("wg")} "$@" | sed /handshake/d')
    flags = "--tunnel", "wireguard-go", *BRIEFLY
    result = document("run", *flags, out=tmp_path / "out", env=with_path(tmp_path), check=1)
    assert "shows no handshake" in result["error"]


def test_a_device_of_another_kind_is_not_measured(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(WireGuardGo, "device_kind", "wireguard")
    done = in_process("run", "--tunnel", "wireguard-go", *BRIEFLY, "--out", tmp_path, check=1)
    assert "device is of the kind tun, not wireguard" in done.stderr


def test_a_kernel_without_wireguard_exits_3_and_names_the_other_ways(abilities, tmp_path):
    has_it = abilities["WireGuard in the kernel"]["status"] == "yes"
    result = document(
        "run", "--tunnel", "wireguard", *BRIEFLY, out=tmp_path, check=0 if has_it else 3
    )
    assert has_it or re.search("--tunnel wireguard-go.*--runner qemu", result["error"])


def test_the_core_measures_several_clients_as_one_role():
    scenario = parse_scenario({"tunnel": "wireguard-go", "duration": 0.5, "trace": "off"})
    with quiet_session() as session, ExitStack() as stack:
        machine, nodes = session.this_machine(), []
        switch = stack.enter_context(machine.netns())
        run_ip(machine, switch, "make a bridge", "link add bridge up type bridge")
        for number, (name, mbps) in enumerate([("server", None), ("a", 10), ("b", 30)], 1):
            netns, address = stack.enter_context(machine.netns()), f"198.18.0.{number}"
            pair = f"link add to-{name} master bridge up type veth peer name {DEVICE}"
            run_ip(machine, switch, "make a veth pair", f"{pair} netns {netns.path}")
            namespaces.configure(machine, netns, address, Link())
            if mbps:
                shaping = f"tc qdisc add dev {DEVICE} root tbf rate {mbps}mbit burst 16k limit 60k"
                machine.require("limit a client's rate", shaping.split(), netns)
            role = "client" if mbps else "server"
            nodes.append(Node(name, role, machine, netns, address, Cores(0, 0, (0,))))
        topology = Topology.of(nodes, Link(10, 10))
        tunnel = stack.enter_context(WireGuardGo(scenario, topology))
        tunnel.start()
        tunnel.await_ready()
        order = Order(scenario, timing.Timing(0.5, 1), Path())
        (record,) = measure_trials([order], [workload.Testbed(scenario, topology, tunnel)], [{}])
    cut = record.trial.slice
    assert {flow.client: flow.mbps for flow in cut.flows} == pytest.approx(
        {"a": 9, "b": 27}, rel=0.2
    )
    assert cut.ends["client"].tun_bytes_out == pytest.approx(
        cut.ends["server"].tun_bytes_in, rel=0.15
    )
