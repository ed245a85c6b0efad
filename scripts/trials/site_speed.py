"""How long the site's pages take to open, and what they load, on a long history of a real suite.

Each page is opened in Chromium with an empty cache, from the server of `asv preview`. Exits 1 if a
target is missed.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from long_history import build
from playwright.sync_api import Browser, sync_playwright
from tabulate import tabulate

PAGES = ("overview", "history", "sizes", "peers", "compare", "benchmarks")
TARGET_SECONDS = {"overview": 1, "history": 2}
TARGET_KILOBYTES = {"overview": 500}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]

# Notes when the text is in place, and then when the chart is too.
WATCH = """
    window.moments = {};
    new MutationObserver(() => {
        if (document.querySelector("main h1")) moments.text ??= performance.now();
        if (document.querySelector("main[aria-busy=false]"))
            requestAnimationFrame(() => setTimeout(() => (moments.all ??= performance.now())));
    }).observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
"""
LOADED = """() => ["navigation", "resource"]
    .flatMap((kind) => performance.getEntriesByType(kind))
    .reduce((total, entry) => total + entry.transferSize, 0)"""


def asv(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "asv", *arguments]


@contextmanager
def previewed(project: Path, site: Path) -> Iterator[str]:
    command = asv("preview", "--html-dir", str(site))
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(m[0] for line in server.stdout or () if (m := re.search(r"http\S+", line)))
        finally:
            server.terminate()


def opened(browser: Browser, address: str) -> tuple[float, float, float]:
    """Returns the seconds until the text, seconds until all is painted, and kilobytes."""
    with browser.new_context() as context:
        context.add_init_script(WATCH)
        page = context.new_page()
        page.goto(address)
        page.wait_for_function("() => moments.all", polling=200)
        if not page.locator("main section").count():
            raise SystemExit(f"{address} shows: {page.inner_text('main')}")
        moments = page.evaluate("() => moments")
        return moments["text"] / 1000, moments["all"] / 1000, page.evaluate(LOADED) / 1000


def measure(project: Path, site: Path, repeats: int) -> dict[str, list[float]]:
    with previewed(project, site) as root, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        runs = {page: [opened(browser, f"{root}#{page}") for _ in range(repeats)] for page in PAGES}
    return {page: list(map(statistics.median, zip(*runs[page], strict=True))) for page in PAGES}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--results", type=Path, help="build a history from this folder's results")
    source.add_argument("--project", type=Path, help="take a history that long_history.py built")
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--site", type=Path, help="publish here, unless there is a site already")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        project = args.project or Path(temporary, "project")
        if args.results:
            build(args.results, project, args.commits)
        site = (args.site or Path(temporary, "html")).absolute()
        if not (site / "index.html").exists():
            subprocess.run(asv("publish", "--html-dir", str(site)), cwd=project, check=True)
        figures = measure(project, site, args.repeats)

    columns = ["Page", "Text, seconds", "All, seconds", "Loaded, kB"]
    rows = [[page, *own] for page, own in figures.items()]
    print(tabulate(rows, columns, tablefmt="github", floatfmt=["", ".2f", ".2f", ",.0f"]))
    missed = [
        *(f"{page} in {s} s" for page, s in TARGET_SECONDS.items() if figures[page][1] > s),
        *(f"{page} under {k} kB" for page, k in TARGET_KILOBYTES.items() if figures[page][2] > k),
    ]
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nEvery target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
