"""Triton's and Inductor's autotuners on a real GPU."""

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

PACKAGE = """
import torch, triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 2**n}) for n in (5, 10, 11)], ["n"])
@triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
@triton.jit
def add_one(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)

def norm(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True))
"""
SUITE = """
import torch, toy

class K:
    timeout = 200

    def setup(self):
        self.x = torch.zeros(4096, 2048, device="cuda")
        self.random = torch.randn(4096, 2048, device="cuda")

    def time_triton(self):
        toy.add_one[lambda given: (self.x.numel() // given["BLOCK"],)](self.x, self.x.numel())

    def time_inductor(self):
        return COMPILED(self.random)

    def time_descent(self):
        return DESCENDING(self.random)

    def check(self):
        assert self.x.max() <= 1, "tuning ran on the call's own input"

COMPILED = torch.compile(lambda x: toy.norm(x), mode="max-autotune-no-cudagraphs", dynamic=False)
DESCENDING = torch.compile(lambda x: x.sin().sum(-1), options={"coordinate_descent_tuning": True})
"""


def test_successive_commits_run_with_the_same_recorded_choices(tmp_path):
    project = Scratch(tmp_path, gpu=True)
    project.write({"benchmarks/b.py": SUITE})
    texts = PACKAGE, "# A comment.\n" + PACKAGE
    commits = [project.commit("Edit", {"src/toy/__init__.py": text}) for text in texts]
    print(project.asv("run", "ALL", "--show-stderr"))
    before, after = map(project.evidence, commits)
    for key, record in before.items():
        print(key, record.choices)
        assert record.choices and record.choices == after[key].choices
        assert record.signature and record.signature == after[key].signature
    (choice,) = before["b.K.time_triton",].choices
    assert not choice.config.startswith("BLOCK=32,") and len(choice.times) == 3
