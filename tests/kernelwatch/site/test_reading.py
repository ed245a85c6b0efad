"""Whether the pages can be read: numbers, labels, search, a phone, both themes, a slow line."""

import itertools
import re

import pytest

from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site.h100 import TOKENS
from tests.kernelwatch.site.sample import NORM

pytestmark = pytest.mark.xdist_group("site")

PAGES = ["overview", "peers", "benchmarks", "history", "sizes", "compare"]
UNREADABLE = re.compile(r"\de[+\-−]\d|(?<![\w.=x])\d{5,} ?[kMG]?B|\d relative|NaN|undefined|null")


def test_numbers_have_a_fitting_unit_and_no_exponent(h100):
    h100.use_plotly()
    expected = {
        (12_610_000_000, "bytes"): "12.61 GB",
        (689_500, "bytes"): "689.5 kB",
        (999_999, "bytes"): "1.000 MB",
        (0, "bytes"): "0 B",
        (0.001626, "relative"): "0.1626%",
        (2e-9, "relative"): "2.000×10⁻⁷%",
        (0.0421, "ms"): "42.10 μs",
        (1_234_567, "tokens/s"): "1,235,000 tokens/s",
        (-2.5, "unit"): "−2.500",
        (3.4e12, "FLOP"): "3.400 TFLOP",
    }
    show = "all => all.map((each) => formatValue(...each).replace('\\u00a0', ' '))"
    assert h100.page.evaluate(show, list(map(list, expected))) == list(expected.values())

    everything = {"p_tokens": [1, 128, 16384]}
    for page, query in [
        ("sizes", {"benchmark": TOKENS, "metric": "peak_memory", **everything}),
        ("sizes", {"benchmark": TOKENS, "metric": "bandwidth", "scale": "log", **everything}),
        ("sizes", {"benchmark": "rmsnorm.Tokens.track_error"}),
        ("history", {"benchmark": TOKENS, "metric": "peak_memory", **everything}),
        ("history", {"benchmark": "parallel.training.WideModel.time_full", "metric": "token_rate"}),
        ("benchmarks", {}),
    ]:
        h100.open(page, **query)
        ticks = h100.page.locator("#chart .ytick").all_text_contents()
        cells = h100.texts("#values td, #point td.number, #list td.number")
        assert cells and (len(set(ticks)) == len(ticks) > 2 or page == "benchmarks")
        assert not [text for text in ticks + cells if UNREADABLE.search(text)]


def test_peak_memory_says_that_it_is_above_the_inputs(h100):
    h100.use_plotly()
    name = "Peak memory above the inputs"
    h100.open("history", benchmark=TOKENS, metric="peak_memory")
    assert h100.page.text_content("#chart .ytitle") == name
    assert name in [row[0] for row in h100.rows(".facts")]


@pytest.mark.parametrize("count", [2, 5, 14])
def test_a_chart_draws_every_category_label(phone, count):
    phone.use_plotly()
    labels = [f"Llama-3-8B {index}x1024 realistic" for index in range(count)]
    boxes = phone.open("sizes", benchmark=truth.GEMM).page.evaluate(
        """async (labels) => {
            const [chart, sizes] = [document.getElementById("chart"), [...labels.keys()]];
            const points = sizes.map((at) => ({ at, value: at + 1, track: { case: at, at: [] } }));
            await drawSweep(chart, {
                ...{ sizes, benchmark: { axes: [] }, metric: { unit: "seconds" }, limits: [] },
                ...{ axis: { name: "batch", labels }, values: points.map(({ value }) => value) },
                lines: [{ name: "cuda", look: lookOf(0, 0), points }],
            });
            return [chart, ...chart.querySelectorAll(".xtick text")]
                .filter((each) => each.checkVisibility({ opacityProperty: true }))
                .map((e) => ({ ...e.getBoundingClientRect().toJSON(), text: e.textContent }));
        }""",
        labels,
    )
    chart, *ticks = boxes
    assert [t["text"].replace(" ", "") for t in ticks] == [t.replace(" ", "") for t in labels]
    assert all(a["right"] <= b["left"] + 1 for a, b in itertools.pairwise(ticks))
    assert chart["left"] <= ticks[0]["left"] and ticks[-1]["right"] <= chart["right"]
    assert all(tick["bottom"] <= chart["bottom"] for tick in ticks)


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("fp8 gemm", [truth.GEMM, "fp8.PreciseGemm.track_error"]),
        (" GEMM ", [truth.GEMM, "fp8.PreciseGemm.track_error"]),
        ("time vllm 16384", [TOKENS]),
        ("7168x8192, error", ["fp8.PreciseGemm.track_error"]),
        ("fp8 rmsnorm", []),
    ],
)
def test_search_takes_words_in_any_order(h100, typed, found):
    h100.open("benchmarks").page.fill("#search", typed)
    assert [row[0].split()[0] for row in h100.rows("#list")] == found
    assert h100.query()["search"] == [typed]


