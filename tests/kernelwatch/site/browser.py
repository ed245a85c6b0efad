"""A page of a published site in a browser. An error, or a request to anywhere else, is a fault."""

import csv
import io
from pathlib import Path
from urllib.parse import parse_qs, urlencode

# Polling would make the browser paint a frame each time.
UNTIL_DRAWN = """() => new Promise((resolve, reject) => {
    const main = document.querySelector("main");
    const observer = new MutationObserver(check);
    function check() {
        if (main.getAttribute("aria-busy") !== "false") return;
        if (main.dataset.shows !== location.hash) return;
        observer.disconnect();
        resolve();
    }
    observer.observe(main, { attributes: true });
    setTimeout(() => reject(new Error(`${location.hash} was not drawn`)), 15_000);
    check();
})"""
# Over BiDi, Playwright hears of no download, so the file is taken from the link that saves it.
CATCH_DOWNLOAD = """() => new Promise((resolve) => {
    const [createObjectURL, { click }] = [URL.createObjectURL, HTMLElement.prototype];
    let blob;
    URL.createObjectURL = (given) => createObjectURL((blob = given));
    HTMLAnchorElement.prototype.click = async function () {
        HTMLAnchorElement.prototype.click = click;
        URL.createObjectURL = createObjectURL;
        resolve([this.download, await blob.text()]);
    };
    document.getElementById("csv").click();
})"""
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}


class Tab:
    def __init__(self, browser, root, **options):
        self.root, self.faults = root, []
        self.is_firefox = browser.browser_type.name != "chromium"
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(15_000)
        self.context.add_init_script(path=Path(__file__).with_name("plotly_stand_in.js"))
        self.page = self.context.new_page()
        self.page.on("request", self._check)
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note)

    def _check(self, request):
        if not request.url.startswith((self.root, "data:", "blob:")):
            self.faults.append(f"request to {request.url}")

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.faults.append(message.text)

    def use_plotly(self, is_used=True):
        """From the next drawing on, for a test that points at a chart or reads its labels."""
        self.page.evaluate("isUsed => { window.usesPlotly = isUsed; }", is_used)
        return self

    def open(self, page="overview", **query):
        """`p_name` stands for the filter `p.name`."""
        query = {name.replace("p_", "p.", 1): value for name, value in query.items()}
        return self.visit(f"{self.root}index.html#{page}?{urlencode(query, doseq=True)}")

    def visit(self, url):
        if self.url.partition("#")[0] == url.partition("#")[0] and "#" in url:
            self.page.evaluate("url => { location.href = url; }", url)
        else:
            self.page.goto(url)
        return self.settle()

    def query(self):
        """The address's values, each as a list."""
        address = self.page.evaluate("() => location.hash")
        return parse_qs(address.partition("?")[2], keep_blank_values=True)

    @property
    def url(self):
        return self.page.evaluate("() => location.href")

    def settle(self):
        self.page.evaluate(UNTIL_DRAWN)
        return self

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settle()

    def back(self):
        before = self.url
        self.page.evaluate("() => history.back()")
        return self._moved_from(before)

    def _moved_from(self, url):
        self.page.wait_for_function("url => location.href !== url", arg=url)
        return self.settle()

    def tick(self, label):
        self.page.get_by_label(label, exact=True).click()
        return self.settle()

    def pick(self, name, value):
        self.page.select_option(f"select#{name}", value)
        return self.settle()

    def press(self, *keys):
        # In Firefox, the space bar ticks a box only in the window that has the focus.
        self.page.bring_to_front()
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()
        return self

    def text(self, selector="main"):
        return " ".join(self.page.inner_text(selector).split())

    def texts(self, selector):
        return [" ".join(each.split()) for each in self.page.locator(selector).all_inner_texts()]

    def focused(self):
        return self.page.evaluate("() => document.activeElement.id")

    def is_in_view(self, selector):
        """All of it."""
        return self.page.locator(selector).first.evaluate(
            """element => {
                const { top, bottom, left, right } = element.getBoundingClientRect();
                return bottom > top && top > -1 && bottom <= innerHeight + 1
                    && left >= 0 && right <= innerWidth;
            }"""
        )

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
        before = self.url
        self.page.mouse.move(*self.pixel(x, y))
        self.page.wait_for_selector(".hovertext")
        self.page.mouse.click(*self.pixel(x, y))
        return self._moved_from(before)

    def tap_point(self, x, y):
        if self.is_firefox:
            # Playwright cannot give it a touch screen.
            return self.click_point(x, y)
        before = self.url
        self.page.touchscreen.tap(*self.pixel(x, y))
        return self._moved_from(before)

    def drag(self, start, end):
        """Between two pixels."""
        before = self.url
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()
        return self._moved_from(before)

    def download(self):
        """The rows of the CSV. Its name is left in `file_name`."""
        self.file_name, text = self.page.evaluate(CATCH_DOWNLOAD)
        return list(csv.DictReader(io.StringIO(text)))
