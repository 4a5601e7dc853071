"""Each end pays for its own receive work."""

import os
from pathlib import Path

import pytest

from lab.topology import steering
from tests.rig import document, document_in_process

# A flood goes one way, so all that is received from the link is the server's.
FLOOD = "--duration=0.7", "--repeats=1", "--traffic=udp"
STATIC = "--keying=static", "--cipher=AES-128-CBC"

pytestmark = pytest.mark.whole_machine


@pytest.fixture(scope="module", autouse=True)
def two_cores(sampler):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs a core for each end")


def receiving_share(folder, role):
    """Returns the share of an end's samples that take a datagram from the link. It goes by the
    stacks alone, and so shares nothing with the lab's count of packets."""
    rows = [line.rsplit(" ", 1) for line in (folder / f"{role}.folded").read_text().splitlines()]
    receiving = [n for stack, n in rows if "ip_rcv" in stack.partition("process_backlog")[2]]
    return sum(map(int, receiving)) / sum(int(n) for _, n in rows)


@pytest.mark.parametrize("line", [(), ("--link-engine=relay",)], ids=["direct", "relay"])
def test_the_server_pays_for_what_it_receives(tmp_path, line):
    settings = [
        Path("/sys/class/net/lo/queues/rx-0/rps_cpus"),
        *Path("/proc/sys/net").glob("*/rps*"),
    ]
    before = [path.read_text() for path in settings]
    result = document("run", *FLOOD, *STATIC, *line, out=tmp_path)
    assert all(
        (end["profile"]["peer_receive_share"] or 0) < 0.01 for end in result["ends"].values()
    )
    assert receiving_share(tmp_path, "client") < 0.01 and receiving_share(tmp_path, "server") > 0
    assert [path.read_text() for path in settings] == before


def test_the_bare_link_is_steered_too(tmp_path):
    result = document("run", *FLOOD, "--tunnel=none", out=tmp_path)
    assert receiving_share(tmp_path, "server") > 0.1
    assert "udp_rcv" not in (tmp_path / "client.folded").read_text()
    assert not result["ends"]["server"]["profile"]["peer_receive_share"]


def test_without_steering_the_sender_pays(tmp_path):
    result = document("run", *FLOOD, *STATIC, "--steering=off", out=tmp_path)
    assert result["ends"]["client"]["profile"]["peer_receive_share"] > 0.01
    assert receiving_share(tmp_path, "client") > 0.01 > receiving_share(tmp_path, "server")
    assert not result["ends"]["client"]["not_steered"]


def test_a_kernel_that_refuses_makes_the_costs_invalid(tmp_path, monkeypatch):
    monkeypatch.setattr(steering, "core_mask", lambda cores: "no mask")
    result = document_in_process("run", *FLOOD, *STATIC, "--trace=off", out=tmp_path)
    (found,) = (each for each in result["cautions"] if each["code"] == "not-steered")
    assert "cpu" in found["invalidates"] and "rps_cpus" in found["values"]["why"]
    assert result["bottleneck"] == "unknown" and result["throughput_mbps"]["median"]
