"""What `kernelwatch init` makes of the benchmarks that a repository already has."""

import json
import re
import shutil
from pathlib import Path

import pytest

from kernelwatch.cli import main
from kernelwatch.config.settings import load_settings
from kernelwatch.model.scripts import Scripts
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import Repository

MAIN = "if __name__ == '__main__':\n    "
BENCH = "from triton.testing import do_bench\nimport toy\n"
PLAIN = f"{BENCH}do_bench(toy.work)\n"
CLOCK = "import time\ndef clock({}):\n    t = time.time()\n    {}\n    return time.time() - t\n"
HARNESS = {
    "toy/__init__.py": "def work():\n    return sum(range(100))\n",
    "toy/compat.py": "import triton",
    "toy/timing.py": CLOCK.format("call, times=1", "call()"),
    "toy/tuning.py": f"{BENCH}def tuned():\n    return do_bench(toy.work)\n",
    "bench/harness/__init__.py": "from .core import *",
    "bench/harness/core.py": """
        import triton.testing as tt
        measure = tt.do_bench
        class Base:
            def run(self):
                return measure(self.call)
        def plotted(function):
            return tt.perf_report(tt.Benchmark(["n"], [1], "k", [1], ["k"], "p", {}))(function)
        def describe():
            pass
    """,
}
TRACKED = {
    "bench/plain.py": PLAIN,
    "bench/aliased.py": "import toy\nfrom harness import measure as m\nm(toy.work)",
    "bench/subclass.py": "import harness, toy\nclass B(harness.Base):\n"
    f"    call = staticmethod(toy.work)\n{MAIN}B().run()",
    "bench/exported.py": "import toy.compat as c\nc.triton.testing.do_bench(lambda: 1)",
    "bench/wrapped.py": "import toy\nfrom harness import measure, plotted\n"
    "@plotted\ndef plot(n, k):\n    return measure(toy.work)",
    "bench/own.py": "import toy.timing\ntoy.timing.clock(toy.work)",
    "bench/inline.py": f"import toy\n{CLOCK.format('f', 'f()')}clock(toy.work)",
    "bench/1-rest.py": f"{CLOCK.format('f, *a', 'f(*a)')}clock(sum, range(9))",
    "bench/beside.py": "import toy\nfrom clocks import clock\nclock(toy.work)",
    "bench/optional.py": "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n')\n"
    f"p.add_argument('names', nargs='*')\np.parse_args()\n{PLAIN}",
    "bench/deep/relative.py": "import toy\nfrom ..harness import measure\nmeasure(toy.work)",
    "bench/lines.py": f"{BENCH}providers = ['toy', 'torch']\n"
    "for line in providers:\n    do_bench(toy.work)",
    "tutorials/first.py": PLAIN,
    "perf/test_direct.py": f"{BENCH}def test_work():\n    do_bench(toy.work)",
    "perf/test_by_fixture.py": "import toy\ndef test_work(timer):\n    timer(toy.work)",
}
HELPERS = {
    "bench/clocks.py": CLOCK.format("f", "f()"),
    "perf/conftest.py": f"import pytest\n{BENCH}@pytest.fixture\ndef timer():\n    return do_bench",
}
PARSER = f"import argparse\n{PLAIN}p = argparse.ArgumentParser()\n"


@pytest.fixture
def census(tmp_path, monkeypatch, capsys):
    def take(files):
        Repository(tmp_path).commit("First", HARNESS | files)
        monkeypatch.chdir(tmp_path)
        assert main(["init"]) == 0
        settings = load_settings(json.loads(Path("asv.conf.json").read_text()))
        programs = Scripts(tmp_path, tuple(settings.scripts)).programs.values()
        return {each.file for each in programs}, settings, capsys.readouterr().out

    return take


def test_every_way_to_a_timer_is_followed(census):
    files, settings, output = census(TRACKED | HELPERS)
    modules = "__main__", "bench.clocks", "bench.inline", "toy.timing"
    assert files == TRACKED.keys() and "Not tracked" not in output
    assert settings.timers == [f"{module}.clock" for module in modules]
    assert {("-m", "pytest", "perf/"), ("-m", "bench.deep.relative")} < set(settings.scripts)
    assert f"Tracking {len(files)} of {len(files)} benchmark files" in output
    assert not Path("benchmarks").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "from torch.utils import benchmark as b\nb.Timer('f()').timeit(3)"),
        ("a.py", "from flashinfer.testing import bench_gpu_time\nbench_gpu_time(print)"),
        ("a.py", "import cupyx.profiler\ncupyx.profiler.benchmark(print)"),
        (
            "tests/test_a.py",
            "class TestA:\n    def test_a(self, benchmark):\n        benchmark(id)",
        ),
    ],
)
def test_other_libraries_timers_are_known(census, name, text):
    assert census({name: text})[0] == {name}


