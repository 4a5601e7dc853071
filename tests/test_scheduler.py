"""The order in which the scheduler starts, measures and saves, on tunnels that only keep a log."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from lab.controller.progress import Progress
from lab.errors import MeasurementFailed
from lab.measuring import scheduler, timing
from lab.measuring.scheduler import Schedule, Start, outcomes
from lab.measuring.trial import Order
from scenarios.parse import parse_scenario


class Script(Schedule):
    """Wants each start once. A tunnel is known by its scenario's `streams`, which counts from 1."""

    def __init__(self, count, arms=1, room=16, faults=None, wanted=None, **keys):
        self.log, self._room, self._faults = [], room, faults or {}
        self._wanted, self.results = wanted or count, {}
        numbers = iter(range(1, count * arms + 1))
        self._starts = [
            Start(str(place + 1), [self._order(next(numbers), keys) for _ in range(arms)])
            for place in range(count)
        ]

    @staticmethod
    def _order(number, keys):
        scenario = parse_scenario({"streams": number, **keys})
        return Order(scenario, timing.for_trial(scenario), folder=number)

    def upcoming(self):
        return (s for s in self._starts if s.name not in self.results and self.still_wants(s))

    def still_wants(self, start):
        return len(self.results) < self._wanted

    def _note(self, event, number):
        self.log.append((event, number))
        if fault := self._faults.get((event, number)):
            raise fault

    @contextmanager
    def _launched(self, session, scenario, files):
        number = scenario.streams
        self._note("start", number)
        tunnel = SimpleNamespace(
            await_quiet=lambda: self._note("quiet", number),
            await_ready=lambda: self._note("ready", number),
        )
        try:
            yield SimpleNamespace(tunnel=tunnel, scenario=scenario)
        finally:
            files["log"] = f"log {number}"
            self._note("end", number)

    def _measure(self, orders, testbeds, files, counts_calls):
        for testbed in testbeds:
            self._note("measure", testbed.scenario.streams)
        return [f"record {testbed.scenario.streams}" for testbed in testbeds]

    def run(self, monkeypatch):
        self.saved = {}
        runner = SimpleNamespace(tunnels_at_once=lambda _: self._room, lock=lambda _: None)
        monkeypatch.setattr(scheduler, "launched", self._launched)
        monkeypatch.setattr(scheduler, "measure_trials", self._measure)
        monkeypatch.setattr(scheduler, "prepare_sampling", lambda *_: None)
        monkeypatch.setattr(
            scheduler, "save_trial", lambda folder, *saved: self.saved.update({folder: saved})
        )
        session = SimpleNamespace(runner=lambda _: runner, progress=Progress(quiet=True))
        with outcomes(session, self) as measured:
            for each in measured:
                self.results[each.start.name] = str(each.error) if each.error else each.trials
        return self

    def numbers(self, event):
        return [number for name, number in self.log if name == event]

    def running_at(self, event, number):
        before = self.log[: self.log.index((event, number))]
        return {n for name, n in before if name == "start" and ("end", n) not in before}

    def most_at_once(self):
        return max(len(self.running_at("measure", n)) for n in self.numbers("measure"))


@pytest.mark.parametrize("state", ["busy", "fresh"])
def test_no_window_opens_while_a_tunnel_is_in_its_handshake(monkeypatch, state):
    script = Script(8, state=state, duration=3).run(monkeypatch)
    assert script.numbers("measure") == list(range(1, 9))
    for number in script.numbers("measure"):
        before = script.log[: script.log.index(("measure", number))]
        assert ("ready", number) in before
        assert all(("quiet", other) in before for other in script.running_at("measure", number))


def test_busy_tunnels_start_together_and_fresh_ones_only_as_early_as_they_stay_fresh(monkeypatch):
    assert Script(8, state="busy", duration=3).run(monkeypatch).most_at_once() == 8
    # A trial takes 3.6 s, and a tunnel stays fresh for 11 s.
    assert Script(8, state="fresh", duration=3).run(monkeypatch).most_at_once() == 3


@pytest.mark.parametrize(
    ("arms", "room", "keys", "most"),
    [(1, 3, {}, 3), (2, 5, {}, 4), (3, 2, {}, 3), (1, 16, {"clients": 5}, 1)],
)
def test_a_batch_fits_the_runner_but_never_splits_a_start(monkeypatch, arms, room, keys, most):
    script = Script(6, arms, room, **keys).run(monkeypatch)
    assert script.most_at_once() == most and len(script.results) == 6


def test_variants_start_in_any_order_but_keep_their_own_records_and_logs(monkeypatch):
    script = Script(20, arms=3).run(monkeypatch)
    assert {number % 3 for number in script.numbers("start")[::3]} != {1}
    assert script.results["2"] == ["record 4", "record 5", "record 6"]
    assert script.saved == {n: ({"log": f"log {n}"}, f"record {n}") for n in range(1, 61)}


@pytest.mark.parametrize("event", ["quiet", "ready", "measure"])
def test_a_failed_start_keeps_its_log_and_the_others_go_on(monkeypatch, event):
    script = Script(3, faults={(event, 2): MeasurementFailed("planted")}).run(monkeypatch)
    assert script.results == {"1": ["record 1"], "2": "planted", "3": ["record 3"]}
    assert script.saved[2] == ({"log": "log 2"}, None)
    assert sorted(script.numbers("end")) == [1, 2, 3]


def test_ctrl_c_keeps_what_finished_and_ends_every_tunnel(monkeypatch):
    script = Script(3, faults={("measure", 2): KeyboardInterrupt()})
    with pytest.raises(KeyboardInterrupt):
        script.run(monkeypatch)
    assert script.saved == {1: ({"log": "log 1"}, "record 1"), 2: ({"log": "log 2"}, None)}
    assert sorted(script.numbers("end")) == [1, 2, 3]


def test_a_start_that_is_no_longer_wanted_is_neither_measured_nor_saved(monkeypatch):
    script = Script(5, wanted=2).run(monkeypatch)
    assert script.numbers("measure") == list(script.saved) == [1, 2]
    assert sorted(script.numbers("end")) == script.numbers("start")
