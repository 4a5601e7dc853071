"""What `advise` may say, when it is disturbed, interrupted, short of time or held to one end."""

import html
import io
import random
import re
from dataclasses import replace

import pytest
from rich.console import Console

from analysis.formats import store
from analysis.formats.ratio import Ratio
from analysis.judgements.advice import prospects, shown, speeding_up
from analysis.judgements.advice.track import Variant
from analysis.judgements.advice.weighing import weigh
from analysis.views.render import terminal
from analysis.views.reports.advice.advice_report import write_advice
from lab.commands.advice_timings import Timings
from scenarios.candidates import candidates_for
from tests.planted_track import (
    NEIGHBOUR,
    PlantedTrack,
    advised,
    noisy,
    recorded,
    search_of,
    searched,
    setup_of,
    titles,
)
from tests.rig import document_in_process
from tests.test_configs import CLIENT, SERVER

LINE = {"link_mbps": 100, "link_delay_ms": 20, "direction": "down"}
BUFFERS = "sndbuf 65536\nrcvbuf 65536\n"
FIXED_BUFFERS = f'{SERVER}proto tcp\n{BUFFERS}push "sndbuf 65536"\npush "rcvbuf 65536"\n'
OLD_BUFFERS = "dev tun\nproto tcp\nserver 10.8.0.0 255.255.255.0\ncipher AES-128-CBC\n"
SHAPED = f"{CLIENT}shaper 500000\n"


@pytest.fixture
def lone(tmp_path):
    def make(text, **keys):
        (tmp_path / "lone.conf").write_text(text)
        return setup_of(tmp_path / "lone.conf", **keys)

    return make


@pytest.fixture
def views(tmp_path):
    """Gives the terminal's text, the Markdown and the page of a document."""

    def render(document):
        (tmp_path / "out").mkdir(exist_ok=True)
        report = write_advice(tmp_path / "out", document)
        console = Console(file=io.StringIO(), width=1000)
        console.print(terminal.draw(report))
        files = ((tmp_path / "out" / name).read_text() for name in ("report.md", "report.html"))
        return [console.file.getvalue(), *map(html.unescape, files)]

    return render


def has_line(entry, name):
    ends = (entry.scenario.end(role) for role in ("client", "server"))
    return any(line.startswith(name) for end in ends for line in end.directives)


def shaped(entry):
    return {"speed": 4 if has_line(entry, "shaper") else 90}


def small_buffers(entry):
    is_slow = entry.scenario.proto == "tcp" and has_line(entry, "sndbuf")
    return {"speed": 12 if is_slow else 92}


def codes(document):
    return [each.code for each in document.cautions]


def gives_no_advice(document):
    plan = document.advice, document.diff, document.promise, document.planned_mbps
    return not any(plan) and document.bottleneck == "unknown" and "no advice" in document.summary


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6, 1])
def test_disturbed_trials_give_the_quiet_answer_or_none(lone, share):
    """The neighbour slows every set-up but one, which would make that one a false winner."""
    setup, answers = lone(SHAPED), []
    for seed in range(4):
        chance = random.Random(seed)

        def truth(entry, chance=chance):
            if chance.random() >= share:
                return shaped(entry)
            speed = shaped(entry)["speed"] / (1 if has_line(entry, "txqueuelen") else 5)
            return {"speed": speed, "disturbance": NEIGHBOUR}

        track = PlantedTrack(truth, seed, seconds=150, noise=0.005)
        document = advised(searched(setup, track))
        assert track.seconds_left() >= 0
        if gives_no_advice(document):
            assert document.doubt_about("ratio")
        else:
            assert [each.title for each in document.recommended] == ["No shaper"]
            assert document.promise.ratio.estimate == pytest.approx(90 / 4, rel=0.02)
            assert "trials-left-out" in codes(document)
        answers.append(not gives_no_advice(document))
    assert all(answers) if share == 0.1 else share < 1 or not any(answers)


def test_a_machine_that_is_never_quiet_gives_only_a_lower_bound(lone, views):
    track = PlantedTrack(lambda _: {"speed": 2, "disturbance": NEIGHBOUR}, noise=0)
    document = advised(searched(lone(SHAPED), track))
    assert document.is_disturbed and document.throughput_mbps.low is None
    assert all("at least 2.00 Mbit/s" in text for text in views(document))
    assert len(track.trials) == 10


