"""One real browser, and one set of pages, for all of these tests."""

import pytest
from playwright.sync_api import sync_playwright

from tests.browser import sample_pages
from tests.rig import load

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# On a busy machine, Chromium can lose an animated scroll that follows a script's scroll.
NOT_ANIMATED = ["--disable-smooth-scrolling"]
SCREENS = {
    "wide": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True},
}


@pytest.fixture(scope="package")
def browser(needs):
    with sync_playwright() as playwright:
        flags = QUIET + NOT_ANIMATED
        browser = playwright.chromium.launch(executable_path=needs("chromium"), args=flags)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def folder(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    sample_pages.write_all(folder)
    return folder


@pytest.fixture(scope="package")
def tabs(browser):
    """A tab for each screen, since a new one takes longer than most tests."""
    trouble = []
    tabs = {name: browser.new_page(offline=True, **screen) for name, screen in SCREENS.items()}
    for tab in tabs.values():
        tab.set_default_timeout(15_000)
        tab.on("pageerror", lambda error: trouble.append(error))
        tab.on("dialog", lambda dialog: trouble.append(dialog.message))
        tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    return tabs, trouble


@pytest.fixture
def screen():
    """A test that is for both screens has this as a parameter."""
    return "wide"


@pytest.fixture
def page(tabs, screen):
    by_screen, trouble = tabs
    trouble.clear()
    by_screen[screen].set_viewport_size(SCREENS[screen]["viewport"])  # A test may have changed it.
    yield by_screen[screen]
    assert by_screen[screen].evaluate("window.hacked") is None and trouble == []


@pytest.fixture
def show(page, folder):
    """Opens a kind of page, and returns the JSON that its figures must agree with."""

    def open_page(kind):
        file, document = sample_pages.PAGES[kind]
        page.goto((folder / file).as_uri())
        return load((folder / file).with_name(document))

    return open_page
