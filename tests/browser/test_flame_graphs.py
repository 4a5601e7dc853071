"""Searching, zooming and moving in a flame graph, wherever it is shown."""

import re
import xml.etree.ElementTree as ET

import pytest
from playwright.sync_api import expect

from analysis.formats.stack_files import load_stacks
from tests.browser.reading import (
    button,
    category_figures,
    clipped,
    is_on_screen,
    on_both_screens,
    percentages,
    profiles_of,
    rows,
    search,
)
from tests.browser.sample_pages import HOSTILE, INFERRED
from tests.rig import load
from tracing.functions import charged
from tracing.profile import sampling_error

PLACES = ("page", "file", "cell")

NO_MATCH = ["No frame matches."]


@pytest.fixture
def graph(page, show, folder):
    """The run's client graph: on its page, in its own file, or in a matrix cell's details."""

    def open_in(place):
        if place == "file":
            page.goto((folder / "run/client.svg").as_uri())
        else:
            show("run" if place == "page" else "matrix")
        if place == "cell":
            button(page, "Details").first.click()
        return page.locator(".flame").first

    return open_in


def share_under(stacks, text):
    """Without the interrupts that landed there, and those interrupts."""
    own = with_interrupts = 0
    for (_, frames), samples in stacks.items():
        own += samples if any(text in frame for frame in charged(frames)) else 0
        with_interrupts += samples if any(text in frame for frame in frames) else 0
    return own / stacks.total(), (with_interrupts - own) / stacks.total()


@pytest.mark.parametrize("place", PLACES)
def test_a_search_gives_the_same_figure_everywhere(graph, folder, place):
    flame, stacks = graph(place), load_stacks(folder / "run/client.folded")
    profile = profiles_of(load(folder / "run/result.json"))["client"]
    own, interrupts = share_under(stacks, "[libc.so.6]")
    (said,) = search(flame, "[LIBC.so.6]")
    assert interrupts and said.startswith(f"{own:.1%} ")
    assert said.endswith(f"Interrupts that landed there add {interrupts:.1%}.")
    assert f"crypto {profile['crypto_share']:.1%}" in said
    alone, interrupts = share_under(stacks, "sendto [libc")
    box = flame.locator(".frame title", has_text="sendto [libc").text_content()
    assert box.endswith(f"{alone + interrupts:.1%}, socket-io; {alone:.1%} without interrupts")
    # Narrow frames too, which a pruned graph would lose.
    assert search(flame, "_lock")[0].startswith(f"{share_under(stacks, '_lock')[0]:.1%} ")
    assert search(flame, "no such frame") == ["No frame matches."]

    assert category_figures(flame) == percentages(profile["shares"])
    button(flame, "crypto").first.click()
    cost = f"{profile['per_packet']['crypto']:,.0f} ns per packet"
    expect(flame.locator(".found")).to_have_text(
        f"{profile['crypto_share']:.1%} ({cost}) is crypto."
    )
    assert flame.locator(".match", has_text="EVP_EncryptUpdate").count()
    assert not flame.locator(".match", has_text="sendto").count()


def test_a_function_has_the_same_total_in_the_table_and_in_the_graph(page, show):
    functions = profiles_of(show("run"))["server"]["functions"][:15]
    buttons = page.locator(".functions[data-name=server] [data-frame]:visible")
    said = buttons.evaluate_all("""rows => rows.map(row => {
        row.click();
        return document.querySelector(".flame[data-name=server] .found").textContent;
    })""")
    assert [text.split(" ns")[0] for text in said] == [
        f"{f['total_share']:.1%} ({f['total_per_packet']:,.0f}" for f in functions
    ]
    assert any("Interrupts" in text for text in said)


@on_both_screens
def test_a_function_leads_to_its_frames_alone(page, show):
    functions = profiles_of(show("run"))["client"]["functions"]
    section, flame = page.locator(".functions").first, page.locator(".flame").first
    button(section, "Total").click()
    totals = sorted((f["total_share"] for f in functions), reverse=True)[:15]
    assert [row[2].split()[1] for row in rows(section)] == [f"{share:.1%}" for share in totals]
    button(section, "Show all").click()
    section.get_by_text("poll [libc.so.6]", exact=True).click()
    matches = flame.locator(".match title").all_text_contents()
    assert {text.split(":")[0] for text in matches} == {"poll [libc.so.6]"}
    assert is_on_screen(flame.locator(".match:focus")) and is_on_screen(flame.locator(".found"))


def test_a_differential_graph_gives_each_arm_its_own_figure(page, show, folder):
    show("compare")
    expected = []
    for arm, name in enumerate(("proto=udp", "proto=tcp"), 1):
        place = folder / f"stored/comparison/arms/{arm}"
        share, _ = share_under(load_stacks(place / "client.folded"), "tcp_")
        cost = share * sum(
            profiles_of(load(place / "result.json"))["client"]["per_packet"].values()
        )
        expected.append(f"{name}: {share:.1%} ({cost:,.0f} ns per packet)")
    said = search(page.locator(".flame").first, "tcp_")
    assert [text.split(" matches")[0] for text in said] == expected


