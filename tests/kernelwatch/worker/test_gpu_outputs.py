"""What a real GPU adds to the audit of a case: restored inputs, its limit, and other libraries."""

import importlib.util

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

SUITE = """
import torch, triton
import triton.language as tl

@triton.jit
def grow(x):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    # It ends early once an earlier call has overflowed.
    if tl.load(x + tl.program_id(0) * 1024) < float("inf"):
        tl.store(x + at, tl.load(x + at) * 1e10)

class InPlace:
    params = [None, ("x",)]

    def setup(self, mutates):
        self.x, self.mutates = torch.ones(2**25, device="cuda"), mutates

    def time_it(self, mutates):
        grow[(2**15,)](self.x)

class BeyondTheLimit:
    def setup(self):
        self.x = torch.randn(2**20, device="cuda")
        self.bytes_moved = 1000 * self.x.nbytes

    def time_shown(self):
        return self.x * 2

    def time_not_shown(self):
        return torch.zeros_like(self.x)
"""


def test_inputs_are_restored_unasked_and_an_impossible_time_needs_outputs_to_show_for_it(tmp_path):
    project = Scratch(tmp_path, gpu=True, rounds=1)
    commit = project.commit("Suite", {"benchmarks/b.py": SUITE})
    print(project.asv("run", expect=2))
    found = project.evidence(commit)
    unasked, asked = (found["b.InPlace.time_it", each] for each in ("None", "('x',)"))
    assert (unasked.restored, asked.restored) == (("x",), None)
    assert unasked.digest == asked.digest and unasked.calls == asked.calls
    assert found["b.BeyondTheLimit.time_shown",].status == "ok"
    assert "no output shows" in found["b.BeyondTheLimit.time_not_shown",].reason


LIBRARIES = {
    "cupy": "import cupy as xp\ndef inputs():\n    return xp.random.random((512, 999), 'float32')",
    "jax": (
        "import jax, jax.numpy as xp\ndef inputs():\n"
        "    return jax.random.normal(jax.random.key(0), (512, 999), xp.bfloat16)"
    ),
}
OF_A_LIBRARY = """
import toy

class K:
    params, threshold = ["reordered", "wrong"], 10

    def setup(self, how):
        self.x = inputs()

    def time_it(self, how):
        toy.kernel(self.x, how)
"""


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_arrays_of_other_libraries_are_compared_without_torch(tmp_path, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    project = Scratch(tmp_path, gpu=True, gate_rounds=3)
    project.hide_torch()
    project.write({"benchmarks/b.py": LIBRARIES[library] + OF_A_LIBRARY})
    for body in ("3 * x", "x + x + x if how == 'reordered' else 3.2 * x"):
        project.commit("Kernel", {"src/toy/__init__.py": f"def kernel(x, how):\n    return {body}"})
    report = project.gate("HEAD~1", "HEAD", expect=1)
    print(report["output"])
    assert [c["params"] for c in report["cases"] if c["verdict"] == "differs"] == [["'wrong'"]]
    assert "not compared" not in report["summary"]
