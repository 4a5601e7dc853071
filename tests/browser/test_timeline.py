"""The timeline, and the figures of a stretch of it."""

from collections import Counter

import pytest
from playwright.sync_api import expect

from analysis.formats.timeline import TimeStep
from analysis.views.charts.timeline import Timeline
from analysis.wording import number
from tests.browser.reading import (
    button,
    category_figures,
    clipped,
    on_both_screens,
    percentages,
    rows,
    search,
)
from tests.browser.sample_pages import save_run, timed_records
from tests.rig import in_process, load
from tracing.profile import sampling_error


def hits_in(steps, role):
    hits = Counter()
    for step in steps:
        for name, share in step["shares"][role].items():
            hits[name] += round(share * step["samples"][role])
    return hits


def check_stretch(page, steps, roles=("client", "server")):
    table = {name: cells for name, *cells in rows(page.locator(".stretch"))}
    for place, role in enumerate(roles):
        hits = hits_in(steps, role)
        shares = percentages({name: n / hits.total() for name, n in hits.items()})
        assert category_figures(page.locator(f".flame[data-name={role}]")) == shares
        for name, share in shares.items():
            error = 100 * sampling_error(hits[name], hits.total())
            assert table[name][place].startswith(f"{share} ±{error:.1f} ")
    if steps[0]["mbps"] is not None:
        mean = sum(s["mbps"] * s["seconds"] for s in steps) / sum(s["seconds"] for s in steps)
        expect(page.locator(".stretch p")).to_contain_text(f"a mean of {number(mean)} Mbit/s")


def drag(page, screen, start, end):
    """Between two shares of the timeline's width; on a phone, with a finger."""
    page.locator(".panels").scroll_into_view_if_needed()
    box = page.locator(".panels").bounding_box()
    points = [(box["x"] + at * box["width"], box["y"] + box["height"] / 2) for at in (start, end)]
    if screen == "wide":
        page.mouse.move(*points[0])
        page.mouse.down()
        page.mouse.move(*points[1])
        page.mouse.up()
        return
    session = page.context.new_cdp_session(page)
    for kind, held in (("touchStart", points[:1]), ("touchMove", points[1:]), ("touchEnd", [])):
        touches = [{"x": x, "y": y} for x, y in held]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


@on_both_screens
def test_a_drag_gives_a_stretch_its_shares_and_flame_graphs(page, show, screen):
    result = show("run")
    drag(page, screen, 0.65, 0.52)
    flame = page.locator(".flame").first
    expect(flame.locator(".scope")).to_contain_text("Trial 2, second 2.0 to 4.0")
    check_stretch(page, result["trials"][1]["timeline"][8:])
    assert clipped(page.locator(".timeline")) == []
    assert "per packet" not in search(flame, "BIO_read")[0]  # a stretch's packets are not known
    button(page, "Show the whole run").click()
    assert category_figures(flame) == percentages(result["ends"]["client"]["profile"]["shares"])


def test_the_keyboard_selects_across_trials_and_a_function_gives_the_whole_run(page, show):
    first, second, _ = (trial["timeline"] for trial in show("run")["trials"])
    page.locator(".panels").focus()
    for key in ["Home", *["ArrowRight"] * 3, "Shift+ArrowRight"]:
        page.keyboard.press(key)
    expect(page.locator(".stretch b")).to_have_text("Trial 1, second 3.0 to trial 2, second 1.0")
    check_stretch(page, first[12:] + second[:4])
    page.locator("[data-frame]").first.click()
    expect(page.locator(".selection")).to_be_hidden()
    expect(page.locator(".scope").last).to_contain_text("The whole run")


def test_a_change_is_marked_where_the_chart_shows_it(page, show):
    trials = show("run")["trials"]
    (change,) = trials[1]["changes"]
    sentence = f"control-channel rose from {change['before']:.1%} to {change['after']:.1%}"
    expect(page.locator(".marks li")).to_contain_text(sentence)
    panel = page.locator(".panel[data-name=client]")
    area, whole = panel.locator(".c-control-channel").bounding_box(), panel.locator(".grid").first
    width = whole.bounding_box()["width"]
    assert float(panel.locator(".mark").get_attribute("x1")[:-1]) == pytest.approx(50, abs=0.5)
    assert (area["x"] - whole.bounding_box()["x"]) / width == pytest.approx(1 / 2, abs=0.01)
    assert area["width"] / width == pytest.approx(1 / 6, abs=0.01)


def test_a_running_process_has_a_timeline_without_rates(page, show):
    steps = show("profile")["timeline"]
    assert page.locator(".panel").count() == page.locator(".marks li").count() == 1
    page.locator(".panels").press("End")
    check_stretch(page, steps[-2:], ["process"])


def test_a_column_of_many_trials_is_exact(page, tmp_path):
    save_run(tmp_path / "run", timed_records(times=1) * 81)
    in_process("report", tmp_path / "run")
    page.goto((tmp_path / "run/report.html").as_uri())
    page.locator(".panels").press("Home")
    expect(page.locator(".stretch b")).to_contain_text("to trial 2")
    trials = load(tmp_path / "run/result.json")["trials"]
    check_stretch(page, trials[0]["timeline"] + trials[1]["timeline"])


def test_a_lightly_loaded_end_gets_wider_columns_and_no_empty_ones():
    steps = [
        TimeStep(
            at_seconds=n / 4, seconds=0.25, mbps=1, samples={"a": 25}, shares={"a": {"crypto": 1}}
        )
        for n in range(12)
    ]
    panel = Timeline({1: steps}, None).panel("a")
    assert (panel.samples, panel.has_gaps) == (150, False)
