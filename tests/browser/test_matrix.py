"""The table of cells: sorting, filtering, exports, and the way to a cell's details and back."""

import csv
import re
import shutil

from playwright.sync_api import expect

from analysis.views.reports.collection import collection_page
from bench.synthetic import result_like, save
from tests.browser.reading import button, rows
from tests.browser.sample_pages import HOSTILE
from tests.rig import in_process


def column(page, place):
    return [row[place] for row in rows(page.locator("#cells")) if row[1] == "ok"]


def test_a_measured_zero_sorts_as_zero_and_the_unknown_last(page, show):
    show("matrix")
    for expected in (["90.0", "381", "1,000"], ["1,000", "381", "90.0"]):
        button(page, "Median").click()
        assert column(page, 2) == [f"{number} Mbit/s" for number in expected]
        assert rows(page.locator("#cells"))[-1][1] == "failed"
    for zero_at in (0, 1):
        button(page, "Crypto").click()
        shares = column(page, 5)
        assert shares[zero_at].startswith("0.0%") and shares[2].startswith("unknown")


def test_the_csv_follows_the_filter_and_keeps_text_as_text(page, show, folder):
    show("matrix")
    page.get_by_label("Filter scenarios").fill("<SCRIPT> =1+1 Mbit")
    assert column(page, 2) == ["1,000 Mbit/s"]
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV of the 1 scenario shown").click()
    shown = list(csv.reader(download.value.path().read_text().splitlines()))
    every = list(csv.reader((folder / "matrix/report.csv").read_text().splitlines()))
    assert shown == [every[0], every[3]] and f"'{HOSTILE}" in shown[1]
    assert not any(cell.startswith("=") for row in every for cell in row)
    assert "<script>" not in (folder / "matrix/report.md").read_text()


def test_back_closes_the_details_and_forward_opens_them(page, show):
    show("speed")
    show("matrix")
    details = page.locator("dialog")
    button(page, "Details").nth(2).click()
    expect(details.locator("h1")).to_contain_text(HOSTILE)
    page.go_back()
    expect(details).to_be_hidden()
    expect(page.locator("#cells")).to_be_visible()
    page.go_forward()
    expect(details).to_be_visible()
    page.reload()
    button(details, "Close").click()
    page.wait_for_url("**/matrix/report.html")
    page.go_back()
    expect(page.locator("h1")).to_contain_text("ciphers alone")


def test_a_late_close_event_does_not_go_back_a_second_time(page, show):
    """Back and Forward follow each other before the dialog has sent its `close` event."""
    show("matrix")
    button(page, "Details").first.click()
    expect(page.locator("dialog")).to_be_visible()
    went_back = page.evaluate("""async () => {
        let calls = 0;
        history.back = () => calls++;
        const closed = new Promise((done) => detail.addEventListener("close", done));
        // Unpacking lasts until that event has come.
        const text = Response.prototype.text;
        Response.prototype.text = function () { return closed.then(() => text.call(this)); };
        for (const address of [location.pathname, "#cell-1"]) {
            history.replaceState("opened here", "", address);
            dispatchEvent(new PopStateEvent("popstate"));
        }
        await closed;
        return calls;
    }""")
    assert went_back == 0
    expect(page.locator("dialog")).to_be_visible()
    page.goto("about:blank")


def test_the_filter_still_holds_after_leaving_and_coming_back(page, show):
    show("speed")
    show("matrix")
    page.get_by_label("Filter scenarios").fill("=/b")
    page.go_back()
    page.go_forward()
    expect(page.get_by_label("Filter scenarios")).to_have_value("=/b")
    expect(page.locator("#count")).to_have_text("1 of 4")


def test_what_does_not_fit_in_the_page_is_loaded_from_beside_it(page, tmp_path, monkeypatch):
    limits = {"_MOST_PAGE_BYTES": 0, "_MOST_ROW_BYTES": 0, "_MOST_EXPORT_BYTES": 0}
    for name, value in limits.items():
        monkeypatch.setattr(collection_page, name, value)
    for streams in (1, 2, 3):
        result = result_like([100 * streams] * 3, streams=streams)
        result["ends"]["client"]["machine"]["kernel"] = f"6.{streams % 2}"
        save(tmp_path / f"in/{streams}", result)
    in_process("report", tmp_path / "in", "--out", out := tmp_path / "out")
    page.goto((out / "report.html").as_uri())
    expect(page.locator("#count")).to_have_text("3 of 3")
    assert page.locator("table.cells").count() == 2
    page.get_by_label("Filter scenarios").fill("streams=2")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV of the 1 scenario shown").click()
    (row,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert (row["streams"], float(row["median"])) == ("2", 200)
    page.get_by_role("button", name="Details").click()
    expect(page.locator("dialog .headline")).to_have_text("200 Mbit/s")
    shutil.rmtree(out / "report-parts")
    page.reload()
    expect(page.get_by_text(re.compile("cannot be loaded"))).to_be_visible()
