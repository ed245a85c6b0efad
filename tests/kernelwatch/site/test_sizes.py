"""The pages that set providers and machines against each other: Sizes, Peers and GPUs."""

import itertools
import math
import re
import statistics

import pytest

from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site import sample as story
from tests.kernelwatch.site.sample import COMMITS, NORM, TOKENS

pytestmark = pytest.mark.xdist_group("site")

PROVIDERS = ["triton", "cuda", "vllm"]
LATEST = COMMITS - 1


def times(sample, index, provider, residual):
    return [sample.value(index, repr(provider), str(residual), tokens) for tokens in TOKENS]


def test_six_lines_and_the_limit_at_any_commit(sample, tab):
    tab.use_plotly()
    tab.open("sizes", benchmark=NORM).pick("commit", sample.hashes[5])
    lines = list(reversed(tab.traces("line").values()))
    cases = list(itertools.product(PROVIDERS, [False, True]))
    for case, line, row in zip(cases, lines, tab.rows("#values")[:6], strict=True):
        assert (line["x"], line["y"]) == ([128, 256, 1024], times(sample, 5, *case))
        shown = [1e-6 * float(cell.removesuffix(" μs")) for cell in row[1:]]
        assert shown == pytest.approx(line["y"], rel=1e-3)
        assert (line["line"]["dash"] != "solid") == case[1]
    assert len({line["marker"]["symbol"] for line in lines}) == 6
    assert {name: each["y"] for name, each in tab.traces("limit").items()} == {
        "hardware limit for residual=False": pytest.approx([1.28e-6, 2.56e-6, 10.24e-6]),
        "hardware limit for residual=True": pytest.approx([2.56e-6, 5.12e-6, 20.48e-6]),
    }

    (limit,) = tab.pick("metric", "bandwidth").traces("limit").values()
    assert limit["y"] == pytest.approx([story.LIMIT / 1e9] * 3)
    tab.tick("True").click_point(256, tab.traces("line")["triton"]["y"][1])
    assert re.match(r"triton, residual=False, tokens=256 1,[56]\d\d GB/s", tab.text("#reading"))
    assert tab.click("#its-history").text("#point h2").startswith(sample.hashes[5][:8])
    assert "Evidence for triton, residual=False, tokens=256" in tab.text("#point")


def test_providers_with_different_limits_get_a_line_each(tab):
    """As FP8 and bf16 products have."""
    lines = [
        {"provider": name, "variant": "", "name": name, "look": {"colour": "#000000"}}
        | {"points": [{"at": 0, "limit": limit}]}
        for name, limit in (("cuda", 1504), ("bf16 matmul", 788), ("triton", 1506))
    ]
    limits = tab.open("sizes").page.evaluate("lines => limitLines(lines)", lines)
    assert {each["name"]: each["points"][0]["value"] for each in limits} == {
        "hardware limit for cuda, triton": 1505,
        "hardware limit for bf16 matmul": 788,
    }


def test_the_speed_up_and_its_csv_name_the_baseline(sample, tab):
    def over(baseline):
        both = (times(sample, LATEST, provider, False) for provider in (baseline, "triton"))
        return pytest.approx([theirs / ours for theirs, ours in zip(*both, strict=True)])

    names = set()
    tab.open("sizes", benchmark=NORM, metric="speedup", p_residual=False, p_provider="triton")
    for choice, baseline in (("", "vllm"), ("cuda", "cuda")):
        assert tab.pick("baseline", choice).traces("line")["triton"]["y"] == over(baseline)
        rows = tab.download()
        assert {row["baseline"] for row in rows} == {baseline}
        assert [float(r["value"]) for r in rows if r["metric"] == "speedup"] == over(baseline)
        names.add(tab.file_name)

    for metric in ("bandwidth", "value"):
        rows = tab.pick("metric", metric).download()
        names.add(tab.file_name)
    assert [row["metric"] for row in rows] == ["value"] * 3 + ["value_at_limit"] * 3
    assert [float(row["value"]) for row in rows[3:]] == pytest.approx([1.28e-6, 2.56e-6, 10.24e-6])
    assert all(float(r["q25"]) < float(r["value"]) < float(r["q75"]) for r in rows[:3])
    for page, metric in itertools.product(("history", "compare"), ("value", "bandwidth")):
        tab.open(page, benchmark=NORM, metric=metric).download()
        names.add(tab.file_name)
    assert len(names) == 8


