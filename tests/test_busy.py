"""A busy tunnel never rests, and the lab notices if it does."""

import signal
import time
from unittest.mock import patch

import pytest

from bench.rig import quiet_session
from lab.measuring.timing import Timing
from lab.measuring.trial import Order, launched, measure_trials
from lab.tunnels import tls_polling
from lab.tunnels.tls_polling import longest_rest_seconds
from scenarios.parse import parse_scenario
from tests.rig import document, programs_of


@pytest.mark.parametrize(
    ("report", "seconds"),
    [
        ("", None),
        ("0 98\n0 99\n0 100\n0 101\n", None),  # it waited for the handshake, in second 100
        ("0 100\n0 101\n0 102\n", 2),
        ("90 95\n130 132\n130 133\n", 3),
        ("130 13", None),  # the rest of the line is on its way
    ],
)
def test_only_a_rest_after_the_handshake_counts(report, seconds):
    assert longest_rest_seconds(report, 100.9) == seconds


def test_an_end_that_was_held_up_between_windows_is_no_longer_busy(lab):
    with quiet_session() as session, launched(session, parse_scenario({}), {}) as testbed:
        tunnel = testbed.tunnel
        tunnel.await_ready()
        assert not tunnel.state.unplanned_rest()
        server = tunnel.processes.by_node[testbed.topology.servers[0]]
        server.signal(signal.SIGSTOP)
        time.sleep(2)
        server.signal(signal.SIGCONT)
        tunnel.processes.wait_for(tunnel.state.unplanned_rest, "The rest was not noticed")
        rest = tunnel.state.unplanned_rest()
    assert rest.is_from_outside and "the server's OpenVPN was held up" in rest.evidence


def test_only_a_build_that_was_seen_to_go_on_polling_is_measured_at_once(
    sampler, tmp_path, monkeypatch
):
    def waits(**keys):
        scenario = parse_scenario({"mode": "server", **keys})
        with (
            patch.object(tls_polling, "await_end", wraps=tls_polling.await_end) as wait,
            launched(session, scenario, {}) as testbed,
        ):
            testbed.tunnel.await_ready()
            measure_trials([Order(scenario, Timing(0.1, 1.5), tmp_path)], [testbed], [{}])
        return wait.called

    monkeypatch.setattr(tls_polling, "cache_root", lambda: tmp_path)
    programs_of("bullseye", ["/usr/sbin/openvpn"], tmp_path)
    old = tmp_path / "openvpn"  # This is 2.5, which stops polling.
    with quiet_session() as session:
        assert [waits(), waits()] == [True, False]
        assert [waits(openvpn=old), waits(openvpn=old)] == [True, True]


def test_no_cipher_means_no_new_keys(lab, tmp_path):
    flags = "--cipher=none", "--duration=0.2", "--repeats=1", "--trace=off"
    result = document("run", *flags, out=tmp_path)
    assert [end["renegotiates_every_mb"] for end in result["ends"].values()] == [None, None]


@pytest.mark.parametrize(("ip", "ip_header_bytes"), [(4, 20), (6, 40)])
@pytest.mark.parametrize("link_mtu", [1280, 1400, 1492, 1500, 9000])
def test_an_offloaded_packet_fits_the_link(ip, ip_header_bytes, link_mtu):
    scenario = parse_scenario({"dco": "on", "ip": ip, "link_mtu": link_mtu})
    udp, opcode_and_peer, epoch_and_counter, tag = 8, 4, 8, 16
    headers = ip_header_bytes + udp + opcode_and_peer + epoch_and_counter + tag
    assert scenario.tun_mtu + headers <= link_mtu
