"""A page of a published site in Chromium, which may request nothing outside the site's folder."""

import csv
import io
from pathlib import Path
from urllib.parse import urlencode

IS_DRAWN = """() => {
    const main = document.querySelector("main");
    return main.ariaBusy === "false" && main.dataset.shows === location.hash;
}"""


class Tab:
    def __init__(self, browser, root, **options):
        self.root = root
        self.requests, self.faults = [], []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(20_000)
        self.context.route("**/*", self._route)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note)

    def _route(self, route):
        url = route.request.url
        if url.startswith(self.root):
            self.requests.append(url.removeprefix(self.root))
            route.continue_()
        else:
            self.faults.append(f"request to {url}")
            route.abort()

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.faults.append(message.text)

    def open(self, page="overview", **query):
        """`p_name` stands for the filter `p.name`."""
        query = {name.replace("p_", "p.", 1): value for name, value in query.items()}
        return self.visit(f"{self.root}index.html#{page}?{urlencode(query, doseq=True)}")

    def visit(self, url):
        self.page.goto(url)
        return self.settle()

    def settle(self):
        self.page.wait_for_function(IS_DRAWN)
        return self

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settle()

    def pick(self, name, value):
        self.page.select_option(f"select#{name}", value)
        return self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()
        return self

    def text(self, selector="main"):
        return " ".join(self.page.inner_text(selector).split())

    def rows(self, selector):
        rows = self.page.locator(f"{selector} tbody tr:visible").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
        )
        return [[" ".join(cell.split()) for cell in row] for row in rows]

    def traces(self, role):
        """What Plotly was given, by the line that it belongs to."""
        traces = self.page.evaluate("() => document.getElementById('chart').data")
        return {each["meta"]["line"]: each for each in traces if each["meta"]["role"] == role}

    def layout(self):
        return self.page.evaluate("() => document.getElementById('chart').layout")

    def pixel(self, x, y):
        """Where a point of the chart is in the window."""
        self.page.locator("#chart").scroll_into_view_if_needed()
        return self.page.evaluate(
            """([x, y]) => {
                const chart = document.getElementById("chart");
                const { left, top } = chart.getBoundingClientRect();
                const { xaxis, yaxis } = chart._fullLayout;
                return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
            }""",
            [x, y],
        )

    def click_point(self, x, y):
        before = self.page.url
        self.page.mouse.move(*self.pixel(x, y))
        self.page.wait_for_selector(".hovertext")
        self.page.mouse.click(*self.pixel(x, y))
        self.page.wait_for_url(lambda url: url != before)
        return self.settle()

    def download(self):
        with self.page.expect_download() as download:
            self.page.click("#csv")
        text = Path(download.value.path()).read_text(encoding="utf-8")
        return list(csv.DictReader(io.StringIO(text)))
