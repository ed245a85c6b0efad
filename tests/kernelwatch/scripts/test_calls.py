"""Programs that reach a timer without `perf_report`: their names, inputs and shortcuts."""

import subprocess
import textwrap
from functools import partial

import pytest
import torch
import torch.utils.benchmark
import triton.testing  # noqa: F401

from kernelwatch.model.scripts import Scripts
from kernelwatch.worker.arrays import held_arrays
from kernelwatch.worker.suites.instance import Roles, TooLate
from tests.kernelwatch.scripts.project import Program

TOP = "import numpy, torch\nfrom triton.testing import do_bench\n"
HARNESS = """
import dataclasses, os, triton.testing

@dataclasses.dataclass
class Input:
    size: int
    provider: str
    options: dict

def speed(call, mode, rep=10):
    if mode == "forward":
        return triton.testing.do_bench(call, rep=rep, quantiles=[0.5, 0.2, 0.8])[0]
    y = call()
    return triton.testing.do_bench(lambda: y.backward(y.detach(), retain_graph=True))

def timed(set_up):
    def bench(given, mode):
        with open(os.environ["SET_UPS"], "a") as log:
            print(given.size, given.provider, mode, file=log)
        x, layer = set_up(given)
        return speed(lambda: layer(x), mode, rep=5)
    return bench

def sweep(bench, sizes, providers, options, unit):
    rows = []
    for mode in ("forward", "backward"):
        for provider in providers:
            for size in sizes:
                rows.append(bench(Input(size, provider, options), mode))
    print(rows, unit)
"""
SWEEP = f"""{TOP}import harness
def set_up(given):
    return torch.randn(given.size, requires_grad=True), torch.nn.LayerNorm(given.size)

options = {{"dtype": torch.float32, "eps": 1e-6}}
harness.sweep(harness.timed(set_up), [8, 16, 32], ["ours", "torch"], options, unit="ms")
"""


@pytest.fixture
def program(tmp_path):
    def make(text, entry=None, timers=(), **others):
        files = {"b.py": TOP + textwrap.dedent(text)} | {f"{k}.py": v for k, v in others.items()}
        return Program(tmp_path, files, entry, timers=list(timers))

    return make


@pytest.fixture
def set_ups(tmp_path, monkeypatch):
    monkeypatch.setenv("SET_UPS", str(log := tmp_path / "set-ups"))

    def take():
        lines = log.read_text().splitlines()
        log.unlink()
        return lines

    return take


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            """
            def bench(n, dtype, baseline, done, verbose, device="cpu"):
                x = torch.ones(n, dtype=dtype)
                return do_bench(lambda: torch.softmax(x, dim=-1))
            def main(sizes=(4, 8)):
                done, last = [], 0.0
                for i, n in enumerate(sizes):
                    done.append(last := 2 * bench(n, torch.half, last or None, done, True))
            main()
            """,
            [f"bench_torch_softmax(dim=-1, dtype=float16, n={n})" for n in (4, 8)],
        ),
        (
            """
            groups, shapes = {"small": [1, 2]}, [(2, 3)]
            for name, sizes in groups.items():
                for i in range(len(shapes)):
                    times = {n: do_bench(lambda: abs(n)) for n in sizes}
            """,
            [f"abs(n={n}, name='small', shapes=(2, 3))" for n in (1, 2)],
        ),
        (
            """
            n = 1
            while n < 3:
                for _ in range(3):
                    do_bench(lambda: abs(n))
                n *= 2
            """,
            ["abs(n=1)", "abs(n=2)"],
        ),
        (
            """
            def clock(label, op, x):
                return do_bench(lambda: op(x))
            clock("first", torch.sin, torch.ones(2, 3))
            do_bench(lambda: torch.ones(5))
            """,
            ["clock_op(label='first', op=sin, x=float32[2, 3])", "torch_ones(literals=(5))"],
        ),
        (
            """
            def latency(x):
                return do_bench(lambda: x + x)
            for x in [torch.ones(2)]:
                theirs = latency(x)
                with torch.no_grad():
                    ours = latency(x)
            """,
            ["latency_x_x(x=float32[2], at='theirs')", "latency_x_x(x=float32[2], at='no_grad')"],
        ),
        (
            """
            from torch.utils.benchmark import Timer
            for n in [2]:
                timer = Timer("torch.mm(x, x)", "x = torch.eye(n)", globals={"n": n}, label="mm")
                assert 0 < timer.blocked_autorange().median < 1
            """,
            ["torch_mm(label='mm', n=2)"],
        ),
    ],
)
def test_a_name_comes_from_the_programs_own_values(program, text, names):
    assert program(text).names() == names


