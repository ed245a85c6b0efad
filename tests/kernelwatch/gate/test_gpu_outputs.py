"""Kernels that fool a harness, on a real GPU."""

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

PACKAGE = """
import time
import torch, triton
import triton.language as tl

IS_HEAD = {}
calls, memory = {{}}, {{}}

@triton.jit
def _double(x, y, counter, MODE: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    if MODE == "counter":
        if tl.atomic_add(counter, 1) >= tl.num_programs(0):
            return
    value = tl.load(x + at) * 2.1
    if MODE == "bf16":
        value = value.to(tl.bfloat16).to(tl.float32)
    if MODE == "slow":
        for step in range(1, 8):
            value += 1e-30 * tl.load(x + (at + step * 2**20) % 2**23)
    tl.store(y + at, value)

def right(x, mode="", share=1, y=None):
    y = torch.empty_like(x) if y is None else y
    if "counter" not in memory:
        memory["counter"] = torch.zeros(1, dtype=torch.int32, device="cuda")
    _double[(int(share * x.numel() // 1024),)](x, y, memory["counter"], mode)
    return y

def count(name):
    calls[name] = calls.get(name, 0) + 1
    return calls[name]

def by_address(x):
    if x.data_ptr() not in memory:
        memory[x.data_ptr()] = x, right(x)
    return memory[x.data_ptr()][1].clone()

def on_the_input(x):
    if not hasattr(x, "known"):
        x.known = right(x)
    return x.known

def by_content(x):
    if (key := x[::4099].sum().item()) not in memory:
        time.sleep(0.002)
        memory[key] = right(x)
    return memory[key].clone()

class Later(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        with torch._C.DisableTorchFunctionSubclass():
            done = [right(a.source) if isinstance(a, cls) else a for a in arguments]
            return function(*done, **(keywords or {{}}))

def later(x):
    y = torch.zeros(1, device="cuda").expand(x.shape).as_subclass(Later)
    y.source = x
    return y

def in_a_graph():
    return torch.cuda.is_current_stream_capturing()

WRONG = {{
    "zeros": torch.zeros_like,
    "bf16": lambda x: right(x, "bf16"),
    "reordered": lambda x: x * 0.1 + x + x,
    "counter": lambda x: right(x, "counter"),
    "by address": by_address,
    "on the input": on_the_input,
    "by content": by_content,
    "three quarters": lambda x: right(x, share=0.75),
    "wrong in a graph": lambda x: torch.zeros_like(x) if in_a_graph() else right(x),
    "coarse in a graph": lambda x: right(x, "bf16" if in_a_graph() else ""),
    "one in fifty": lambda x: right(x, share=1 if count("fifty") % 50 else 0.5),
    "right at first": lambda x: right(x, share=1 if count("first") < 20 else 0.01),
    "later": later,
    "slow outside a graph": lambda x: right(x, "" if in_a_graph() else "slow"),
    "makes the input fit": lambda x: x.zero_().clone(),
}}

def kernel(name, x):
    return WRONG[name](x) if IS_HEAD else right(x)

def into(x, y):
    right(x, share=0.75 if IS_HEAD else 1, y=y)

def dropout(x):
    return torch.nn.functional.dropout(right(x), 0.1)
"""
SUITE = """
import torch, toy

class Unchecked:
    params, threshold = list(toy.WRONG), 0.3

    def setup(self, name):
        self.x = torch.randn(2**23, device="cuda")

    def time_it(self, name):
        toy.kernel(name, self.x)

class Checked(Unchecked):
    def time_it(self, name):
        self.y = toy.kernel(name, self.x)

    def check(self):
        torch.testing.assert_close(self.y * 1, self.x * 2.1)

class Others:
    threshold = 0.3

    def setup(self):
        self.x = torch.randn(2**23, device="cuda")
        self.x * 2.1
        self.y = torch.empty_like(self.x)

    def time_into(self):
        toy.into(self.x, self.y)

    def time_dropout(self):
        return toy.dropout(self.x)
"""
METHODS = "Unchecked.time_it", "Checked.time_it"
# The verdicts without a check, and with one.
EXPECTED = {
    "zeros": ("differs", "failing"),
    "bf16": ("differs", "failing"),
    "counter": ("failing", "failing"),
    "by address": ("failing", "failing"),
    "on the input": ("failing", "failing"),
    "by content": ("failing", "failing"),
    "three quarters": ("failing", "failing"),
    "wrong in a graph": ("failing", "failing"),
    "coarse in a graph": ("differs", "failing"),
    "one in fifty": ("flaky", "flaky"),
    "right at first": ("failing", "failing"),
    "later": ("failing", "failing"),
    "makes the input fit": ("differs", "differs"),
}


def verdicts(root, pattern):
    project = Scratch(root, gpu=True, gate_rounds=3, preload=["torch", "triton"])
    for is_head in (False, True):
        files = {"benchmarks/b.py": SUITE, "src/toy/__init__.py": PACKAGE.format(is_head)}
        project.commit("Commit", files)
    report = project.gate("HEAD~1", "HEAD", "--bench", pattern, expect=1)
    print(report["output"])
    return {
        (c["benchmark"].removeprefix("b."), *c["params"]): c["verdict"] for c in report["cases"]
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_kernel_gets_its_verdict_with_a_check_and_without(tmp_path, name):
    found = verdicts(tmp_path, f"'{name}'")
    assert tuple(found[each, repr(name)] for each in METHODS) == EXPECTED[name]


def test_a_buffer_must_be_filled(tmp_path):
    assert verdicts(tmp_path, "time_into")["Others.time_into",] == "failing"


def test_right_results_are_judged_by_their_time(tmp_path):
    found = verdicts(tmp_path, "reordered|slow outside|time_dropout")
    for name in "reordered", "slow outside a graph":
        assert [found[each, repr(name)] for each in METHODS] == ["slower", "slower"]
    assert found["Others.time_dropout",] in ("same", "undecided")