@pytest.mark.parametrize(
    ("typed", "opened"),
    [
        ("time tokens=128 residual=False", {"p.tokens": ["128"], "p.residual": ["False"]}),
        (f"{TOKENS}('vllm', True, 256)", {"p.provider": ["vllm"], "p.tokens": ["256"]}),
        ("rmsnorm bandwidth", {"metric": ["bandwidth"]}),
        ("rmsnorm.Tokens.track_forward_host_time", {"metric": ["host_time"]}),
        ("Tokens.time_forward 1.735 μs", {"metric": ["value"]}),
    ],
)
def test_a_search_opens_the_case_and_the_series_that_it_names(h100, typed, opened):
    h100.open("benchmarks").page.fill("#search", typed)
    query = h100.click(f"#list tr:visible a:has-text('{TOKENS}')").query()
    assert {name: query[name] for name in opened} == opened


def test_a_benchmark_is_found_by_a_provider_and_explains_itself(tab):
    for typed in ("liger", "FP16"):
        tab.open("benchmarks").page.fill("#search", typed)
        assert [row[0].split()[0] for row in tab.rows("#list")] == [NORM]
    tab.click("#list a:visible")
    assert tab.rows("#about") == [
        ["provider", "whose kernel it is.", "triton, cuda, vllm"],
        ["residual", "whether a residual is added first.", "True"],
        ["tokens", "the number of rows.", "1024"],
    ]
    assert "replay of a CUDA graph, cold cache" in tab.click("#line-0").text("#about")


def test_on_a_phone_the_finding_and_its_cause_are_on_the_first_screen(phone):
    assert phone.open().is_in_view(".entry")
    phone.click(".entry a")
    assert phone.is_in_view(".headline") and phone.is_in_view("#causes")
    phone.click("#its-history")
    assert "now spills" in phone.text("#reading") and phone.is_in_view("#reading")
    phone.back().click("#its-comparison")
    assert "now spills" in phone.text("#cases tbody tr >> nth=0")
    assert phone.is_in_view("#cases tbody tr")


@pytest.mark.parametrize("page", ["history", "sizes"])
def test_on_a_phone_a_benchmark_says_at_once_what_it_measures(phone, page):
    assert phone.open(page, benchmark=TOKENS).is_in_view(".summary")
    assert phone.text(".summary").startswith("RMSNorm of fp16 rows")


def test_on_a_phone_the_filters_fold_away_and_stay_as_they_are_left(phone):
    phone.open("history", benchmark=TOKENS, p_residual=True, p_tokens=512)
    assert not phone.page.is_visible("#benchmark")
    assert phone.text("#filters") == "Filters Time · residual=True · tokens=512"
    assert phone.click("#filters summary").tick("128").page.is_visible("#benchmark")


def test_on_a_phone_a_tap_shows_a_value(phone, h100_root):
    phone.use_plotly()
    value = truth.stored(h100_root, truth.CUDA_SLOWER, TOKENS)["cuda", "True", "1024"]
    view = {"benchmark": TOKENS, "p_residual": True}
    phone.open("history", p_tokens=1024, **view).tap_point(7, value)
    assert f"19.62 μs at {truth.CUDA_SLOWER}" in phone.text("#reading")
    assert phone.is_in_view("#reading")
    phone.open("sizes", commit=truth.CUDA_SLOWER, **view).tap_point(1024, value)
    assert phone.text("#reading").startswith("cuda, residual=True, tokens=1024 19.62 μs")
    assert phone.is_in_view("#reading")


