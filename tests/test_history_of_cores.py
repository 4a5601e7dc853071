"""`history` tells a change of the cores that measured from a change of the tunnel."""

import pytest

from analysis.judgements.history.archive import read_archive
from analysis.judgements.history.trends import judge
from analysis.views.reports.history.history_report import answer, sentence
from bench.synthetic import result_like, save

STEADY = [400, 402, 398]


def history_of(folder, nights, control=False):
    """Each night is its speed, the client's core, and perhaps OpenVPN's version."""
    for number, (factor, core, *version) in enumerate(nights):
        result = result_like([speed * factor for speed in STEADY], number)
        result["ends"]["client"]["openvpn_core"] = core
        result["ends"]["client"]["openvpn_version"] = "".join(version) or "2.6.14"
        for trial in result["trials"]:
            trial["control_ns"] = 1000 / factor if control else None
        save(folder / str(number), result)
    return judge(read_archive(folder), folder)[0]


def test_other_cores_are_the_cause_and_no_regression(tmp_path):
    history = history_of(tmp_path, [(1, 0)] * 5 + [(0.7, 2)] * 3)
    (change,) = history.changes
    assert change.cause == "cores" and not history.regressions
    assert "cores (client tunnel 0" in change.changed[0] and "client tunnel 2" in change.changed[0]
    assert sentence(change).startswith("Other cores") and "Regression" not in sentence(change)


def test_the_control_on_the_new_cores_does_not_hide_the_change(tmp_path):
    (change,) = history_of(tmp_path, [(1, 0)] * 5 + [(0.7, 2)] * 3, control=True).changes
    assert change.cause == "cores"


def test_cores_that_come_and_go_excuse_no_regression(tmp_path):
    nights = [(1 if night < 5 else 0.7, 2 * (night % 2)) for night in range(9)]
    assert [change.cause for change in history_of(tmp_path, nights).regressions] == [None]


def test_a_regression_stands_if_a_version_changed_with_the_cores(tmp_path):
    (change,) = history_of(tmp_path, [(1, 0)] * 5 + [(0.7, 2, "2.7.0")] * 3).regressions
    assert [text.split()[0] for text in change.changed] == ["OpenVPN", "cores"]


def test_faster_cores_undo_no_regression(tmp_path):
    history = history_of(tmp_path, [(1, 0)] * 4 + [(0.7, 0)] * 4 + [(1, 2)] * 3)
    assert [(c.standing, c.cause) for c in history.changes] == [(True, None), (False, "cores")]


def test_an_upgrade_is_named_though_a_slow_night_came_just_before_it(tmp_path):
    nights = [(1, 0)] * 5 + [(0.7, 0)] + [(0.7, 0, "2.7.0")] * 3
    (change,) = history_of(tmp_path, nights).regressions
    assert change.changed == ["OpenVPN 2.6.14 to (client 2.7.0, server 2.6.14), a night later"]


@pytest.mark.parametrize(("last", "count"), [((0.6, 0), 1), ((0.99, 0), 0), ((0.6, 2), 0)])
def test_one_slow_night_is_named_but_is_no_regression_yet(tmp_path, last, count):
    history = history_of(tmp_path, [(1, 0)] * 5 + [last])
    assert [round(each.ratio.estimate, 1) for each in history.unconfirmed] == [0.6] * count
    assert not history.changes and ("clearly slower" in answer(history)) == bool(count)
