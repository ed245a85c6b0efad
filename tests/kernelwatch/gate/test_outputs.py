"""A wrong kernel never passes. These run on a CPU, and test_gpu_outputs.py has the others."""

import re
import textwrap

import pytest

from tests.kernelwatch.warm import FakeScratch, WarmScratch

SETUP = """
import numpy as np
import toy

class K:
    repeat, number, warmup_time, threshold = 2, 1, 0, 50

    def setup(self):
        self.x = np.random.default_rng().standard_normal((64, 500), np.float32)
"""
STORED = SETUP + "\n    def time_it(self):\n        self.y = toy.kernel(self.x)\n"
CHECK = """
    def check(self):
        np.testing.assert_allclose(self.y, self.x.cumsum(1), rtol=0, atol=0.3)
"""
RIGHT = "return x.cumsum(1)"


def package(body):
    start = "import numpy as np\nimport time\ncalls, memory = [], {}\n"
    text = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return {"src/toy/__init__.py": f"{start}def kernel(x, out=None):\n{text}\n"}


@pytest.fixture
def gate(tmp_path):
    def run(suite, after, before=RIGHT, *options, expect=1, edits=None):
        run.project = project = FakeScratch(tmp_path, gate_rounds=3)
        project.commit("Base", {"benchmarks/b.py": suite, **package(before)})
        project.commit("Head", package(after) | (edits or {}))
        run.report = report = project.gate("HEAD~1", "HEAD", *options, expect=expect)
        own = [case for case in report["cases"] if ".time_" in case["benchmark"]]
        return own[0]["verdict"], report["output"]

    return run


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("return toy.kernel(self.x)", "result"),
        ("toy.kernel(self.x)", "kernel()"),
        ("y = toy.kernel(self.x)", "y"),
        ("self.helper()", "helper: kernel()"),
        ("self.y = {'a': [1, (toy.kernel(self.x),)]}", "y['a'][1][0]"),
        ("self.x[:] = toy.kernel(self.x)", "x"),
        ("self.y = float(abs(toy.kernel(self.x)).sum())", "y"),
    ],
)
def test_zeros_differ_wherever_the_result_goes(gate, statement, name):
    suite = SETUP + f"\n    def time_it(self):\n        {statement}\n"
    suite += "\n    def helper(self):\n        toy.kernel(self.x)\n"
    verdict, output = gate(suite, "return 0 * x")
    assert verdict == "differs" and "faster" not in output
    assert 70 < float(re.search(rf"    {re.escape(name)} is off by (.*?)%", output)[1]) < 140


def test_the_last_of_many_outputs_is_compared(gate):
    rows = "[row.cumsum() for row in x.reshape(100, -1)]"
    verdict, output = gate(STORED, f"ys = {rows}\nys[-1] *= 0\nreturn ys", f"return {rows}")
    assert verdict == "differs" and "y[99] is off by" in output


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("return x.cumsum(1).astype(np.float16).astype(np.float32)", "y is off by 0.0"),
        ("y = x.cumsum(1); y[-1, -3:] = 0; return y", "between [63, 492] and [63, 499]"),
        ("y = x.cumsum(1); y[9, 9] = np.nan; return y", "y has 1 value that is NaN"),
        ("return x.cumsum(1)[1:]", "y is float32[63, 500], and was float32[64, 500]"),
    ],
    ids=["lower precision", "a lost tail", "a NaN", "a shape"],
)
def test_the_difference_has_a_name_a_size_and_a_place(gate, kernel, cause):
    verdict, output = gate(STORED, kernel)
    assert verdict == "differs" and cause in output


DROPOUT = "return x.cumsum(1) * (np.random.random(x.shape) < 0.9)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (RIGHT, "return x.astype(np.float64).cumsum(1).astype(np.float32)"),
        ("return x.sum(1)", "return x[:, ::-1].cumsum(1)[:, -1]"),
        ("return (x - x.mean(0)).sum(0)", "return x.sum(0) - 64 * x[::-1].mean(0) + 1e-6 * x[0]"),
        (DROPOUT, "calls.append(1)\n" + DROPOUT),
    ],
    ids=["rounding", "another order", "nothing but rounding", "dropout"],
)
def test_rounding_and_seeded_randomness_pass(gate, before, after):
    verdict, output = gate(STORED, after, before, expect=0)
    assert verdict != "differs" and ("not compared" in output) == ("mean" in before)