def test_names_and_versions_outlast_added_cases_and_another_order(program, set_ups):
    before = program(SWEEP, harness=HARNESS).cases()
    assert before[0].name == (
        "b.time_layer(dtype=float32, eps=1e-06, mode='forward', provider='ours', size=8)"
    )
    edited = SWEEP.replace('[8, 16, 32], ["ours",', '[64, 32, 16, 8], ["new", "ours",')
    loops = "provider in providers", "size in sizes"
    harness = (
        HARNESS.replace(loops[0], "@").replace(loops[1], loops[0]).replace("r @", f"r {loops[1]}")
    )
    after = program(f"# A line.\n{edited}", harness=f"\n{harness}").cases()
    assert len(before) == 12 and len(after) == 24
    assert {(c.name, c.benchmark.version) for c in before} < {
        (c.name, c.benchmark.version) for c in after
    }
    other = program(SWEEP.replace("randn", "rand"), harness=HARNESS).cases()
    assert other[0].benchmark.version != before[0].benchmark.version
    assert before[0].provider == "'ours'" and before[0].shape == before[3].shape


@pytest.mark.parametrize("indent", ["", "    "])
def test_the_version_of_a_loop_ignores_its_sweep_but_not_its_set_up(program, indent):
    body = "sizes = [4, 8]\nfor n in sizes:\n x = numpy.ones(n)\n ms = do_bench(lambda: abs(x))\n"
    text = f"def main():\n{textwrap.indent(body, indent)}main()" if indent else body
    edits = ("", ""), ("[4, 8]", "[2, 4]"), ("ones", "zeros")
    first, added, edited = (program(text.replace(*e)).benchmarks()[0].version for e in edits)
    assert first == added != edited


def test_calls_that_cannot_be_told_apart_are_the_programs_error(program):
    text = "def f(): pass\ndo_bench(f)\ndo_bench(f)\ndo_bench(print)"
    *others, whole = (made := program(text)).cases()
    (error,) = made.serve([whole], None)
    assert [each.name for each in others] == ["b.time_print(default)"]
    assert "2 calls of the timer cannot be told apart, since all are b.time_f(default)" in str(
        error
    )


@pytest.mark.parametrize(
    "start",
    [
        "multiprocessing.Process(target=bench, args=(2,)).start()",
        "multiprocessing.pool.Pool(1).map(bench, [2])",
        "concurrent.futures.ProcessPoolExecutor(1).submit(bench, 2)",
    ],
)
def test_a_call_that_another_process_would_time_is_not_passed_over(program, start):
    text = "import concurrent.futures, multiprocessing.pool\ndef bench(n): do_bench(print)\n"
    first, whole = program(f"{text}bench(1)\n{start}").benchmarks()
    assert first.params == (("n=1",),) and "bench times a call in another process" in whole.doc


def inputs_of(make, loader):
    instances = [make() for _ in range(3)]
    addresses = {held_arrays(each)["x"].data_ptr() for each in instances}
    return loader.shares_inputs, len(addresses), held_arrays(instances[0])["x"].tolist()


def test_one_pass_serves_a_sweep_and_one_case_does_not_pay_for_it(program, set_ups):
    cases = (made := program(SWEEP, harness=HARNESS)).cases()
    # One of each provider and mode, besides the one that shows which function makes the inputs.
    assert len(set_ups()) == 5
    found = made.serve(cases, inputs_of)
    assert [(s, n, len(x)) for s, n, x in found] == [(False, 3, size) for size in (8, 16, 32) * 4]
    assert len(set_ups()) == 12 * (1 + 3)
    assert made.serve(cases[-1:], inputs_of) == found[-1:]
    assert set_ups() == ["8 ours forward", "16 ours forward", *["32 torch backward"] * 4]
    assert isinstance(made.serve([cases[5], cases[0]], inputs_of)[1], TooLate)


def test_no_case_is_guessed_where_a_size_decides(program):
    text = """
        def bench(n):
            x = torch.ones(n)
            do_bench(lambda: x.sin())
            if n > 3:
                do_bench(lambda: x.cos())
        for n in range(1, 5):
            bench(n)
        """
    assert program(text).names()[-2:] == ["bench_x_sin(n=4)", "bench_x_cos(n=4)"]


