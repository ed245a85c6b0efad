import functools
import itertools
import statistics
import threading
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.kernelwatch.site import sample as story
from tests.kernelwatch.site.browser import Tab
from tests.kernelwatch.site.sample import COMMITS, GEMM, MARKUP, NORM, TOKENS, Sample

pytestmark = pytest.mark.xdist_group("site-pages")

PAGES = ["overview", "benchmarks", "history", "sizes", "compare"]
PROVIDERS = ["triton", "cuda", "vllm"]
LATEST = COMMITS - 1


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    sample = Sample(tmp_path_factory.mktemp("site") / "a project")
    for index in range(3):
        sample.store(index, machine="old box", evidence=False)
    sample.publish()
    return sample


@pytest.fixture(scope="module")
def shared_tab(sample, browser):
    """Loading Plotly takes most of a test's time, so those that can share a tab do."""
    return Tab(browser, f"{sample.html.as_uri()}/")


@pytest.fixture
def tab(shared_tab):
    shared_tab.faults.clear()
    yield shared_tab
    assert shared_tab.faults == []


def micros(sample, index, provider, residual, tokens):
    value = sample.value(index, repr(provider), str(residual), str(tokens))
    return value and 1e6 * value


def test_overview_tells_what_fails_and_what_got_slower(sample, tab):
    tab.open()
    assert sample.hashes[LATEST][:8] in tab.text("#latest")
    assert "stale" not in tab.text("#latest")
    failing = tab.text("#failing")
    assert f"Since {sample.hashes[story.FAILING_FROM][:8]}" in failing
    assert "wrong result: <b>row</b> 3 cuda, residual=True, tokens=1024" in failing

    # One entry for three sizes and three metrics. The undone slowdown and the new version are none.
    assert tab.page.locator("#regressions .change").count() == 1
    regression, commit = tab.text("#regressions"), sample.hashes[story.SLOWER_FROM]
    assert f"{commit[:8]} Unroll {MARKUP}" in regression
    assert float(tab.text("#regressions strong").split("%")[0]) == pytest.approx(25, abs=0.5)
    assert "and 2 more cases machine code of norm changed: registers 64 → 168" in regression
    link = tab.page.get_attribute("#regressions h3 a", "href")
    assert link == f"https://example.org/toy/commit/{commit}"
    assert "Load the weights once" in tab.text("#improvements")

    tab.click("#regressions .change a")
    assert commit[:8] in tab.text("#point h2")
    assert "168 registers" in tab.text("#point")


def test_overview_ranks_providers_against_the_best_peer_and_the_limit(sample, tab):
    cases = list(itertools.product([False, True], TOKENS))
    speedup = statistics.geometric_mean(
        micros(sample, LATEST, "vllm", *case) / micros(sample, LATEST, "triton", *case)
        for case in cases
    )
    triton, cuda = tab.open().rows("#standings")
    assert triton[:2] == [NORM, "triton"]
    assert triton[2].startswith(f"{speedup:.2f}")
    assert triton[3:] == ["6 of 6", "vllm", "72% best 80%"]
    assert cuda[3] == "5 of 5"
    assert "liger (peer): liger is not installed" in tab.click("#standings summary").text()


def test_landing_page_loads_no_series_and_no_chart_library(sample, new_tab):
    tab = new_tab(sample.html).open()
    assert "kernelwatch/site.js" in tab.requests
    assert not [path for path in tab.requests if "data-" in path or "plotly" in path]
    tab.click("#to-history")
    assert len([path for path in tab.requests if "/series/" in path]) == 1


def test_a_silent_machine_turns_stale_without_another_publish(sample, new_tab):
    tab = new_tab(sample.html)
    (_, _, fresh, *_), (_, _, old, *_) = tab.open().rows("#machines")
    assert "stale" not in fresh
    assert old == "21 days ago stale"
    assert "main is 21 commits ahead" in tab.pick("machine", "old box/py3/main").text("#latest")

    tab.page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=4))
    assert "stale Measured 4 days ago" in tab.open().text("#latest")


def test_history_plots_every_provider_with_bands_changes_and_marks(sample, tab):
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=1024)
    lines, bands = tab.traces("line"), tab.traces("band")
    assert list(lines) == [f"{provider}, True, 1024" for provider in PROVIDERS]
    for provider, (key, line) in zip(PROVIDERS, lines.items(), strict=True):
        stored = [micros(sample, index, provider, True, 1024) for index in range(COMMITS)]
        assert line["y"] == pytest.approx([value for value in stored if value], rel=1e-12)
        count = len(line["y"])
        high, low = bands[key]["y"][:count], bands[key]["y"][: count - 1 : -1]
        for index in (0, count - 1):
            record = story.norm_record(index, (repr(provider), "True", "1024"))
            _, first, _, third, _ = sorted(1e6 * value for value in record.values["value"])
            assert (low[index], high[index]) == pytest.approx((first, third), rel=1e-4)
    assert tab.page.locator("#chart .js-line").count() >= len(lines)
    assert tab.layout()["yaxis"]["title"]["text"] == "Time (μs)"

    assert {key: each["x"] for key, each in tab.traces("change").items()} == {
        "triton, True, 1024": [story.SLOWER_FROM],
        "cuda, True, 1024": [story.BRIEFLY_SLOW.start, story.BRIEFLY_SLOW.stop, story.FASTER_FROM],
    }
    assert tab.traces("failure")["cuda, True, 1024"]["x"] == [story.FAILING_FROM, LATEST]
    assert [shape["x0"] for shape in tab.layout()["shapes"]] == [story.NEW_DRIVER_FROM - 0.5]
    assert tab.text("#marks") == f"{sample.hashes[story.NEW_DRIVER_FROM][:8]} driver 580 → 590"