@pytest.mark.parametrize("trials", [0, 1, 8, 20, 40])
def test_an_interrupted_search_gives_no_verdict(lone, views, trials):
    def truth(entry):
        if len(track.trials) > trials:
            raise KeyboardInterrupt
        return shaped(entry)

    search = search_of(lone(SHAPED), track := PlantedTrack(truth))
    with pytest.raises(KeyboardInterrupt):
        search.run()
    document = advised(search, "failed")
    assert gives_no_advice(document)
    assert not any(re.search("No shaper|recommended|×\\d", text) for text in views(document)[:2])


@pytest.mark.parametrize(
    ("down", "up", "planned", "outcome"),
    [
        (130, 100, True, "better"),
        (100, 130, True, "better"),
        (130, 50, False, "mixed"),
        (50, 130, False, "mixed"),
    ],
)
def test_a_line_is_judged_in_both_directions(lone, views, down, up, planned, outcome):
    def truth(entry):
        changed = down if entry.scenario.direction == "down" else up
        return {"speed": (changed if has_line(entry, "fast-io") else 100) / 10}

    track = PlantedTrack(truth, noise=0.01, seconds=300)
    search = searched(lone(SERVER, line="cable"), track, given=())
    document = advised(search)
    (found,) = (each for each in document.advice if each.title == "fast-io")
    assert (found.recommended, found.outcome) == (planned, outcome)
    assert found.ratio.estimate == pytest.approx(down / 100, rel=0.03)
    assert found.upload.ratio.estimate == pytest.approx(up / 100, rel=0.03)
    assert document.directions == ["down", "up"] and document.upload_mbps
    assert all("for downloads and" in text for text in views(document))


def test_a_blocking_login_is_found_on_a_line_in_little_time(lone):
    def truth(entry):
        is_blocked = entry.scenario.logins_per_second and entry.scenario.login_hook == "blocking"
        return {"speed": 6 if is_blocked else 9}

    setup = lone(f"{SERVER}auth-user-pass-verify /bin/ask via-file\n", line="cable")
    track = PlantedTrack(truth, seconds=140, noise=0.005, each_seconds=5.5)
    document = advised(searched(setup, track, given=()))
    assert [each.title for each in document.recommended] == ["A deferred login script"]


def test_a_direction_that_is_given_is_the_only_one(lone):
    searched(lone(SERVER, line="cable", direction="up"), track := PlantedTrack(lambda _: {}))
    assert {scenario.direction for scenario in track.trials} == {"up"}


@pytest.mark.parametrize("each_seconds", [1, 4, 11, 45])
@pytest.mark.parametrize("limit", [5, 20, 38, 100])
def test_it_ends_on_time_and_no_figure_is_empty_or_beyond_the_link(lone, limit, each_seconds):
    track = PlantedTrack(small_buffers, limit, limit, noise=0.3, each_seconds=each_seconds)
    search = searched(lone(FIXED_BUFFERS, link_mbps=100, link_delay_ms=20), track, given=())
    document = advised(search)
    assert track.seconds_left() >= 0
    speeds = document.throughput_mbps, document.upload_mbps
    for figure in filter(None, (*speeds, document.planned_mbps, document.planned_upload_mbps)):
        assert figure.high <= min(100, 4 * figure.low)
    gains = [*document.advice, *filter(None, [document.promise])]
    for way in (way for gain in gains for way in gain.directions):
        for ratio in filter(None, (way.ratio, way.cpu_ratio, way.call_p99_ratio)):
            assert ratio.high <= 10 * ratio.low
    assert "for security" not in document.summary
    if not search.steps:
        assert "try --budget" in document.details["More time"]
        assert "clearly better" not in document.summary
    assert document.summary.count(". ") <= 1


@pytest.mark.parametrize(
    ("low", "estimate", "high", "says"),
    [(0.001, 4, 21437, False), (0.44, 1.05, 2.52, False), (1.01, 30, 900, False), (2, 5, 12, True)],
)
def test_which_intervals_say_something(low, estimate, high, says):
    assert shown.is_informative(Ratio(estimate=estimate, low=low, high=high)) == says