def test_no_name_is_guessed_from_another_sweep_or_another_function(program):
    text = """
        import functools
        def bench(n):
            x = torch.ones(n)
            do_bench(lambda: x.sin())
        def pick(n):
            do_bench(functools.partial([torch.sin, torch.cos, torch.exp][n], torch.ones(2)))
        def first():
            for n in (1, 2, 3):
                bench(n)
        def second():
            for n in (4,):
                bench(n)
        first(), second(), [pick(n) for n in range(3)]
        """
    assert program(text).names()[3:] == [
        "second_bench_x_sin(n=4)",
        *(f"pick_{name}(n={n})" for n, name in enumerate(["sin", "cos", "exp"])),
    ]


def test_repeats_and_sizes_that_a_helper_declines_hide_no_case(program):
    helper = f"{TOP}def clock(x):\n    if len(x) > 2:\n        do_bench(lambda: x.cos())"
    text = """
        import other
        def bench(n, provider):
            x = torch.ones(n)
            if provider == "ours":
                return do_bench(lambda: x.sin())
            return other.clock(x)
        for provider in ("ours", "theirs"):
            for n in (1, 2, 3):
                for _ in range(2):
                    bench(n, provider)
        """
    assert program(text, other=helper).names() == [
        *(f"bench_x_sin(n={n}, provider='ours')" for n in (1, 2, 3)),
        "bench_x_cos(n=3, provider='theirs')",
    ]


def test_a_memory_benchmark_of_the_same_sweep_is_passed_over(program, set_ups):
    memory = """
def memory(given, mode):
    print("memory", file=open(os.environ["SET_UPS"], "a"), flush=True)
    return torch.cuda.max_memory_allocated()
harness.sweep(memory, range(9), ["ours"], options, unit="MB")
"""
    assert len(program(f"import os\n{SWEEP}{memory}", harness=HARNESS).cases()) == 12
    assert set_ups().count("memory") == 3


def test_large_weights_are_drawn_only_to_be_measured(program, set_ups):
    text = """
        import os
        layer = torch.nn.Linear(4096, 4096)
        print(bool(layer.weight.any()), file=open(os.environ["SET_UPS"], "a"), flush=True)
        do_bench(lambda: layer(torch.ones(4096)))
        """
    cases = (made := program(text)).cases()
    made.serve(cases, lambda *_: None)
    assert set_ups() == ["False", "True"]


def test_listing_compiles_only_what_it_must(program, set_ups):
    text = """
        import contextlib, os
        def backend(graph, _):
            print(mode, file=open(os.environ["SET_UPS"], "a"), flush=True)
            return graph
        def kernel(x, mode):
            assert torch.compiler.is_compiling() or mode != "large"
            return x * len(mode)
        def bench(mode):
            y = torch.compile(kernel, backend=backend)(torch.ones(2), mode)
            do_bench(lambda: y.cos())
        for mode in "1st", "second", "large":
            with contextlib.suppress(AssertionError):
                bench(mode)
        """
    assert len(program(text).cases()) == 3
    assert set_ups() == ["1st", "large"]


def test_a_program_that_a_shortcut_upsets_runs_again_without(program):
    text = """
        def bench(n):
            x = torch.ones(n)
            return n, do_bench(lambda: x.sin())
        for n in range(1, 6):
            assert bench(n)[0] == n
        """
    cases = (made := program(text)).cases()
    assert [each.params for each in cases] == [(f"n={n}",) for n in range(1, 6)]
    assert made.serve(cases[-1:], inputs_of) == [(False, 3, [1] * 5)]


@pytest.mark.parametrize(
    "body",
    [
        "x = cached(n)",
        "x = torch.ones(n := 2 * n)",
        "x = torch.ones(n + next(counter))",
        "x = torch.ones(n); globals()['weights'] = torch.ones(3)",
        "x = torch.ones(n)\n    for mode in 'a':",
        "x = torch.ones(n)\n    with torch.no_grad():",
    ],
)
def test_inputs_that_cannot_be_made_again_are_known_to_be_shared(program, body):
    text = (
        "import functools, itertools\n"
        "cached, counter = functools.cache(torch.ones), itertools.count()"
        f"\ndef bench(n):\n    {body}\n{'    ' * (1 + body.endswith(':'))}do_bench(lambda: x.sin())"
        "\nbench(2)"
    )
    (found,) = (made := program(text)).serve(made.cases(), inputs_of)
    assert found[:2] == (True, 1)


def test_shared_inputs_are_alike_whichever_cases_came_before(program):
    text = """
        x = torch.randn(3)
        for n in (1, 2):
            y = torch.randn(3)
            do_bench(lambda: x.add_(y))
        """

    def use(make, _):
        make().roles = Roles(written=frozenset("x"))
        torch.randn(5)
        return make().call().tolist()

    cases = (made := program(text)).cases()
    assert made.serve(cases, use)[1:] == made.serve(cases[1:], use)


