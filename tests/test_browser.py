"""The pages, in a real browser, with names that try to be code."""

import csv

import pytest
from playwright.sync_api import expect, sync_playwright

from bench.synthetic import STORED, result_like, save
from tests.rig import ovpnlab

HOSTILE = """=1+1"'</script><script>window.hacked=1</script><img src=x onerror=alert(1)>"""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for number, (speed, program) in enumerate([(90, "/b"), (1000, HOSTILE), (300, "/a")]):
        cell = save(folder / f"in/{number}", result_like([speed] * 3, client_openvpn=program))
        stacks = (
            (STORED / "client.folded").read_text().replace("EVP_EncryptUpdate", f"EVP_{HOSTILE}")
        )
        (cell / "client.folded").write_text(stacks)
    ovpnlab("report", folder / "in", "--out", folder / "out")
    ovpnlab("report", folder / "in/1")
    return folder


@pytest.fixture
def page(needs):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs("chromium"), args=QUIET)
        page, trouble = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        yield page
        assert page.evaluate("window.hacked") is None and trouble == []
        browser.close()


def zoom_and_search(flame):
    box = flame.locator(".frame", has_text="EVP_=1+1").first.locator("rect")
    assert float(box.get_attribute("width")) < 600
    box.click()
    expect(box).to_have_attribute("width", "1180")
    flame.get_by_text("Reset zoom").click()
    assert float(box.get_attribute("width")) < 600
    flame.get_by_label("Search frames").fill("<script>")
    expect(flame.locator(".found")).to_contain_text("% matches")
    assert 0 < flame.locator(".match").count() < flame.locator(".dim").count()


def test_the_table_sorts_and_filters(page, folder):
    page.goto((folder / "out/report.html").as_uri())
    medians = page.locator("#cells tbody tr:visible td:nth-child(3)")
    for expected in (["90.0", "300", "1,000"], ["1,000", "300", "90.0"]):
        page.get_by_role("button", name="Median").click()
        expect(medians).to_have_text([f"{number} Mbit/s" for number in expected])
    page.get_by_label("Filter cells").fill("<SCRIPT> =1+1")
    expect(medians).to_have_text(["1,000 Mbit/s"])
    page.get_by_role("button", name="Details").click()
    expect(page.locator("dialog h1")).to_contain_text(HOSTILE)
    zoom_and_search(page.locator("dialog svg.flame").first)


def test_a_flame_graph_works_alone_and_narrows_to_a_core(page, folder):
    page.goto((folder / "in/1/client.svg").as_uri())
    zoom_and_search(page.locator("svg"))
    page.get_by_label("Core").select_option(label="core 0")
    assert page.locator(".frame").count() > 20


def test_exports_keep_text_as_text(folder):
    rows = list(csv.reader((folder / "out/report.csv").read_text().splitlines()))
    assert f"'{HOSTILE}" in rows[2]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert "<script>" not in (folder / "out/report.md").read_text()