def test_a_ratio_that_says_nothing_is_not_measured_yet_in_every_view(lone, views):
    track = PlantedTrack(lambda _: {}, seconds=16, noise=1.5)
    document = advised(searched(lone(SERVER), track))
    assert document.advice and document.throughput_mbps is None
    for each in document.advice:
        assert each.ratio is None and "throughput" in each.not_measured_yet
    assert '"ratio": null' in store.to_json(document)
    assert all("not measured yet" in x and not re.search(r"×\d", x) for x in views(document)[:2])
    assert "not measured yet" in views(document)[2]


def test_fixed_buffers_in_38_seconds_give_a_gain_that_is_not_confirmed_yet(lone, views):
    track = PlantedTrack(
        small_buffers, seconds=38, noise=0.02, each_seconds=4, cause="socket-buffer"
    )
    search = searched(lone(FIXED_BUFFERS, **LINE), track)
    document = advised(search)
    assert titles(search) == ["TCP's own buffers"] and track.seconds_left() >= 0
    assert document.planned_mbps is None and document.advice[0].ratio.high * 11 < 100
    assert all("not confirmed yet" in x and "for security" not in x for x in views(document))


def test_a_gain_that_three_starts_leave_in_doubt_is_named_and_not_advised(lone, views):
    """These are the speeds of a real search, in which TCP was still speeding up."""
    speeds = iter([19.6, 18.7, 25.0])

    def truth(entry):
        if has_line(entry, "sndbuf"):
            return {"speed": 10.2}
        return {"speed": next(speeds), "held_back": ("throughput", "cpu", "call")}

    track = PlantedTrack(truth, 0, 38, noise=0.005, each_seconds=4.5, cause="socket-buffer")
    document = advised(searched(lone(FIXED_BUFFERS, **LINE), track))
    assert not document.recommended and document.advice[0].ratio is None
    assert all("own buffers” is not confirmed yet" in text for text in views(document)[::2])


@pytest.mark.parametrize("trials", [5, 10, 20, 30, 40, 60, 200])
def test_udp_on_an_old_server_is_in_the_plan_or_the_reason_is_given(lone, views, trials):
    def truth(entry):
        if entry.scenario.proto == "udp":
            return {"speed": 92}
        return {"speed": 12 if has_line(entry, "sndbuf 65536") else 60}

    setup = lone(OLD_BUFFERS, versions=("2.3.2", "2.3.2"), **LINE)
    track = PlantedTrack(truth, seconds=20, noise=0.01, each_seconds=20 / trials)
    document = advised(search := searched(setup, track))
    reasons = [text for text in document.not_tried if text.startswith("UDP. ")]
    reasons += [each.remark for each in document.advice if each.title == "UDP" and each.remark]
    assert "UDP" in titles(search) or (reasons and trials < 200)
    assert track.seconds_left() >= -1e-9 and "other-version" in codes(document)
    for text in views(document):
        assert "--client-version" not in text
        assert "UDP" in titles(search) or reasons[0] in text or "to judge “UDP”" in text


def test_a_lone_client_gets_only_what_works_against_its_server(lone, views):
    def truth(entry):
        return {"speed": shaped(entry)["speed"] * (2 if entry.scenario.proto == "udp" else 1)}

    setup = lone(f"{SHAPED}proto tcp\ncomp-lzo\n")
    document = advised(search := searched(setup, track := PlantedTrack(truth, noise=0.005)))
    assert document.change == "client" and titles(search) == ["No shaper"]
    assert [each.role for each in document.diff] == ["client"]
    assert {scenario.proto for scenario in track.trials} == {"tcp"}
    apart = {each.title: each for each in document.needs_other_end}
    assert apart["UDP"].needs == "server" and apart["No compression"].security
    assert all("Changes that need the server" in text for text in views(document))

    both = searched(setup, PlantedTrack(truth, noise=0.005), "both")
    assert {"UDP", "No compression"} < set(titles(both)) and not advised(both).needs_other_end


def test_a_server_alone_leaves_the_clients_files_as_they_are(lone):
    track = PlantedTrack(small_buffers, noise=0.005)
    document = advised(searched(lone(FIXED_BUFFERS, **LINE), track, "server"))
    assert [each.role for each in document.diff] == ["server"]
    assert "UDP" in [each.title for each in document.needs_other_end]


