import importlib.util
import os
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# Pages that live for seconds never repay the optimising compiler, and no test has an address bar.
FRUGAL = [
    "--js-flags=--no-opt",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "RenderDocument,PaintHolding,Translate,OptimizationHints,MediaRouter",
]
PROGRAMS = {
    # The shell is the same engine without the browser around it, and costs less to run.
    "chromium": ("chromium-headless-shell", "chromium", "chromium-browser"),
    "firefox": ("firefox", "firefox-esr"),
}


@pytest.fixture(scope="session")
def browser():
    """Chromium, or the browser that KERNELWATCH_TEST_BROWSER names."""
    wanted = os.environ.get("KERNELWATCH_TEST_BROWSER")
    name = wanted or "chromium"
    if name not in PROGRAMS:
        pytest.fail(f"KERNELWATCH_TEST_BROWSER is {name!r}, not one of {', '.join(PROGRAMS)}")
    path = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
    if path is None or importlib.util.find_spec("playwright") is None:
        stop = pytest.fail if wanted or os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {name} on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if name == "firefox":
            # This channel drives a stock Firefox, over WebDriver BiDi.
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield playwright.chromium.launch(executable_path=path, args=QUIET + FRUGAL)