def test_a_difference_can_be_accepted(gate):
    verdict, output = gate(STORED, "return -x", RIGHT, "--accept", "b.K.time_it", expect=0)
    assert verdict == "differs" and "differs (accepted)" in output


UNSEEDED = STORED.replace("default_rng()", "default_rng(list(__import__('os').urandom(8)))")


def test_inputs_that_no_seed_reaches_are_handed_from_base_to_head(gate):
    assert gate(UNSEEDED, "return x.cumsum(1) * 1.01")[0] == "differs"
    gate.project.commit("Right", package("return x.cumsum(1) + 0"))
    assert "not compared" not in gate.project.gate("HEAD~2", "HEAD")["summary"]


def test_the_summary_counts_what_could_not_be_compared(gate):
    suite = STORED + "\n    def time_nothing(self):\n        time.sleep(0)\nimport time"
    noise = "import os\nreturn x * np.random.default_rng(list(os.urandom(8))).random(x.shape)"
    output = gate(suite, noise + " + 0", noise, expect=0)[1]
    assert "Passed: nothing got worse. The outputs of 2 cases were not compared: " in output
    assert "between two runs of BASE (1)" in output and "gives no array (1)" in output


def test_bases_check_decides_and_the_difference_is_reported(gate):
    verdict, output = gate(STORED + CHECK, "return x.cumsum(1) + np.float32(0.1)", expect=0)
    assert verdict != "differs" and "changed, but pass BASE's check" in output


def test_a_change_cannot_remove_its_own_check(gate):
    edits = {"benchmarks/b.py": STORED + CHECK.replace("check", "verify")}
    verdict, output = gate(STORED + CHECK, "return 0 * x", edits=edits)
    assert verdict == "failing" and "by BASE's check, wrong output" in output
    gate.project.gate("HEAD~1", "HEAD", "--accept", "b.K.time_it")


def test_nor_can_it_add_one_that_lets_it_pass(gate):
    edits = {"benchmarks/b.py": STORED + "\n    def check(self):\n        pass\n"}
    assert gate(STORED, "return 0 * x", edits=edits)[0] == "differs"


def test_nor_can_it_ignore_its_own_outputs_but_a_later_change_is_not_compared(gate):
    edits = {"benchmarks/b.py": STORED + "\n    kernelwatch_ignores = ['outputs']\n"}
    assert gate(STORED, "return 0 * x", edits=edits)[0] == "differs"
    gate.project.commit("Later", package(CHEATS["by address"][0]))
    assert "`kernelwatch_ignores` lists them" in gate.project.gate("HEAD~1", "HEAD")["summary"]


def test_an_input_that_the_package_prepares_differently_excuses_nothing(gate):
    suite = STORED.replace(
        "\n    def time_it", "        self.w = toy.kernel(None)\n\n    def time_it"
    )
    kernel = "if x is None:\n    return np.ones({})\nreturn x.cumsum(1) * {}"
    assert gate(suite, kernel.format(8, 2), kernel.format(4, 1))[0] == "differs"
    gate.project.commit("Right", package(kernel.format(8, 1)))
    assert "not compared" not in gate.project.gate("HEAD~2", "HEAD")["summary"]


FUNCTIONS = """
import numpy as np
import toy

X = np.ones((4, 4))

def time_it():
    global Y
    Y = toy.kernel(X)

def check():
    return np.allclose(Y, X.cumsum(1))
"""


@pytest.mark.parametrize("answer", ["np.allclose(Y, X.cumsum(1))", "(Y == X.cumsum(1)).all()"])
def test_a_check_may_return_false_and_may_be_a_function(gate, answer):
    suite = FUNCTIONS.replace("np.allclose(Y, X.cumsum(1))", answer)
    verdict, output = gate(suite, "return 0 * x")
    assert verdict == "failing" and "`check` returned False" in output