def test_the_button_saves_a_file(sample, tab):
    if tab.is_firefox:
        pytest.skip("Playwright hears of no download over BiDi")
    with tab.open("peers").page.expect_download() as download:
        tab.page.click("#csv")
    assert download.value.suggested_filename == f"peers-all-{sample.hashes[LATEST][:8]}.csv"
    assert download.value.path().read_text().startswith("machine,environment,commit,benchmark")


def test_far_off_sizes_and_limits_do_not_squash_the_chart(tab):
    def sweep(*sizes):
        axis = {"isNumeric": True, "labels": list(map(str, sizes))}
        return tab.page.evaluate("axis => mainSweep(axis)", axis)

    tab.open("sizes")
    assert sweep(1, *range(128, 1025, 128), 16384) == list(range(1, 9))
    assert sweep(1, *range(128, 1025, 128)) is None
    assert sweep(*(2**power for power in range(12))) is None
    assert tab.page.evaluate("() => sweepRange([1, 2], [250], false)") == [0, 4.24]


def test_a_skipped_provider_is_named_once_and_only_for_the_shapes_shown(h100, tab):
    for page in ("sizes", "history"):
        assert h100.open(page, benchmark=truth.TOKENS).texts(".absent") == [
            "No results for torch: the torch backend is timed only where there is no GPU"
        ]
    skipped = [
        {"labels": labels, "reason": reason}
        for labels, reason in [
            (["torch", "large"], "needs a CPU"),
            (["torch", "medium"], "needs a CPU"),
            (["torch", "never run"], "this shape needs a CPU"),
            (["cuda", "small"], "too small"),
        ]
    ]
    axes = [{"labels": ["cuda"]}, {"labels": ["small", "medium", "large"]}]
    benchmark = {"axes": axes, "providerAxis": 0, "skipped": skipped}
    notices = "([b, chosen]) => absenceNotices(b, chosen, []).map((each) => each.textContent)"
    assert h100.page.evaluate(notices, [benchmark, [[0], [1, 2]]]) == [
        "No results for torch: needs a CPU"
    ]
    assert "liger (peer): liger is not installed" in tab.open("sizes", benchmark=NORM).text("#plot")


def test_every_case_stands_against_its_best_peer_worst_first(h100, h100_root):
    expected = []
    for benchmark in (truth.TOKENS, truth.GEMM):
        stored = truth.stored(h100_root, truth.WHOLE_SUITE, benchmark)
        measured = {case: value for case, value in stored.items() if not math.isnan(value)}
        for (provider, *shape), value in measured.items():
            if provider in ("cuda", "triton"):
                theirs, peer = min(
                    (time, name)
                    for (name, *other), time in measured.items()
                    if other == shape and name not in ("cuda", "triton")
                )
                expected.append((theirs / value, benchmark, peer))
    rows = h100.open("peers").download()
    found = [(float(row["speedup"]), row["benchmark"], row["best_peer"]) for row in rows]
    assert found == sorted(expected)
    assert h100.rows("#standings")[0] == [
        f"{truth.TOKENS} cuda, residual=True, tokens=16384",
        *("0.619× behind", "369.0 μs", "vllm 228.2 μs", "60%"),
    ]
    losses = [row for row in rows if row["outcome"] == "behind"]
    assert len(losses) == sum(speedup < 0.99 for speedup, *_ in expected)
    assert len(h100.click("#show-behind").rows("#standings")) == len(losses)
    shares = [float(row["limit_share"]) for row in h100.pick("order", "limit").download()]
    assert shares == sorted(shares)


def test_the_standing_of_each_provider_and_of_a_failing_case(sample, tab):
    both = (
        times(sample, LATEST, p, False) + times(sample, LATEST, p, True) for p in PROVIDERS[::2]
    )
    speedup = statistics.geometric_mean(theirs / ours for ours, theirs in zip(*both, strict=True))
    triton, cuda = tab.open("peers").rows("#providers")
    assert triton[0] == f"{NORM} triton" and triton[1].startswith(f"{speedup:.2f}×")
    assert (triton[2:], cuda[2]) == (["0 of 6", "72%"], "0 of 5")
    assert tab.rows("#standings")[0][1:3] == ["failing", "failed"]


