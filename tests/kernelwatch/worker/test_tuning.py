"""An autotuner's luck is no verdict. Triton's own tuner runs here, on kernels that only pretend."""

import math
import random

import pytest

from kernelwatch.worker.tuning.tournament import tournament
from tests.kernelwatch.warm import WarmScratch

PACKAGE = """
import os, random
import triton
import triton.language as tl

{comment}
@triton.jit
def kernel(n, BLOCK: tl.constexpr):
    {comment}
    tl.static_print(n + {work})

COSTS, ran = {costs}, []
kernel.run = lambda n, BLOCK, **_: ran.append({work} * COSTS[BLOCK])

def do_bench(launch, quantiles):
    with open(os.environ["TUNINGS"], "a") as log:
        log.write("x")
    launch()
    # It cannot tell the first two apart, although the benchmark can.
    return [max(ran[-1], {work} * 1.05) * random.SystemRandom().gauss(1, 0.001)] * 3

configs = [triton.Config({{"BLOCK": block}}) for block in COSTS]
tuned = triton.autotune(configs, ["n"], do_bench=do_bench, cache_results=True)(kernel)
"""
SUITE = """
import toy

def track_cost(n):
    toy.tuned[(1,)](n)
    return toy.ran[-1]

track_cost.params, track_cost.threshold = [1, 2, 3, 4], 0.01
"""
COSTS = {8: 1.0, 16: 1.05, 32: 2.0}


def package(work=1, costs=COSTS, comment=""):
    return {"src/toy/__init__.py": PACKAGE.format(work=work, costs=costs, comment=comment)}


def test_sides_and_commits_share_a_choice_and_the_cause_tells_code_from_choice(tmp_path):
    project = WarmScratch(tmp_path / "project", preload=["triton.compiler.compiler"])
    project.hide_torch()
    project.environ |= {"TUNINGS": str(log := tmp_path / "log"), "XDG_CACHE_HOME": str(tmp_path)}
    base = project.commit("Base", {"benchmarks/b.py": SUITE, **package()})
    project.asv("run")
    tunings, stored = log.read_text(), project.evidence(base)

    def gate(expect, **edits):
        project.write(package(**edits))
        return project.gate("HEAD", expect=expect)

    for case in gate(0, comment="# A comment")["cases"]:
        (choice,) = stored["b.track_cost", *case["params"]].choices
        assert case["ratio"] == 1 and case["evidence"]["after"]["choices"] == [vars(choice)]
    assert log.read_text() == tunings

    report = gate(1, work=1.03)
    assert [case["ratio"] for case in report["cases"]] == pytest.approx([1.03] * 4)
    assert "the code of kernel changed, and not its autotuner's choice" in report["output"]

    cause = gate(1, costs={32: 2.0, 64: 3.0})["findings"][0]["causes"][0]
    assert cause.startswith("the autotuner's choice for kernel changed, and not its code: BLOCK=")
    assert cause.endswith("-> BLOCK=32 (the old choice is no longer available)")


def test_listing_the_cases_tunes_nothing(tmp_path):
    project = WarmScratch(tmp_path / "project", preload=["triton.compiler.compiler"])
    project.hide_torch()
    project.environ |= {"TUNINGS": str(log := tmp_path / "log"), "XDG_CACHE_HOME": str(tmp_path)}
    suite = f"{SUITE}toy.tuned[(1,)](0)\nassert toy.ran"
    project.commit("Base", {"benchmarks/b.py": suite, **package()})
    project.asv("run", "--bench", "just-discover")
    assert (project.root / ".asv/results/benchmarks.json").exists() and not log.exists()


@pytest.mark.parametrize("has_incumbent", [False, True])
def test_luck_stays_below_the_tightest_threshold(has_incumbent):
    chance, losses = random.Random(0), []
    for _ in range(300):
        true = {str(number): 1 + chance.expovariate(15) for number in range(25)}
        true["broken"] = math.inf

        def seconds_of(name, true=true):
            return true[name] * chance.gauss(1, 0.005) * (1.3 if chance.random() < 0.02 else 1)

        incumbent = chance.choice(list(true)) if has_incumbent else None
        winner, times = tournament(list(true), seconds_of, incumbent)
        assert times[winner] == 1 and "broken" not in times
        losses.append(true[winner] / min(true.values()) - 1)
    assert max(losses) < 0.01


def test_the_incumbent_wins_a_tie_and_only_a_tie():
    times = {"old": 1.003, "new": 1.0}
    assert tournament(list(times), times.get, "old")[0] == "old"
    assert tournament(list(times), (times | {"old": 1.01}).get, "old")[0] == "new"
    assert tournament(list(times), times.get, "removed")[0] == "new"
    assert tournament(list(times), lambda _: math.inf, None) == ("old", {})
