"""The gate on a project that has scripts and no benchmark classes."""

import pytest

from tests.kernelwatch.scripts.project import PLAIN, TOY, script, scripted

pytestmark = pytest.mark.xdist_group("scripts-gate")

RATE = script(PLAIN.replace("return", "return 8 /"), ylabel="GB/s")
BEFORE = {
    "bench/hiding.py": RATE,
    "bench/renaming.py": RATE.replace("toy.work", "toy.old"),
    "bench/holding.py": RATE.replace("import toy,", "import kernel as toy,"),
    "bench/kernel.py": TOY.format(1),
    "bench/broken.py": RATE,
    "bench/mended.py": f"1 / 0\n{RATE}",
    "other/dropped.py": RATE,
    "src/toy/__init__.py": TOY.format(1) + "old = work",
}
AFTER = {
    "bench/hiding.py": RATE.replace("work(n)", "work(n // 2)"),
    "bench/renaming.py": RATE.replace("toy.work", "toy.new"),
    "bench/kernel.py": TOY.format(3),
    "bench/broken.py": f"1 / 0\n{RATE}",
    "bench/mended.py": RATE,
    "src/toy/__init__.py": TOY.format(2) + "new = work",
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = scripted(tmp_path_factory.mktemp("gate"), scripts=["[bo]*/*.py"], gate_rounds=3)
    project.commit("Base", BEFORE)
    project.configure(kernelwatch=project.conf["kernelwatch"] | {"scripts": ["bench/*.py"]})
    project.write(AFTER)
    return project.gate("HEAD", expect=1)


def case(report, name):
    (found,) = (each for each in report["cases"] if each["benchmark"] == name)
    return found["verdict"], round(found["ratio"], 6), found["own_suites"]


@pytest.mark.slow
def test_each_plot_has_one_verdict_and_its_metric_none(report):
    assert sorted((each["benchmark"], each["verdict"]) for each in report["cases"]) == [
        ("bench.broken.time_p", "missing"),
        ("bench.broken.time_script", "failing"),
        ("bench.hiding.time_p", "slower"),
        ("bench.holding.time_p", "slower"),
        ("bench.mended.time_p", "slower"),
        ("bench.renaming.time_p", "slower"),
        ("other.dropped.time_p", "missing"),
    ]


def test_an_edited_script_cannot_hide_a_slowdown(report):
    assert case(report, "bench.hiding.time_p") == ("slower", 2, [])


def test_a_side_that_cannot_run_the_script_runs_its_own(report):
    assert case(report, "bench.renaming.time_p") == ("slower", 2, ["BASE"])


def test_a_kernel_beside_the_script_is_each_sides_own(report):
    assert case(report, "bench.holding.time_p") == ("slower", 3, ["BASE"])
    assert "Each side ran its own bench/holding.py" in report["output"]


SWEEP = """
import numpy, pathlib, toy
from triton.testing import do_bench

def bench(n, provider):
    x = numpy.random.rand(4)
    return do_bench(lambda: toy.double(x, n if provider == "ours" else 2 * n))

times = [bench(n, provider) for provider in ("ours", "torch") for n in (100, 200, 300)]
pathlib.Path(__file__).with_name("times.pickle").write_text(str(times))
"""
DOUBLE = "def double(x, n):\n    work({})\n    return {} * x\n"


def test_a_program_is_judged_like_a_class_and_only_if_it_is_chosen(tmp_path):
    project = scripted(tmp_path, peers=["'torch'"], gate_rounds=3)
    files = {
        "bench/sweep.py": SWEEP,
        "bench/other.py": f"import os; os.system('touch {tmp_path}/ran')  # do_bench",
    }
    project.commit("Base", files | {"src/toy/__init__.py": TOY.format(1) + DOUBLE.format("n", 2)})
    edited = DOUBLE.format("n * (1 + (n == 200))", "(2 + (n == 300))")
    project.write({"src/toy/__init__.py": TOY.format(1) + edited})
    report = project.gate("HEAD", "--bench", "bench.sweep", expect=1)
    own = {c["params"][0]: c["verdict"] for c in report["cases"] if not c["peer"]}
    assert own == {
        "n=100, provider='ours'": "same",
        "n=200, provider='ours'": "slower",
        "n=300, provider='ours'": "differs",
    }
    # Neither the other program's file nor this one's is there.
    assert project.git("status", "--porcelain").split() == ["M", "src/toy/__init__.py"]


def test_a_script_that_fails_only_while_it_is_listed_earns_no_pass(tmp_path):
    project = scripted(tmp_path / "project")
    fussy = "import traceback\n"
    fussy += "assert 'describe' not in [each.name for each in traceback.extract_stack()], 'reset'\n"
    project.commit("Base", {"bench/a.py": script(PLAIN), "bench/b.py": fussy + script(PLAIN)})
    summary = project.gate("HEAD", "--always", expect=2)["summary"]
    assert "b.py failed only while its cases were being listed (AssertionError: reset)" in summary
