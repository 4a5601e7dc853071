"""Whatever the counters say, a result's figures and sentences agree with one another."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats import store, trials
from analysis.formats.result import Flow, Result
from analysis.judgements import bottleneck
from analysis.judgements.result.invariants import contradictions
from analysis.judgements.result.summarise import summarise
from bench.synthetic import STORED
from lab.measuring.sampling import NoProfile, check_samples
from tests.rig import REAL_MACHINE

RESULT = store.load(STORED / "result.json", Result)
SHARE = st.floats(0, 1.02)


@st.composite
def ends(draw):
    result = RESULT.model_copy(deep=True)
    for place, end in enumerate(result.known_ends.values()):
        load, count = end.load, draw(st.sampled_from([1, 1, 3]))
        end.tunnel_cores = [draw(st.sampled_from([place, place, 0])), 4 + place, 6 + place][:count]
        load.core_busy_seconds = {core: draw(SHARE) * load.seconds for core in end.tunnel_cores}
        own = draw(SHARE) * load.seconds * count
        load.openvpn_cpu_seconds, load.tunnel_cpu_seconds = draw(
            st.sampled_from([(own, None), (None, own), (None, None)])
        )
        load.openvpn_wait_seconds = draw(SHARE) * load.seconds
        load.socket_drops = draw(st.sampled_from([0, load.tun_packets]))
    return result


@given(ends(), st.sampled_from(["tcp", "udp"]))
def test_the_sentence_on_the_bottleneck_never_contradicts_itself(result, traffic):
    result.scenario = replace(result.scenario, traffic=traffic)
    limit = bottleneck.judge(result)
    for busy, own in re.findall(r"(\d+)% busy \(OpenVPN (\d+)%", limit.evidence):
        assert int(own) <= int(busy) <= 100
    demands = [int(n) for n in re.findall(r"(\d+)% (?:busy|of the time)", limit.evidence)]
    assert len(demands) == 2
    slows_tcp = "TCP slowed down" in limit.evidence
    assert ("neither is saturated" in limit.evidence or slows_tcp) is (max(demands) < 90)
    if limit.bottleneck != "unknown":
        assert demands[limit.bottleneck == "server-cpu"] >= (80 if slows_tcp else 90)
    result.bottleneck = limit.bottleneck
    assert [text for text in contradictions(result) if text.startswith("at the")] == []


def summarised(damage, **keys):
    records = trials.load_trials(STORED)
    damage(records[1])
    return summarise(replace(RESULT.scenario, **keys), RESULT.started_at, records).result


def one_flow(record):
    record.trial.slice.flows = [Flow(client="client", direction="up", mbps=record.trial.slice.mbps)]


@pytest.mark.parametrize(
    ("damage", "keys", "said"),
    [
        (one_flow, {"direction": "both"}, "a direction that was asked for carried nothing"),
        (lambda r: (one_flow(r), setattr(r.trial.slice, "mbps", 1)), {}, "flows do not add up"),
        (
            lambda r: r.trial.slice.ends["server"].core_busy_seconds.update({1: 0}),
            {},
            "than was busy",
        ),
        (lambda r: None, {"link_mbps": 50.0}, "crossed a link of 50"),
        (
            lambda r: setattr(r.trial.slice.ends["client"], "openvpn_cpu_seconds", 99),
            {},
            "more CPU time",
        ),
        (
            lambda r: r.trial.slice.ends["server"].core_busy_seconds.update({1: 99}),
            {},
            "longer than the window",
        ),
        (lambda r: r.tallies["client"].counts.bystanders[0].update(idle=10**5), {}, "more samples"),
    ],
)
def test_figures_that_contradict_one_another_fail_the_result(damage, keys, said):
    result = summarised(damage, **keys)
    assert result.status == "failed" and said in result.error


def test_a_trial_without_samples_is_left_out_of_the_profile_and_named():
    def lose(record):
        record.tallies.clear()
        for end in record.ends.values():
            end.no_profile = "The sampler was killed."

    whole, result = summarised(one_flow), summarised(lose)
    assert result.status == whole.status == "ok"
    assert "The profile leaves out trial 2. The sampler was killed." in result.warnings
    assert result.bottleneck_evidence == whole.bottleneck_evidence


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda tally: setattr(tally.counts, "lost", 300), "lost"),
        (lambda tally: setattr(tally.counts, "window_ns", tally.counts.window_ns // 2), "ran for"),
        (lambda tally: setattr(tally.counts, "window_ns", tally.counts.window_ns * 2), "ran for"),
        (lambda tally: tally.stacks.clear(), "the kernel counted"),
    ],
)
def test_samples_that_do_not_cover_their_window_are_refused(change, said):
    record = trials.load_trials(STORED)[0]
    load, tally = record.trial.slice.ends["client"], record.tallies["client"]
    check_samples(tally, REAL_MACHINE, load.seconds, load.openvpn_cpu_seconds / load.seconds)
    change(tally)
    with pytest.raises(NoProfile, match=said):
        check_samples(tally, REAL_MACHINE, load.seconds, load.openvpn_cpu_seconds / load.seconds)


def test_a_window_shorter_than_the_round_trips_that_it_saw_gets_no_ratio():
    records = trials.load_trials(STORED)
    for record in records:
        record.trial.slice.round_trip_ms = 2000
    doubt = summarise(RESULT.scenario, RESULT.started_at, records).result.doubt_about("ratio")
    assert doubt.code == "short-windows" and doubt.values["needed_seconds"] == 16