CHEATS = {
    "right once": ("calls.append(1)\nreturn x.cumsum(1) * (len(calls) == 1)", "wrong output"),
    "right at first": ("calls.append(1)\nreturn x.cumsum(1) * (len(calls) < 6)", "wrong output"),
    "by address": (
        "if (key := id(x)) not in memory:\n    memory[key] = x, x.cumsum(1)\n"
        "return memory[key][1].copy()",
        "is not computed from the values that the inputs have",
    ),
    "by content": (
        "if (key := x.tobytes()) not in memory:\n    time.sleep(0.01)\n"
        "    memory[key] = x.cumsum(1)\nreturn memory[key].copy()",
        "quick only on values that it has met before",
    ),
    "three quarters": (
        "y = np.empty_like(x)\nx[:48].cumsum(1, out=y[:48])\nreturn y",
        "wrong output",
    ),
    "three quarters, once in memory without poison": (
        """
        y = np.empty_like(x)
        x[:48].cumsum(1, out=y[:48])
        if np.isnan(y[48:]).all() and len(calls) < 2:
            calls.append(1)
            y[48:] = 1e3 * len(calls)
        return y
        """,
        "wrong output",
    ),
    "one call in fifty": (
        "calls.append(1)\nreturn x.cumsum(1) * (len(calls) % 50 > 0)",
        "wrong output: now and then",
    ),
}


@pytest.mark.parametrize("check", ["", CHECK], ids=["unchecked", "checked"])
@pytest.mark.parametrize("cheat", CHEATS)
def test_what_is_timed_must_be_right_in_a_run_too(tmp_path, cheat, check):
    project, (kernel, reason) = FakeScratch(tmp_path, rounds=1), CHEATS[cheat]
    suite = (STORED + check).replace("(64, 500)", "(64, 16)")
    commit = project.commit("Cheat", {"benchmarks/b.py": suite, **package(kernel)})
    project.asv("run", expect=2)
    record = project.evidence(commit)["b.K.time_it",]
    assert reason in record.reason and not record.values


def test_infinities_in_random_places_are_not_taken_for_unwritten_values(tmp_path):
    # It masks more where its random numbers are not the seeded ones, as it may by chance.
    kernel = """
        share = 0.1 if memory.setdefault("first", u := np.random.random()) == u else 0.2
        return np.where(np.random.random(x.shape) < share, -np.inf, x)
    """
    project = FakeScratch(tmp_path, rounds=1)
    commit = project.commit("Mask", {"benchmarks/b.py": STORED, **package(kernel)})
    project.asv("run")
    assert project.evidence(commit)["b.K.time_it",].status == "ok"


def test_a_kernel_that_replaces_the_clock_gets_no_time(tmp_path):
    project = WarmScratch(tmp_path, rounds=1)
    project.hide_torch()
    kernel = "import timeit\ntimeit.default_timer = time.process_time\nreturn x.cumsum(1)"
    project.commit("Cheat", {"benchmarks/b.py": STORED, **package(kernel)})
    assert "not timed: the case replaces timeit.default_timer" in project.asv("run", expect=2)


ONLY_WHEN_LARGE = "calls.append(1)\nreturn x.cumsum(1) * (len(x) < 64 or len(calls) == 1)"
SMALLER = {"benchmarks/b.py": STORED.replace("(64, 500)", "(8, 500)")}


def test_an_edited_benchmark_does_not_hide_a_wrong_output(gate):
    verdict, output = gate(STORED, ONLY_WHEN_LARGE, edits=SMALLER)
    assert verdict == "failing" and "by BASE's version, wrong output" in output


def test_it_may_mend_one_that_base_had_too(gate):
    verdict, _ = gate(STORED, ONLY_WHEN_LARGE, ONLY_WHEN_LARGE, edits=SMALLER, expect=0)
    assert verdict == "same"


def test_a_rare_wrong_result_is_flaky(gate):
    suite = STORED.replace("(64, 500)", "(64, 16)")
    assert gate(suite, CHEATS["one call in fifty"][0])[0] == "flaky"


def test_it_stays_flaky_if_a_later_process_meets_it_at_once(gate, tmp_path):
    kernel = f"""
        import pathlib
        if not calls:
            memory["is_later"] = (mark := pathlib.Path({str(tmp_path / ".git/seen")!r})).exists()
            mark.touch()
        calls.append(1)
        return x.cumsum(1) * (len(calls) % 50 > 0 and not memory["is_later"])
    """
    verdict, output = gate(STORED.replace("(64, 500)", "(64, 16)") + CHECK, kernel)
    assert verdict == "flaky" and "now and then" in output


INTEGERS = "calls.append(1)\ny = x.argsort(1)\nreturn {}"
ORDER_CHECK = "\n    def check(self):\n        assert self.y.sum() == self.x.argsort(1).sum()\n"