def test_a_projects_own_timer_runs_once_and_passes_its_arguments_on(program):
    clock = "def clock(call, *args, rounds=3):\n    runs.append(call(*args))\n    return 1.5, 2.5\n"
    text = (
        "for n in (1, 2):\n    assert clock(numpy.negative, n) == (1.5, 2.5)\nassert runs == [-1]"
    )
    imported = program(f"from t import *\n{text}", timers=["t.clock"], t=f"runs = []\n{clock}")
    for made in imported, program(f"runs = []\n{clock}{text}", timers=["b.clock"]):
        assert made.names() == ["negative(n=1)", "negative(n=2)"]
        assert made.serve(made.cases(), lambda make, _: make().call()) == [-1, -2]


def test_a_helper_that_calls_a_projects_own_timer_only_at_some_sizes(program):
    text = """
        from t import clock
        def measure(x):
            if len(x) > 3:
                clock(lambda: x.cos())
        def bench(n):
            x = torch.ones(n)
            clock(lambda: x.sin())
            measure(x)
        for n in range(1, 6):
            bench(n)
        """
    made = program(text, timers=["t.clock"], t="def clock(call):\n    return 1.5\n")
    assert sum("cos" in name for name in made.names()) == 2


FLASHINFER = """
def bench_gpu_time(fn, dry_run_iters=None, input_args=(), input_kwargs=None):
    raise AssertionError
"""
CUPYX = """
import collections
_PerfCaseResult = collections.namedtuple("Result", "name times devices")
def benchmark(func, args=(), kwargs={}, n_repeat=10000, *, name=None, devices=None):
    raise AssertionError
"""


def test_each_known_timer_hands_over_the_call_and_answers_in_its_own_way(tmp_path):
    text = """
from flashinfer.testing.utils import bench_gpu_time
from cupyx.profiler import benchmark
from torch.utils.benchmark import Timer
times = bench_gpu_time(round, input_args=(1.26,), input_kwargs={"ndigits": 1})
assert numpy.allclose(benchmark(pow, (2, 3)).times * 1e3, numpy.median(times))
timer = Timer("y = sum(x)", "x = [n, n]", globals={"n": 2})
assert numpy.allclose(timer.timeit(5).mean * 1e3, do_bench(lambda: abs(-5), return_mode="all"))
"""
    files = {"b.py": TOP + text, "flashinfer/testing/utils.py": FLASHINFER}
    files["cupyx/profiler/__init__.py"] = "from ._time import benchmark"
    made = Program(tmp_path, files | {"cupyx/profiler/_time.py": CUPYX})
    assert made.serve(made.cases(), lambda make, _: make().call()) == [1.3, 8, 4, 5]


def test_a_measured_package_that_tunes_itself_gets_a_real_answer(tmp_path):
    package = """
import triton.testing
def run(n):
    try:
        triton.testing.do_bench(lambda: n)
    except RuntimeError:  # for want of a driver
        return "real"
def clock(call):
    return triton.testing.do_bench(lambda: call())
"""
    text = "import mine\nassert mine.run(1) == 'real'\nmine.clock(lambda: mine.run(2))"
    made = Program(tmp_path, {"b.py": text, "mine.py": package}, packages=["mine"])
    assert made.names() == ["clock(call=mine_run)"]


@pytest.mark.parametrize("body", ["abs(n)", "round(n, ndigits=2)"])
def test_no_name_depends_on_the_body_of_a_lambda_in_a_measured_package(tmp_path, body):
    package = f"def step(n):\n    return lambda: {body}\nKINDS = {{'a': lambda n: {body}}}"
    text = f"{TOP}import mine\ndo_bench(mine.step(1))\n"
    text += "for kind, f in mine.KINDS.items():\n    do_bench(lambda: f(2))"
    made = Program(tmp_path, {"b.py": text, "mine.py": package}, packages=["mine"])
    assert made.names() == ["step(default)", "f(f=call, kind='a', literals=(2))"]


def test_arguments_modules_and_imports_from_the_root(tmp_path):
    text = f"{TOP}import sys, shared.sizes\nfor mode in sys.argv[1:]:\n    do_bench(print)"
    files = {"perf/gemm.py": text, "shared/sizes.py": ""}
    for entry in ("perf/gemm.py", "--fp8"), ("-m", "perf.gemm", "--fp8"):
        (case,) = Program(tmp_path, files, entry).cases()
        assert case.name == "perf.gemm_fp8.time_print(mode='--fp8')"