def test_sizes_opens_where_we_lose_and_lists_the_losses_that_it_hides(h100):
    h100.open("sizes", benchmark=truth.GEMM, x="weights")
    assert h100.query()["p.tokens"] == ["2048"]
    assert h100.text("#losses") == "Behind the best peer in 1 of 6 cases."
    assert h100.open("sizes").query()["benchmark"] == [truth.TOKENS]
    assert h100.text("#losses").endswith("20 of 40 cases.") and not h100.rows("#troubles")
    assert 16384 in h100.traces("line")["cuda, residual=True"]["x"]
    assert h100.tick("16384").text("#losses").endswith("of which this chart leaves out 2.")
    assert h100.rows("#troubles")[0] == ["cuda, residual=True, tokens=16384", "0.619×, behind vllm"]
    assert "tokens=16384 369.0 μs" in h100.click("#troubles a").text("#reading")
    assert len(h100.click("#losses a").rows("#standings")) == 40


def test_sizes_marks_each_failure_and_gives_its_reason(mixed, new_tab):
    tab = new_tab(mixed.html).open("sizes")
    marks = {name: (*each["x"], *each["y"]) for name, each in tab.traces("failure").items()}
    assert {name: x for name, (x, _) in marks.items()} == {
        "cuda, residual=True": 1024,
        "vllm, residual=False (peer)": 256,
        "vllm, residual=True (peer)": 256,
    }
    assert len(set(marks.values())) == 3
    ours, peer, _ = (row[0] for row in tab.rows("#troubles"))
    assert ours == "cuda, residual=True, tokens=1024 wrong result: <b>row</b> 3"
    assert peer == "vllm, residual=False, tokens=256 (peer) illegal <b>address</b>"


def test_peers_tells_of_a_peer_that_failed(mixed, new_tab):
    tab = new_tab(mixed.html).open("peers", show="peer failed")
    rows = tab.rows("#standings")
    assert len(rows) == 4
    assert all(row[0].endswith("tokens=256 vllm failed: illegal <b>address</b>") for row in rows)
    assert {row["failed_peers"] for row in tab.download()} == {
        "vllm failed: illegal <b>address</b>"
    }
    assert tab.rows("#providers")[1][1].endswith("failing in 1 case peer failed in 2 cases")


def test_the_file_has_the_limits_of_the_chart(h100):
    view = {"benchmark": truth.TOKENS, "p_residual": True, "p_tokens": [512, 1024]}
    for page in "sizes", "gpus":
        (limit,) = h100.open(page, **view).traces("limit").values()
        rows = (row for row in h100.download() if row["metric"] == "value_at_limit")
        found = {(int(row["param_tokens"]), float(row["value"])) for row in rows}
        assert found == set(zip(limit["x"], limit["y"], strict=True))


@pytest.mark.parametrize("page", ["sizes", "gpus", "history"])
def test_a_full_chart_has_a_marker_for_each_line_and_its_file_has_every_case(h100, h100_root, page):
    stored = truth.stored(h100_root, truth.WHOLE_SUITE, truth.TOKENS)
    measured = {case: value for case, value in stored.items() if not math.isnan(value)}
    every = {"p_tokens": sorted({case[2] for case in measured}), "p_residual": [False, True]}
    h100.open(page, benchmark=truth.TOKENS, x="residual", **every)
    assert len({each["marker"]["symbol"] for each in h100.traces("line").values()}) == 32
    assert measured == {
        (row["param_provider"], row["param_residual"], row["param_tokens"]): float(row["value"])
        for row in h100.download()
        if row["metric"] == "value" and row["commit"].startswith(truth.WHOLE_SUITE)
    }


def test_machines_stand_side_by_side_at_a_commit_that_they_share(sample, tab):
    tab.open("gpus", benchmark=NORM, p_machine=["h100", "a100"], p_residual=False)
    shared = COMMITS - 3
    assert tab.query()["at.h100/py3/main"] == [sample.hashes[shared]]
    lines = tab.traces("line")
    ours = times(sample, shared, "cuda", False)
    assert lines["cuda, machine=h100"]["y"] == ours
    assert lines["cuda, machine=a100"]["y"] == pytest.approx([2 * each for each in ours])
    assert len(tab.traces("limit")) == 2
    assert {row[2].split()[-1] for row in tab.rows("#values")} == {"2.00×"}
    assert {row["machine"] for row in tab.download()} == {"h100", "a100"}
    assert not tab.texts(".notice")

    assert "results of different commits" in tab.tick("old box").text(".notice")
    tab.click("#values td:nth-child(3) a")
    assert tab.query()["machine"] == ["a100/py3/main"] and "A100" in tab.text("#point")
