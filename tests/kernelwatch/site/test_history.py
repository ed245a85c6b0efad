import statistics

import pytest

from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site import sample as story
from tests.kernelwatch.site.h100 import TOKENS
from tests.kernelwatch.site.sample import COMMITS, GEMM, MARKUP, NORM

pytestmark = pytest.mark.xdist_group("site")

PROVIDERS = ["triton", "cuda", "vllm"]


def test_it_plots_every_provider_with_bands_changes_and_marks(sample, tab):
    tab.use_plotly()
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=1024)
    lines, bands = tab.traces("line"), tab.traces("band")
    assert set(lines) == {f"{provider}, True, 1024" for provider in PROVIDERS}
    for provider in PROVIDERS:
        key, params = f"{provider}, True, 1024", (repr(provider), "True", "1024")
        stored = [sample.value(index, *params) for index in range(COMMITS)]
        assert lines[key]["y"] == [value for value in stored if value]
        count = len(lines[key]["y"])
        high, low = bands[key]["y"][:count], bands[key]["y"][: count - 1 : -1]
        for index in (0, count - 1):
            _, first, _, third, _ = sorted(story.norm_record(index, params).values["value"])
            assert (low[index], high[index]) == pytest.approx((first, third), rel=1e-4)
    assert tab.page.locator("#chart .js-line").count() >= len(lines)

    assert {key: each["x"] for key, each in tab.traces("change").items()} == {
        "triton, True, 1024": [story.SLOWER_FROM],
        "cuda, True, 1024": [story.BRIEFLY_SLOW.start, story.BRIEFLY_SLOW.stop, story.FASTER_FROM],
    }
    assert tab.traces("failure")["cuda, True, 1024"]["x"] == [story.FAILING_FROM, COMMITS - 1]
    assert tab.traces("system")[""]["x"][0] == story.NEW_DRIVER_FROM - 0.5
    assert tab.text("#marks") == f"{sample.hashes[story.NEW_DRIVER_FROM][:8]} driver 580 → 590"


def test_it_marks_where_the_machine_code_changed(sample, tab, h100):
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=128)
    ((key, marks),) = tab.traces("code").items()
    assert (key, marks["x"]) == ("triton, True, 128", [story.SLOWER_FROM])
    assert marks["marker"]["symbol"] == ["diamond"]
    ((_, line, what),) = tab.rows("#edits")
    assert (line, what) == ("triton", "machine code of norm changed: registers 64 → 168")

    # Results without signatures show only that the launch changed.
    marks = h100.open("history", benchmark=TOKENS, p_residual=True, p_tokens=512).traces("code")
    assert {key: (each["x"], each["marker"]["symbol"]) for key, each in marks.items()} == {
        "triton, True, 512": ([3], ["diamond-open"]),
        "cuda, True, 512": ([7], ["diamond-open"]),
    }


def test_it_opens_on_a_case_with_a_history_and_shows_which_have_one(h100):
    h100.open("history")
    assert h100.query()["line"] == ["cuda, True, 1024"]
    assert f"+31.3% worse since {truth.CUDA_SLOWER}: registers 64 → 32" in h100.text("#reading")
    assert h100.texts("fieldset:has(#filter-2) label:not(.sparse)") == ["128", "512", "1024"]
    options = h100.page.locator("#benchmark option").all_text_contents()
    assert {f"{TOKENS} (12 commits)", f"{truth.GEMM} (1 commit)"} < set(options)
    commits = {row[0].split()[0]: row[2] for row in h100.open("benchmarks").rows("#list")}
    assert (commits[TOKENS], commits[truth.GEMM]) == ("12 for 18 cases", "1")


def test_a_point_opens_its_evidence_by_mouse_and_by_keyboard(sample, tab):
    tab.use_plotly()
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=256)
    tab.click_point(9, sample.value(9, "'triton'", "True", "256"))
    assert sample.hashes[9][:8] in tab.text("#point h2")
    assert "grid 256×1×1, block 256×1×1, 64 registers" in tab.text("#point")
    assert "Each launch 2.560 μs, 3.840 μs" in tab.text("#point")
    assert sample.hashes[9] in tab.text("#command")

    assert "168 registers" in tab.press("ArrowRight").text("#point")
    tab.press("ArrowUp", "Home")
    assert "Evidence for vllm, residual=True, tokens=256" in tab.text("#point")
    assert tab.traces("selection")["vllm, True, 256"]["x"] == [0]
    assert tab.page.text_content("#announcement").endswith(sample.hashes[0][:8])


def test_the_choice_stays_with_its_provider_when_the_filters_change(h100):
    h100.open("regression", commit=truth.CUDA_SLOWER).click("#its-history")
    h100.tick("512").tick("1024")
    assert h100.query()["line"] == ["cuda, True, 512"]
    assert list(h100.traces("selection")) == ["cuda, True, 512"]
    assert "Evidence for cuda, residual=True, tokens=512" in h100.text("#point")
    assert ".cuda., True, 512" in h100.text("#command")

    # In the other order, no line is left in between.
    assert h100.tick("512").tick("128").query()["line"] == ["cuda, True, 128"]
    h100.tick("cuda")
    assert "cuda, residual=True, tokens=128, is hidden by the filters" in h100.text("#reading")
    assert not h100.traces("selection") and not h100.page.locator("#command").count()
    assert list(h100.tick("cuda").traces("selection")) == ["cuda, True, 128"]


