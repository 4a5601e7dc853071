"""Lines: their keys, the relay as an instrument, and what results say of them."""

import os
import signal
from itertools import pairwise

import pytest

from analysis import wording
from analysis.formats import store
from analysis.formats.line import CallTimes
from analysis.formats.result import Result
from analysis.judgements import bottleneck
from analysis.judgements.result.call import call_of
from analysis.judgements.result.core_cautions import about_cores
from bench.rig import DATA, quiet_session
from lab.measuring.trial import launched
from lab.measuring.warm_up import Reading, is_speeding_up
from lab.programs import echo
from lab.programs.echo import Echoes
from lab.topology.kernel_line import kinds_for, most_segments, parse_counts
from lab.topology.link import Link
from scenarios.errors import InvalidInput
from scenarios.parse import differences, parse_scenario
from tests.rig import descendants, document, ended, in_a_window, running, undisturbed

RECORDED = DATA / "recorded" / "lines"


@pytest.mark.parametrize(
    ("keys", "up", "down", "delay"),
    [
        ({"line": "DSL"}, 3, 25, 14),
        ({"line": "dsl", "link_up_mbps": 10, "link_delay_ms": 0}, 10, 25, 0),
        ({"line": "dsl", "link_mbps": 50}, 50, 50, 14),
        ({"line": "fiber", "link_mbps": "unlimited"}, None, None, 5),
        ({"link_mbps": 50, "link_down_mbps": 80}, 50, 80, 0),
    ],
)
def test_link_keys_override_a_preset_and_the_command_gives_them_again(keys, up, down, delay):
    scenario = parse_scenario(keys)
    assert (scenario.link_rate("client"), scenario.link_rate("server")) == (up, down)
    assert scenario.link_delay_ms == delay
    flags = wording.flags(differences(scenario))
    assert parse_scenario(dict(zip(flags[::2], flags[1::2], strict=True))) == scenario
    assert len(differences(scenario)) <= len(keys) + 1


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"link_jitter_ms": 5, "link_delay_ms": 2}, "--link-delay-ms 5"),
        ({"link_reorder_percent": 1}, "skipping"),
        ({"link_queue_ms": 100}, "limited rate"),
        ({"link_engine": "netem", "link_fragments": "drop"}, "netem cannot"),
        ({"congestion": "reno", "traffic": "udp"}, "TCP traffic"),
        ({"congestion": "cubic; x"}, "such as cubic"),
        ({"outer_congestion": "reno"}, "--proto tcp"),
        ({"runner": "ssh", "client_host": "a", "server_host": "b", "line": "lte"}, "real link"),
    ],
)
def test_what_cannot_go_together_is_refused(keys, said):
    with pytest.raises(InvalidInput, match=said):
        parse_scenario(keys)


def test_a_queue_is_as_short_as_it_is_asked_to_be():
    def queue_ms(**keys):
        return 1000 * Link.of(parse_scenario({"link_mbps": 10, **keys})).queue_seconds

    assert (queue_ms(link_queue_ms=5), queue_ms(link_queue_ms=300)) == (5, 300)
    assert queue_ms() == pytest.approx(32 * 1514 * 8 / 10_000)


@pytest.mark.parametrize("mbps", [1, 10, 50, 1000, 100_000])
def test_the_kernels_line_frees_packets_from_their_socket_and_takes_small_batches(mbps):
    link = Link(mbps, mbps)
    assert kinds_for(link) == ["netem", "tbf"]
    batch_bytes = most_segments(link, "client") * link.frame_bytes
    assert batch_bytes <= link.bytes_per_second("client") * link.queue_seconds / 20


@pytest.mark.parametrize(
    ("last", "rising"),
    [
        (Reading(2, 8_200_000, 0, 170_000, 0.041), True),  # slowly, and with no queue
        (Reading(2, 9_000_000, 0, 400_000, 0.080), True),  # inside the tunnel's own TCP
        (Reading(2, 8_000_000, 0, 400_000, 0.100), False),  # only its queue grows
        (Reading(2, 8_200_000, 0, 160_000, 0.041), False),  # a buffer holds it
        (Reading(2, 9_000_000, 3, 200_000, 0.041), False),
        (Reading(2, 15_500_000, 0, 480_000, 0.041), False),  # it fills the link
    ],
)
def test_a_warm_up_lasts_until_tcp_meets_a_limit(last, rising):
    earlier = Reading(0, 0, 0, 150_000, 0.041), Reading(1, 4_000_000, 0, 160_000, 0.041)
    assert is_speeding_up([*earlier, last], Link(100, 100, delay_ms=20), "client") is rising


