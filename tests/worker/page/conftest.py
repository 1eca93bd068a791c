from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.worker.page.browsing import DESK, ZONE

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def visit(browser):
    """Opens a worker's page. No script may fail, no policy be broken, and nothing be asked of another host."""
    pages = []
    faults = []
    origins = []

    def new_page(device):
        page = browser.new_page(timezone_id=ZONE, **device)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(tuple(origins)) or faults.append(request.url))
        return page

    def go(port, device=DESK, **view):
        """A test has one page, on the device of its first visit."""
        if not pages:
            pages.append(new_page(device))
        origins.append(f"http://127.0.0.1:{port}/")
        pages[0].goto(f"{origins[-1]}#{urlencode(view)}")
        return pages[0]

    yield go
    for page in pages:
        page.close()
    assert not faults
