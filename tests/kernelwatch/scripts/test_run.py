"""perf_report scripts of every kind, unchanged, in one `asv run`."""

from pathlib import Path

import pytest

from tests.kernelwatch.cubins import TRANSPOSE, compiled
from tests.kernelwatch.scripts.project import PLAIN, TOY, script, scripted
from tests.kernelwatch.site.browser import Tab
from tests.scratch import table_rows

pytestmark = pytest.mark.xdist_group("scripts-run")

PRETEND_GPU = Path(__file__).parents[1] / "pretend_gpu.py"
AT_IMPORT = """
import os, pathlib, triton, triton.testing
import helper

@triton.testing.perf_report(triton.testing.Benchmark(
    x_names=["size"], x_vals=[2**i for i in (10, 11)], line_arg="provider",
    line_vals=["ours", "theirs"], line_names=["Ours", "Theirs"], ylabel="GB/s",
    plot_name="vector-add (fp32)", args={}))
def benchmark(size, provider):
    work = size * {"ours": 1, "theirs": 3}[provider]
    ms, low, high = triton.testing.do_bench(lambda: helper.add(work), quantiles=[0.5, 0.2, 0.8])
    gbps = lambda ms: 12e3 * size * 1e-9 / (ms * 1e-3)
    return gbps(ms), gbps(high), gbps(low)

here = pathlib.Path(__file__).parent
table = benchmark.run(show_plots=True, print_data=True, save_path=str(here), return_df=True)
print(f"{table['Ours'].mean():.2f}")
(here / "table.csv").write_text("a report")
assert (here / "table.csv").read_text() == "a report"
open("relative.bin", "w").close()
"""
CONFIGS = """
import argparse, contextlib, toy
from triton.testing import Benchmark, do_bench_cudagraph, perf_report

FACTOR = [1]

@contextlib.contextmanager
def times(factor):
    FACTOR[0] *= factor
    try:
        yield
    finally:
        FACTOR[0] //= factor

configs = [
    Benchmark(["M", "N"], [(10, 20), 30], "backend", [toy.work], ["Toy"], f"mm-{mode}",
              {"mode": mode}, ylabel="TFLOPS")
    for mode in ("fwd", "bwd")
]

@perf_report(configs)
def matmul(M, N, backend, mode, width):
    with times(2 if mode == "bwd" else 1):
        ms = do_bench_cudagraph(lambda: backend(M * N * width * FACTOR[0] * late), rep=5)
    return M * N / ms

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--save-path", default="plots")
    options = parser.parse_args()
    for width, late in ((2, 1), (4, 10)):
        with times(5):
            matmul.run(save_path=options.save_path, save_precision=3, width=width)
"""
GRADIENTS = """class Leaf:
    grad = None
x = Leaf()
def backward():
    toy.work(n if x.grad is None else 50 * n)
    x.grad = 1
return do_bench(backward, 25, 100, [x], return_mode="all")[0] * 1000"""
TUNED = (
    """import autotuner
assert autotuner.tune() == "Triton's own"
"""
    + PLAIN
)
AUTOTUNER = """
import triton.testing
def tune():
    try:
        triton.testing.do_bench(lambda: None)
    except AttributeError:  # for want of a driver
        return "Triton's own"
"""
GROWING = """import numpy as np
x, out = np.ones(4), np.empty(4)
return do_bench(lambda: (toy.work(n), np.add(x, 1, x), np.copyto(out, 5)))"""
SWALLOWING = "try:\n    return do_bench(lambda: 1 / 0)\nexcept:\n    return 0"
OVERRULED = """ms = do_bench(lambda: toy.work(n))
if provider == "both":
    ms = do_bench(lambda: toy.work(3 * n))
do_bench(lambda: toy.work(7 * n))
return ms"""
FILES = {
    "bench/overruled.py": script(OVERRULED, line_vals=["one", "both"], line_names=["1", "2"]),
    "bench/01-add.py": AT_IMPORT,
    "bench/helper.py": "import toy\nassert __name__ == 'helper'\nadd = toy.work",
    "bench/configs.py": CONFIGS,
    "bench/gradients.py": script(GRADIENTS, ylabel="GB/s"),
    "bench/tuned.py": script(TUNED, ending="", plot_name=""),
    "bench/autotuner.py": AUTOTUNER,
    "bench/growing.py": script(GROWING),
    "bench/untimed.py": script("return 0"),
    "bench/twice.py": script("return do_bench(lambda: toy.work(n)) / do_bench(lambda: n)"),
    "bench/swallowing.py": script(SWALLOWING),
    "bench/late_error.py": script(PLAIN, ending="bench.run()\nraise SystemExit('no more')"),
    "bench/broken.py": "import nowhere  # perf_report",
    "bench/crashing.py": "import os; os._exit(7)  # perf_report",
    "bench/idle.py": "# perf_report, on a GPU only",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = scripted(tmp_path_factory.mktemp("scripts"), scripts=["bench/*.py", "typo/*.py"])
    project.first = project.commit("Scripts", FILES)
    project.output = project.asv("run", expect=2)
    project.found, project.records = project.values(project.first), project.evidence(project.first)
    return project


def microseconds(project, name):
    found = project.found.items()
    return {key[1:]: round(1e6 * value, 6) for key, value in found if key[0] == name}


def test_each_line_and_x_value_is_a_case(project):
    assert microseconds(project, "bench.01_add.time_vector_add_fp32") == {
        ("1024", "'ours'"): 1024,
        ("1024", "'theirs'"): 3072,
        ("2048", "'ours'"): 2048,
        ("2048", "'theirs'"): 6144,
    }
    entry = project.benchmarks()["bench.01_add.time_vector_add_fp32"]
    assert entry["param_names"] == ["size", "provider"] and "holds_kernel" not in entry
    assert project.records[entry["name"], "1024", "'ours'"].method == "host"


def test_the_closure_is_timed_as_things_stand_when_the_script_asks(project):
    """Loop variables and `with` blocks, around `.run()` and around `do_bench`."""
    expected = {"fwd": 10, "bwd": 20, "fwd_width_4": 200, "bwd_width_4": 400}
    for plot, factor in expected.items():
        found = microseconds(project, f"bench.configs.time_mm_{plot}")
        assert found == {("(10, 20)", "'Toy'"): 200 * factor, ("30", "'Toy'"): 900 * factor}


def test_the_scripts_metric_follows_from_our_time(project):
    rate = project.found["bench.01_add.track_vector_add_fp32_script", "2048", "'theirs'"]
    assert rate == pytest.approx(4)
    assert project.found["bench.configs.track_mm_fwd_script", "30", "'Toy'"] == pytest.approx(100)
    assert "4GB/s" in project.output


def test_the_direction_is_the_formulas_even_if_the_label_is_wrong(project):
    entries = project.benchmarks()
    rate = entries["bench.01_add.track_vector_add_fp32_script"]
    time = entries["bench.gradients.track_p_script"]
    assert (rate["unit"], rate["higher_is_better"]) == ("GB/s", True)
    assert (time["unit"], time["higher_is_better"]) == ("GB/s", False)
    assert entries["bench.configs.time_mm_fwd"]["bound"] == "compute"


def test_of_several_closures_the_case_is_the_one_that_the_number_comes_from(project):
    found = microseconds(project, "bench.overruled.time_p")
    assert found == {("1000", "'one'"): 1000, ("1000", "'both'"): 3000}
    assert project.found["bench.overruled.track_p_script", "1000", "'both'"] == pytest.approx(3)


def test_gradients_are_dropped_before_each_call(project):
    assert microseconds(project, "bench.gradients.time_p") == {("1000", "'ours'"): 1000}


def test_an_autotuner_keeps_tritons_timer_and_a_plot_needs_no_run_or_name(project):
    assert microseconds(project, "bench.tuned.time_bench") == {("1000", "'ours'"): 1000}


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("broken.time_script", "failed", "No module named 'nowhere'"),
        ("crashing.time_script", "failed", "crashed: exit code 7"),
        ("late_error.time_script", "failed", "SystemExit: no more"),
        ("twice.time_p", "failed", "more than one closure"),
        ("swallowing.time_p", "failed", "ZeroDivisionError"),
        ("untimed.time_p", "skipped", "calls no timer"),
        ("idle.time_script", "skipped", "bench/idle.py gives no call to a timer"),
    ],
)
def test_what_cannot_be_timed_is_named(project, name, status, reason):
    (record,) = (r for r in project.records.values() if r.benchmark == f"bench.{name}")
    assert record.status == status and reason in record.reason and reason in project.output


