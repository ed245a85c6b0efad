"""The parallel benchmarks reject wrong results, and run through asv on two gloo ranks."""

import pytest
import torch

from benchmarks.parallel import _inference_oracle as inference
from benchmarks.parallel import _training_oracle as training
from kernelwatch.model.record import Ranks
from kernelwatch.worker.system import usable_cores

CPU = torch.device("cpu")
TIMES = ["step_times", *(f"step_times_{percent}" for percent in (50, 90, 95, 99, "99_9"))]


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all"])
def test_the_check_rejects_a_rank_that_kept_to_itself(collective):
    size = inference.Size(4, 8, 8, 2)
    alone, exact = (
        inference.collective_outputs(size, "matmul", collective, "tanh", 0, world_size, CPU)
        for world_size in (1, 2)
    )
    inference.check(list(exact.float()), exact, 2)
    with pytest.raises(AssertionError, match=r"times the tolerance|of shape"):
        inference.check(list(alone.float()), exact, 2)


@pytest.mark.parametrize("spoil", [lambda g: g * 1.001, lambda g: g * torch.nan, lambda g: None])
def test_the_check_rejects_any_one_wrong_gradient(spoil):
    problem = training.Problem(training.Shape(8, 8, 2, 1, 3, 10), 2, 5, torch.float32, CPU)
    gradients = dict(training.exact(problem))
    logits = gradients.pop("logits")
    training.check(logits, gradients, problem, 0, 1)
    assert gradients.keys() == training.weights(problem).keys()
    for name, gradient in gradients.items():
        with pytest.raises(AssertionError, match=name):
            training.check(logits, gradients | {name: spoil(gradient)}, problem, 0, 1)


@pytest.mark.skipif(usable_cores() < 2, reason="needs two CPU cores")
@pytest.mark.xdist_group("asv run")
def test_a_cpu_runs_both_workloads_on_two_ranks(cpu_run):
    run = cpu_run("parallel")
    measured = {key: record for key, record in run.evidence.items() if record.status == "ok"}
    assert {(name.split(".")[2], params[-1]) for name, *params in measured} == {
        ("CollectiveLayers", "'eager'"),
        ("GemmPairs", "'eager'"),
        ("SmallModel", "'original'"),
        ("SmallModel", "'tp+norm+flash'"),
    }
    for (name, *params), record in measured.items():
        assert record.ranks == Ranks(2, "gloo")
        series = [*TIMES, "token_rate"] if "training" in name else TIMES
        stem = name.replace(".time_", ".track_")
        assert all(run.values[f"{stem}_{each}", *params] > 0 for each in series)
    assert "a CUDA graph needs a GPU" in run.printed_skips
