"""The recorded workload's kernel time in the gate, the comment, the history and the site."""

import json
import random
import re
import statistics

import pytest

from kernelwatch.compare.intervals import ratio_interval
from kernelwatch.model.case import Benchmark
from kernelwatch.model.record import Record
from kernelwatch.model.workload import sum_of
from tests.kernelwatch.site.browser import Tab
from tests.kernelwatch.site.published import build, open_regressions
from tests.kernelwatch.warm import FakeScratch

SUM = "recorded.track_kernel_time"
KERNEL = "clock = 0.0\nNORM, LOSS, ANSWER = 1e-3, 1e-2, 42.0\n"
CASE = """
class {0}:
    recorded_calls = {1}
    timer = staticmethod(lambda: toy.clock)
    repeat, number, warmup_time = 1, 1, 0

    def setup(self):
        if toy.{2} is None:
            raise NotImplementedError("not here")

    def time_call(self):
        toy.clock += toy.{2} * random.SystemRandom().gauss(1, {3})
        return toy.ANSWER
"""


def suite(norms=30, noise=0.0005):
    cases = CASE.format("Norm", norms, "NORM", noise) + CASE.format("Loss", 1, "LOSS", noise)
    return {"benchmarks/recorded.py": f"import random\nimport toy\n{cases}"}


def kernel(edit=""):
    return {"src/toy/__init__.py": f"{KERNEL}{edit}\n"}


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path / "project", rounds=4)
    project.hide_torch()
    project.commit("Base", suite() | kernel())
    return project


def test_the_gate_and_the_comment_give_the_sum_and_who_accounts_for_it(project):
    project.write(kernel("LOSS *= 1.4"))
    comment = project.root / "notes/comment.md"
    report = project.gate("HEAD", "--accept", "Loss", "--markdown", comment, "-b", "kernel_time")
    (workload,) = report["workloads"]
    assert (workload["before"], workload["after"]) == pytest.approx((0.040, 0.044), rel=0.002)
    low, high = workload["interval"]
    assert 1.09 < low < workload["ratio"] < high < 1.11
    assert workload["shares"]["recorded.Loss.time_call"] == pytest.approx(0.1, rel=0.02)
    for text in report["output"], comment.read_text().replace("\\", ""):
        assert "The recorded workload's kernel time: +" in text
        assert "% from recorded.Loss.time_call" in text
        assert "from recorded.Norm" not in text
    # Norm was decided after three processes.
    assert len(workload["evidence"]["after"]["values"]["value"]) == 4


@pytest.mark.parametrize(
    ("edit", "options", "exit_code", "reason"),
    [
        ("LOSS = 'broken'", [], 1, "recorded.Loss.time_call is failing"),
        ("LOSS = None", ["--accept", "Loss"], 0, "recorded.Loss.time_call is missing"),
        ("NORM /= 2", ["-b", "Norm"], 0, "recorded.Loss.time_call was not chosen"),
    ],
)
def test_the_gate_gives_no_short_sum(project, edit, options, exit_code, reason):
    project.write(kernel(edit))
    report = project.gate("HEAD", *options, expect=exit_code)
    assert report["workloads"] == [{"benchmark": SUM, "reason": reason, "shares": {}}]
    assert f"kernel time is not known, since {reason}" in report["output"]


def test_new_counts_weigh_both_sides_of_a_gate(project):
    project.write(suite(norms=90))
    (workload,) = project.gate("HEAD")["workloads"]
    assert (workload["before"], workload["after"]) == pytest.approx((0.1, 0.1), rel=0.002)


def test_the_sum_has_a_history(project, tmp_path, browser):
    # With less, the interval's ends can round to one number.
    project.write(suite(noise=0.001))
    commits = [
        project.commit(f"Step {n}", kernel(f"LOSS *= {1 + n // 3}; N = {n}")) for n in range(6)
    ]
    project.asv("run", "HEAD~6..HEAD")
    sums = [project.values(commit)[SUM,] for commit in commits]
    assert sums == pytest.approx([0.04] * 3 + [0.05] * 3, rel=0.002)
    assert "most in 1 launch of recorded.Loss.time_call" in project.run("kernelwatch", "changes")
    build(project.root, tmp_path / "html", charts=False)
    assert SUM in json.dumps(open_regressions(tmp_path / "html"))
    tab = Tab(browser, f"{(tmp_path / 'html').as_uri()}/")
    sides = {"before": commits[0], "after": commits[5]}
    for page, query in ("regression", {"commit": commits[3]}), ("compare", sides):
        said = tab.open(page, **query).text(".workload")
        low, size, high = sorted(map(float, re.findall(r"\+([\d.]+)%", said)))
        assert "kernel time: +2" in said and 24 < low <= size <= high < 26 and low < high
        ((name, calls, *_, share),) = tab.rows("[id^=workload]")
        assert (name, calls, share[:2]) == ("recorded.Loss.time_call", "1", "+2")
    assert tab.faults == []
    tab.context.close()
    project.run("kernelwatch", "triage", commits[3], "accept", "--bench", "Loss", "--note", "Known")
    build(project.root, tmp_path / "html", charts=False)
    assert open_regressions(tmp_path / "html") == []


def test_a_run_stores_no_short_sum_and_new_counts_make_a_new_version(project):
    first = project.git("rev-parse", "HEAD")
    project.asv("run", "HEAD^!", "--bench", "Norm")
    assert (SUM,) not in project.values(first)
    project.asv("run", "HEAD^!", "--bench", "kernel_time")
    assert project.values(first)[SUM,] == pytest.approx(0.04, rel=0.002)
    old = project.benchmarks()

    skipped = project.commit("No loss", suite(norms=31) | kernel("LOSS = None"))
    project.asv("run", "HEAD^!")
    assert project.evidence(skipped)[SUM,].reason == "there is no time for recorded.Loss.time_call"
    assert not project.values(skipped)[SUM,] > 0
    new = project.benchmarks()
    assert [name for name in old if name != "version" and old[name] != new[name]] == [
        "recorded.Norm.time_call",
        SUM,
    ]
    assert [
        name for name in old if name != "version" and old[name]["version"] != new[name]["version"]
    ] == [SUM]


@pytest.mark.parametrize("processes", [(4, 4), (4, 12), (12, 4)])
def test_the_interval_holds_however_the_processes_are_spread(processes):
    chance, total = random.Random(0), Benchmark(SUM, terms=(("a", (), 30), ("b", (), 1)))

    def sums():
        times = (
            [chance.gauss(t, t / 50) for _ in range(n)]
            for t, n in zip((1, 10), processes, strict=True)
        )
        records = (Record("", values={"value": each}) for each in times)
        return sum_of(total, dict(zip(total.parts, records, strict=True))).values["value"]

    intervals = [ratio_interval(sums(), sums(), 0.05) for _ in range(400)]
    assert 0.86 < statistics.mean(each.low < 1 < each.high for each in intervals) < 0.96