def test_the_plots_before_an_error_count_and_helpers_do_not(project):
    assert microseconds(project, "bench.late_error.time_p")
    assert not any("helper" in name or "autotuner" in name for name in project.benchmarks())
    assert "typo/*.py matches no file" in project.output


def test_the_input_that_a_closure_overwrites_is_restored(project):
    records = [r for r in project.records.values() if r.benchmark == "bench.growing.time_p"]
    assert {each.restored for each in records} == {("x",)}


def test_nothing_is_written(project):
    assert project.git("status", "--porcelain") == ""


def test_on_a_gpu_a_plot_is_signed(tmp_path):
    project = scripted(tmp_path, preload=["pretend"])
    (tmp_path / "notes/plain").write_bytes(compiled(TRANSPOSE))
    (tmp_path / "notes/pretend.py").write_text(PRETEND_GPU.read_text())
    body = 'return 2 / do_bench(lambda: [("flip", "plain", n * 1e-8)])'
    commit = project.commit("Script", {"bench/b.py": script(body, x_vals=[1000, 2000])})
    project.asv("run")
    first, second = project.evidence(commit).values()
    assert first.method == "graph" and first.signature and first.signature == second.signature
    assert first.values["script"] + second.values["script"] == pytest.approx([200, 100], rel=0.01)