def test_a_failure_breaks_the_line_and_choosing_it_shows_its_reason_first(h100):
    h100.use_plotly()
    key = "triton, False, 512"
    h100.open("history", benchmark=TOKENS, p_residual=False, p_tokens=512)
    assert h100.traces("line")[key]["x"] == [*range(truth.WRONG_AT), None, 10, 11]
    low, high = h100.layout()["yaxis"]["range"]
    h100.click_point(truth.WRONG_AT, low + (high - low) * h100.traces("failure")[key]["y"][0])
    assert h100.text("#reading .reason").startswith("wrong output: AssertionError")
    assert h100.is_in_view("#reading") and h100.focused() == "chart"
    assert h100.traces("selection")[key]["x"] == [truth.WRONG_AT]
    assert h100.rows(".facts")[0][0] == "Failure"
    assert truth.REVERT in h100.press("ArrowRight").text("#reading")


@pytest.mark.parametrize("table", ["changes", "edits"])
def test_choosing_a_listed_change_brings_it_into_view(h100, table):
    h100.open("history", benchmark=TOKENS, p_residual=True, p_tokens=1024)
    # The second time, the address stays the same.
    for _ in range(2):
        h100.click(f"#{table} tr:has-text('{truth.CUDA_SLOWER}') a[data-reveal]")
        assert h100.is_in_view("#reading") and h100.focused() == "reading"
        assert f"at {truth.CUDA_SLOWER}" in h100.text("#reading")
        assert "now spills 144 B" in h100.text("#reading")


def test_a_metric_that_only_the_evidence_holds_is_shown(h100, h100_root):
    params, old = ("'cuda'", "True", "512"), truth.BEFORE_CUDA
    record = truth.evidence(h100_root, old, TOKENS, *params)
    seconds, least = (statistics.median(record["values"][n]) for n in ("value", "limit_time"))
    expected = {
        "host_time": statistics.median(record["values"]["host_time"]),
        "bandwidth": record["bytes_moved"] / seconds / 1e9,
        "limit_share": 100 * least / seconds,
        "peak_memory": 0,
    }
    for metric, value in expected.items():
        view = {"benchmark": TOKENS, "metric": metric, "commit": old, "p_tokens": 512}
        h100.open("history", p_residual=True, **view)
        assert h100.traces("line")["cuda, True, 512"]["y"][6] == pytest.approx(value, rel=1e-3)
        assert h100.traces("failure")["triton, True, 512"]["x"] == [truth.WRONG_AT]
    h100.open("sizes", benchmark=TOKENS, metric="bandwidth", commit=old)
    assert h100.traces("line")["cuda, residual=True"]["y"][1] == expected["bandwidth"]
    assert list(h100.traces("limit")) == ["hardware limit"]
    h100.open("compare", before=old, after=truth.CUDA_SLOWER, metric="host_time", show="all")
    assert {row[4] for row in h100.rows("#cases")} == {"not judged"}
    assert all(row[1].endswith("μs") for row in h100.rows("#cases"))


def test_names_stay_text_in_pages_charts_and_csv(sample, tab):
    tab.use_plotly()
    names = ["gemm<half>", "=1+1", '<b>a,"b']
    tab.open("sizes", benchmark=GEMM)
    assert tab.text("h1") == MARKUP
    assert tab.page.locator("#chart .xtick text").all_text_contents() == names
    assert tab.page.text_content("#chart .xtitle") == "<i>kernel"

    tab.click("#to-history")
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

    slower = sample.hashes[story.SLOWER_FROM]
    for page, query in {
        "history": {"benchmark": GEMM, "commit": slower},
        "gpus": {"benchmark": GEMM},
        "compare": {"before": slower, "show": "all"},
        "regression": {"commit": slower},
        "overview": {"machine": MARKUP},
        "benchmarks": {},
    }.items():
        assert "<img src=x" in tab.open(page, **query).text()
        assert tab.page.locator("main img, main b, main i").count() == 0


def test_choices_that_outrun_the_drawing_all_count(tab):
    tab.open("history", benchmark=NORM, p_residual=True, p_tokens=1024).page.evaluate(
        """() => {
            for (const id of ["filter-2-0", "filter-2-1", "filter-0-0"])
                document.getElementById(id).click();
            const scale = document.getElementById("scale");
            scale.value = "log";
            scale.dispatchEvent(new Event("change"));
        }"""
    )
    query = tab.settle().query()
    assert (query["p.tokens"], query["p.provider"]) == (["128", "256", "1024"], ["cuda", "vllm"])
    assert query["scale"] == ["log"] and len(tab.traces("line")) == 6