TESTS = f"""{TOP}import pytest
@pytest.mark.parametrize("shape", [(2, 3), pytest.param((4, 5), id="wide")])
class TestSine:
    def test_speed(self, shape, tmp_path):
        x = torch.ones(shape)
        do_bench(lambda: x.sin())

@pytest.mark.parametrize("sizes", [[1, 2]])
def test_sweep(sizes):
    for n in sizes:
        do_bench(print)

def test_failing():
    assert 1 == 2
"""


def test_a_run_of_pytest(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    files = {"perf/a_test.py": TESTS, "perf/test_other.py": "1 / 0"}
    made = Program(tmp_path, files, ("-m", "pytest", "perf/"))
    *cases, whole = made.cases()
    assert [each.name for each in cases] == [
        "perf.a_test.time_TestSine_test_speed_x_sin(shape=(2, 3))",
        "perf.a_test.time_TestSine_test_speed_x_sin(id='wide', shape=(4, 5))",
        "perf.a_test.time_test_sweep_print(n=1)",
        "perf.a_test.time_test_sweep_print(n=2)",
    ]
    assert "assert 1 == 2" in whole.benchmark.doc
    assert made.serve(cases[1:2], inputs_of) == [(False, 3, [[1] * 5] * 4)]
    assert sorted(each.name for each in made.root.rglob("*")) == [
        "a_test.py",
        "perf",
        "test_other.py",
    ]


WRITING = """
import os, pathlib, shutil, subprocess, helper
here = pathlib.Path(__file__).parent
assert open("data/old.bin").read() == "old"
with open(here / "data/old.bin", "a") as file:
    file.write(" and new")
assert open("data/old.bin").read() == "old and new"
os.makedirs(here / "out/deep")
torch.save(torch.ones(2), here / "out/deep/x.pt")
numpy.save("data/y.npy", torch.load(here / "out/deep/x.pt"))
(here / "out/k.cu").touch()
os.replace(here / "out/k.cu", here / "k.cu")
subprocess.run(["cat", here / "k.cu"], check=True)
shutil.copy(here / "helper.py", here / "copy.py")
assert os.listdir(here / "out") == ["deep"] and (here / "copy.py").exists()
os.remove(here / "helper.py")
shutil.rmtree(here / "data")
do_bench(print)
"""


def test_a_program_reads_what_it_writes_and_the_repository_stays_as_it_is(tmp_path):
    files = {"b.py": TOP + WRITING, "helper.py": "", "data/old.bin": "old"}
    made = Program(tmp_path, files, packages=["toy"])
    listing = partial(subprocess.check_output, ["find", made.root, "-printf", "%p %s %T@\n"])
    before = listing().splitlines()
    assert [each.doc for each in made.benchmarks()] == ["Calls that b.py gives to its timer."]
    assert listing().splitlines() == before


def test_a_wildcard_takes_the_programs_and_bench_only_those_that_may_match(tmp_path):
    files = {
        "b/harness/__init__.py": "import triton\ndef clock(f): return triton.testing.do_bench(f)",
        "b/rms_norm.py": "from harness import clock",
        "b/softmax.py": "import os, harness",
        "b/all.py": "from b import harness\nplots = ['softmax']",
        "b/plot.py": "import matplotlib",
    }
    scripts = Scripts(Program(tmp_path, files).root, ("b/*.py",))
    everything = ["b/all.py", "b/rms_norm.py", "b/softmax.py"]
    assert scripts.files() == everything
    for pattern, chosen in {
        "rms_norm.*(a|b)": ["b/rms_norm.py"],
        "softmax": ["b/all.py", "b/softmax.py"],
        "b.softmax.time_f(n=1)": ["b/softmax.py"],
        r"norm\.time_|all\.track_": ["b/all.py", "b/rms_norm.py"],
        "rms_norm|n=1": everything,
        "(?i)RMS": everything,
        "Class.time_it": [],
    }.items():
        assert scripts.that_may_match([pattern]) == chosen, pattern


def test_a_helper_may_wrap_perf_report(tmp_path):
    helper = """from triton.testing import Benchmark, perf_report
def report(title):
    return perf_report([Benchmark(["n"], [4], "backend", ["ours"], ["Ours"], title, {})])
"""
    text = f"{TOP}import util\n@util.report('a b')\ndef f(n, backend):\n return do_bench(print)"
    made = Program(tmp_path, {"b/s.py": text, "b/util.py": helper}, "b/*.py")
    assert made.names() == ["a_b(4, 'ours')"]
