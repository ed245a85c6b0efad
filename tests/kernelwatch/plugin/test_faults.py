"""One run over a suite of faulty and old-fashioned benchmarks: each affects itself alone."""

import math
from pathlib import Path

import pytest

from tests.kernelwatch.warm import FakeScratch, WarmScratch

pytestmark = pytest.mark.xdist_group("faults")

SUITE = """
import ctypes, os, subprocess, sys, time
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

NOTES = os.path.join(os.environ["ASV_CONF_DIR"], "notes")

class Faults:
    params = ["first", "segfault", "exit", "hang", "memory", "raise", "wrong", "last"]
    timeout = 1

    def time_it(self, fault):
        self.output = 41 if fault == "wrong" else 42
        if fault == "segfault":
            ctypes.string_at(0)
        elif fault == "exit":
            os._exit(3)
        elif fault == "hang":
            child = subprocess.Popen(["sleep", "600"])
            with open(os.path.join(NOTES, "child"), "w") as file:
                file.write(str(child.pid))
            time.sleep(600)
        elif fault == "memory":
            bytearray(2**60)
        elif fault == "raise":
            raise ValueError("bad shape")

    def check(self):
        assert self.output == 42, f"got {self.output}"

class Values:
    params = ["inf", "nan", "none", "samples"]
    def track_it(self, kind):
        special = {"none": None, "samples": {"samples": [1.0, 2.0, 9.0], "number": 1}}
        return special[kind] if kind in special else float(kind)

class Checked:
    def track_it(self):
        return 1
    def check(self):
        raise AssertionError("never right")

class Skips:
    params = ["setup", "call", "listed", "unimplemented call"]
    def setup(self, where):
        if where == "setup":
            raise NotImplementedError("needs a GPU")
    @skip_for_params([("listed",)])
    def time_it(self, where):
        raise SkipNotImplemented("not today") if where == "call" else NotImplementedError("a bug")

class Imports:
    params = ["toy.absent", "toy.broken", "absent_library"]
    def track_module(self, name):
        __import__(name)
    def track_attribute(self, name):
        import toy
        return toy.absent_kernel()

class Consuming:
    def setup(self):
        self.items = [1]
    def time_it(self):
        self.items.pop()
    def teardown(self):
        open(os.path.join(NOTES, "torn down"), "w").close()

class Cached:
    params = [2, 3]
    def setup_cache(self):
        with open("file", "w") as file:
            file.write("100")
        with open(os.path.join(NOTES, "caches"), "a") as file:
            file.write("made ")
        return 10
    def track_it(self, cache, factor):
        return cache * factor + int(open("file").read())

class BadCache:
    def setup_cache(self):
        raise OSError("no data")
    def track_it(self, cache):
        return 1

def mem_list():
    return [0] * 1000

def peakmem_block():
    block = b"x" * 200_000_000

def timeraw_import():
    return "import toy"
timeraw_import.repeat = 1

def track_process():
    return os.getpid()
"""
INTERPRETED = """
import os
import torch

def time_it():
    os.environ["TRITON_INTERPRET"] = "1"
    from toy.kernel import fill
    fill[(1,)](torch.zeros(1))
"""
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def fill(out):
    tl.store(out, 1.0)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = WarmScratch(tmp_path_factory.mktemp("faults"))
    files = {"benchmarks/b.py": SUITE, "src/toy/broken.py": "import toy.typo", "notes/.keep": ""}
    project.hide_torch()
    commit = project.commit("Suite", files)
    project.output = project.asv("run", expect=2)
    project.numbers, project.records = project.values(commit), project.evidence(commit)
    return project


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (("b.Faults.time_it", "'segfault'"), "crashed: killed by SIGSEGV"),
        (("b.Faults.time_it", "'exit'"), "crashed: exit code 3"),
        (("b.Faults.time_it", "'hang'"), "timed out after 1 s"),
        (("b.Faults.time_it", "'memory'"), "MemoryError"),
        (("b.Faults.time_it", "'raise'"), "ValueError: bad shape"),
        (("b.Faults.time_it", "'wrong'"), "wrong output: AssertionError: got 41"),
        (("b.Checked.track_it",), "wrong output: AssertionError: never right"),
        (("b.Values.track_it", "'inf'"), "infinity"),
        (("b.Values.track_it", "'none'"), "not a number"),
        (("b.Skips.time_it", "'unimplemented call'"), "NotImplementedError: a bug"),
        (("b.Imports.track_module", "'toy.broken'"), "No module named 'toy.typo'"),
        (("b.Imports.track_module", "'absent_library'"), "No module named 'absent_library'"),
        (("b.BadCache.track_it",), "setup_cache: OSError: no data"),
    ],
)
def test_a_failure_has_no_number_and_shows_its_cause(run, key, cause):
    assert run.numbers[key] is None
    assert cause in run.records[key].reason
    assert cause in run.output


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        (("b.Skips.time_it", "'setup'"), "needs a GPU"),
        (("b.Skips.time_it", "'call'"), "not today"),
        (("b.Skips.time_it", "'listed'"), "skip_params"),
        (("b.Values.track_it", "'nan'"), "NaN"),
        (("b.Imports.track_module", "'toy.absent'"), "not in this commit"),
        (("b.Imports.track_attribute", "'toy.absent'"), "has no attribute 'absent_kernel'"),
    ],
)
def test_a_skip_shows_its_reason(run, key, reason):
    assert math.isnan(run.numbers[key])
    assert reason in run.records[key].reason
    assert reason in run.output


