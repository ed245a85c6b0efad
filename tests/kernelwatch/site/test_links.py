"""An address shows the same thing for good, or says what is gone."""

import pytest

from kernelwatch.model.settings import Settings
from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site.h100 import TOKENS
from tests.kernelwatch.site.published import build
from tests.kernelwatch.site.sample import COMMITS, NORM, Sample

pytestmark = pytest.mark.xdist_group("site")

MACHINE = "nvidia-h100-80gb-hbm3%2Fkernelwatch-py3.12"
# What each page says about its numbers.
SUBJECTS = {
    "sizes": "#values",
    "history": "#point",
    "peers": "#standings table",
    "compare": "#cases",
}


def test_a_link_survives_later_commits_and_a_larger_suite(h100, h100_root, tmp_path, new_tab):
    early = frozenset(truth.commits(h100_root)[:7])
    build(h100_root, tmp_path / "html", charts=False, commits=early)
    before = new_tab(tmp_path / "html")
    for page, subject in SUBJECTS.items():
        before.open(page, **({"show": "all"} if page == "compare" else {}))
        h100.visit(before.url.replace(before.root, h100.root))
        assert h100.query() == before.query()
        assert h100.text(subject).replace(" ".join(h100.texts(f"{subject} select")), "") == (
            before.text(subject).replace(" ".join(before.texts(f"{subject} select")), "")
        )
        assert truth.BEFORE_CUDA in h100.text()
    assert before.open("history").query()["p.tokens"] == ["1024"]

    h100.open("sizes", benchmark=TOKENS, commit=truth.BEFORE_CUDA)
    assert h100.click("#newest").query()["commit"][0].startswith(truth.WHOLE_SUITE)


@pytest.mark.parametrize(
    ("page", "query", "message"),
    [
        ("overview", {"machine": "tpu"}, "no machine tpu"),
        ("history", {"benchmark": "gone", "p_rows": 1}, "no benchmark gone"),
        ("history", {"commit": "0000000"}, "no commit 0000000"),
        ("history", {"from": "0000000"}, "no commit 0000000"),
        ("history", {"metric": "watts"}, "no metric watts"),
        ("history", {"p_tokens": 7}, "no results for tokens 7"),
        ("history", {"p_rows": 7}, "no parameter rows"),
        ("history", {"line": "cuda, True, 7"}, "no case cuda, True, 7"),
        ("history", {"yrange": "2~1"}, "no range"),
        ("sizes", {"commit": "3"}, "3 measured commits start with 3"),
        ("sizes", {"x": "rows"}, "no x rows"),
        (
            "sizes",
            {"benchmark": TOKENS, "metric": "speedup", "baseline": "apex"},
            "no baseline apex",
        ),
        ("peers", {"commit": "0000000"}, "no commit 0000000"),
        ("compare", {"before": "0000000"}, "no commit 0000000"),
        ("regression", {"commit": truth.CUDA_SLOWER, "case": "x"}, "no longer blamed"),
    ],
)
def test_what_is_gone_is_named_and_nothing_else_is_shown(h100, page, query, message):
    assert message in h100.open(page, **query).text(".notice")
    assert h100.page.locator("section").count() == 0
    assert len(h100.query()) == len(query)
    assert h100.click("#instead").page.locator("section").count() > 0


def test_a_link_keeps_the_values_that_are_left_and_never_another_commits(h100):
    h100.open("history", benchmark=TOKENS, p_tokens=[7, 512])
    assert "no results for tokens 7" in h100.text(".notice")
    assert {key.split(", ")[2] for key in h100.traces("line")} == {"512"}
    h100.open("sizes", benchmark=truth.GEMM, commit=truth.WRONG)
    assert h100.text(".notice") == "This benchmark was not measured at this commit."
    assert not h100.page.locator("#chart, #values").count()


def test_a_link_follows_a_renamed_benchmark(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[0])
    renamed = Settings(renamed={"norm.Rows": "norm.Tokens"})
    build(tmp_path, sample.html, charts=False, settings=renamed)
    tab = new_tab(sample.html).open("sizes", benchmark=NORM)
    assert f"{NORM} is now called norm.Tokens.time_forward" in tab.text(".notice >> nth=0")
    assert "published without Plotly" in tab.text("#plot")
    assert len(tab.rows("#values")) == 8


