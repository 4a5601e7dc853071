"""The bottleneck is judged over every core that does the tunnel's work."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats import store, trials
from analysis.formats.result import CoreChoice, Result
from analysis.judgements import bottleneck, process_limit
from bench.shaped_guests import FOUR_CORES, booted, measured
from bench.synthetic import STORED
from lab.measuring.sampling import NoProfile, check_samples
from tests.rig import REAL_MACHINE

RESULT = store.load(STORED / "result.json", Result)


def with_cores(client, server, **keys):
    """Each end's cores, with the share of each that is busy."""
    result = RESULT.model_copy(deep=True)
    result.scenario = replace(result.scenario, **keys)
    for end, shares in zip(result.known_ends.values(), (client, server), strict=True):
        end.tunnel_cores, end.profile, end.load.openvpn_cpu_seconds = list(shares), None, 0
        end.load.core_busy_seconds = {core: s * end.load.seconds for core, s in shares.items()}
    return result


def sampled(own, other):
    """A profile with these shares of each core in crypto, and in other tasks."""
    profile = RESULT.ends["client"].profile.model_copy()
    window = profile.window_seconds
    profile.cores = {
        str(core): {"crypto": share * window, "other": other.get(core, 0) * window, "idle": 0}
        for core, share in own.items()
    }
    return profile


def test_an_offloaded_tunnel_is_limited_by_the_core_that_sends():
    result = with_cores({1: 0, 3: 0.99}, {2: 0, 0: 0.4}, dco="on", link_delay_ms=1)
    limit = bottleneck.judge(result)
    assert limit.bottleneck == "client-cpu" and "OpenVPN" not in limit.evidence
    result.ends["client"].load.tunnel_cpu_seconds = 0.8 * result.ends["client"].load.seconds
    assert "99% busy (OpenVPN takes 0.80 cores)" in bottleneck.judge(result).evidence


def test_a_core_that_the_links_interrupts_fill_is_the_limit():
    result = with_cores({1: 0.5}, {1: 0.6, 0: 0.98})
    server = result.ends["server"]
    server.tunnel_cores, server.machine.id, server.profile = [1], "other", sampled({1: 0.6}, {})
    server.core_choice = CoreChoice(
        kind=0, numa_node=0, threads=[1], interrupt_cores=[0], quota_cores=None, reasons=[]
    )
    limit = bottleneck.judge(result)
    assert limit.bottleneck == "server-cpu"
    assert "the server's core 0 is 98% busy with network interrupts" in limit.evidence


def test_a_core_that_another_program_fills_is_not_the_tunnels_limit():
    profile = sampled({0: 0.3, 1: 0.3, 2: 0}, {2: 1})
    result = with_cores({0: 0.3, 1: 0.3, 2: 1}, {5: 0.3})
    result.ends["client"].profile = profile
    assert "neither is saturated" in bottleneck.judge(result).evidence
    assert process_limit.judge(profile, True, 0, 0)[0] == "unknown"
    assert process_limit.judge(sampled({0: 0.95, 1: 0}, {}), True, 0, 0)[0] == "cpu"


SHARE = st.floats(0.5, 1)


@given(SHARE, SHARE, SHARE, SHARE, st.sampled_from([None, "client", "server"]))
def test_the_end_that_is_less_busy_is_never_the_limit(client, server, own, peers, dropping):
    result = with_cores({0: client}, {1: server})
    for (role, end), share in zip(result.ends.items(), (own * client, peers * server), strict=True):
        end.load.openvpn_cpu_seconds = share * end.load.seconds
        end.load.socket_drops = end.load.tun_packets if role == dropping else 0
    limit = bottleneck.judge(result)
    shown = [int(share) for share in re.findall(r"(\d+)% busy", limit.evidence)]
    if limit.bottleneck != "unknown":
        assert shown[limit.bottleneck == "server-cpu"] == max(shown)
    if not dropping and max(shown) >= 90 and max(shown) - min(shown) > 9:
        assert limit.bottleneck != "unknown"


def test_idle_cores_do_not_hide_lost_samples():
    record = trials.load_trials(STORED)[0]
    load, tally = record.trial.slice.ends["client"], record.tallies["client"]
    ticks = tally.counts.window_ns // tally.counts.period_ns
    for core in range(2, 128):
        tally.counts.bystanders[core] = type(tally.counts.unwinding)(idle=ticks)
    check_samples(tally, REAL_MACHINE, load.seconds, load.openvpn_cpu_seconds / load.seconds)
    tally.counts.lost = ticks // 2
    with pytest.raises(NoProfile, match="lost"):
        check_samples(tally, REAL_MACHINE, load.seconds, load.openvpn_cpu_seconds / load.seconds)


@pytest.mark.guests
def test_in_a_guest_with_four_cores_the_kernels_tunnels_are_found_saturated(lab, tmp_path):
    keys = {"duration": 2, "trace": "off", "traffic": "udp"}
    with booted(FOUR_CORES) as session:
        offloaded = measured(session, tmp_path / "dco", dco="on", **keys)
        wireguard = measured(session, tmp_path / "wireguard", tunnel="wireguard", **keys)
    client = offloaded.ends["client"]
    evidence = offloaded.error or offloaded.bottleneck_evidence
    # On a busy host the emulated server can be full too, and then neither end alone is the limit.
    assert offloaded.bottleneck == "client-cpu" or "too close" in evidence, evidence
    assert int(re.search(r"client's 2 cores is (\d+)% busy", evidence)[1]) >= 85
    assert not offloaded.ip_fragments and not client.not_steered and not wireguard.error
    assert client.tunnel_cores == [1, 3] and client.core_choice.interrupt_cores == [0]
    assert client.load.core_busy_seconds[1] < 0.5 * client.load.seconds  # OpenVPN's own
    assert (client.machine.cpu_model, offloaded.observed.packet_format) == ("Cortex-A72", "classic")
    assert "The CPU is the limit, but both ends share it" in wireguard.bottleneck_evidence


@pytest.mark.parametrize(
    ("client", "server", "drops", "retransmits", "limit"),
    [
        (0.65, 0.89, 235, 228, "server-cpu"),  # as a default run measured it
        (0.65, 0.89, 0, 0, "unknown"),
        (0.65, 0.89, 50, 228, "unknown"),  # most packets were lost elsewhere
        (0.50, 0.70, 235, 228, "unknown"),  # the buffer is too small, not the CPU too slow
        (0.85, 0.89, 235, 228, "unknown"),
    ],
)
def test_a_receiver_whose_drops_slow_tcp_is_the_limit(client, server, drops, retransmits, limit):
    result = with_cores({0: client}, {1: server})
    result.ends["client"].load.retransmits = retransmits
    result.ends["server"].load.socket_drops = drops
    assert bottleneck.judge(result).bottleneck == limit