@pytest.mark.parametrize(
    ("place", "screen"), [("page", "wide"), ("cell", "phone"), ("file", "phone")]
)
def test_after_a_zoom_the_frame_and_the_controls_are_on_screen(page, graph, place):
    flame = graph(place)
    search(flame, "<script>")
    expect(flame.locator(".match title")).to_contain_text(HOSTILE)
    frame = flame.locator(".frame", has_text="sendto [libc").first
    frame.click()
    width = flame.locator(".frames").bounding_box()["width"]
    assert frame.bounding_box()["width"] == pytest.approx(width, abs=4)
    assert 0.8 < width / page.viewport_size["width"] <= 1 and frame.bounding_box()["height"] > 14
    reset = button(flame, "Reset zoom")
    assert is_on_screen(frame) and is_on_screen(reset) and clipped(flame) == []
    reset.click()
    assert frame.bounding_box()["width"] < width / 2


def test_frames_are_reached_by_keyboard(page, graph):
    flame = graph("cell")
    flame.locator("select").focus()
    status = flame.locator(".status")
    page.keyboard.press("Tab")
    expect(status).to_contain_text("all of OpenVPN 2.6")
    for key in ["ArrowUp"] * 6:
        page.keyboard.press(key)
    first = status.inner_text()
    page.keyboard.press("ArrowRight")
    assert status.inner_text() != first
    page.keyboard.press("ArrowDown")
    expect(status).to_contain_text(INFERRED)
    page.keyboard.press("Enter")
    expect(flame.locator(".frame", has_text="BIO_read")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(flame.locator(".frame", has_text="BIO_read")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_frames_that_do_not_match_can_still_be_read(page, graph, scheme):
    page.emulate_media(color_scheme=scheme)
    flame = graph("file")
    search(flame, "EVP_")
    text, box, opacity, group, paper = flame.locator(".dim:has(text)").first.evaluate("""frame => {
        const [text, box] = ["text", "rect"].map(tag => getComputedStyle(frame.querySelector(tag)));
        return [text.fill, box.fill, box.fillOpacity, getComputedStyle(frame).opacity,
                getComputedStyle(frame.closest(".sheet")).backgroundColor];
    }""")
    page.emulate_media(color_scheme="light")
    text, box, paper = ([int(n) for n in re.findall(r"\d+", rgb)] for rgb in (text, box, paper))
    behind = [p + (b - p) * float(opacity) for b, p in zip(box, paper, strict=True)]
    dark, light = sorted(sum((n / 255) ** 2.2 for n in rgb) / 3 + 0.05 for rgb in (text, behind))
    assert group == "1" and light / dark > 4.5


def test_a_graph_narrows_to_a_core(page, graph, folder):
    flame = graph("file")
    seconds = profiles_of(load(folder / "run/result.json"))["client"]["cores"]["0"]
    flame.locator("select").select_option(label="core 0")
    figures = category_figures(flame)
    own = sum(seconds[name] for name in figures)
    assert figures == percentages({name: seconds[name] / own for name in figures})
    expect(flame.locator(".scope")).to_contain_text("on core 0")


def test_the_file_explains_its_names_without_a_script(folder):
    still = ET.parse(folder / "run/client.svg").find("{*}g")
    texts = " ".join(still.itertext())
    assert HOSTILE in texts and "--symbols download" in texts and "~ marks" in texts


def test_scripts_write_figures_as_python_does(page, show):
    show("speed")
    written = page.evaluate("""[...Array(401).keys()].map(n =>
        [percent(n / 400), whole(n * 12.5), fixed(100 * samplingError(n, 400), 1)])""")
    assert written == [
        [f"{n / 400:.1%}", f"{n * 12.5:,.0f}", f"{100 * sampling_error(n, 400):.1f}"]
        for n in range(401)
    ]


def test_a_search_in_quotes_finds_a_function_by_its_name_alone(graph):
    flame = graph("file")
    assert search(flame, '"sendto"') == search(flame, '"sendto [libc.so.6]"') != NO_MATCH
    assert search(flame, '"sendt"') == NO_MATCH


def test_the_status_line_forgets_a_frame_when_other_samples_are_shown(page, graph):
    flame = graph("file")
    flame.locator(".frame", has_text="sendto [libc").first.dblclick()
    assert page.evaluate("getSelection().toString()") == ""
    page.mouse.move(0, 0)
    flame.locator("select").focus()
    flame.locator("select").select_option(label="core 0")
    expect(flame.locator(".status")).to_contain_text("Click a frame")


def test_a_graph_in_its_own_file_has_a_title_and_scrolls_by_keyboard(page, graph):
    page.set_viewport_size({"width": 900, "height": 300})
    graph("file")
    assert "lient" in page.title()
    page.locator(".sheet").evaluate("sheet => { sheet.scrollTop = 0 }")
    page.keyboard.press("End")
    expect(page.locator(".sheet")).not_to_have_js_property("scrollTop", 0)