@pytest.mark.parametrize(
    ("text", "reason", "entry"),
    [
        (
            f"{PARSER}p.add_argument('--top-k', required=True)\np.add_argument('model')",
            "needs arguments",
            '["bench/a.py", "--top-k=TOP_K", "MODEL"]',
        ),
        (
            f"{PARSER}p.add_subparsers().add_parser('list')",
            "needs arguments",
            '"list", "ARGUMENTS"',
        ),
        (
            f"import fire\n{PLAIN}def go(n, k=1): ...\nfire.Fire(go)",
            "needs arguments",
            '.py", "N"]',
        ),
        (f"import sys\n{PLAIN}n = int(sys.argv[1])", "needs arguments", '.py", "ARGUMENTS"]'),
        (f"{PARSER}if a.my_op is None:\n    p.error('?')", "needs arguments", '"--my-op=MY_OP"]'),
        (f"{BENCH}def main():\n    do_bench(toy.work)", "nothing calls", "a.py"),
        ("from time import perf_counter as now\n\nnow()", "reads a clock", "a.py (line 3)"),
        (f"{CLOCK.format('f, g', 'f(), g()')}clock(id, id)", "reads a clock", "a.py (line 3)"),
        (f"import torch.multiprocessing as mp\n{PLAIN}mp.spawn(id)", "several processes", "a.py"),
        ("print 'old'", "cannot parse", "a.py"),
        ("import harness\nharness.describe()  # do_bench", "times nothing", "a.py"),
        ("from toy.tuning import tuned\ntuned()", "times nothing", "a.py"),
        ("a = b.x\nb = a.y\na()", "times nothing", "a.py"),
    ],
)
def test_a_file_that_is_not_tracked_is_named_with_the_reason(census, text, reason, entry):
    files, _, output = census({"bench/a.py": text, "bench/b.py": "import harness"})
    group = next(each for each in output.split("\n\n") if "a.py" in each)
    assert not files and reason in group and entry in group


def test_ordinary_tests_are_only_proposed(census):
    tests = {
        "tests/test_a.py": TRACKED["perf/test_direct.py"],
        "tests/test_perf.py": "def test(): 1",
    }
    files, _, output = census(tests)
    assert not files and '    ["-m", "pytest", "tests/test_a.py"]' in output
    assert "test_perf" not in output


def test_a_wildcard_is_written_where_it_fits(census):
    scripts = ["docs [old]/a.py", "docs [old]/b.py", "mixed/a.py"]
    others = {"docs [old]/shapes.py": "", "mixed/b.py": f"{PARSER}p.add_argument('model')"}
    settings = census(dict.fromkeys(scripts, PLAIN) | others)[1]
    assert settings.scripts == ["docs [[]old]/*.py", "mixed/a.py"]


def test_an_asv_suite_is_left_to_asv(census):
    suite = {"asv/__init__.py": "", "asv/bench_a.py": PLAIN, "asv/bench_b.py": "import time"}
    files, _, output = census(suite | {"asv.conf.json": '{"repo": ".", "benchmark_dir": "asv"}'})
    assert not files and "bench_" not in output


def test_hundreds_of_files_take_few_lines(census):
    tests = {f"perf/test_{n}.py": TRACKED["perf/test_direct.py"] for n in range(350)}
    others = {f"bench/op_{n}.py": "import time\ntime.time()" for n in range(350)}
    files, settings, output = census(tests | others)
    assert files == tests.keys() and len(settings.scripts) == 1
    assert set(re.findall(r"op_\d+\.py", output)) == {Path(name).name for name in others}
    assert len(output.splitlines()) < 120


def test_peers_are_proposed_but_not_set(census):
    script = f"{PLAIN}providers = ['toy', 'torch_compile', 'huggingface', 'fused']\nimport nowhere"
    _, settings, output = census({"bench/a.py": script, "bench/b.py": PLAIN + "#" * 200})
    assert not settings.peers and """"peers": ["'(huggingface|torch_compile)'"]""" in output
    assert "not installed here: nowhere." in output and output.endswith("--bench bench.b\n")


def test_a_second_run_proposes_what_is_new(census, capsys):
    census({"bench/a.py": PLAIN})
    before = Path("asv.conf.json").read_text()
    Path("speed_bench.py").write_text(TRACKED["bench/own.py"])
    assert main(["init"]) == 0 and Path("asv.conf.json").read_text() == before
    output = capsys.readouterr().out
    assert '"kernelwatch.scripts": ["speed_bench.py"]' in output
    assert '"kernelwatch.timers": ["toy.timing.clock"]' in output


@pytest.mark.slow
def test_every_file_that_is_claimed_gets_a_time(census, tmp_path):
    output = census(TRACKED | HELPERS)[2]
    conf = json.loads(Path("asv.conf.json").read_text())
    conf["kernelwatch"]["peers"] = json.loads(re.search('"peers": (.*)', output)[1])
    Path("asv.conf.json").write_text(json.dumps(conf))
    (repository := Repository(tmp_path)).asv("run", "--quick")
    repository.results_dir = tmp_path / ".asv/results"
    values = repository.values(repository.git("rev-parse", "HEAD"))
    scripts = {
        repository.benchmarks()[name].get("script") for (name, *_), v in values.items() if v > 0
    }
    assert scripts - {None} == TRACKED.keys()
    entries = (entry for name, entry in repository.benchmarks().items() if name != "version")
    peers = [each.get("peers") or each.get("peer_cases") for each in entries]
    assert any(peers) and all("torch" in str(e) and "toy" not in str(e) for e in peers if e)


def test_the_command_that_init_prints_gives_a_verdict(tmp_path):
    project = WarmScratch(tmp_path)
    shutil.rmtree(tmp_path / "src")
    project.hide_torch()
    package = "from numpy import ones\ndef work():\n    return ones(4)"
    own = {"toy/__init__.py": package, "toy/timing.py": HARNESS["toy/timing.py"]}
    own |= {"asv.conf.json": None, "benchmarks/__init__.py": None}
    project.commit("Theirs", own | {"benchmarks/own.py": TRACKED["bench/own.py"]})
    command = project.run("kernelwatch", "init").rpartition("Next: ")[2].split()
    project.write(
        {"toy/__init__.py": "from numpy import ones\ndef work():\n    return ones(4).repeat(9**5)"}
    )
    output = project.run(*command, expect=1)
    assert "differs" in output and "requirements.txt" not in output
