"""The RMSNorm benchmarks reject wrong kernels, and run through asv without a GPU."""

import math

import pytest
import torch

from benchmarks.rmsnorm import Tokens, Training


def spoil_last_row(output):
    output[-1, 7] = torch.nan


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("spoil", [spoil_last_row, lambda output: output.mul_(1.004)])
def test_the_check_rejects_a_slightly_wrong_output(residual, spoil):
    for index in range(1 + residual):
        case = Tokens()
        case.setup("F.rms_norm", residual, 128)
        case.time_forward()
        case.check()
        spoil(case.output[index] if residual else case.output)
        with pytest.raises(AssertionError, match="times the tolerance"):
            case.check()


@pytest.mark.parametrize("index", range(3), ids=["norm", "x's gradient", "weight's gradient"])
def test_the_check_rejects_a_slightly_wrong_gradient(index):
    case = Training()
    case.setup("F.rms_norm", 4096, 128)
    case.time_full()
    case.check()
    case.output[index].mul_(1.02)
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


@pytest.mark.xdist_group("asv run")
def test_a_cpu_times_the_torch_path_and_says_what_it_skips(cpu_run):
    run = cpu_run("rmsnorm")
    times = {k[1:]: v for k, v in run.values.items() if k[0].endswith("time_forward")}
    measured = {params for params, value in times.items() if not math.isnan(value)}
    assert {provider for provider, *_ in measured} == {"'torch'", "'F.rms_norm'"}
    assert {tokens for *_, tokens in measured} == {"1", "128", "256"}
    assert run.values["rmsnorm.Training.time_full", "'torch'", "4096", "128"] > 0
    assert run.printed_skips >= {"the triton backend needs a GPU", "vLLM needs a GPU"}