def test_a_point_opens_its_evidence_by_mouse_and_by_keyboard(sample, tab):
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=256)
    tab.click_point(9, micros(sample, 9, "triton", True, 256))
    assert sample.hashes[9][:8] in tab.text("#point h2")
    assert "grid 256" in tab.text("#point")
    assert "64 registers" in tab.text("#point")
    assert sample.hashes[9] in tab.text("#command")

    tab.page.focus("#chart")
    assert "168 registers" in tab.press("ArrowRight").text("#point")
    tab.press("ArrowUp", "Home")
    assert "Evidence for vllm, residual=True, tokens=256" in tab.text("#point")
    assert tab.traces("selection")["vllm, True, 256"]["x"] == [0]
    assert tab.page.text_content("#announcement").endswith(sample.hashes[0][:8])


def test_a_link_restores_filters_axis_and_range(sample, tab, new_tab):
    tab.open("history").pick("metric", "bandwidth").pick("scale", "log")
    tab.page.get_by_label("cuda").focus()
    tab.press("Space")
    assert tab.page.evaluate("() => document.activeElement.parentNode.innerText").strip() == "cuda"
    height = tab.traces("line")["vllm, False, 1024"]["y"][0]
    tab.page.mouse.move(*tab.pixel(4.5, height))
    tab.page.mouse.down()
    tab.page.mouse.move(*tab.pixel(12.5, height), steps=3)
    tab.page.mouse.up()
    tab.page.wait_for_url(lambda url: "from=" in url)

    other = new_tab(sample.html).visit(tab.page.url)
    lines = other.traces("line")
    assert lines == tab.settle().traces("line")
    assert list(lines) == ["triton, False, 1024", "vllm, False, 1024"]
    assert lines["vllm, False, 1024"]["x"] == list(range(5, 13))
    assert lines["vllm, False, 1024"]["y"] == pytest.approx([1200] * 8, rel=0.01)
    assert other.layout()["yaxis"]["type"] == "log"
    tab.page.go_back()
    assert len(tab.settle().traces("line")["vllm, False, 1024"]["x"]) == COMMITS


def test_sizes_draws_six_lines_and_the_limit_at_any_commit(sample, tab):
    tab.open("sizes", benchmark=NORM).pick("commit", sample.hashes[5])
    lines = list(reversed(tab.traces("line").values()))
    cases = list(itertools.product(PROVIDERS, [False, True]))
    for (provider, residual), line, row in zip(cases, lines, tab.rows("#values")[:6], strict=True):
        stored = [micros(sample, 5, provider, residual, tokens) for tokens in TOKENS]
        assert line["x"] == [128, 256, 1024]
        assert line["y"] == pytest.approx(stored, rel=1e-12)
        assert [float(cell.split()[0]) for cell in row[1:]] == pytest.approx(stored, rel=1e-3)
        assert (line["line"]["dash"] != "solid") == residual
    assert len({(line["marker"]["symbol"], line["line"]["dash"]) for line in lines}) == 6
    plain, fused = tab.traces("limit").values()
    assert plain["y"] == pytest.approx([1.28, 2.56, 10.24])
    assert fused["y"] == pytest.approx([2.56, 5.12, 20.48])

    (limit,) = tab.pick("metric", "bandwidth").traces("limit").values()
    assert limit["y"] == pytest.approx([story.LIMIT / 1e9] * 3)
    tab.click_point(256, tab.traces("line")["triton, residual=False"]["y"][1])
    assert tab.text("#point h2").startswith(sample.hashes[5][:8])
    assert "Evidence for triton, residual=False, tokens=256" in tab.text("#point")


def test_sizes_as_speed_up_over_the_best_peer_or_a_provider(sample, tab):
    def over(baseline):
        times = (
            [micros(sample, LATEST, p, False, t) for p in (baseline, "triton")] for t in TOKENS
        )
        return pytest.approx([theirs / ours for theirs, ours in times])

    tab.open("sizes", benchmark=NORM, metric="speedup")
    assert tab.traces("line")["triton, residual=False"]["y"] == over("vllm")
    assert tab.pick("baseline", "cuda").traces("line")["triton, residual=False"]["y"] == over(
        "cuda"
    )
    tab.pick("metric", "value").click("#values a:text-is('failed')")
    assert "wrong result" in tab.text("#point")