def test_the_cases_around_the_faults_are_measured(run):
    for name in ("'first'", "'last'"):
        assert len(run.records["b.Faults.time_it", name].values["value"]) == 2


def test_a_hang_shows_where_and_leaves_no_child(run):
    assert "in time_it" in run.output.partition("timed out after 1 s")[2][:400]
    status = Path("/proc", (run.root / "notes" / "child").read_text(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_each_round_is_a_new_process(run):
    assert len(set(run.records["b.track_process",].values["value"])) == 2


def test_plain_asv_benchmarks_keep_their_meaning(run):
    assert run.numbers["b.Consuming.time_it",] > 0
    assert (run.root / "notes" / "torn down").exists()
    assert [run.numbers["b.Cached.track_it", factor] for factor in "23"] == [120, 130]
    assert (run.root / "notes" / "caches").read_text() == "made "
    assert run.numbers["b.Values.track_it", "'samples'"] == 2
    assert 8000 <= run.numbers["b.mem_list",] < 9000
    assert 200e6 < run.numbers["b.peakmem_block",] < 300e6
    assert run.numbers["b.timeraw_import",] > 0


def test_the_triton_interpreter_is_never_timed(tmp_path):
    project = WarmScratch(tmp_path)
    commit = project.commit("Suite", {"benchmarks/b.py": INTERPRETED, "src/toy/kernel.py": KERNEL})
    assert "the interpreter is never timed" in project.asv("run", expect=2)
    assert math.isnan(project.values(commit)["b.time_it",])


def test_a_build_command_is_used_and_its_failure_fails_the_commit(tmp_path):
    build = """
    import sys, zipfile
    with zipfile.ZipFile(sys.argv[1] + "/toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy/__init__.py", f"BUILT = {int(open('value').read())}")
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("toy-1.dist-info/RECORD", "")
    """
    project = FakeScratch(tmp_path, rounds=1)
    project.configure(build_command=["python build.py {build_cache_dir}"])
    suite = "import toy\ndef track_it():\n    return toy.BUILT\n"
    suite += "def track_twice():\n    return 1\ntrack_twice.rounds = 2"
    good = project.commit("Good", {"build.py": build, "value": "5", "benchmarks/b.py": suite})
    bad = project.commit("Bad", {"value": "five"})
    project.commit("Good again", {"value": "5"})
    last_line = project.asv("run", "ALL", expect=2).splitlines()[-1]
    assert f"At {bad[:8]}" in last_line and "the commit does not build" in last_line
    assert "does not build" in project.evidence(bad)["b.track_it",].reason
    assert (project.values(good), project.values(bad)) == (
        {("b.track_it",): 5, ("b.track_twice",): 1},
        {("b.track_it",): None, ("b.track_twice",): None},
    )
