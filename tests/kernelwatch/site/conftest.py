import importlib.util
import os
import shutil

import pytest

from tests.kernelwatch.site.browser import Tab

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None or importlib.util.find_spec("playwright") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs chromium on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def new_tab(browser):
    """Opens tabs on a site's folder or address. A console error or outside request fails."""
    tabs = []

    def make(site, **options):
        tabs.append(Tab(browser, site if isinstance(site, str) else f"{site.as_uri()}/", **options))
        return tabs[-1]

    yield make
    for tab in tabs:
        tab.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
