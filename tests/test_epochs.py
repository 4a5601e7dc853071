"""What is made of a window's counters, on a recording of a real one."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from analysis.formats.result import Disturbance
from bench.rig import DATA
from lab.errors import MeasurementFailed
from lab.machines.counters import parse_watch
from lab.measuring.epochs import Epochs, Stalled
from lab.measuring.observation import steps_and_epochs
from lab.measuring.watch import WatchedNode
from lab.programs.iperf3 import GREETING_BYTES
from lab.topology.cores import for_both_ends
from lab.topology.link import Link
from lab.topology.nodes import Node, Topology
from lab.tunnels.tunnel import Entrance, TunnelWork
from lab.workloads import workload
from scenarios.parse import parse_scenario

# Three quiet seconds of one stream up, on two cores. The PIDs come in the order of the arguments.
RECORDED = (DATA / "recorded/watch.txt").read_text()
CLIENT, SENDER, SERVER, RECEIVER = parse_watch(RECORDED)[0].times


class Machine:
    name, timeout_scale, is_emulated = "this machine", 1, False


def epochs_of(snapshots, streams=1, rest=None):
    machine, cores = Machine(), for_both_ends([0, 1])
    client, server = (Node(role, role, machine, None, "", cores[role]) for role in cores)
    flow = workload.RunningFlow("iperf3", client, server, SENDER, RECEIVER, streams, GREETING_BYTES)
    watched = [
        WatchedNode(client, TunnelWork((CLIENT,), (0,)), Entrance(None, "tun0", ""), (flow,), ()),
        WatchedNode(server, TunnelWork((SERVER,), (1,)), Entrance(None, "tun0", ""), (), (flow,)),
    ]
    tunnel = SimpleNamespace(state=SimpleNamespace(unplanned_rest=lambda: rest))
    testbed = workload.Testbed(parse_scenario({}), Topology.of([client, server], Link()), tunnel)
    return Epochs(testbed, watched, {machine: snapshots}, 0.125)


def kinds(snapshots, **options):
    found = epochs_of(snapshots, **options).to_slice(1).disturbances
    return [(each.kind, round(each.at_seconds, 1), round(each.seconds, 1)) for each in found]


def lengthened(times):
    """The recording, again and again, with its counters going on."""
    shots = parse_watch(RECORDED)

    def later(early, first, last, turns):
        numbers = {
            name: value + turns * (getattr(last, name) - getattr(first, name))
            for name in early.__slots__
            if type(value := getattr(early, name)) in (int, float) and name != "mss_bytes"
        }
        return replace(early, **numbers)

    def moved(shot, turns):
        tables = {
            name: {
                key: later(
                    value, *(getattr(edge, name)[key] for edge in (shots[0], shots[-1])), turns
                )
                for key, value in getattr(shot, name).items()
            }
            for name in ("sockets", "times", "cores")
        }
        return replace(later(shot, shots[0], shots[-1], turns), **tables)

    return [shots[0], *(moved(shot, turns) for turns in range(times) for shot in shots[1:])]


def without_payload(shots, first, last):
    for shot in shots[first + 1 : last + 1]:
        held = shots[first].sockets[RECEIVER].received_bytes
        shot.sockets[RECEIVER] = replace(shot.sockets[RECEIVER], received_bytes=held)
    return shots


def test_a_quiet_window_gives_its_payload_and_no_disturbance():
    shots = parse_watch(RECORDED)
    cut = epochs_of(shots).to_slice(12)
    payload = shots[-1].sockets[RECEIVER].received_bytes - shots[0].sockets[RECEIVER].received_bytes
    assert cut.mbps == cut.flows[0].mbps == pytest.approx(payload * 8e-6 / 3, rel=0.01)
    assert sum(cut.series_mbps) / 12 == pytest.approx(cut.mbps, rel=0.01)
    assert cut.disturbances == []


@pytest.mark.parametrize("seconds", [3, 60, 600, 3600])
def test_a_window_of_any_length_looks_four_times_a_second_at_least(seconds):
    steps, epochs = steps_and_epochs(seconds, flows=1)
    assert steps <= 240 and epochs % steps == 0 and seconds / epochs <= 0.25


def test_a_receiver_that_stays_stopped_fails_the_window_though_its_socket_takes_payload():
    shots = parse_watch(RECORDED)
    shots[-1].times[RECEIVER] = replace(shots[-1].times[RECEIVER], stopped=True)
    epochs = epochs_of(shots)
    with pytest.raises(Stalled, match="was not read"):
        epochs.check_flows(epochs.to_slice(12), lambda: True)


def test_a_stall_in_a_long_window_is_flagged_and_does_not_fail_it():
    shots = without_payload(lengthened(20), 240, 256)
    assert kinds(shots) == [("stall", 30, 2)]
    epochs = epochs_of(shots)
    epochs.check_flows(SimpleNamespace(seconds=60, ends={}, disturbances=[]), lambda: False)


@pytest.mark.parametrize(("first", "last"), [(4, 16), (15, 24)])
def test_a_stall_that_is_much_of_the_window_fails_it(first, last):
    epochs = epochs_of(without_payload(parse_watch(RECORDED), first, last))
    with pytest.raises(Stalled, match="The traffic up stalled for 1"):
        epochs.check_flows(epochs.to_slice(12), lambda: False)


@pytest.mark.parametrize(
    ("first", "last", "explained"),
    [(4, 10, True), (0, 4, True), (4, 14, False), (10, 16, False), (4, 5, False)],
)
def test_tcps_silence_after_a_short_freeze_is_flagged_and_not_failed(first, last, explained):
    shots = without_payload(parse_watch(RECORDED), 4, 17)
    for shot in shots[first : last + 1]:
        shot.times[CLIENT] = replace(shots[first].times[CLIENT], stopped=True)
    epochs = epochs_of(shots)
    cut = epochs.to_slice(12)
    assert any("stopped by a signal" in each.evidence for each in cut.disturbances)
    with nullcontext() if explained else pytest.raises(Stalled, match=r"stalled for 1\.6"):
        epochs.check_flows(cut, lambda: False)


def test_a_stall_too_long_for_the_freeze_before_it_fails_and_names_that():
    shots = without_payload(parse_watch(RECORDED), 2, 23)
    for shot in shots[2:7]:
        shot.times[CLIENT] = replace(shots[2].times[CLIENT], stopped=True)
    epochs = epochs_of(shots)
    with pytest.raises(Stalled, match="after the client's OpenVPN froze"):
        epochs.check_flows(epochs.to_slice(12), lambda: False)


def test_payload_that_did_not_cross_the_device_fails_the_window():
    epochs = epochs_of(parse_watch(RECORDED))
    cut = epochs.to_slice(12)
    epochs.check_flows(cut, lambda: False)
    cut.ends["server"].tun_bytes_in //= 2
    with pytest.raises(MeasurementFailed, match="did not cross the server's end"):
        epochs.check_flows(cut, lambda: False)


def test_a_pause_of_the_whole_machine_is_flagged():
    shots = parse_watch(RECORDED)
    shots[9:] = [replace(shot, at_ns=shot.at_ns + 600_000_000) for shot in shots[9:]]
    assert kinds(shots) == [("freeze", 1, 0.6)]


def test_another_task_is_found_in_one_second_of_a_minute():
    shots = lengthened(20)
    for place, shot in enumerate(shots):
        taken = min(max(place - 80, 0), 8) * 0.125 / 2
        shot.cores[1] = replace(shot.cores[1], user_seconds=shot.cores[1].user_seconds + taken)
    (found,) = epochs_of(shots).to_slice(1).disturbances
    assert (found.kind, round(found.at_seconds)) == ("other-tasks", 10)
    assert int(found.evidence.split("%")[0][-2:]) == pytest.approx(50, abs=5)


def test_a_rest_before_a_quiet_window_disturbs_it():
    rest = Disturbance(kind="freeze", at_seconds=0, seconds=2, evidence="it rested.")
    assert epochs_of(parse_watch(RECORDED), rest=rest).to_slice(1).is_disturbed


def test_a_stream_that_carried_nothing_is_flagged():
    assert kinds(parse_watch(RECORDED), streams=2) == [("silent-streams", 0, 3)]


def test_a_blank_line_among_the_counters_is_refused():
    with pytest.raises(ValueError):
        parse_watch(RECORDED.replace("\nat ", "\n\nat ", 1))