def test_an_address_that_names_only_some_choices_opens_that_view(h100):
    def visit(page, query):
        h100.visit(f"{h100.root}index.html#{page}?machine={MACHINE}&{query}")
        assert not h100.texts(".notice")
        return h100

    visit(
        "history",
        f"benchmark={TOKENS}&metric=bandwidth&p.residual=True&p.tokens=512&scale=log&commit="
        f"{truth.CUDA_SLOWER}&line=cuda%2C+True%2C+512&from={truth.TRITON_SLOWER}&to={truth.WRONG}",
    )
    assert h100.traces("selection")["cuda, True, 512"]["x"] == [7]
    assert h100.traces("line")["vllm, True, 512"]["x"] == list(range(3, 10))
    assert h100.layout()["yaxis"]["type"] == "log" and "GB/s" in h100.text("#reading")

    visit("sizes", f"benchmark={TOKENS}&metric=speedup&baseline=cuda&x=tokens&xscale=log")
    assert set(h100.traces("line")["cuda, residual=True"]["y"]) == {1}
    assert h100.layout()["xaxis"]["type"] == "log"
    assert visit("sizes", f"benchmark={TOKENS}&metric=speedup&baseline=").download()[0]["baseline"]

    pair = f"before={truth.BEFORE_CUDA}&after={truth.CUDA_SLOWER}"
    assert len(visit("compare", f"{pair}&show=changed&metric=value").rows("#cases")) == 2
    visit("compare", f"{pair}&show=all&metric=value&benchmark={TOKENS}&p.provider=vllm")
    assert len(h100.rows("#cases")) == 6
    assert len(visit("benchmarks", "search=precise").rows("#list")) == 2
    assert len(visit("overview", "").texts(".entry")) == 2


def test_asvs_own_addresses_lead_to_its_page(sample, tab):
    for address in ("#/regressions", f"#{NORM}?p-tokens=128"):
        tab.visit(f"{tab.root}index.html{address}")
        assert tab.page.get_attribute(".notice a", "href") == f"asv.html{address}"
    assert "asv.js" in (sample.html / "asv.html").read_text()


def test_a_link_restores_the_filters_the_axis_and_the_zoom(tab):
    tab.use_plotly()
    tab.open("history", benchmark=NORM, p_residual=False).pick("metric", "bandwidth")
    tab.pick("scale", "log").page.get_by_label("cuda").focus()
    assert tab.press("Space").focused() == "filter-0-1"
    tab.drag(tab.pixel(4.5, 1300), tab.pixel(12.5, 1190))
    link = tab.url

    lines = tab.open().visit(link).traces("line")
    assert {key.split(",")[0] for key in lines} == {"triton", "vllm"}
    assert all(line["x"] == list(range(5, 13)) for line in lines.values())
    assert [10**end for end in tab.layout()["yaxis"]["range"]] == pytest.approx([1190, 1300], 0.01)
    assert {len(line["x"]) for line in tab.click("#unzoom").traces("line").values()} == {COMMITS}


def test_every_kind_of_zoom_is_in_the_address(tab):
    tab.use_plotly()

    def ranges():
        return [end for axis in ("xaxis", "yaxis") for end in tab.layout()[axis]["range"]]

    tab.open("sizes", benchmark=NORM)
    zoomed = tab.drag(tab.pixel(200, 2e-5), tab.pixel(600, 5e-6)).url
    tab.open().visit(zoomed)
    assert ranges() == pytest.approx([200, 600, 5e-6, 2e-5], rel=0.05)

    # Dragging the end of an axis moves that end alone.
    tab.open("history", benchmark=NORM)
    tab.page.locator("#chart").scroll_into_view_if_needed()
    box = tab.page.locator("#chart .edrag").first.bounding_box()
    start = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tab.drag(start, (start[0] + 70, start[1]))
    moved = ranges()
    assert moved[1] < COMMITS - 1 and "to" in tab.query()
    link = tab.url
    tab.open().visit(link)
    assert ranges() == moved


def test_back_returns_to_the_same_place(h100):
    h100.open("peers").page.locator("#standings tbody a").nth(30).scroll_into_view_if_needed()
    scrolled = h100.page.evaluate("() => scrollY")
    assert scrolled > 500
    h100.click("#standings tbody a >> nth=30")
    assert (h100.page.evaluate("() => scrollY"), h100.focused()) == (0, "title")
    h100.click("#filters summary")
    assert h100.back().page.evaluate("() => scrollY") == scrolled
    assert h100.page.is_visible("#benchmark")


def test_a_link_to_several_machines_outlives_a_namesake(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[0])
    path = sample.store(0, machine="a100", slowness=2)
    build(tmp_path, sample.html, charts=False)
    tab = new_tab(sample.html).open("gpus")
    link, rows = tab.url, tab.rows("#values")
    other = path.with_name(path.name.replace("py3", "py4"))
    other.write_text(path.read_text().replace('"py3"', '"py4"'))
    build(tmp_path, sample.html, charts=False)
    tab = new_tab(sample.html).visit(link)
    assert tab.rows("#values") == rows and "a100 · py3" in tab.texts("#values th")