@pytest.mark.parametrize(
    ("texts", "flags", "change"),
    [
        ([CLIENT], [], "client"),
        ([SERVER], [], "both"),
        ([SERVER, CLIENT], [], "both"),
        ([CLIENT], ["--change", "both"], "both"),
        ([SERVER, CLIENT], ["--change=Server"], "server"),
    ],
)
def test_which_end_is_changed(tmp_path, texts, flags, change):
    paths = [tmp_path / f"{number}.conf" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    found = document_in_process("advise", *paths, *flags, "--dry-run", out=tmp_path / "out")
    assert found["change"] == change and bool(found["needs_other_end"]) <= (change != "both")


def test_room_in_a_buffer_is_claimed_only_where_its_counter_was_read(lone):
    setup = lone(SERVER, **LINE)
    (larger,) = (each for each in candidates_for(setup) if each.topic == "buffers")

    def why(cause="rate", proto="udp", data_path="userspace", drops=0):
        result = recorded().model_copy(deep=True)
        result.cause, result.scenario = cause, replace(setup.scenario, proto=proto)
        result.observed.data_path = data_path
        for end in result.known_ends.values():
            end.load.tun_drops, end.load.link_drops, end.load.socket_drops = 0, 0, drops
        return prospects.why_futile(larger, [result])

    assert "dropped a packet" in why()
    unseen = why(cause=None), why(proto="tcp"), why(data_path="dco"), why(drops=1)
    assert unseen == (None,) * 4 and prospects.why_futile(larger, []) is None


@pytest.mark.parametrize(("held", "outcome"), [(0, "no gain"), (1, "better")])
def test_no_gain_counts_over_a_baseline_that_the_lab_held_back(held, outcome):
    chance = random.Random(1)
    flaws = [{"held_back": ("throughput",) * (side == held)} for side in (0, 1)]
    pairs = [
        (noisy(chance, 0.005, **flaws[0]), noisy(chance, 0.005, speed=150, **flaws[1]))
        for _ in range(6)
    ]
    assert weigh(pairs).outcome == outcome


def test_a_search_that_the_lab_held_back_gives_no_all_clear(lone):
    track = PlantedTrack(lambda _: {"held_back": ("throughput",)}, noise=0.005)
    document = advised(searched(lone(SERVER), track))
    assert "could not tell" in document.summary
    assert all(not each.ratio and each.withheld == ["throughput"] for each in document.advice)


@pytest.mark.parametrize(
    ("series", "retransmits", "rises"),
    [
        ([10.7, 13.7, 16.6, 23.5], 0, True),
        ([10.7, 13.7, 16.6, 23.5], 3, False),
        ([9.5, 9.8, 10.2, 10.3], 0, False),
        ([10, 30, 9, 25], 0, False),
    ],
)
def test_a_window_in_which_tcp_still_speeds_up_gives_a_lower_bound(series, retransmits, rises):
    result = recorded().model_copy(deep=True)
    for trial in result.trials:
        trial.slice.series_mbps = series
        for end in trial.slice.ends.values():
            end.retransmits = retransmits
    speeding_up.add_doubt(result)
    assert result.is_lower_bound == rises


def test_a_tunnel_that_is_slow_to_start_gets_a_long_warm_up_as_a_baseline_or_a_plan(lone):
    scenario = lone(SERVER, **LINE).scenario
    base, change = (
        Variant("as-it-is", scenario),
        Variant("changes/1", replace(scenario, proto="tcp")),
    )
    steady, rising = (recorded().trials[0].model_copy(deep=True) for _ in range(2))
    steady.slice.series_mbps, rising.slice.series_mbps = [90, 91, 90], [10, 16, 23]
    for end in rising.slice.ends.values():
        end.retransmits = 0
    timings = Timings(uses_given_duration=False)
    usual = timings.for_start([base, change])
    assert timings.learn(list(zip([base, change], usual, [steady, rising], strict=True)), 8)
    assert timings.for_start([base, change])[1].warm_up_seconds == usual[1].warm_up_seconds
    plan = replace(change, folder="plan")
    assert timings.for_start([base, plan])[1].warm_up_seconds > 2 * usual[1].warm_up_seconds
    assert not timings.learn([(base, usual[0], rising)], 4)
    assert timings.for_start([base])[0].warm_up_seconds > 2 * usual[0].warm_up_seconds
