"""`kernelwatch explain` on the pretend GPU, with a stand-in for ncu."""

import json
import os
import sys

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.explain.counters import NoCounters, parse_counters, read_counters
from kernelwatch.explain.procedure import chosen_case
from kernelwatch.model.case import Benchmark, all_series
from kernelwatch.model.patterns import CasePatterns
from tests.kernelwatch.signed_project import SECOND, SUITE, SignedProject
from tests.kernelwatch.warm import FakeScratch

STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
COLUMNS = ["ID", "Kernel Name", "gpu__time_duration.sum", "dram__bytes_read.sum"]
COLUMNS += map(STALL.format, ["short_scoreboard", "selected"])
NCU = f"""#!{sys.executable}
import csv, pathlib, sys
assert "--clock-control=none" in sys.argv
(log,) = (each[11:] for each in sys.argv if each.startswith("--log-file="))
seen = pathlib.Path(__file__).with_name("seen")
stall = "9.50" if seen.exists() else "0.25"
seen.touch()
with open(log, "w") as file:
    print("==PROF== Connected to process 1", file=file)
    rows = [{COLUMNS}, ["", "", "ns", "byte", "inst", "inst"]]
    rows += [[0, "flip", "5,000", "1,234,567", stall, "1.00"], [1, "flip", "900", "7", "0", "1"]]
    csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
"""
HOSTILE = "<img src=x onerror=document.title='ran'>"


@pytest.fixture
def project(tmp_path):
    return SignedProject(tmp_path / "project")


def test_the_working_tree_with_counters_as_text_json_and_a_page(project, tmp_path, browser):
    kernels = {"second": (f"flip{HOSTILE}\x1b[2J", "conflicted", 1.3e-5)}
    project.change("Not committed", kernels)
    project.git("reset", "HEAD~1")
    (ncu := tmp_path / "ncu").write_text(NCU)
    ncu.chmod(0o755)
    files = ["--html", str(tmp_path / "e.html"), "--json", str(tmp_path / "e.json")]
    path = f"{tmp_path}:{os.environ['PATH']}"
    output = project.run(
        "kernelwatch", "explain", "HEAD", "-b", "second", "--counters", *files, PATH=path
    )
    assert "-> the working tree on Pretend GPU" in output and "\x1b" not in output

    found = json.loads((tmp_path / "e.json").read_text())
    assert (found["head"], found["params"]) == (None, ["'second'"])
    assert [each["differs"] for each in found["launches"]] == [None, "machine code"]
    assert "takes 13μs against 10μs (+30.0%)" in found["summary"][0]
    assert '"short scoreboard", from 0.25 to 9.5 cycles' in found["summary"][0]
    assert found["kernels"][0]["after"]["counters"] == {
        "bytes read from device memory": 1234567,
        "cycles stalled per instruction: short scoreboard": 9.5,
    }

    page, requests = browser.new_page(viewport={"width": 380, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "e.html").as_uri())
    # Firefox reports no request for a file on disk.
    own = [page.url] if browser.browser_type.name == "chromium" else []
    assert requests == own and page.title() == SECOND
    assert "32-way bank conflict" in page.locator("p").first.inner_text()
    assert HOSTILE in page.inner_text("body") and "1,234,567" in page.inner_text("body")
    assert page.locator(".diff .new").count() and page.locator(".diff .gone").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_wrong_kernel_gets_its_diff_and_no_time(project):
    project.change("Wrong", {"second": ("flip", "conflicted", 1.3e-5)}, wrong=("second",))
    output = project.run("kernelwatch", "explain", "HEAD~1", "HEAD", "--bench", SECOND)
    assert "HEAD gets no time, because of its wrong output" in output
    assert "SASS" in output and "13μs" not in output


def test_other_outputs_are_named(project):
    for value in (2, 3):
        edit = "self.y = __import__('numpy').full(4, toy.VALUE)\n        return ["
        suite = SUITE.replace("return [", edit)
        package = f"KERNELS, HOST_SECONDS, WRONG, VALUE = {{}}, {{}}, (), {value}.0"
        project.commit("Value", {"benchmarks/b.py": suite, "src/toy/__init__.py": package})
    output = project.run("kernelwatch", "explain", "HEAD~1", "HEAD", "--bench", SECOND)
    assert "The outputs differ: y is off by" in output


def test_a_recorded_sum_is_explained_by_the_case_that_moves_it_most(project):
    case = "class {0}:\n    recorded_calls = {1}\n    def time_call(self):\n"
    case += "        return [('flip', 'plain', toy.KERNELS.get('{0}', 1e-5))]\n"
    suite = "import toy\n" + case.format("Rare", 1) + case.format("Usual", 30)
    project.commit("Record", {"benchmarks/recorded.py": suite})
    project.change("Slower", {"Rare": 5e-5, "Usual": 1.2e-5})
    bench = r"^recorded\.track_kernel_time$"
    output = project.run("kernelwatch", "explain", "HEAD~1", "HEAD", "--bench", bench)
    assert (
        "recorded.Usual.time_call" in output
        and "Rare" not in output
        and "moves the sum most" in output
    )


def test_without_a_gpu_it_says_so(tmp_path):
    project = FakeScratch(tmp_path)
    project.commit("Base", {"benchmarks/b.py": "def time_it(): pass"})
    output = project.run("kernelwatch", "explain", "HEAD", "--bench", "it", expect=2)
    assert output.endswith("b.time_it has no machine code to show, since torch finds no GPU\n")


def test_which_case_a_pattern_selects():
    names = {"b.time_it": "time", "b.time_it_too": "time", "b.track_it_too": "track"}
    series = list(all_series(Benchmark(name, type=kind) for name, kind in names.items()))

    def chosen(pattern):
        return chosen_case(series, CasePatterns([pattern], "--bench")).name

    assert list(map(chosen, ["b.time_it", "too", "track"])) == list(names)
    for pattern, message in [("it", "matches 2: b.time_it, b.time_it_too"), ("x", "no case")]:
        with pytest.raises(UsageError, match=message):
            chosen(pattern)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "only administrators"),
        ("==ERROR== Profiling is not supported on this device.", "ncu failed: Profiling is not"),
        ("==WARNING== No kernels were profiled.", "ncu failed: it profiled no kernel"),
    ],
)
def test_why_there_are_no_counters(log, message):
    with pytest.raises(NoCounters, match=message):
        parse_counters(log)


def test_a_missing_ncu_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(NoCounters, match="ncu was not found"):
        read_counters(None, None, None, ["flip"])