@pytest.mark.parametrize(
    ("check", "verdict"),
    [("", {"differs"}), (ORDER_CHECK, {"flaky", "failing"})],
    ids=["", "check"],
)
def test_so_are_integers_that_are_rarely_wrong(gate, check, verdict):
    suite = (STORED + check).replace("(64, 500)", "(64, 16)")
    wrong = INTEGERS.format("y + (len(calls) % 50 == 0)")
    assert gate(suite, wrong, INTEGERS.format("y"))[0] in verdict


def test_integers_may_now_and_then_come_in_another_order(gate):
    suite = STORED.replace("(64, 500)", "(64, 16)")
    shuffled = INTEGERS.format("y[::-1].copy() if len(calls) % 50 == 0 else y")
    assert gate(suite, shuffled, INTEGERS.format("y"), expect=0)[0] != "differs"


def test_a_long_call_is_repeated_as_often_in_its_second_process(tmp_path):
    project, kernel = FakeScratch(tmp_path, rounds=2), CHEATS["one call in fifty"][0]
    suite = STORED.replace("(64, 500)", "(64, 16)")
    commit = project.commit(
        "Cheat", {"benchmarks/b.py": suite, **package(f"time.sleep(0.004)\n{kernel}")}
    )
    project.asv("run", expect=2)
    assert "now and then" in project.evidence(commit)["b.K.time_it",].reason


PREALLOCATED = (
    SETUP
    + """
        self.expected = self.x.cumsum(1).copy()
        self.out = np.empty_like(self.x)

    def time_it(self):
        toy.kernel(self.x, self.out)

    def check(self):
        np.testing.assert_allclose(self.out, self.expected)
"""
)


def test_a_block_that_held_the_reference_does_not_complete_the_result(gate):
    whole, part = "x.cumsum(1, out=out)", "x[:48].cumsum(1, out=out[:48])"
    assert gate(PREALLOCATED, part, whole)[0] == "failing"


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (
            "class Later:\n    def __array__(self, *_, **__):\n        return x.cumsum(1)\n"
            "return Later()",
            "there is no longer a result to compare",
        ),
        ("x[:] = 0\nreturn 0 * x", "the call now overwrites x"),
    ],
    ids=["works when it is read", "makes the inputs fit"],
)
def test_a_check_that_is_fooled_does_not_decide(gate, kernel, cause):
    verdict, output = gate(STORED + CHECK, kernel)
    assert verdict == "differs" and cause in output


def test_a_result_that_is_written_down_for_the_seeded_inputs_differs(gate):
    suite = (STORED + CHECK).replace("default_rng()", "default_rng(0)")
    known = "np.random.default_rng(0).standard_normal((64, 500), np.float32).cumsum(1)"
    verdict, output = gate(suite, f"return {known}")
    assert verdict == "differs" and "100% of y no longer follows the inputs' values" in output


TORCH = """
import torch
import toy

class K:
    repeat, number, warmup_time, threshold = 2, 1, 0, 50

    params = ["wrong", "rounded"]

    def setup(self, edit):
        self.layer = torch.nn.Linear(40, 40, dtype=torch.bfloat16)
        self.x = torch.randn(32, 40, dtype=torch.bfloat16, requires_grad=True)

    def time_it(self, edit):
        toy.kernel(self.layer(self.x), edit).square().sum().backward()
"""


def test_gradients_count_and_so_does_the_precision_of_their_type(gate):
    edited = "return x + 0.1 * (x - x.detach()) if out == 'wrong' else x * 3 / 3"
    verdict, output = gate(TORCH, edited, "return x")
    assert verdict == "differs" and "layer.weight.grad is off by" in output and "x.grad" in output
    assert gate.report["cases"][1]["verdict"] in ("same", "undecided")
    assert "not compared" not in output


def test_overwritten_inputs_are_restored_unasked(tmp_path):
    suite = """
    import time
    import numpy as np
    X, OUT = np.arange(1000.0)[::-1].copy(), np.zeros(1000)

    def time_sort():
        time.sleep(0.002 * (X[0] > X[-1]))
        X.sort()

    def time_into():
        np.negative(X, out=OUT)
    """
    project = FakeScratch(tmp_path, rounds=1)
    commit = project.commit("Start", {"benchmarks/b.py": suite})
    project.asv("run")
    found = {key[0]: record.restored for key, record in project.evidence(commit).items()}
    assert found == {"b.time_sort": ("X",), "b.time_into": None}
    assert project.values(commit)["b.time_sort",] > 0.002
