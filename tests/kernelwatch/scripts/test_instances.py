"""What the GPU's timers ask of a script, and its names and versions, with the real Triton."""

import contextlib
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton.testing

from kernelwatch.worker.suites.scripts.plots import Plots
from kernelwatch.worker.suites.scripts.streams import HomeStream
from tests.kernelwatch.scripts.project import Program

SCRIPT = """
import torch, triton, triton.language as tl, numpy
import shapes

ROWS = 4

@triton.autotune([triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def kernel(x, BLOCK: tl.constexpr):
    tl.store(x, 1.0)

class Operation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        kernel[(1,)](x)

operation = Operation.apply

@triton.testing.perf_report(triton.testing.Benchmark(
    ["n"], [8], "provider", ["torch"], ["Torch"], "plot", {"dtype": torch.float32}, ylabel="ms"))
def bench(n, provider, dtype):
    x = torch.ones(shapes.of(ROWS, n), dtype=dtype, requires_grad=True)
    known_by_address = torch.zeros(n)
    run = operation if provider == "triton" else torch.sin
    with torch.no_grad():
        return triton.testing.do_bench(lambda: run(x))

bench.run()
"""
SHAPES = "PADDING = (0,)\ndef of(rows, n):\n    return rows, n + PADDING[0]\n"
WITHOUT_KERNEL = SCRIPT.replace("run = operation", "run = numpy.sin")


@pytest.fixture
def described(tmp_path):
    def describe(text=SCRIPT, shapes=SHAPES):
        return Program(tmp_path, {"s.py": text, "shapes.py": shapes}).benchmarks()[0]

    return describe


@pytest.fixture
def at_do_bench(tmp_path):
    """Gives the script's factory to a function, as a timer would get it."""

    def run(script, use):
        program = Program(tmp_path, {"s.py": script, "shapes.py": SHAPES})
        return program.serve(program.cases(), lambda make, _: use(make))[0]

    return run


def test_every_instance_has_inputs_of_its_own_until_its_teardown(at_do_bench):
    def use(make):
        instances = [make() for _ in range(300)]
        variables = [dict(each.members()) for each in instances]
        assert len({v[n].data_ptr() for v in variables for n in ("x", "known_by_address")}) == 600
        assert not any(each.call().requires_grad for each in instances)
        for each in instances:
            each.teardown()
        inputs = [weakref.ref(each["x"]) for each in variables]
        del variables
        gc.collect()
        return sum(each() is not None for each in inputs)

    # The first belongs to the function that is waiting.
    assert at_do_bench(SCRIPT, use) == 1


BLOCKS = """
    y = x @ x.T
    with torch.inference_mode(), torch.autocast("cpu"):
        return triton.testing.do_bench(lambda: (x @ x.T).dtype)
"""


def with_blocks(blocks):
    start, end = SCRIPT.index("    with torch.no_grad"), SCRIPT.index("bench.run()")
    return f"import contextlib, decimal, os{SCRIPT[:start]}{blocks}{SCRIPT[end:]}"


def test_torchs_blocks_around_do_bench_apply_to_every_call_and_to_no_set_up(at_do_bench):
    def use(make):
        instances = [make() for _ in range(3)]
        made = [dict(each.members())["y"] for each in instances]
        kinds = {(y.dtype, y.requires_grad) for y in made}
        return len({y.data_ptr() for y in made}), kinds, {each.call() for each in instances}

    found = at_do_bench(with_blocks(BLOCKS), use)
    assert found == (3, {(torch.float32, True)}, {torch.bfloat16})