def test_far_off_sizes_and_limits_do_not_squash_the_chart(tab):
    def sweep(*sizes):
        axis = {"isNumeric": True, "labels": list(map(str, sizes))}
        return tab.open().page.evaluate("axis => mainSweep(axis)", axis)

    assert sweep(1, *range(128, 1025, 128), 16384) == list(range(1, 9))
    assert sweep(1, *range(128, 1025, 128)) is None
    assert sweep(*(2**power for power in range(12))) is None
    assert tab.page.evaluate("() => valueRange([1, 2], [250], false)") == [0, 4.2]


def test_compare_puts_two_commits_side_by_side(sample, tab):
    tab.open("compare").pick("before", sample.hashes[9]).pick("show", "changed")
    rows = tab.rows("#cases")
    outcomes = ["newly failing", *["worse"] * 3, *["better"] * 5, *["benchmark changed"] * 3]
    assert [row[4] for row in rows] == outcomes
    (row,) = (row for row in rows if row[0].endswith("triton, residual=True, tokens=256"))
    stored = [micros(sample, index, "triton", True, 256) for index in (9, LATEST)]
    assert [float(cell.split()[0]) for cell in row[1:3]] == pytest.approx(stored, rel=1e-3)
    assert row[3] == f"{stored[1] / stored[0] - 1:+.1%}"
    assert [each["outcome"] for each in tab.download()] == outcomes

    tab.page.locator("#cases button").nth(1).click()
    tab.page.wait_for_selector(".differs")
    facts = [row[0] for row in tab.rows("#cases .facts") if "differs" in row[0]]
    assert facts == ["Signature (differs)", "Launches (differs)", "Driver (differs)"]

    # Less bandwidth is as bad as more time.
    tab.pick("benchmark", NORM).pick("metric", "bandwidth").click("label:has-text('cuda')")
    assert [row[4] for row in tab.rows("#cases")] == ["worse"] * 3
    assert [row[4] for row in tab.click("#swap").rows("#cases")] == ["better"] * 3


def test_a_benchmark_explains_itself(tab):
    tab.open("benchmarks").page.fill("#search", "FP16")
    assert [row[0] for row in tab.rows("#list")] == [f"{NORM} Norm of fp16 rows."]
    tab.click("#list a:visible")
    assert tab.rows("#about") == [
        ["provider", "whose kernel it is.", "triton, cuda, vllm"],
        ["residual", "whether a residual is added first.", "False"],
        ["tokens", "the number of rows.", "1024"],
    ]
    assert "replay of a CUDA graph, cold cache" in tab.text("#about")


def test_names_stay_text_in_pages_charts_and_csv(sample, tab):
    names = ["gemm<half>", "=1+1", '<b>a,"b']
    tab.open("sizes", benchmark=GEMM)
    assert tab.text("h1") == MARKUP
    assert tab.page.locator("#chart .xtick text").all_text_contents() == names
    assert tab.page.text_content("#chart .xtitle") == "<i>kernel"

    tab.click("#to-history")
    assert tab.page.locator("main img, main b, main i").count() == 0
    line = tab.traces("line")["gemm<half>"]
    assert line["x"].index(None) == story.NEW_VERSION_FROM
    tab.page.mouse.move(*tab.pixel(story.SLOWER_FROM, line["y"][story.SLOWER_FROM]))
    assert "Unroll <img src=x" in tab.page.text_content(".hovertext")

    rows = tab.download()
    assert list(dict.fromkeys(row["param_<i>kernel"] for row in rows)) == [
        "gemm<half>",
        "'=1+1",
        '<b>a,"b',
    ]
    stored = [sample.value(index, "'gemm<half>'", benchmark=GEMM) for index in range(COMMITS)]
    assert [float(row["value"]) for row in rows[:COMMITS]] == stored


def test_an_outdated_link_says_what_is_gone(tab):
    tab.open("history", benchmark="gone", commit="0000000", p_tokens=7)
    assert "no benchmark gone, tokens 7" in tab.text(".notice >> nth=0")
    assert "No measured case matches" in tab.text()
    assert "No such page" in tab.open("regressions").text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_and_reads_in_either_theme(tab, scheme, request):
    request.addfinalizer(functools.partial(tab.page.set_viewport_size, tab.page.viewport_size))
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.page.emulate_media(color_scheme=scheme)
    tab.open()
    for page in PAGES:
        tab.page.focus(f"#to-{page}")
        assert tab.press("Enter").page.get_attribute("nav [aria-current]", "id") == f"to-{page}"
        assert tab.page.evaluate("() => document.documentElement.scrollWidth") == 360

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


def test_every_page_works_under_a_sub_path(sample, new_tab):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=sample.root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            root = f"http://127.0.0.1:{server.server_port}/html/"
            tab = new_tab(root).visit(root)
            titles = [tab.click(f"#to-{page}").text("h1") for page in PAGES]
        finally:
            server.shutdown()
    assert titles == ["h100 py3 · main", "Benchmarks", NORM, NORM, "Compare two commits"]
