"""Plots whose `do_bench` lies in a block, on a real GPU."""

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

SCRIPT = """
import torch, triton

PASSES = [1]

@triton.testing.perf_report(triton.testing.Benchmark(
    ["n"], [2**24], "block", ["none", "torch", "own"], ["None", "Torch", "Own"], "plot", {}
))
def bench(n, block):
    x = torch.ones(n, device="cuda")
    call = lambda: [x + 1 for _ in range(PASSES[0])]
    if block == "none":
        return triton.testing.do_bench(call)
    if block == "torch":
        with torch.no_grad():
            return triton.testing.do_bench(call)
    PASSES[0] = 4
    try:
        return triton.testing.do_bench(call)
    finally:
        PASSES[0] = 1

bench.run()
"""


def test_a_block_is_in_force_while_its_call_is_timed(tmp_path):
    project = Scratch(tmp_path, gpu=True, rounds=1, scripts=["bench/b.py"])
    commit = project.commit("Script", {"bench/b.py": SCRIPT})
    print(project.asv("run"))
    records = project.evidence(commit)
    plain, torchs, own = (
        next(record for key, record in records.items() if repr(block) in key)
        for block in ("none", "torch", "own")
    )
    assert [each.method for each in (plain, torchs, own)] == ["graph", "graph", "cupti"]
    assert [len(each.launches) for each in (plain, torchs, own)] == [1, 1, 4]