# Each is turned on, read, and turned off.
SWITCHES = {
    "a variable": ("os.environ['ON'] = '1'", "'ON' in os.environ", "os.environ.pop('ON', None)"),
    "its own": ("global FAST; FAST = True", "FAST", "FAST = False"),
    "a helper's": ("shapes.ON = True", "shapes.ON", "shapes.ON = False"),
    "torch's": tuple(f"torch.backends.cudnn.benchmark{end}" for end in (" = True", "", " = False")),
    "a library's": tuple(f"decimal.getcontext().prec {end}" for end in ("= 5", "== 5", "= 28")),
}
CLEANUPS = {
    "finally": """
    {on}
    try:
        return triton.testing.do_bench(lambda: {read})
    finally:
        {off}
""",
    "with": """
    with fast():
        return triton.testing.do_bench(lambda: {read})
@contextlib.contextmanager
def fast():
    {on}
    try:
        yield
    finally:
        {off}
""",
    "except": """
    {on}
    try:
        ms = triton.testing.do_bench(lambda: {read})
    except:
        ms = 0
    {off}
    return ms
""",
}


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("cleanup", CLEANUPS)
def test_a_switch_that_a_block_turns_off_stays_on_for_the_timing(tmp_path, cleanup, switch):
    on, read, off = SWITCHES[switch]
    script = with_blocks(CLEANUPS[cleanup].format(on=on, read=read, off=off))
    program = Program(tmp_path, {"s.py": script, "shapes.py": SHAPES})

    def use(make, loader):
        return [make() for _ in range(3)][-1].call(), loader.shares_inputs

    # Shared inputs get the timer that flushes the cache before each call.
    assert program.serve(program.cases(), use) == [(True, True)]


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("[8]", "[4, 8]", True),
        ('["torch"], ["Torch"]', '["torch", "more"], ["PyTorch", "More"]', True),
        ("    with torch", "    # A comment.\n    with torch", True),
        ("bench(n", "renamed(n", True),
        ("torch.ones", "torch.rand", False),
        ("torch.float32", "torch.float16", False),
        ("ROWS = 4", "ROWS = 5", False),
        ("return rows, n", "return n, rows", False),
        ("PADDING = (0,)", "PADDING = (1,)", False),
    ],
)
def test_the_version_follows_what_is_measured(described, old, new, is_kept):
    script = WITHOUT_KERNEL.replace("bench.run()", "")
    before = described(script)
    after = described(script.replace(old, new), SHAPES.replace(old, new))
    assert before.name == after.name == "s.time_plot"
    assert (before.version == after.version) == is_kept


def test_an_edit_to_a_kernel_in_the_script_is_what_its_history_is_about(described):
    before, after = described(), described(SCRIPT.replace("x, 1.0", "x, 2.0"))
    assert before.holds_kernel and before.version == after.version
    assert described(SCRIPT.replace("torch.ones", "torch.rand")).version != before.version


def test_names_do_not_depend_on_the_process_or_on_later_plots():
    def add(name, xs=(1,), **arguments):
        config = triton.testing.Benchmark(["a"], xs, "how", [lambda: 0], ["Mine"], name, arguments)
        return plots.add(add, config, {})

    plots = Plots("bench/2-layer norm.py")
    names = [add("a=b", n=1).name, add("a b", n=2).name, add("a b", n=1).name, add("script").name]
    ends = "a_b", "a_b_n_2", "a_b_2", "script_2"
    assert names == [f"bench.2_layer_norm.time_{end}" for end in ends]
    xs = np.int64(3), [4], {"b", "a"}, torch.rand(2), torch.bfloat16, object()
    assert list(map(list, add("", iter(xs)).axes)) == [
        ["3", "4", "{'a', 'b'}", "torch.float32[2]", "torch.bfloat16", "<object object>"],
        ["'Mine'"],
    ]


def test_a_closure_stays_on_the_scripts_stream_in_step_with_ours(monkeypatch):
    log = []

    def stream(name):
        return SimpleNamespace(
            name=name, wait_stream=lambda s: log.append(f"{name} after {s.name}")
        )

    @contextlib.contextmanager
    def using(other):
        current.append(other)
        yield
        current.pop()

    current = [stream("ours")]
    cuda = {"current_stream": lambda: current[-1], "set_stream": current.append, "stream": using}
    cuda["is_current_stream_capturing"] = lambda: "capturing" in log
    for name, function in (cuda | {"is_initialized": lambda: True}).items():
        monkeypatch.setattr(torch.cuda, name, function)
    home = HomeStream()
    assert home.joined(print) is print
    torch.cuda.set_stream(stream("theirs"))
    (call := home.joined(lambda: log.append(f"call on {current[-1].name}")))()
    assert log == ["ours after theirs", "theirs after ours", "call on theirs", "ours after theirs"]
    assert current[-1].name == "ours"
    log[:] = ["capturing"]
    call()
    assert log == ["capturing", "call on ours"]
    monkeypatch.undo()


RELEASED = """
import numpy, triton, triton.testing
ROWS = 4
def make(n):
    return numpy.ones((ROWS, n))
@triton.testing.perf_report(triton.testing.Benchmark(
    ["n"], [8], "provider", ["ours"], ["Ours"], "a plot", {"k": 2}, ylabel="ms"))
def bench(n, provider, k):
    x = make(n)
    return triton.testing.do_bench(lambda: numpy.sin(x))
bench.run()
"""


def test_a_plot_has_the_name_and_the_version_that_release_0_2_gave_it(described):
    plot = described(RELEASED)
    assert (plot.name, plot.params) == ("s.time_a_plot", (("8",), ("'ours'",)))
    assert plot.version == "a75115cc2012d6419192647cbea8bfb2+p1"