def test_on_a_phone_a_table_keeps_its_names_beside_its_numbers(phone):
    phone.open("sizes", benchmark=TOKENS)
    last = "#values tbody td:last-child"
    phone.page.locator("#values tbody tr").first.evaluate("row => row.scrollIntoView()")
    assert not phone.is_in_view(last)
    phone.page.locator("#values .scroll").evaluate("box => box.scrollTo(box.scrollWidth, 0)")
    assert phone.is_in_view(last) and phone.is_in_view("#values tbody td:first-child")
    name = "cell => getComputedStyle(cell, '::before').content"
    peer = phone.open("peers").page.locator("#standings td:nth-child(4)").first
    assert peer.evaluate(name) in ('"Best peer"', "attr(data-column)")


def test_a_crowded_axis_keeps_its_largest_size(phone):
    axis = phone.open("sizes", benchmark="rmsnorm.Tokens.time_forward").layout()["xaxis"]
    assert len(axis["ticktext"]) < 8 and axis["ticktext"][-1] == "16384"


def test_every_page_fits_a_phone(phone):
    phone.use_plotly()
    phone.open()
    for page in PAGES:
        phone.page.focus(f"#to-{page}")
        assert phone.press("Enter").page.get_attribute("nav [aria-current]", "id") == f"to-{page}"
        assert phone.is_in_view("nav [aria-current]")
        assert phone.page.evaluate("() => document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_both_themes_have_enough_contrast(tab, scheme):
    if tab.is_firefox and scheme == "dark":
        pytest.skip("Playwright cannot change Firefox's theme")
    tab.open("sizes").page.emulate_media(color_scheme=scheme)

    def luminance(name):
        digits = tab.page.evaluate("name => themeColour(name)", name)[1:]
        channels = bytes.fromhex(digits if len(digits) == 6 else "".join(2 * d for d in digits))
        linear = [((each / 255 + 0.055) / 1.055) ** 2.4 for each in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    assert (luminance("card") > luminance("text")) == (scheme == "light")
    least = dict.fromkeys(["text", "muted", "link", "bad", "good", "warn"], 4.5)
    for name, contrast in (least | {f"line-{index}": 3 for index in range(8)}).items():
        dark, light = sorted([luminance(name), luminance("card")])
        assert light / dark >= contrast, name


def test_a_page_says_that_it_loads_and_waits_only_for_its_own_files(h100_server, new_tab):
    tab = new_tab(h100_server.root)
    h100_server.requests.clear()
    with h100_server.holding("site.js"):
        tab.page.goto(h100_server.root, wait_until="commit")
        tab.page.wait_for_selector("#loading")
    assert not tab.settle().page.is_visible("#loading")
    assert [path.split("/")[-1] for path in h100_server.requests if "data-" in path] == ["open.js"]
    assert not [path for path in h100_server.requests if "plotly" in path or "chart" in path]

    tab.use_plotly()
    with h100_server.holding("plotly"):
        with h100_server.holding("catalogue"):
            tab.page.click("#to-history")
            tab.page.wait_for_selector("#loading")
        tab.page.wait_for_selector("#chart :text('Loading the chart')")
        assert "now spills" in tab.text("#reading")
        folders = [path.split("/")[3] for path in h100_server.requests if path.count("/") == 4]
        assert sorted(folders) == ["evidence", "marks", "parts", "series"]
        assert tab.click("#to-compare").text("h1") == "Compare two commits"
        tab.page.goto("about:blank")


@pytest.mark.parametrize("event", ["focus", "pointerdown"])
def test_a_long_list_of_commits_is_whole_once_it_is_used(tab, event):
    add = """() => {
        const options = Array.from({ length: 2000 }, (_, at) => [String(at), `Commit ${at}`]);
        const onPick = (value) => (window.picked = value);
        document.querySelector("main").append(picker("long", "Long", options, "1500", onPick));
    }"""
    tab.open().page.evaluate(add)
    select = tab.page.locator("#long")
    assert select.locator("option").count() < 100 and select.input_value() == "1500"
    select.dispatch_event(event)
    assert select.locator("option").count() == 2000 and select.input_value() == "1500"
    select.select_option("1999")
    assert tab.page.evaluate("() => window.picked") == "1999"