def test_a_flow_that_never_met_its_limit_gives_only_a_lower_bound():
    result = recorded("loss-bbr")
    assert not list(about_cores(result))
    result.trials[0].slice.sockets["client"].speeding_up = True
    (found,) = about_cores(result)
    assert found.code == "speeding-up" and {"throughput", "bottleneck"} <= set(found.invalidates)


def test_a_calls_figures():
    times = CallTimes(idle=[None, None], loaded=[*range(1, 200), None, 1000])
    call = call_of([times])
    assert (call.idle.p50_ms, call.idle.loss_percent) == (None, 100)
    assert (call.loaded.p50_ms, call.loaded.p99_ms) == (100.5, 198)
    assert call.loaded.loss_percent == pytest.approx(100 / 201)
    assert call.loaded.jitter_ms == pytest.approx((198 + 801) / 199)
    assert echo.round_trips_ms("2 0 3000000\n0 0 1000000\nsent 4\n") == [1, None, 3, None]


def test_netems_drops_are_told_from_its_queues():
    listing = (RECORDED / "tc.txt").read_text()
    counts = parse_counts(listing, Link(delay_ms=5, loss_percent=1))
    netem, tbf = (int(text.partition(",")[0]) for text in listing.split("dropped ")[1:])
    assert counts.dropped_by_queue == tbf > 0
    assert counts.dropped_by_chance + counts.dropped_by_queue == netem
    assert counts.dropped_by_chance / counts.offered == pytest.approx(0.01, abs=0.005)


def recorded(name):
    return store.load(RECORDED / f"{name}.json", Result)


@pytest.mark.parametrize(
    ("name", "limit", "cause", "words"),
    [
        ("small-buffers", "link", "socket-buffer", "set by `sndbuf 65536`"),
        ("loss-cubic", "link", "loss", "CUBIC's congestion window"),
        ("loss-bbr", "link", "rate", "BBR keeps it full"),
        ("slow-uplink", "link", "acknowledgements", "throttles the download"),
        ("reordering", "link", "replay-window", "past its replay window of 64"),
        ("tcp-in-tcp", "link", "tcp-in-tcp", "The tunnel's own TCP resent"),
        ("short-tun-queue", "link", "tun-queue", "`txqueuelen 4` is too short"),
        ("small-udp-buffer", "link", "socket-buffer", "UDP socket buffer"),
        ("crowded", "lab", "relay", "the lab's, not the tunnel's"),
    ],
)
def test_a_recorded_limit_is_laid_to_its_cause(name, limit, cause, words):
    found = bottleneck.judge(recorded(name))
    assert (found.bottleneck, found.cause) == (limit, cause) and words in found.evidence


def test_the_sysctl_that_capped_a_buffer_is_named():
    result = recorded("small-buffers")
    result.ends["client"].machine.buffer_limits["net.core.wmem_max"] = 50_000
    assert "capped at 50000 by the sysctl net.core.wmem_max" in bottleneck.judge(result).evidence