ON_A_GPU = """
import numpy, toy
from triton.testing import do_bench

def launch(x, n):
    return [("flip", "plain", n * 1e-8 * toy.FACTOR)]

def fresh(n):
    x = numpy.ones(2)
    return do_bench(lambda: launch(x, n))

def shared(sizes):
    x = numpy.ones(2)
    for n in sizes:
        do_bench(lambda: launch(x, n))

shared([1000, 2000])
for n in (1000, 2000):
    fresh(n)
"""


@pytest.mark.slow
def test_on_a_gpu_shared_inputs_get_a_flushed_cache_and_a_call_can_be_explained(tmp_path):
    project = scripted(tmp_path, preload=["pretend"], gate_rounds=3)
    (tmp_path / "notes/plain").write_bytes(compiled(TRANSPOSE))
    (tmp_path / "notes/pretend.py").write_text(PRETEND_GPU.read_text())
    first = project.commit("Program", {"bench/b.py": ON_A_GPU, "src/toy/__init__.py": "FACTOR = 1"})
    project.asv("run")
    records = project.evidence(first)
    assert all(each.signature for each in records.values())
    assert {key: each.method for key, each in records.items()} == {
        (f"bench.b.time_{name}_launch", f"n={n}"): timer
        for name, timer in (("shared", "cupti"), ("fresh", "graph"))
        for n in (1000, 2000)
    }
    slower = project.commit("Slower", {"src/toy/__init__.py": "FACTOR = 2"})
    project.commit("Later", {"src/toy/other.py": ""})
    case = "--bench", "bench.b.time_fresh_launch(n=2000)"
    assert "flip" in project.run("kernelwatch", "explain", first, "HEAD", *case)
    assert slower[:8] in project.run("kernelwatch", "bisect", first, "HEAD", *case)
    project.asv("publish", PYTHONUTF8="1")


def test_a_history(tmp_path, browser):
    """The scripts lie in asv's folder, beside a class. One has its kernel in itself."""
    project = scripted(tmp_path, scripts=["benchmarks/*.py"], rounds=2)
    holding = script("return do_bench(lambda: kernel(n))", ending="{}\nbench.run()")
    holding = holding.replace("import toy, triton", "import time, triton")
    kernel = "def kernel(n):\n    time.worked += {} * 1e-6 * n"
    files = {
        "benchmarks/__init__.py": "",
        "benchmarks/classes.py": "def track_one():\n    return 1",
        "benchmarks/rate.py": script(PLAIN.replace("return", "return 8 /"), ylabel="GB/s"),
        "benchmarks/time.py": script(PLAIN),
        "benchmarks/recent.py": script(PLAIN).replace(
            "import toy,", "from toy import new; import toy,"
        ),
        "benchmarks/holding.py": holding.replace("{}\n", kernel.format(1) + "\n"),
    }
    old = project.commit("Scripts", files)
    files = {
        "src/toy/__init__.py": TOY.format(2) + "new = 1",
        "benchmarks/holding.py": holding.replace("{}\n", kernel.format(3) + "\n"),
    }
    project.commit("Slower", files)
    (tmp_path / "hashes").write_text(f"{old}\nHEAD")
    assert "not in this commit: cannot import name 'new'" in project.asv("run", "HASHFILE:hashes")
    rows = {
        k.partition("(")[0]: v for k, v in table_rows(project.asv("compare", old, "HEAD")).items()
    }
    assert rows["classes.track_one"][1:3] == ["1", "1"]
    assert rows["benchmarks.recent.time_p"][1] == "n/a"
    for name, ratio in {
        "holding.time_p": 3,
        "rate.time_p": 2,
        "rate.track_p_script": 0.5,
        "time.track_p_script": 2,
    }.items():
        mark, _, _, shown = rows[f"benchmarks.{name}"]
        assert (mark, float(shown.split()[0])) == ("+", ratio), name
    project.asv("publish", PYTHONUTF8="1")  # a real start, for its pool of processes
    tab = Tab(browser, f"{(tmp_path / 'html').as_uri()}/")
    tab.open("history", benchmark="benchmarks.rate.time_p", metric="script")
    shown = tab.page.inner_text("main")
    assert 'The plot "p" of benchmarks/rate.py' in shown and "GB/s" in shown and not tab.faults