@pytest.mark.parametrize("fault", ["late", "dropped_by_relay"])
def test_a_relay_that_fell_behind_makes_the_lab_the_limit(fault):
    result = recorded("loss-bbr")
    setattr(result.line.down, fault, result.line.down.offered // 10)
    assert bottleneck.judge(result).bottleneck == "lab"


def through(session, count, every_seconds, **keys):
    """The answers to echoes over a bare line, and what the line says that it did."""
    scenario = parse_scenario({"tunnel": "none", "link_engine": "relay", **keys})
    with launched(session, scenario, {}) as testbed:
        client = testbed.topology.clients[0]
        start_ns, seconds = client.machine.now_ns() + 20_000_000, count * every_seconds
        echoes = Echoes(start_ns, seconds, every_seconds, linger_seconds=0.3, give_up_seconds=0.3)
        with testbed.tunnel.start_echoes(client, echoes) as process:
            return echo.answers(process.result(30).stdout), testbed.topology.line.record()


def out_of_order(answers):
    return sum(later < earlier for (earlier, _), (later, _) in pairwise(answers))


def test_jitter_varies_the_delay_and_reorders_nothing_but_reordering_does(lab):
    with quiet_session() as session:
        answers, line = through(session, 200, 0.002, link_delay_ms=20, link_jitter_ms=10)
        times = [ms for _, ms in answers]
        assert not out_of_order(answers) and min(times) >= 20 and max(times) - min(times) > 5
        assert line.up.delayed >= len(answers) > 100 and not line.up.reordered
        answers, line = through(session, 200, 0.002, link_delay_ms=20, link_reorder_percent=10)
        assert 5 < out_of_order(answers) <= line.up.reordered + line.down.reordered


def test_a_seed_gives_the_same_losses_again(lab):
    def lost(seed):
        answers, line = through(session, 150, 0.002, link_loss_percent=20, link_seed=seed)
        assert line.seeds == [seed]
        assert line.up.dropped_by_chance / line.up.offered == pytest.approx(0.2, abs=0.08)
        return set(range(80)) - {number for number, _ in answers}

    with quiet_session() as session:
        assert lost(7) == lost(7) != lost(8)


def test_a_line_holds_its_rate_and_its_relay_is_not_charged_to_the_tunnel(sampler, tmp_path):
    flags = (
        "--link-down-mbps",
        60,
        "--link-up-mbps",
        20,
        "--link-delay-ms",
        3,
        "--link-queue-ms",
        30,
    )
    flags += "--link-engine", "relay", "--congestion", "reno", "--direction", "down", "--ip", 6
    result = undisturbed("run", *flags, "--duration", 1.5, "--repeats", 1, out=tmp_path)
    assert 25 < result["throughput_mbps"]["median"] < 60
    assert result["congestion"] == {"inner": "reno", "outer": None}
    line, call = result["line"], result["call"]
    assert line["engine"] == "relay" and line["down"]["dropped_by_queue"] > 0
    assert not line["up"]["dropped_by_queue"] and not line["down"]["dropped_by_chance"]
    assert 6 <= call["idle"]["p50_ms"] < call["loaded"]["p50_ms"] - 5
    assert all(step["call_p50_ms"] for step in result["trials"][0]["timeline"])
    assert result["ends"]["server"]["load"]["relay_cpu_seconds"] > 0
    # The relay's writes would show as the kernel's work in another task.
    borrowed = "".join((tmp_path / f"{role}.folded").read_text() for role in result["ends"])
    assert not [s for s in borrowed.splitlines() if "(kernel);" in s and "tun_chr_write" in s]


def test_a_limited_rate_holds_no_more_than_its_queue(lab, tmp_path):
    flags = "--link-mbps=50", "--keying=static", "--cipher=none", "--trace=off", "--repeats=1"
    result = undisturbed("run", *flags, "--duration=1.5", out=tmp_path)
    # The line's own queue overflows, so the packets do not wait in the tun device's longer one.
    assert result["line"]["up"]["dropped_by_queue"] and result["call"]["loaded"]["p50_ms"] < 30


def test_dropped_fragments_are_a_finding_whose_advice_mends_it(lab, tmp_path):
    flags = "--link-mtu", 1400, "--link-fragments", "drop", "--duration", 0.3, "--repeats", 1
    result = document("run", *flags, "--trace", "off", out=tmp_path / "a", check=1)
    assert (result["cause"], result["throughput_mbps"]) == ("fragments", None)
    assert result["line"]["up"]["dropped_fragments"] > 0 and "then stalls" in result["error"]
    advice = result["error"].split("'")[-2]
    mended = document("run", *flags, "--openvpn-option", advice, "--trace=off", out=tmp_path / "b")
    assert mended["status"] == "ok" and not mended["line"]["up"]["dropped_fragments"]


def test_both_congestion_controls_are_read_back_and_an_unknown_one_exits_3(lab, tmp_path):
    quick = "--proto=tcp", "--keying=static", "--cipher=none", "--duration=0.2", "--repeats=1"
    result = document("run", *quick, "--trace=off", out=tmp_path / "default")
    assert result["congestion"] == {"inner": "cubic", "outer": "cubic"}
    flags = *quick, "--trace=off", "--outer-congestion", "reno", "--congestion"
    result = document("run", *flags, "cubic", out=tmp_path / "a")
    assert result["congestion"] == {"inner": "cubic", "outer": "reno"}
    assert (
        "It has loaded" in document("run", *flags, "nosuch", out=tmp_path / "b", check=3)["error"]
    )


def test_a_shorter_queue_wins_on_the_call(lab, tmp_path):
    flags = "--tunnel=none", "--link-mbps=50", "--link-engine=relay"
    flags += "--vary", "link_queue_ms=60,3", "--metric=call", "--budget=1", "--trace=off"
    arm = undisturbed("compare", *flags, out=tmp_path)["arms"][1]
    assert arm["call_p99_ratio"]["estimate"] > 2 and arm["call_verdict"] != "slower"


def test_a_relay_that_dies_is_named(root, tmp_path):
    flags = "--tunnel=none", "--link-engine=relay", "--link-mbps=20", "--trace=off", "--repeats=1"
    with running("run", *flags, "--duration=20", "--out", tmp_path) as run:
        in_a_window(run)
        os.kill(descendants(run.pid, "-relay ")[0], signal.SIGKILL)
        code, said = ended(run)
    assert code == 1 and "The lab's relay" in said
